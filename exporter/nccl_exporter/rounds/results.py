"""The latest result of every series that this node publishes."""

from collections.abc import Callable, Iterable, Mapping
from statistics import median

from nccl_exporter.model.readings import Link, Measurement, Path, Series
from nccl_exporter.model.status import Latest, LinkState


class Results:
    def __init__(self, node: str) -> None:
        self.node = node
        self.values: dict[Series, Latest] = {}
        self.links: dict[Link, LinkState] = {}

    def withdraw(self, covered: Callable[[Series, Latest], bool], completed: Iterable[str]) -> None:
        """Removes the values that a session was to renew, so that none passes for a fresh one."""
        for series, latest in list(self.values.items()):
            if covered(series, latest):
                if latest.probe in completed:
                    del self.values[series]
                else:
                    self.values[series] = latest._replace(value=None)

    def record(
        self,
        readings: Iterable[Measurement],
        expected: Mapping[Series, float],
        attempted: Iterable[Link],
        paths: Mapping[Link, Path],
        nameplates: Mapping[Link, float],
        now: float,
    ) -> None:
        groups: dict[Series, list[Measurement]] = {}
        for reading in readings:
            if reading.series.dst_node == self.node and (reading.stands_in or not reading.pilot):
                groups.setdefault(reading.series, []).append(reading)
        worked: dict[Link, bool] = {}
        for series, group in groups.items():
            values = [reading.value for reading in group if reading.value is not None]
            intact = len(values) == len(group)
            if intact:
                last = group[-1]
                self.values[series] = Latest(
                    median(values), expected.get(series), now, last.probe, last.stands_in
                )
            if series.quantity == "bandwidth":
                link = series.link
                worked[link] = intact and worked.get(link, True)
        for link in attempted:
            if link.dst_node == self.node:
                if worked.get(link):
                    self.links[link] = LinkState(
                        True, now, now, paths.get(link), nameplates.get(link)
                    )
                else:
                    before = self.links.get(link)
                    self.links[link] = LinkState(False, now, before.succeeded if before else None)

    def expire(self, stale_before: float) -> bool:
        count = len(self.values) + len(self.links)
        self.values = {s: each for s, each in self.values.items() if each.time >= stale_before}
        self.links = {k: each for k, each in self.links.items() if each.attempted >= stale_before}
        return count != len(self.values) + len(self.links)

    def forget_peer(self, peer: str) -> None:
        self.values = {s: each for s, each in self.values.items() if s.src_node != peer}
        self.links = {k: each for k, each in self.links.items() if k.src_node != peer}
