"""Which of a node's rails to send between, and which are known to reach each other.

Many fabrics join only like rails, so a failure between two that never met says nothing.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

from nccl_exporter.diagnosis.failed_checks import lacking_a_port
from nccl_exporter.hardware import pci
from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.hardware import Device

#: Seconds after which rails that have never reached each other are tried again.
_RETRY = 7 * 86400

#: Two devices, in the order of their names.
Pair = tuple[str, str]


def cards_of(devices: Iterable[Device], report: CheckReport) -> dict[str, set[str]]:
    """Returns what identifies the cards of each rail whose ports are all up."""
    nics, down = {nic.name: nic for nic in report.nics}, lacking_a_port(report, {})

    def marks(port: str) -> set[str]:
        nic, name = nics.get(port), port.partition(":")[0]
        return {name, pci.slot(nic.pci_address), nic.card_guid} - {""} if nic else {name}

    usable = (device for device in devices if device.nics and device.name not in down)
    return {device.name: set().union(*map(marks, device.nics)) for device in usable}


@dataclass(slots=True)
class RailPairs:
    #: The rails of each have reached each other.
    groups: list[set[str]] = field(default_factory=list)
    #: When each pair last failed, if it has never worked.
    failed: dict[Pair, float] = field(default_factory=dict)

    def ring(
        self, cards: Mapping[str, set[str]], now: float, suspects: Collection[str] = ()
    ) -> list[Pair]:
        """Pairs each rail with the next and the last one that it may reach.

        Traffic between the ports of one card may turn inside it, and so says nothing of a cable.
        """
        rails, pairs = list(cards), set[Pair]()

        def may_reach(a: str, b: str) -> bool:
            untried = self.failed.get((min(a, b), max(a, b)), now - _RETRY) <= now - _RETRY
            expected = untried or self.have_met(a, b) or a in suspects or b in suspects
            return expected and cards[a].isdisjoint(cards[b])

        for index, own in enumerate(rails):
            others = [each for each in rails[index + 1 :] + rails[:index] if may_reach(own, each)]
            pairs.update((min(own, other), max(own, other)) for other in others[:1] + others[-1:])
        return sorted(pairs)

    def have_met(self, a: str, b: str) -> bool:
        return any(a in group and b in group for group in self.groups)

    def cut_off(self, rails: Collection[str]) -> set[str]:
        """Returns the one rail that reaches no other, if all the rest reach each other."""
        rest = set(rails).difference(*self.groups)
        tried = any(rest.intersection(pair) for pair in self.failed)
        return rest if len(self.groups) == len(rest) == 1 and len(rails) > 2 and tried else set()

    def note_success(self, pair: Pair) -> None:
        apart = [group for group in self.groups if group.isdisjoint(pair)]
        self.groups = [*apart, set(pair).union(*(g for g in self.groups if g not in apart))]
        self.failed.pop(pair, None)

    def give_up(self, rails: Iterable[str], now: float) -> None:
        self.failed |= dict.fromkeys(combinations(sorted(rails), 2), now)
