"""The CPU image, built by buildah and run by runc: on its own, and as the chart's pod."""

import contextlib
import os
import signal

import psutil
import pytest

from nccl_exporter.jobs.build import LIBRARY
from tests.support import kubelet as protocol
from tests.support.image import built_image
from tests.support.kubelet import Kubelet
from tests.support.lab_network import Network
from tests.support.nvml import FakeNvml, uuid
from tests.support.pod import Container, Nodes, probes_pass
from tests.support.tools import wait_for

# A first build installs torch.
pytestmark = pytest.mark.timeout(1200)

BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"


@pytest.fixture(scope="module")
def image():
    with built_image() as image:
        yield image


def condition(cluster, node):
    found = cluster.get("node", node)["status"]["conditions"]
    return next((item for item in found if item["type"] == "NCCLDegraded"), {})


@pytest.fixture
def _no_reports_left(cluster):
    yield
    patch = '{"status":{"conditions":[{"type":"NCCLDegraded","$patch":"delete"}]}}'
    for node in ("gpu-a", "gpu-b", "cpu-a"):
        cluster.kubectl("patch", "node", node, "--subresource=status", f"--patch={patch}")
    cluster.kubectl("delete", "--raw=/api/v1/namespaces/default/events")


def test_the_image_measures_with_no_settings_as_non_root_on_a_read_only_root(image, tmp_path):
    with contextlib.closing(Network(1, 1, 200, 4000)) as network:
        container = Container(tmp_path, image, network, 1)
        container.mount_image_volumes()
        with container:
            links = wait_for(lambda: container.samples(BANDWIDTH), "a measurement", timeout=240)
            assert all(link.value > 0 for link in links)
            assert container.total("nccl_exporter_state_ok") == 1
            assert container.children()[0].uids().effective != 0
            assert "Read-only file system" in container.exec("touch", "/etc/x").stderr

            bench = "nccl-exporter bench p2p --backend gloo --nproc 2 --size 1MiB"
            done = container.exec(*bench.split())
            assert done.returncode == 0, done.stderr

            assert container.exec("sh", "-c", "command -v cc").returncode
            done = container.exec("nccl-exporter", "install-plugin", "/tmp/lib")
            assert done.stdout == f"NCCL_PROFILER_PLUGIN=/tmp/lib/{LIBRARY}\n", done.stderr

            container.exec("sh", "-c", "sleep 600 >/dev/null 2>&1 &")
            [orphan] = [child for child in container.children() if child.name() == "sleep"]
            orphan.kill()
            wait_for(lambda: not psutil.pid_exists(orphan.pid), "PID 1 to reap an orphan")

            assert container.stop(signal.SIGTERM) == 0


@pytest.fixture
def gpu_pod(image, cluster, namespace, tmp_path, _no_reports_left):
    """The default pod, on a node with four GPUs, of which the kubelet has given one to a tenant."""
    values = {"zoneLabel": "example.com/leaf", "nodeCondition": {"enabled": True}}
    cluster.install(namespace, values)
    pod = cluster.wait_for_pods(namespace, ["gpu-a", "gpu-b"])["gpu-a"]
    nvml = FakeNvml(tmp_path)
    with Kubelet() as kubelet, Nodes(tmp_path, cluster, image, ["gpu-a"]) as nodes:
        kubelet.set_pods(protocol.pod("trainer", protocol.devices(uuid(2))))
        kubelet.directory.chmod(0o750)
        os.chmod(kubelet.socket, 0o755)
        nodes.host_paths["/var/lib/kubelet/pod-resources"] = kubelet.directory
        container = nodes.container(pod)
        # The NVIDIA runtime's part: the driver's library.
        container.env |= nvml.env
        for directory in (nvml.env["LD_LIBRARY_PATH"], nvml.file.parent):
            os.chmod(directory, 0o777)
            container.mount(directory, directory)
        yield container, kubelet, pod


def skips(container, reason):
    return container.total("nccl_probe_skips_total", reason=reason)


def test_the_default_pod_reads_the_kubelet_and_leaves_a_tenant_alone(gpu_pod, cluster, tmp_path):
    container, kubelet, pod = gpu_pod
    with container:
        assert probes_pass(pod, container)
        wait_for(lambda: skips(container, "kubelet"), "a skip for the tenant")
        assert container.samples("nccl_node_info", node="gpu-a", zone="rack-12", backend="nccl")
        assert len(container.samples("nccl_device_info")) == 4
        assert container.total("nccl_exporter_state_ok") == 1
        assert container.total("nccl_probe_runs_total") == 0
        assert wait_for(lambda: condition(cluster, "gpu-a"), "a condition")["status"] == "Unknown"

        kubelet.stop()
        kubelet.set_pods()
        kubelet.start()
        wait_for(lambda: container.total("nccl_node_busy") == 0, "the restarted kubelet's answer")
        assert container.stop() == 0
    assert any((tmp_path / "gpu-a/var/lib/nccl-exporter").glob("*/*"))


def test_no_other_user_could_read_the_kubelet(gpu_pod):
    container, kubelet, _ = gpu_pod
    container.user = {"uid": 65532, "gid": 65532}
    with container:
        wait_for(lambda: skips(container, "source_error"), "a skip for the closed socket")
        assert kubelet.calls == 0
