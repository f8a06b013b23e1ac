"""What a probe kind is given in a session."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any

from nccl_exporter.model.readings import Endpoint, Measurement, Quantity, Series
from nccl_exporter.model.sessions import Plan, Probe
from nccl_exporter.probes import timing
from nccl_exporter.probes.rank import Rank


@dataclass
class Context:
    rank: Rank
    plan: Plan
    #: The most seconds that one reading may take, for the session to keep its timeout.
    allowance: float
    #: The links whose latency this repeat has measured; two p2p probes share that series.
    pinged: set[tuple[int, int]] = field(default_factory=set)

    @property
    def place(self) -> Endpoint:
        return self.plan.ranks[self.rank.index]

    @property
    def is_first_on_node(self) -> bool:
        """Whether this is its node's first rank, which reports what the whole group measured."""
        return self.rank.index == 0 or self.plan.ranks[self.rank.index - 1].node != self.place.node

    def series(self, quantity: Quantity, device: str = "", **fields: Any) -> Series:
        """Returns a series of this node, for a quantity that is not measured on a link."""
        node = self.place.node
        return Series(
            quantity, self.plan.backend, self.plan.peer_of(node), "", node, device, **fields
        )

    def sweep(
        self,
        probe: Probe,
        series: Series,
        make: Callable[[int], timing.Operation],
        factor: float = 1.0,
    ) -> Iterator[Measurement]:
        """Measures an operation at the probe's sizes, as `factor` times bytes a second."""
        # A pilot is one message, so it must not share a series with a streamed reading.
        taken = {size for p in self.plan.probes if p.kind == probe.kind for size in p.sizes}
        pilot = next(size for size in range(timing.PILOT_SIZE, 0, -64) if size not in taken)
        longest = timing.DEFAULT_MESSAGE_SECONDS if probe.default_size and self.rank.on_gpu else inf
        for size, rate, *flags in timing.sweep(
            make, probe.sizes, probe.duration, self.allowance, pilot, longest
        ):
            value = None if rate is None else rate * factor
            yield Measurement(series._replace(size=size), value, probe.name, *flags)
