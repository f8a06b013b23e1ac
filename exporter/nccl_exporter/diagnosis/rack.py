"""Tells the NVLink faults of a node from those of its rack, by asking the rack's other nodes.

A switch tray that fails takes links from every GPU at once, and each node's checks see only that.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from nccl_exporter.diagnosis.failed_checks import FailedCheck
from nccl_exporter.diagnosis.retest import Purpose, RetestRequest
from nccl_exporter.model.findings import MOST, Finding

_REASONS = ("nvlink_down", "nvlink_errors")
#: The neighbours that were heard from last, and whose majority decides.
_WITNESSES = 5


class Neighbour(NamedTuple):
    """Another node of the rack, as it last described itself."""

    node: str
    domain: str
    nvlink_fails: bool
    heard: float


def rack_of(domain: str) -> str:
    """A rack has one cluster UUID, and may be divided into several domains."""
    return domain.partition(".")[0]


def on_all_gpus(failed: Sequence[FailedCheck], gpus: int) -> list[FailedCheck]:
    """Returns the checks of NVLink that fail on the node as a whole."""
    checks = [check for check in failed if check.reason in _REASONS]
    counts = Counter(check.cause for check in checks)
    return [c for c in checks if c.part == "node" or counts[c.cause] >= MOST * gpus]


@dataclass(slots=True)
class Rack:
    #: The domain that the node belongs in, and the one that it is in now.
    home: str = ""
    domain: str = ""
    #: Whether checks fail on the whole node, and whether no finding says so yet.
    fails: bool = False
    undecided: bool = False
    #: When the neighbours will have seen a fault of the rack, if so far they have not.
    _ask_at: float | None = None
    _since: float = 0.0

    def enter(self, domain: str | None, neighbours: Sequence[Neighbour]) -> None:
        """Takes what NVML says. A new domain is home once others have come along or have left."""
        self.domain = self.home if domain is None else domain
        others = {each.domain for each in neighbours}
        moved = self.domain and rack_of(self.domain) != rack_of(self.home)
        if moved or self.domain in others or self.home not in others:
            self.home = self.domain

    def blame(
        self,
        failed: Sequence[FailedCheck],
        gpus: int,
        neighbours: Sequence[Neighbour],
        published: Sequence[Finding],
        grace: float,
        now: float,
    ) -> list[FailedCheck]:
        """Returns the checks to publish. Those that most neighbours fail too become the domain's.

        `grace` is how much later a neighbour's checks may see the same fault.
        """
        if self.domain != self.home:
            saw = f"has left the NVLink domain {self.home}, which its neighbours are in"
            failed = [
                *failed,
                FailedCheck("nvlink_down", "node", "", "left_nvlink_domain", saw, (), ""),
            ]
        wide = on_all_gpus(failed, gpus)
        self._since = self._since if self.fails else now
        self.fails, self.undecided = bool(wide), False
        if not (wide and neighbours):
            self._ask_at = None
            return list(failed)
        before = {f.component for f in published if f.cause in {check.cause for check in wide}}
        lately = (each for each in neighbours if each.heard > self._since - grace)
        heard = sorted(lately, key=attrgetter("heard"))[-_WITNESSES:]
        shared = 2 * sum(each.nvlink_fails for each in heard) > len(heard)
        if shared or (before and "nvlink_domain" not in before):
            self._ask_at = None
        else:
            self._ask_at = ask_at = self._ask_at or now + grace
            waiting = now < ask_at + grace and all(each.heard < ask_at for each in heard)
            shared, self.undecided = waiting and bool(before), waiting and not before
        rest, domain = [check for check in failed if check not in wide], self.home * shared
        return rest if self.undecided else [*rest, *(replace(c, domain=domain) for c in wide)]

    def questions(
        self, neighbours: Sequence[Neighbour], interval: float, now: float
    ) -> Iterator[RetestRequest]:
        """Asks while a check fails, since a busy node has no sessions in which to hear anything."""
        after = self._ask_at or now - interval
        silent = sorted((each.heard, each.node) for each in neighbours if each.heard < after)
        if self.fails and silent and len(silent) == len(neighbours):
            yield RetestRequest(Purpose.ASK, tuple(node for _, node in silent), due=after)
