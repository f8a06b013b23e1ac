"""One installation, from the released chart through upgrades and faults to its removal."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from nccl_exporter import __version__
from tests.compatibility.released import RELEASE
from tests.kubernetes.gpu_cluster import MBIT, NAMES
from tests.kubernetes.gpus import GPUS
from tests.kubernetes.images import REPOSITORY
from tests.kubernetes.release import LINKS, NAME, PodPrometheus, Release, released_chart
from tests.kubernetes.training import training
from tests.support.cluster import CHART
from tests.support.prometheus import Alertmanager
from tests.support.rounds import BANDWIDTH, EXPECTED, MEASURED_AT, between_nodes, findings
from tests.support.tools import wait_for

SLOW_ALERT = "NcclBandwidthDegraded"
ON = {"enabled": True}
#: Most rounds run at start or on request. A fault is retested a twentieth of the interval apart.
VALUES = {
    "image": {"repository": REPOSITORY},
    "nodeCondition": ON,
    "events": ON,
    "startupProbe": {"periodSeconds": 1, "failureThreshold": 180},
    "readinessProbe": {"periodSeconds": 1},
    "config": {
        "schedule": {"interval": "4m", "timeout": "2m", "budget": 1, "keep_warm": "1h"},
        "probes": {"p2p": {"kind": "p2p", "sizes": ["128KiB"], "scopes": ["pair"]}},
        "health": {"min_tolerance": 0.5},
        "busy": {"settle": "0s"},
    },
}


def degraded(cluster):
    return {node: condition["status"] for node, condition in cluster.conditions().items()}


def versions(release):
    return {sample.labels["version"] for sample in release.samples("nccl_exporter_build_info")}


def check_until_healthy(release):
    release.check_until(
        lambda: (
            set(between_nodes(release, BANDWIDTH)) == LINKS
            and set(between_nodes(release, EXPECTED)) == LINKS
            and degraded(release.cluster) == dict.fromkeys(NAMES, "False")
        ),
        "every link to be measured, and every node healthy",
    )


def what_is_kept(release, node):
    return SimpleNamespace(
        token=release.token(),
        times=between_nodes(release[node], MEASURED_AT),
        baselines=between_nodes(release[node], EXPECTED),
        since={name: c["lastTransitionTime"] for name, c in release.cluster.conditions().items()},
    )


@pytest.fixture(scope="module")
def release(cluster, tmp_path_factory):
    with Release(cluster, "monitoring") as release:
        chart = released_chart(tmp_path_factory.mktemp("chart"))
        cluster.install(release.namespace, VALUES, "--create-namespace", chart=chart)
        release.wait_until_rolled_out()
        yield release


@pytest.fixture(scope="module")
def upgrade(cluster, release, tmp_path_factory):
    """A job holds node-3 meanwhile, so all that its new pod knows comes from the old one."""
    assert versions(release) == {RELEASE}
    check_until_healthy(release)
    with (
        PodPrometheus(tmp_path_factory.mktemp("upgrade"), release) as prometheus,
        cluster.tenant("node-3"),
    ):
        wait_for(lambda: len(prometheus.query("nccl_node_info")) == len(NAMES), "the scrapes")
        wait_for(lambda: release["node-3"].total("nccl_node_busy"), "node-3 to be busy")
        before = what_is_kept(release, "node-3")
        cluster.helm("upgrade", NAME, CHART, "-n", release.namespace, "--reuse-values")
        release.wait_until_rolled_out()
        assert release.check("node-1")["measured"] or release.check("node-2")["measured"]
        upgraded = f'nccl_exporter_build_info{{version="{__version__}"}}'
        wait_for(lambda: len(prometheus.query(upgraded)) == len(NAMES), "the new pods' scrapes")
        raised = prometheus.query("last_over_time(nccl_finding[1h])")
        return SimpleNamespace(before=before, after=what_is_kept(release, "node-3"), raised=raised)


def test_an_upgrade_keeps_the_token_the_results_and_the_baselines(cluster, release, upgrade):
    before, after = upgrade.before, upgrade.after
    assert after.token == before.token
    assert after.times == pytest.approx(before.times, abs=1)
    assert after.baselines == pytest.approx(before.baselines, rel=0.1)
    assert after.since == before.since
    assert (upgrade.raised, cluster.events()) == ([], [])


@pytest.fixture(scope="module")
def _upgraded(cluster, release, upgrade):
    cluster.install(release.namespace, {**VALUES, "nodeLabel": ON, "plugin": ON})
    release.wait_until_rolled_out()


@pytest.fixture
def _healthy(cluster, release, _upgraded):
    check_until_healthy(release)
    wait_for(lambda: cluster.labels() == dict.fromkeys(NAMES, "healthy"), "the labels")


def shared_files(release, node):
    return set(release.exec(node, "ls", "/dev/shm").split())


@contextmanager
def hung_session(release, node):
    """Gives the workers of a session that cannot end by itself."""
    hardware, machine = release.cluster.gpus[node].hardware, release.cluster.nodes[node]

    def workers():
        found = machine.processes("nccl-worker")
        return len(found) == GPUS and shared_files(release, node) and found

    # A session that is under way may be past its last kernel.
    wait_for(lambda: not machine.processes("nccl-worker"), "earlier workers to end")
    with ThreadPoolExecutor(1) as pool:
        hardware.set("hang", 1)
        try:
            pool.submit(release.check, node)
            yield wait_for(workers, "a session", every=0.5)
        finally:
            hardware.set("hang", 0)


def wait_for_restart(release, node):
    """Returns how the last container ended."""

    def restarted():
        status = release.container(node)
        return status["restartCount"] and status["ready"] and status["lastState"]["terminated"]

    return wait_for(restarted, f"a new container on {node}", every=0.5)


@pytest.mark.usefixtures("_healthy")
def test_the_workers_yield_to_a_pod_that_requests_a_gpu(cluster, release):
    pod = release["node-1"]
    with hung_session(release, "node-1") as workers, cluster.tenant("node-1"):
        wait_for(lambda: pod.total("nccl_probe_runs_total", result="preempted"), "a yield")
        assert not any(worker.is_running() for worker in workers)
        assert release.check("node-1")["skipped"] == "kubelet"
        assert "default/job" in release.kubectl("logs", release.pod("node-1"))
        assert shared_files(release, "node-1") == set()
    wait_for(lambda: not pod.total("nccl_node_busy"), "the node to be free")


@pytest.mark.usefixtures("_healthy")
def test_a_killed_daemons_files_go_from_shared_memory(cluster, release):
    with hung_session(release, "node-2"):
        left = shared_files(release, "node-2")
        [tini] = cluster.nodes["node-2"].processes("tini")
        [daemon] = tini.children()
        daemon.kill()
    assert wait_for_restart(release, "node-2")["exitCode"] == 128 + signal.SIGKILL
    assert not left & shared_files(release, "node-2")


@pytest.mark.usefixtures("_healthy")
def test_a_container_that_loses_its_gpus_is_replaced(cluster, release):
    """The device's mode stands for the device cgroup, which a user namespace cannot change."""
    release.exec("node-3", "chmod", "0", "/dev/nvidiactl")
    assert "systemctl daemon-reload" in wait_for_restart(release, "node-3")["message"]
    release.check_until(lambda: release["node-3"].total("nccl_probe_runs_total"), "a probe")
    assert release["node-3"].total("nccl_exporter_backend_up") == 1
    assert release.container("node-3")["restartCount"] == 1


@pytest.mark.usefixtures("_healthy")
def test_a_torch_job_gets_the_plugin_from_the_chart_and_is_seen(cluster, release):
    def report(name):
        command = f"{NAME} job default/{name} --format=json || true"
        return json.loads(release.exec("node-1", "sh", "-c", command))

    def senders(name, **labels):
        return {each.labels["node"] for each in release.samples(name, **labels) if each.value}

    def owners_of_files():
        listing = "find /run/nccl-exporter/profiles -type f -printf '%U '"
        return [uid for node in cluster.nodes.values() for uid in node.run(listing).split()]

    def is_sending():
        assert not cluster.get("job/train")["status"].get("failed")
        return senders("nccl_job_sent_bytes_total") == set(pods)

    with training(cluster) as pods:
        wait_for(is_sending, "the job's first sends", 300, every=1)
        assert senders("nccl_job_send_seconds_total", phase="gpu") == set(pods)
        labels = ("node", "device", "job_id", "job_namespace", "job_pod")
        assert {tuple(map(s.labels.get, labels)) for s in release.samples("nccl_job_info")} == {
            (node, f"gpu{gpu}", f"default/{pod}", "default", pod)
            for node, pod in pods.items()
            for gpu in range(GPUS)
        }
        assert owners_of_files() == ["65532"] * len(pods) * GPUS
        devices = [f"gpu{gpu}" for gpu in range(GPUS)]
        nodes = {
            node: {"devices": devices, "pods": [f"default/{pod}"], "profiled": True}
            for node, pod in pods.items()
        }
        assert [report(name)["nodes"] for name in ("train", min(pods.values()))] == [nodes] * 2

    wait_for(lambda: not release.samples("nccl_job_info"), "the job's end", every=1)
    wait_for(lambda: not owners_of_files(), "its files to be removed", every=1)
    ended = report("train")
    assert ended["ended"]
    # The pods have only TCP, whose time on the wire gives no rate.
    assert (ended["nodes"], ended["findings"], ended["slowest_links"]) == (nodes, [], [])


@pytest.mark.usefixtures("_healthy")
def test_a_slow_node_gets_its_condition_label_and_event_and_one_alert(cluster, release, tmp_path):
    assert cluster.events() == []
    # The shipped rules, with the minutes for which a finding waits and lingers cut to seconds.
    rules = (CHART / "files/prometheus-rules.yaml").read_text()
    (tmp_path / "rules.yaml").write_text(
        rules.replace("[5m]", "[8s]").replace("for: 10m", "for: 5s")
    )
    with (
        Alertmanager(tmp_path) as manager,
        PodPrometheus(tmp_path, release, rules=tmp_path / "rules.yaml", alertmanager=manager),
    ):
        cluster.set_rate("node-2", MBIT // 6)
        release.check_until(lambda: findings(release), "a finding")
        [alert] = wait_for(lambda: manager.notifications, "a notification")[0]["alerts"]
        assert (alert["labels"]["alertname"], alert["labels"]["node"]) == (SLOW_ALERT, "node-2")
        assert findings(release) == {("node-2", "node", "slow", "", "")}

        wanted = {"node-1": "healthy", "node-2": "degraded", "node-3": "healthy"}
        wait_for(lambda: cluster.labels() == wanted, "the labels")
        assert degraded(cluster) == {"node-1": "False", "node-2": "True", "node-3": "False"}
        assert cluster.conditions()["node-2"]["reason"] == "Slow"
        assert wait_for(lambda: cluster.events(), "it") == [
            ("node-2", "Warning", "NCCLNodeDegraded")
        ]
        assert len(manager.notifications) == 1


@pytest.mark.usefixtures("_upgraded")
def test_what_nobody_will_write_again_is_removed_from_the_nodes(cluster, release):
    wait_for(lambda: len(cluster.labels()) == len(cluster.conditions()) == len(NAMES), "reports")
    cluster.install(release.namespace, VALUES)
    assert (cluster.labels(), len(cluster.conditions())) == ({}, len(NAMES))

    cluster.helm("uninstall", NAME, "-n", release.namespace)
    wait_for(lambda: not release.get("pods"), "the pods to end", every=0.5)
    assert (cluster.labels(), cluster.conditions()) == ({}, {})
    kinds = "clusterroles,clusterrolebindings,serviceaccounts,jobs"
    assert not cluster.get(kinds, "--all-namespaces", f"--selector=app.kubernetes.io/name={NAME}")
    cluster.kubectl("wait", "nodes", "--all", "--for=condition=Ready")
