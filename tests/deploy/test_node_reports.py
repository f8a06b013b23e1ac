"""The condition, label, Events and zone, with the chart's RBAC and policy on a real server."""

import asyncio
import json
import re
import secrets
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from nccl_exporter.config.schema import Kubernetes
from nccl_exporter.hardware.kubernetes_api import ApiError, call
from nccl_exporter.hardware.zone import CLIQUE, SELDOM, SOON, ZoneReader
from nccl_exporter.model.findings import Finding
from nccl_exporter.outputs import kubernetes, kubernetes_cleanup
from nccl_exporter.outputs.findings import published
from nccl_exporter.outputs.kubernetes import NodeReporter
from tests.support.tools import free_port, wait_for

GPU_NODES = ["gpu-a", "gpu-b"]
RELEASE = "nccl-exporter"
CONDITION = Kubernetes(node_condition=True)
LABEL = Kubernetes(node_label=True)
EVENTS = Kubernetes(events=True)
SLOW_GPU = Finding("gpu-a", "rack-12", "device", "slow", "gpu3", measured=12e9, expected=48e9)
SLOW_LINK = Finding("gpu-a", "rack-12", "link", "unreachable", "gpu0", "", "gpu-b", "gpu0")


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture(scope="module")
def account(cluster, tmp_path_factory):
    """The credentials of the exporter's pod on gpu-a."""
    values = {name: {"enabled": True} for name in ("nodeCondition", "nodeLabel", "events")}
    cluster.install("reports", values, "--create-namespace")
    pod = cluster.wait_for_pods("reports", GPU_NODES)["gpu-a"]
    account = cluster.mount_account(pod, tmp_path_factory.mktemp("account"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        patch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
        other = "/api/v1/nodes/gpu-b/status?dryRun=All"
        wait_for(lambda: "only on the node" in refusal(account, "PATCH", other, {}), "the policy")
        yield account
    cluster.helm("uninstall", "nccl-exporter", "--namespace=reports", "--no-hooks")


@pytest.fixture(autouse=True)
def _clean_node(cluster):
    yield
    removals = kubernetes_cleanup.REMOVALS
    patch = json.dumps(removals["condition"] | removals["label"])
    cluster.kubectl("patch", "node", "gpu-a", "--subresource=status", f"--patch={patch}")
    cluster.kubectl("delete", "--raw=/api/v1/namespaces/default/events")


def refusal(account, method, path, body=None):
    try:
        asyncio.run(call(account, method, path, body))
    except ApiError as error:
        return str(error)
    return ""


def publish(reporter, status, *findings):
    """Returns the errors that were logged."""
    with capture_logs() as logs:
        asyncio.run(reporter.publish(SimpleNamespace(status=status, findings=findings)))
    return [entry["error"] for entry in logs]


def conditions(cluster, node="gpu-a"):
    return {item["type"]: item for item in cluster.get("node", node)["status"]["conditions"]}


def events(cluster):
    found = cluster.get("events", "--field-selector=source=nccl-exporter")
    return sorted((event["type"], event["reason"], event["message"]) for event in found)


def test_the_condition_follows_the_findings_and_nothing_else_changes(cluster, account):
    before = cluster.get("node/gpu-a")
    reporter = NodeReporter("gpu-a", CONDITION, account)
    for status, findings, expected in [
        ("unknown", [], ("Unknown", "NoEvidence")),
        ("healthy", [SLOW_LINK], ("False", "Healthy")),
        ("degraded", [SLOW_LINK, SLOW_GPU], ("True", "Slow")),
    ]:
        assert publish(reporter, status, *findings) == []
        condition = conditions(cluster)["NCCLDegraded"]
        assert (condition["status"], condition["reason"]) == expected
    assert condition["message"] == "device gpu-a/gpu3: slow (12 GB/s, expected 48)"
    assert conditions(cluster)["Ready"] == before["status"]["conditions"][0]
    assert cluster.get("node/gpu-a")["spec"] == before["spec"]
    assert events(cluster) == []


def test_only_a_heartbeat_is_written_while_nothing_changes(cluster, account):
    clock = Clock()
    reporter = NodeReporter("gpu-a", CONDITION, account, clock)
    publish(reporter, "degraded", SLOW_GPU)
    first = conditions(cluster)["NCCLDegraded"]
    # Timestamps are whole seconds, so a write within the same one would not show.
    time.sleep(1.1)
    publish(reporter, "degraded", SLOW_GPU)
    assert conditions(cluster)["NCCLDegraded"] == first
    clock.now += kubernetes.HEARTBEAT
    publish(reporter, "degraded", SLOW_GPU)
    assert conditions(cluster)["NCCLDegraded"]["lastHeartbeatTime"] > first["lastHeartbeatTime"]

    restarted = NodeReporter("gpu-a", CONDITION, account)
    publish(restarted, "degraded", SLOW_GPU)
    assert conditions(cluster)["NCCLDegraded"]["lastTransitionTime"] == first["lastTransitionTime"]
    publish(restarted, "healthy")
    assert conditions(cluster)["NCCLDegraded"]["lastTransitionTime"] > first["lastTransitionTime"]


def test_the_label_follows_the_status_and_comes_back_when_it_is_removed(cluster, account):
    def labels():
        return cluster.get("node/gpu-a")["metadata"]["labels"]

    before, clock = labels(), Clock()
    reporter = NodeReporter("gpu-a", LABEL, account, clock)
    for status in ("unknown", "healthy", "degraded"):
        assert publish(reporter, status) == []
        assert labels() == {**before, kubernetes.LABEL: status}
    assert "NCCLDegraded" not in conditions(cluster)
    cluster.kubectl("label", "node/gpu-a", f"{kubernetes.LABEL}-")
    publish(reporter, "degraded")
    assert labels() == before
    clock.now += kubernetes.HEARTBEAT
    publish(reporter, "degraded")
    assert labels()[kubernetes.LABEL] == "degraded"


def test_a_finding_gives_one_event_and_one_more_when_it_clears(cluster, account):
    reporter = NodeReporter("gpu-a", EVENTS, account)
    for findings in ([SLOW_GPU], [SLOW_GPU, SLOW_LINK], [SLOW_GPU, SLOW_LINK], [SLOW_LINK]):
        assert publish(reporter, "degraded", *findings) == []
    assert events(cluster) == [
        ("Normal", "NCCLNodeRecovered", "Cleared: device gpu-a/gpu3: slow"),
        ("Warning", "NCCLLinkDegraded", "link gpu-b/gpu0 -> gpu-a/gpu0: unreachable"),
        ("Warning", "NCCLNodeDegraded", "device gpu-a/gpu3: slow (12 GB/s, expected 48)"),
    ]
    assert "NCCLNodeDegraded" in cluster.kubectl("describe", "node/gpu-a")
    assert "NCCLDegraded" not in conditions(cluster)


def test_a_cause_that_is_found_later_is_published_but_is_no_second_warning(cluster, account):
    reporter = NodeReporter("gpu-a", Kubernetes(node_condition=True, events=True), account)
    for cause, action in [("unknown", "test_gpu"), *[("pcie_width", "reseat_card")] * 2]:
        finding = replace(SLOW_GPU, evidence="It is slow", since=60, cause=cause, action=action)
        assert publish(reporter, "degraded", published(finding, 0)) == []
    found, raised = events(cluster)
    assert raised[:2] == ("Warning", "NCCLNodeDegraded")
    assert "Cause: unknown. Action: test_gpu." in raised[2]
    message = (
        "device gpu-a/gpu3: slow (12 GB/s, expected 48). Cause: pcie_width."
        " Action: reseat_card. It is slow, since 1970-01-01 00:01 UTC."
        " Drain the node and reseat the card."
    )
    assert found == ("Normal", "NCCLCauseFound", message)
    assert conditions(cluster)["NCCLDegraded"]["message"] == message


def test_a_shared_part_gives_an_event_that_does_not_blame_the_node(cluster, account):
    reporter = NodeReporter("gpu-a", Kubernetes(node_condition=True, events=True), account)
    switch = Finding("gpu-a", "rack-12", "switch", "slow", "gpu3")
    assert publish(reporter, "healthy", switch, Finding("gpu-a", "", "fleet", "slow")) == []
    assert events(cluster) == [
        ("Warning", "NCCLFleetDegraded", "fleet: slow"),
        ("Warning", "NCCLSwitchDegraded", "switch rack-12/gpu3: slow"),
    ]
    assert conditions(cluster)["NCCLDegraded"]["status"] == "False"


def test_a_flood_of_findings_is_sent_a_few_at_a_time(cluster, account):
    reporter = NodeReporter("gpu-a", Kubernetes(node_condition=True, events=True), account)
    flood = [
        Finding("gpu-a", "", "nic", "port_down", nic=f"mlx5_{i}:1", evidence="ü" * 2000)
        for i in range(kubernetes.EVENTS_PER_CALL + 2)
    ]
    assert publish(reporter, "degraded", *flood) == []
    assert len(events(cluster)) == kubernetes.EVENTS_PER_CALL
    assert len(conditions(cluster)["NCCLDegraded"]["message"]) == kubernetes.MESSAGE_LIMIT
    publish(reporter, "degraded", *flood)
    assert len(events(cluster)) == len(flood)


def test_a_pod_cannot_report_on_another_node(cluster, account):
    everything = Kubernetes(node_condition=True, node_label=True, events=True)
    errors = publish(NodeReporter("gpu-b", everything, account), "degraded", SLOW_GPU)
    assert ["only on the node that its pod runs on" in error for error in errors] == [True] * 3
    assert "NCCLDegraded" not in conditions(cluster, "gpu-b")
    assert events(cluster) == []


@pytest.mark.parametrize(
    "patch",
    [
        {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
        {"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}},
        {"status": {"allocatable": {"cpu": "1"}}},
        {"metadata": {"labels": {"nvidia.com/gpu.present": "false"}}},
        {"metadata": {"labels": {"nccl-exporter/other": "new"}}},
        {"metadata": {"labels": None}},
        {"metadata": {"annotations": {"new": "one"}}},
    ],
)
def test_a_pod_can_change_only_the_condition_of_its_own_node(account, patch):
    assert "nothing on a node but" in refusal(account, "PATCH", "/api/v1/nodes/gpu-a/status", patch)


@pytest.mark.parametrize(("on", "off"), [("nodeLabel", CONDITION), ("nodeCondition", LABEL)])
def test_a_pod_may_not_write_what_is_switched_off(cluster, account, namespace, tmp_path, on, off):
    cluster.install(namespace, {on: {"enabled": True}})
    own = cluster.mount_account(cluster.wait_for_pods(namespace, GPU_NODES)["gpu-a"], tmp_path)
    other = "/api/v1/nodes/gpu-b/status?dryRun=All"
    wait_for(lambda: "only on the node" in refusal(own, "PATCH", other, {}), "the policy")
    [error] = publish(NodeReporter("gpu-a", off, own), "healthy")
    assert "nothing on a node but" in error
    wanted = LABEL if off is CONDITION else CONDITION
    assert publish(NodeReporter("gpu-a", wanted, own), "healthy") == []


def test_the_cleanup_reads_every_page_and_spares_the_nodes_of_another_release(
    cluster, account, tmp_path, monkeypatch
):
    """The release `reports` has its pods on the GPU nodes."""
    (tmp_path / "ca.crt").write_bytes(cluster.ca_file.read_bytes())
    (tmp_path / "token").write_text(cluster.tokens["admin"])
    monkeypatch.setattr(kubernetes_cleanup, "PAGE", 1)
    both = Kubernetes(node_condition=True, node_label=True)
    for node in ("cpu-a", "gpu-a"):
        assert publish(NodeReporter(node, both, tmp_path), "healthy") == []

    def clean(namespace, *parts):
        return asyncio.run(kubernetes_cleanup.clean_nodes(namespace, RELEASE, parts, tmp_path))

    def labelled():
        return [node["metadata"]["name"] for node in cluster.get("nodes", "-l", kubernetes.LABEL)]

    assert (clean("other", "label"), labelled()) == (1, ["gpu-a"])
    assert "NCCLDegraded" in conditions(cluster, "cpu-a")
    assert (clean("reports", "condition", "label"), labelled()) == (2, [])
    assert list(conditions(cluster, "cpu-a")) == list(conditions(cluster)) == ["Ready"]


def test_a_pod_can_neither_cordon_nor_evict(cluster, account):
    cordon = {"spec": {"unschedulable": True}}
    assert "HTTP 403" in refusal(account, "PATCH", "/api/v1/nodes/gpu-a", cordon)
    refusal(account, "PATCH", "/api/v1/nodes/gpu-a/status", cordon)
    assert "unschedulable" not in cluster.get("node/gpu-a")["spec"]
    name = cluster.pods("reports")["gpu-b"]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/reports/pods/{name}/eviction"
    assert "HTTP 403" in refusal(account, "POST", path, eviction)


def test_a_failure_is_logged_and_tried_again_later_with_the_new_token(cluster, account, tmp_path):
    (tmp_path / "ca.crt").write_bytes(cluster.ca_file.read_bytes())
    (tmp_path / "token").write_text(secrets.token_hex())
    clock = Clock()
    reporter = NodeReporter("gpu-a", CONDITION, tmp_path, clock)
    [error] = publish(reporter, "healthy")
    assert "HTTP 401" in error
    assert publish(reporter, "healthy") == []
    (tmp_path / "token").write_text((account / "token").read_text())
    clock.now += kubernetes.RETRY
    assert publish(reporter, "healthy") == []
    assert conditions(cluster)["NCCLDegraded"]["status"] == "False"


def read_zone(reader, given="", label=None):
    """Returns the zone, and the warnings that were logged."""
    with capture_logs() as logs:
        zone = asyncio.run(reader.read([given] * bool(given), label))
    return zone[:2], [entry for entry in logs if entry["log_level"] == "warning"]


def test_the_zone_is_a_label_of_the_node(account):
    label = "example.com/leaf"
    zones = [
        read_zone(ZoneReader(node, account=account), label=label)
        for node in ("gpu-a", "gpu-b", "gone")
    ]
    assert [zone for zone, _ in zones] == [("rack-12", f"label {label}"), ("", ""), ("", "")]
    assert re.match(r'kubernetes.zone_label: .*nodes "gone" not found', zones[2][1][0]["cause"])


@pytest.mark.parametrize(
    ("labels", "zone"),
    [
        ({f"topology.k8s.aws/network-node-layer-{n}": f"nn-{n}" for n in (1, 2, 3)}, "nn-3"),
        ({f"topology.k8s.aws/network-node-layer-{n}": f"nn-{n}" for n in (3, 4)}, "nn-4"),
        ({CLIQUE: "c.1", "network.topology.nvidia.com/leaf": "leaf"}, "leaf"),
        ({CLIQUE: "c.1", "oci.oraclecloud.com/rdma.local_block_id": "no-imds-data"}, "c.1"),
        ({"ib.coreweave.cloud/superpod": "2", "ib.coreweave.cloud/leafgroup": "11"}, "2/11"),
        ({"topology.kubernetes.io/zone": "us-east-1a"}, ""),
    ],
)
def test_the_first_well_known_label_is_the_zone(cluster, account, labels, zone):
    node = f"node-{secrets.token_hex(3)}"
    cluster.add_node(node, labels)
    found, warnings = read_zone(ZoneReader(node, account=account))
    assert (found[0], warnings) == (zone, [])
    assert read_zone(ZoneReader(node, account=account), "ours")[0] == ("ours", "config")


def test_a_platforms_wider_labels_are_the_switches_above_the_zone(cluster, account):
    node = f"node-{secrets.token_hex(3)}"
    cluster.add_node(
        node, {f"topology.k8s.aws/network-node-layer-{n}": f"nn-{n}" for n in (1, 2, 3)}
    )
    zone = asyncio.run(ZoneReader(node, account=account).read())
    assert zone.switches == ("nn-3", "nn-2", "nn-1")


def test_the_default_chart_finds_a_zone_reads_seldom_and_keeps_it_when_refused(
    cluster, account, namespace, tmp_path
):
    cluster.install(namespace)
    pod = cluster.wait_for_pods(namespace, GPU_NODES)["gpu-b"]
    own, clock, path = cluster.mount_account(pod, tmp_path), Clock(), "/api/v1/nodes/gpu-b"
    wait_for(lambda: not refusal(own, "GET", path), "the role")
    reader = ZoneReader("gpu-b", account=own, clock=clock)
    assert read_zone(reader) == (("", ""), [])
    for value, wait in ("first", SOON), ("second", SELDOM):
        before = reader.zone[:2]
        cluster.kubectl("label", "node", "gpu-b", f"ib/torset={value}", "--overwrite")
        clock.now += wait - 1
        assert read_zone(reader)[0] == before
        clock.now += 1
        assert read_zone(reader)[0] == (value, "label ib/torset")
    cluster.kubectl("label", "node", "gpu-b", "ib/torset-")
    cluster.kubectl("delete", "clusterrolebinding", f"nccl-exporter.{namespace}")
    wait_for(lambda: "HTTP 403" in refusal(own, "GET", path), "the role to go")
    clock.now += SELDOM
    assert read_zone(reader) == (("second", "label ib/torset"), [])


def test_errors_say_what_is_missing(account, tmp_path, monkeypatch):
    assert f"{tmp_path}/token: No such file" in refusal(tmp_path, "GET", "/version")
    port = free_port()
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
    assert f"Cannot connect to host 127.0.0.1:{port}" in refusal(account, "GET", "/version")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    assert "work only in a pod" in refusal(account, "GET", "/version")
