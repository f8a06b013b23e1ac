"""Whether a card's PCIe link has trained as wide and as fast as both of its ends allow."""

from collections.abc import Sequence

from nccl_exporter.checks.parts import GOOD, UNKNOWN, Signal, WatchedGpu, WatchedPort
from nccl_exporter.model.checks import PcieLink


def check(part: WatchedPort | WatchedGpu, parts: Sequence[WatchedPort | WatchedGpu]) -> Signal:
    link = part.info.pcie
    if not link.width:
        return UNKNOWN
    width, speed = _expected(link, [other.info.pcie for other in parts])
    if link.width < width:
        return Signal("bad", "pcie_width", f"has a PCIe link at x{link.width} of x{width}")
    if 0 < link.speed < speed:
        return Signal("bad", "pcie_speed", f"has a PCIe link at {link.speed:g} of {speed:g} GT/s")
    return GOOD


def _expected(link: PcieLink, links: Sequence[PcieLink]) -> tuple[int, float]:
    """A VM may hide a slot that is narrower than its card. Then the best of its like counts."""
    if link.slot_known:
        return link.max_width, link.max_speed
    like = [e for e in links if (e.max_width, e.max_speed) == (link.max_width, link.max_speed)]
    return max(each.width for each in like), max(each.speed for each in like)
