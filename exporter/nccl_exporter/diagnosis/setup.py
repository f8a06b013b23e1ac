"""Tells the exporter's own problems from faults of the hardware.

A failure counts against hardware only if the error is the network's own, or if the same set-up
works elsewhere. For a hang, that may be on another node or at an earlier time. An error may as
well come from something that one node lacks, so there it must be on its other devices, now.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from nccl_exporter.model.sessions import Outcome, SessionScope


class Proof(NamedTuple):
    """What one node can say for its set-up after a session."""

    #: Stands for its interfaces and its variables.
    digest: str
    #: A session of this scope has worked on this node with it.
    worked: bool
    #: The latest session worked on a device that was not in this one.
    works_beside: bool


class Setup:
    def __init__(self, digest: str) -> None:
        self.digest = digest
        #: The problem of each scope, and its detail.
        self.problems: dict[SessionScope, tuple[str, str]] = {}
        #: The devices on which the latest session of a scope worked. A scope is here once it has.
        self._working: dict[SessionScope, set[str]] = {}
        #: The set-ups that have worked on peers.
        self._proven: defaultdict[SessionScope, set[str]] = defaultdict(set)

    def note(
        self, scope: SessionScope, devices: Collection[str], outcome: Outcome, routine: bool
    ) -> None:
        """Takes this node's side of a session. Only a routine one shows that a problem is over."""
        for working in self._working.values():
            working.difference_update(outcome.failed_devices)
        if outcome.measurements:
            self._working.setdefault(scope, set())
        if outcome.problem:
            self.problems[scope] = outcome.problem, outcome.error
        elif outcome.result in ("success", "corrupt"):
            self._working.setdefault(scope, set()).update(devices)
            if routine or self.problems.get(scope, ("",))[0] == "sessions_fail":
                self.problems.pop(scope, None)

    def proof(self, scope: SessionScope, devices: Collection[str]) -> Proof:
        beside = self._working.get(scope, set()).difference(devices)
        return Proof(self.digest, scope in self._working, bool(beside))

    def any_device_works(self) -> bool:
        return any(self._working.values())

    def learn(self, scope: SessionScope, proofs: Iterable[Proof]) -> None:
        self._proven[scope].update(each.digest for each in proofs if each.worked)

    def holds(self, scope: SessionScope, proof: Proof, hang: bool) -> bool:
        """Whether a node's proof rules out its set-up as the cause of a failure."""
        return proof.digest in self._proven[scope] if hang else proof.works_beside

    def note_failure(self, scope: SessionScope, devices: Collection[str]) -> None:
        """Takes devices that failed in a session of their own."""
        self._working.get(scope, set()).difference_update(devices)
