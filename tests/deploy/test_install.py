"""helm against a real API server, controller manager and scheduler."""

import base64
import json

import pytest
import yaml

from tests.support.cluster import EXAMPLES, GPU_LABEL
from tests.support.tools import wait_for

GPU_NODES = ["gpu-a", "gpu-b"]
KINDS = (
    "daemonsets,services,configmaps,secrets,serviceaccounts,networkpolicies,roles,rolebindings,"
    "clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
)
EVERYTHING = {
    "zoneLabel": "example.com/leaf",
    "nodeCondition": {"enabled": True},
    "events": {"enabled": True},
    "grafanaAlerts": {"enabled": True},
}


def token(cluster, namespace):
    return base64.b64decode(cluster.get("secret/nccl-exporter", "-n", namespace)["data"]["token"])


def template(cluster, namespace):
    return cluster.get("daemonset/nccl-exporter", "-n", namespace)["spec"]["template"]


def test_install_upgrade_and_uninstall(cluster, namespace):
    notes = cluster.install(namespace)
    assert "No alerts were installed" in notes
    first = cluster.wait_for_pods(namespace, GPU_NODES)
    assert "nvidia.com/gpu" not in json.dumps(first["gpu-a"]["spec"]["containers"])
    assert first["gpu-a"]["metadata"]["annotations"]["prometheus.io/port"] == "9746"
    daemonset = cluster.get("daemonset/nccl-exporter", "-n", namespace)
    assert daemonset["status"]["desiredNumberScheduled"] == len(GPU_NODES)
    secret = token(cluster, namespace)
    assert len(secret) >= 32

    cluster.install(namespace)
    assert template(cluster, namespace) == daemonset["spec"]["template"]

    cluster.install(namespace, {"config": {"schedule": {"interval": "5m"}}})
    old = {pod["metadata"]["uid"] for pod in first.values()}

    def replaced():
        pods = cluster.pods(namespace).values()
        return len({pod["metadata"]["uid"] for pod in pods} - old) == len(GPU_NODES)

    wait_for(replaced, "a rollout of the new config", every=0.3)
    assert token(cluster, namespace) == secret

    cluster.install(namespace, EVERYTHING)
    ours = (KINDS, "--all-namespaces", "--selector=app.kubernetes.io/name=nccl-exporter")
    assert len({item["kind"] for item in cluster.get(*ours)}) == len(KINDS.split(","))
    cluster.helm("uninstall", "nccl-exporter", "-n", namespace, "--no-hooks")
    wait_for(lambda: not cluster.get(*ours) and not cluster.pods(namespace), "all to be removed")


def test_the_runtime_class_is_used_where_the_cluster_has_it(cluster, namespace):
    cluster.install(namespace)
    assert "runtimeClassName" not in template(cluster, namespace)["spec"]
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
    cluster.apply({**runtime, "metadata": {"name": "nvidia"}})
    try:
        cluster.install(namespace)
        assert template(cluster, namespace)["spec"]["runtimeClassName"] == "nvidia"
    finally:
        cluster.kubectl("delete", "runtimeclass/nvidia")


def test_the_pod_leaves_a_node_for_a_driver_upgrade(cluster, namespace):
    cluster.install(namespace)
    cluster.wait_for_pods(namespace, GPU_NODES)
    label = "nvidia.com/gpu.deploy.client"
    try:
        for value, nodes in (("paused-for-driver-upgrade", ["gpu-b"]), ("true", GPU_NODES)):
            cluster.kubectl("label", "--overwrite", "node/gpu-a", f"{label}={value}")
            cluster.wait_for_pods(namespace, nodes)
    finally:
        cluster.kubectl("label", "node/gpu-a", f"{label}-")


@pytest.fixture
def provider_nodes(cluster):
    """A node for each example, with the labels and resources that its provider would give it."""
    rdma = {"rdma/rdma_shared_device_a": "63", "rdma/rdma_shared_device_b": "63"}
    taint = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    cluster.add_node("rdma", GPU_LABEL, taint, **rdma)
    cluster.add_node("gke", {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}, taint)
    cluster.add_node("efa", {"node.kubernetes.io/instance-type": "p5.48xlarge"}, taint)
    yield
    cluster.kubectl("delete", "nodes", "rdma", "gke", "efa")


def test_a_restricted_namespace_gets_the_cpu_example_and_a_warning_otherwise(cluster, namespace):
    cluster.kubectl(
        "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    notes = cluster.install(namespace)
    wait_for(
        lambda: "violates PodSecurity" in cluster.kubectl("events", "-n", namespace), "refusal"
    )
    assert "enforce=privileged" in notes
    notes = cluster.install(namespace, None, f"--values={EXAMPLES / 'no-gpu.yaml'}")
    cluster.wait_for_pods(namespace, ["gpu-b", "cpu-a"])
    assert "enforce=privileged" not in notes


PLACES = {
    "aws-efa": ["efa"],
    "gke": ["gke"],
    "infiniband": ["rdma"],
    "no-gpu": ["gpu-b", "cpu-a"],
    "roce-multus": ["rdma"],
}


@pytest.mark.usefixtures("provider_nodes")
@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example_installs_and_its_pods_are_scheduled(cluster, namespace, example):
    cluster.install(namespace, yaml.safe_load(example.read_text()))
    cluster.wait_for_pods(namespace, PLACES[example.stem])


def operator_kind(kind, plural):
    """Only the name of the Prometheus Operator's type; its fields are not checked."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com", "labels": {"test": "operator"}},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture
def operator(cluster):
    kinds = {
        "Prometheus": "prometheuses",
        "PodMonitor": "podmonitors",
        "PrometheusRule": "prometheusrules",
    }
    cluster.apply(*(operator_kind(*names) for names in kinds.items()))
    cluster.kubectl("wait", "crd", "--selector=test=operator", "--for=condition=Established")
    yield
    cluster.kubectl("delete", "crd", "--selector=test=operator")


def test_monitor_and_rules_get_the_labels_that_prometheus_selects_by(operator, cluster, namespace):
    spec = {
        "podMonitorSelector": {"matchLabels": {"release": "stack"}},
        "ruleSelector": {"matchLabels": {"role": "alerts"}},
    }
    server = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "spec": spec}
    cluster.apply({**server, "metadata": {"name": "main", "namespace": "default"}})
    notes = cluster.install(namespace)
    assert cluster.get("podmonitors", "-n", namespace, "--selector=release=stack")
    assert cluster.get("prometheusrules", "-n", namespace, "--selector=role=alerts")
    assert "prometheus.io/scrape" not in template(cluster, namespace)["metadata"]["annotations"]
    assert "No alerts" not in notes
