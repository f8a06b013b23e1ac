"""Keeps a simulated cluster busy, with short gaps between jobs."""

SETTLE = 30.0


class Jobs:
    """Jobs of up to `largest` nodes, which last about 6 h, with gaps of 20 s to 5 min."""

    def __init__(self, cluster, largest=32):
        self.cluster, self.running = cluster, []
        #: Each node's gaps, as their start and their end.
        self.gaps = {name: [] for name in cluster.nodes}
        rng = cluster.rng
        nodes = rng.sample(list(cluster.nodes.values()), len(cluster.nodes))
        while nodes:
            size = rng.randint(1, largest)
            self._start(nodes[:size], rng.uniform(0, 6 * 3600))
            nodes = nodes[size:]

    def _start(self, job, seconds):
        """Half of the nodes change places with other jobs' nodes, so that company varies."""
        rng = self.cluster.rng
        for index, node in enumerate(job):
            node.free = False
            if self.running and rng.random() < 0.5:
                (other,) = rng.choices(self.running, [len(each) for each in self.running])
                place = rng.randrange(len(other))
                job[index], other[place] = other[place], node
        self.running.append(job)
        self.cluster.loop.later(seconds, self._end, job)

    def _end(self, job):
        loop, rng = self.cluster.loop, self.cluster.rng
        self.running.remove(job)
        gap = rng.uniform(20, 300)
        for node in job:
            self.gaps[node.name].append((loop.now, loop.now + gap))
            if (settled := SETTLE * rng.uniform(1, 1.2)) < gap:
                loop.later(settled, node.come_free)
        loop.later(gap, self._start, job, rng.uniform(4, 8) * 3600)
