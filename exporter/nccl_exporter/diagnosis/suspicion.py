"""A suspicion about one series, from its first bad reading until good ones clear it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nccl_exporter.model.findings import Finding, Reason

#: A slow reading and three more. A failure or wrong data is no matter of noise, so two will do.
CONFIRMING = 4
CONFIRMING_FAILURES = 2
CLEARING = 3


class LinkEnd(NamedTuple):
    """This node's end of a kind of traffic, whoever is at the other end.

    A collective has no device; it and a host copy have an `op`.
    """

    reason: Reason
    device: str
    inbound: bool = True
    size: int = 0
    op: str = ""


class Verdict(NamedTuple):
    """One reading, judged. Failures and wrong data have no figures."""

    bad: bool
    severe: bool = True
    measured: float | None = None
    expected: float | None = None


GOOD, BAD = Verdict(False), Verdict(True)


@dataclass(slots=True)
class Suspicion:
    lane: LinkEnd
    peer: str
    peer_device: str
    probe: str
    since: float
    pilot: bool = False
    #: The class of the latest bad reading.
    class_name: str = ""
    last_bad: float = 0.0
    #: For each of the latest bad readings in a row, whether it was severe.
    run: list[bool] = field(default_factory=list)
    good_run: int = 0
    confirmed_at: float | None = None
    measured: float | None = None
    expected: float | None = None
    #: When this end, and when the other, was shown to be normal with a third node.
    cleared_at: float | None = None
    vouched_at: float | None = None
    finding: Finding | None = None

    @property
    def needed(self) -> int:
        return CONFIRMING if self.lane.reason in ("slow", "high_latency") else CONFIRMING_FAILURES

    @property
    def confirmed(self) -> bool:
        return self.confirmed_at is not None

    @property
    def settled(self) -> bool:
        """False while further readings could still confirm or clear it."""
        return len(self.run) >= self.needed

    @property
    def bar(self) -> float:
        """What a witness must read to prove anything; one that is as slow by design does not."""
        if self.lane.reason != "slow" or not (self.measured and self.expected):
            return 0.0
        return (self.measured + self.expected) / 2

    @property
    def separated(self) -> bool:
        """Both ends were normal with others, and the link was bad after that: it had not healed."""
        if not (self.cleared_at and self.vouched_at):
            return False
        return self.last_bad > max(self.cleared_at, self.vouched_at)

    @property
    def mirror(self) -> LinkEnd:
        """The same traffic, as the peer names it."""
        if not self.lane.device:
            return self.lane
        return self.lane._replace(device=self.peer_device, inbound=not self.lane.inbound)

    def add(self, verdict: Verdict, now: float) -> bool:
        """Takes one reading, and says whether the case is still open."""
        if not verdict.bad:
            self.run = []
            self.good_run += 1
            return self.confirmed and self.good_run < CLEARING
        if verdict.severe and self.settled and not self.confirmed and now > self.last_bad:
            # It was too mild to confirm, and has grown worse: that calls for a retest of its own.
            self.run = []
        self.good_run = 0
        self.last_bad = now
        self.run = [*self.run[1 - self.needed :], verdict.severe]
        self.measured, self.expected = verdict.measured, verdict.expected
        if not self.confirmed and self.settled and sum(self.run) >= self.needed - 1:
            self.confirmed_at = now
        return True


def reopen_with(recovering: Suspicion, cases: list[Suspicion]) -> None:
    """When part of a finding recovers, the rest is measured again before it is renamed."""
    if recovering.finding:
        for case in cases:
            if case.finding == recovering.finding:
                case.run = []


class RetestRequest(NamedTuple):
    """What would settle some cases: a session with any one of `peers`, or news from it.

    No peers means a session within this node, no devices means all of them, and no repeats means
    asking all the peers for news. `since` is when the latest of the cases was opened.
    """

    purpose: str
    peers: tuple[str, ...]
    devices: frozenset[str]
    probes: frozenset[str]
    repeats: int
    since: float = 0.0
