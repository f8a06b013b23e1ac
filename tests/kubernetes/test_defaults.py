"""The manual's install once it probes, with no value set but the image's name."""

import json

import pytest

from tests.kubernetes.gpu_cluster import NAMES
from tests.kubernetes.gpus import GPUS
from tests.kubernetes.images import REPOSITORY
from tests.kubernetes.release import LINKS, NAME, PodPrometheus, Release
from tests.support.cluster import CHART
from tests.support.rounds import BANDWIDTH, between_nodes
from tests.support.tools import wait_for


@pytest.fixture(scope="module")
def release(cluster):
    with Release(cluster, NAME) as release:
        cluster.helm(
            *("install", NAME, CHART, "-n", NAME, "--create-namespace"),
            *("--set", f"image.repository={REPOSITORY}"),
        )
        release.wait_until_rolled_out()
        yield release


def measure_missing_links(release):
    """The next round is 15 minutes away, so it asks for those that the matrix still needs."""
    for _ in range(6):
        if not (missing := LINKS - set(between_nodes(release, BANDWIDTH))):
            return
        # On a loaded machine, retests can use up the hour's budget. A new pod has a new one.
        if min(sample.value for sample in release.samples("nccl_probe_budget_seconds")) <= 0:
            release.kubectl("rollout", "restart", f"daemonset/{NAME}")
            release.wait_until_rolled_out()
        release.check(min(missing)[0])


def test_the_pods_find_each_other_and_fill_the_matrix_in_prometheus(release, tmp_path):
    within = {(node, node, f"gpu{gpu}") for node in NAMES for gpu in range(GPUS)}
    with PodPrometheus(tmp_path, release) as prometheus:
        rounds = "nccl_probe_rounds_total > 0"
        wait_for(lambda: len(prometheus.query(rounds)) == len(NAMES), "rounds", 300, every=0.5)
        wait_for(lambda: prometheus.links() & LINKS, "a link that nobody asked for")
        measure_missing_links(release)
        wait_for(lambda: prometheus.links() == within | LINKS, "every link", every=0.5)
        assert {s.labels["transport"] for s in release.samples("nccl_link_info")} == {
            "p2p",
            "socket",
        }
        assert len(prometheus.query('nccl_node_info{backend="nccl"}')) == len(NAMES)
        assert len(prometheus.query("nccl_exporter_state_ok == 1")) == len(NAMES)
    fleet = json.loads(release.exec("node-1", "sh", "-c", f"{NAME} status --format=json || true"))
    assert sorted(fleet["nodes"]) == list(NAMES)
    drawn = release.exec("node-1", NAME, "matrix", "http://localhost:9746", "--format=csv")
    assert all(node in drawn for node in NAMES)
    assert [release.container(node)["restartCount"] for node in NAMES] == [0] * len(NAMES)


def test_the_manuals_commands_work_through_kubectl_exec(release):
    release.exec("node-1", NAME, "pause")
    assert release["node-1"].total("nccl_exporter_paused") == 1
    release.exec("node-1", NAME, "reset")
    release.exec("node-1", NAME, "resume")
    assert release["node-1"].total("nccl_exporter_paused") == 0


def test_the_pod_is_confined(release):
    status = release.exec("node-1", "cat", "/proc/self/status").splitlines()
    ipc_lock = 1 << 14
    assert {"Seccomp:\t2", "NoNewPrivs:\t1", f"CapEff:\t{ipc_lock:016x}"} <= set(status)
    assert "Read-only" in release.exec("node-1", "sh", "-c", "touch /etc/x 2>&1 || true")
