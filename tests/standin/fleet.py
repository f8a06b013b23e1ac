"""Stand-in nodes whose rounds run on request, and what their daemons conclude."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from tests.standin.lab import StandinLab
from tests.support.lab import merge
from tests.support.tools import wait_for

BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"
#: The stand-in's waits are long beside those for a busy CPU, so the load shows little in a reading.
RATES = {"nic_rate": 4e6, "rate": 16e6, "pcie": 16e6, "latency": 0.005}
P2P = {"kind": "p2p", "sizes": ["256KiB"], "duration": "100ms"}
#: Connecting up to 32 channels to each peer would take most of a session.
FEW_CHANNELS = {"NCCL_MAX_NCHANNELS": "2", "NCCL_MAX_P2P_NCHANNELS": "2"}
CONFIG = {
    "schedule": {"interval": "1h", "timeout": "60s"},
    "probes": {"p2p": P2P},
    "health": {"min_tolerance": 0.5},
}


class Named(NamedTuple):
    """The labels that say what a finding is about."""

    node: str
    component: str
    reason: str
    device: str = ""


class Fleet(StandinLab):
    def __init__(self, tmp_path, config=None, env=FEW_CHANNELS, rates=RATES, **options):
        config = merge({**CONFIG, "env": env}, config or {})
        super().__init__(tmp_path, rates=rates, config=config, **options)

    def findings(self):
        samples = self.samples("nccl_finding")
        return {Named(*(sample.labels[name] for name in Named._fields)) for sample in samples}

    def problems(self):
        """(node, problem) for each that stands."""
        samples = self.samples("nccl_exporter_problem")
        return {(s.labels["node"], s.labels["problem"]) for s in samples if s.value}

    def statuses(self):
        return {node: self[node].json("/api/v1/status")["status"] for node in self.names}

    def rail_samples(self, name):
        """The samples of a metric of links, for the rails between nodes."""
        return [
            s for s in self.samples(name, via="") if s.labels["src_node"] != s.labels["dst_node"]
        ]

    def run_round(self):
        """On all nodes at once, as a schedule would have it."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: self[node].post("/api/v1/probe"), self.names))

    def run_until(self, condition, rounds=6):
        for _ in range(rounds):
            if condition():
                return
            self.run_round()
        # Retests that a peer's session set off may still be running.
        wait_for(condition, lambda: f"{rounds} rounds to be enough\n{self.story()}", timeout=45)

    def is_sound(self):
        """Whether every rail has a reading in each direction, and all is well."""
        nodes = len(self.names)
        gpus = self.hardware[self.names[0]].gpus
        measured = len(self.rail_samples(BANDWIDTH)) == nodes * (nodes - 1) * gpus
        healthy = set(self.statuses().values()) == {"healthy"}
        return measured and healthy and not self.findings() and not self.problems()

    @contextmanager
    def blaming_only(self, *expected):
        """Fails if a daemon raises another finding meanwhile, however briefly."""
        before = self._raised()
        yield
        raised = {named for line, named in self._raised().items() if line not in before}
        assert raised <= set(expected), self.story()

    def _raised(self):
        """Each finding that has been logged, by its line."""
        raised = {}
        for node in self.names:
            for line in self[node].log().splitlines():
                if " event=finding " in line:
                    words = line.partition(" evidence=")[0].split()
                    fields = dict(word.partition("=")[::2] for word in words)
                    raised[line] = Named(node, *(fields.get(key, "") for key in Named._fields[1:]))
        return raised

    def story(self):
        logs = [f"--- {node}\n{self[node].log()[-5000:]}" for node in self.names]
        return "\n".join([f"{self.findings()} {self.problems()} {self.statuses()}", *logs])
