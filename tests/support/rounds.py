"""Running rounds in a lab, and reading what they measured and found."""

from tests.support.tools import wait_for

BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"
EXPECTED = "nccl_link_expected_bandwidth_bytes_per_second"
MEASURED_AT = "nccl_link_last_success_timestamp_seconds"

#: Links this slow keep their rate however loaded the CPU is.
MBIT = 40
#: Rounds run at start and on request.
ON_REQUEST = {
    "schedule": {"interval": "1h", "timeout": "30s", "init_timeout": "90s", "keep_warm": "1h"},
    "probes": {"p2p": {"kind": "p2p", "sizes": ["256KiB"], "duration": "50ms", "scopes": ["pair"]}},
}


def start(lab, envs):
    """Starts the nodes in `envs`, each with its environment, and waits for their first rounds."""
    daemons = [lab.start(node, env=env, wait=False) for node, env in envs.items()]
    for daemon in daemons:
        daemon.wait_ready()
    wait_for(lambda: all(d.total("nccl_probe_rounds_total") for d in daemons), "first rounds", 300)


def run_rounds_until(lab, condition, rounds=10):
    """Asks the running nodes for a round, one after the other, until the condition holds."""
    for node in [node for node in lab.names if lab[node].running] * rounds:
        if condition():
            return
        lab[node].post("/api/v1/probe")
    wait_for(condition, lambda: f"{rounds} rounds to be enough: {findings(lab)}")


def findings(source):
    """The standing findings of a lab or a daemon."""
    labels = ("node", "component", "reason", "device", "peer_node")
    return {tuple(s.labels[name] for name in labels) for s in source.samples("nccl_finding")}


def raised(lab):
    """The log line of every finding that any node has ever raised."""
    lines = [line for node in lab.names for line in lab[node].log().splitlines()]
    return [line for line in lines if " event=finding " in line]


def between_nodes(source, name):
    """{(source node, destination node, device): value} of a metric of links."""
    return {
        (s.labels["src_node"], s.labels["dst_node"], s.labels["dst_device"]): s.value
        for s in source.samples(name)
        if s.labels["src_node"] != s.labels["dst_node"]
    }
