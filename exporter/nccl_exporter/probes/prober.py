"""What the code of a probe kind must provide, and that code for each row of `KINDS`."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, Protocol

from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.readings import Measurement
from nccl_exporter.model.sessions import Plan, Probe
from nccl_exporter.probes.bench_run import BenchRun
from nccl_exporter.probes.context import Context


class Prober(Protocol):
    """A module with these functions, or a class with these class methods. Every rank calls them."""

    def readings(self, context: Context, probe: Probe) -> Iterator[Measurement]:
        """Measures in a session, and yields what this rank reports to its node."""

    def turns(self, plan: Plan, probe: Probe) -> int:
        """Returns how many things `readings` times one after another at each size."""

    def bench(self, run: BenchRun) -> dict[str, Any]:
        """Measures under `bench`. Returns its part of the report, which is whole on rank 0."""

    def footprint(self, run: BenchRun) -> tuple[int, int]:
        """Returns the bytes that `bench` needs on the rank's device, and besides on the host."""


PROBERS: dict[str, Prober] = {
    name: resolve_name(f"nccl_exporter.probes.{kind.code}") for name, kind in KINDS.items()
}
