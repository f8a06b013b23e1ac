"""What a node has had its turn at: its last routine node session, and this round's retests."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Turns:
    #: When the last routine node session ended, and whether it failed.
    node: float = 0.0
    node_failed: bool = False
    #: How often each retest has been tried in this round.
    tries: Counter[object] = field(default_factory=Counter)

    def note_node_session(self, now: float, failed: bool) -> None:
        self.node, self.node_failed = now, failed
