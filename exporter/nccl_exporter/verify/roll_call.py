"""Keeps track of who has joined, and names those who have not."""

from collections.abc import Mapping, Sequence

from nccl_exporter.errors import UsageError
from nccl_exporter.verify.messages import Hello
from nccl_exporter.verify.steps import Loss


class RollCall:
    def __init__(
        self,
        size: int,
        nnodes: int | None = None,
        names: Sequence[str] = (),
        earlier: Mapping[str, Loss | None] | None = None,
        skipped: int = 0,
    ) -> None:
        """`names` are the launcher's, by node rank. The first `skipped` are not waited for.

        After a coordinator's loss, `earlier` has all nodes, with a loss for those not to wait for.
        """
        self._size, self._nnodes, self._names, self._earlier = size, nnodes, names, earlier
        self._awaited = {name for name, loss in (earlier or {}).items() if not loss}
        self._skipped, self._announced = skipped, 0
        self._ranks: dict[int, str] = {}
        #: Each node's tasks, and the one that measures.
        self._tasks: dict[str, list[Hello]] = {}
        self.leads: dict[str, Hello] = {}

    def add(self, hello: Hello) -> None:
        """Raises UsageError if it cannot belong to the same job as the others."""
        ranks = range(hello.rank, hello.rank + hello.count)
        if hello.size != self._size or not 0 <= ranks.start < ranks.stop <= self._size:
            raise UsageError(
                f"{hello.node} came as rank {hello.rank} of {hello.size} with {hello.count} "
                f"rank(s), but the job has {self._size}; start every node with the same flags"
            )
        if taken := [rank for rank in ranks if rank in self._ranks]:
            raise UsageError(f"{self._ranks[taken[0]]} and {hello.node} both have rank {taken[0]}")
        if hello.leads and hello.node in self.leads:
            raise UsageError(
                f"ranks {self.leads[hello.node].rank} and {hello.rank} are both the first task of "
                f"a node called {hello.node}; give each node its own --node-name, or set LOCAL_RANK"
            )
        self._ranks |= dict.fromkeys(ranks, hello.node)
        self._announced += hello.local_size * (hello.node not in self._tasks)
        self._tasks.setdefault(hello.node, []).append(hello)
        self._awaited.discard(hello.node)
        if hello.leads:
            self.leads[hello.node] = hello

    @property
    def complete(self) -> bool:
        if self._earlier:
            return not self._awaited
        # A standby knows that the nodes before it have not come, but not how many tasks they had.
        all_nodes = self._skipped and len(self._tasks) + self._skipped == self._nnodes
        return len(self._ranks) == (self._announced if all_nodes else self._size)

    def gpus(self, node: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(uuid for task in self._tasks[node] for uuid in task.gpus))

    def absent(self) -> dict[str, Loss]:
        """Returns the nodes that cannot take part. One whose name is not known has its rank."""
        never = Loss("did not join in time")
        if self._earlier:
            return {n: loss or never for n, loss in self._earlier.items() if n not in self.leads}
        absent = {}
        for node, tasks in self._tasks.items():
            came, expected = sum(task.count for task in tasks), tasks[0].local_size
            if came < expected or node not in self.leads:
                absent[node] = Loss(f"had only {came} of its {expected} tasks join")
        return absent | dict.fromkeys(self._unheard(), never)

    def _unheard(self) -> list[str]:
        places = {tasks[0].node_rank for tasks in self._tasks.values()}
        if self._nnodes and None not in places:
            missing = [place for place in range(self._nnodes) if place not in places]
            return [self._names[p] if self._names else f"node-rank-{p}" for p in missing]
        if self._announced >= self._size:
            return []
        return [f"rank-{rank}" for rank in range(self._size) if rank not in self._ranks]
