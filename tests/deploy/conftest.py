import secrets

import pytest

from tests.support.cluster import GPU_LABEL, Cluster


# Not for the whole run: an idle control plane would take CPU from tests that measure.
@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        taint = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
        cluster.add_node("gpu-a", {**GPU_LABEL, "example.com/leaf": "rack-12"}, [taint])
        cluster.add_node("gpu-b", {"feature.node.kubernetes.io/pci-10de.present": "true"})
        cluster.add_node("cpu-a")
        yield cluster


@pytest.fixture
def namespace(cluster):
    name = f"test-{secrets.token_hex(3)}"
    cluster.kubectl("create", "namespace", name)
    yield name
    # A hook's Job would wait for a kubelet.
    cluster.helm("uninstall", "nccl-exporter", "-n", name, "--ignore-not-found", "--no-hooks")
    cluster.kubectl("delete", "pods", "--all", f"--namespace={name}", "--force")
