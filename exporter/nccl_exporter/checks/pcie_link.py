"""Whether the PCIe links on a card's way have trained as wide and as fast as their ends allow."""

from collections.abc import Sequence
from statistics import median_high

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu, WatchedPort
from nccl_exporter.model.checks import PcieLink

Card = WatchedPort | WatchedGpu


def own_link(card: Card, cards: Sequence[Card]) -> Signal | None:
    link = card.info.pcie
    if not link.width:
        return UNKNOWN
    if not link.slot_known:
        # A VM may hide a slot that is below its card. Then the like of that card are the measure.
        links = [other.info.pcie for other in cards if other.info.pcie.width]
        like = [e for e in links if (e.max_width, e.max_speed) == (link.max_width, link.max_speed)]
        width, speed = median_high(e.width for e in like), median_high(e.speed for e in like)
        link = link._replace(max_width=width, max_speed=speed)
    signal = _judge(link, "a PCIe link")
    if isinstance(card, WatchedGpu) and card.saves_power and signal != GOOD:
        return UNKNOWN
    # The ports of one card share its link, and the first speaks for it.
    first = next(other for other in cards if other.info.pcie.slot == link.slot)
    return signal if first is card else None


def uplinks(card: Card, _: Sequence[Card]) -> Signal | None:
    if not card.info.pcie.width:
        return UNKNOWN
    low = (link for link in card.own_uplinks if link.trained_low)
    if link := next(low, None):
        return _judge(link, f"a PCIe switch at {link.slot} whose uplink is")
    return GOOD if card.own_uplinks else None


def _judge(link: PcieLink, what: str) -> Signal:
    if link.width < link.max_width:
        return Signal("bad", "pcie_width", f"has {what} at x{link.width} of x{link.max_width}")
    if 0 < link.speed < link.max_speed:
        return Signal(
            "bad", "pcie_speed", f"has {what} at {link.speed:g} of {link.max_speed:g} GT/s"
        )
    return GOOD
