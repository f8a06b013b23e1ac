import os
import subprocess
import sys

import grpc
import pytest

from nccl_exporter.tenancy import pod_resources
from nccl_exporter.tenancy import watcher as watcher_module
from tests.support.kubelet import devices, dynamic, pod
from tests.support.nvml import uuid
from tests.support.tools import ROOT, need
from tests.support.watching import CPUS, in_loop, session, until, watching

CLAIM = "7f3c1a52-0b9e-4d11-8c55-2a6f0e9d4b13"
ALL = {"gpu0", "gpu1", "gpu2", "gpu3"}

#: gpu1 has the minor number 2.
FORMS_OF_GPU1 = [
    devices(uuid(1)),
    devices(f"{uuid(1)}::7", resource="nvidia.com/gpu.shared"),
    devices(f"{uuid(1)}-3", resource="example.com/vgpu"),
    devices(f"MIG-{uuid(1)}/1/0", resource="nvidia.com/mig-1g.10gb"),
    devices("nvidia2"),
    devices("nvidia2/vgpu1"),
    devices("nvidia2/gi3/vgpu0"),
    dynamic("gpu-2"),
    dynamic("gpu-2-mig-1g10gb-19-0"),
    dynamic(cdi=[f"k8s.gpu.nvidia.com/claim={CLAIM}-gpu-2"]),
    dynamic(cdi=[f"k8s.gpu.nvidia.com/device={uuid(1)}", "k8s.gpu.nvidia.com/device=common"]),
]
NOT_GPUS = [
    b"",
    devices("0000:3b:00.2", resource="nvidia.com/hostdev"),
    devices("5", resource="rdma/rdma_shared_device_a"),
    dynamic("channel-0", driver="compute-domain.nvidia.com"),
    dynamic("gpu-2", driver="gpu.example.com"),
]


@in_loop
async def test_each_form_of_id_takes_its_own_gpu(nvml, kubelet):
    async with watching(kubelet_socket=kubelet.socket, partial=True) as watcher:
        for form in FORMS_OF_GPU1:
            kubelet.set_pods(pod("dns"), pod("train", form))
            tenancy = await watcher.refresh()
            assert (ALL - set(tenancy.free), tenancy.reason) == ({"gpu1"}, "kubelet"), form
            assert "team/train" in tenancy.detail


@in_loop
async def test_each_form_of_id_takes_a_whole_node(kubelet):
    async with watching(CPUS, kubelet_socket=kubelet.socket) as watcher:
        for form in FORMS_OF_GPU1:
            kubelet.set_pods(pod("train", form))
            tenancy = await watcher.refresh()
            assert (tenancy.free, tenancy.reason) == ((), "kubelet"), form
        kubelet.set_pods(*(pod("other", form) for form in NOT_GPUS))
        assert (await watcher.refresh()).free == ("cpu0", "cpu1")


@in_loop
async def test_an_id_that_cannot_be_placed_takes_every_gpu(nvml, kubelet):
    mig = devices("MIG-4f0e7c1d-91a2-5b6c-8d3e-7a1b2c3d4e5f", resource="nvidia.com/mig-3g.40gb")
    async with watching(kubelet_socket=kubelet.socket, partial=True) as watcher:
        for form in (devices("3"), devices("nvidia9"), dynamic("gpu-vfio-0"), mig):
            kubelet.set_pods(pod("train", form))
            assert (await watcher.refresh()).free == (), form
        nvml.set(3, mig=1)
        assert (await watcher.refresh()).free == ("gpu0", "gpu1", "gpu2")


@in_loop
async def test_the_gpu_operators_monitors_are_no_tenants(kubelet):
    names = [
        "nvidia-dcgm-exporter-dra-x2k4q",
        "nvidia-dcgm-dra-7hw9c",
        "nvidia-dra-validator-b5zt8",
    ]
    monitors = [pod(name, dynamic("gpu-0"), namespace="gpu-operator") for name in names]
    kubelet.set_pods(*monitors)
    async with watching(CPUS, kubelet_socket=kubelet.socket) as watcher:
        assert watcher.current.free
        for tenant in (pod("nvidia-dcgm-diag", dynamic("gpu-0")), pod(names[0], devices(uuid(0)))):
            kubelet.set_pods(*monitors, tenant)
            assert (await watcher.refresh()).reason == "kubelet"


@in_loop
async def test_a_connection_is_not_kept_for_ever(kubelet, monkeypatch):
    monkeypatch.setattr(pod_resources, "CALLS_PER_CONNECTION", 3)
    client, channels = pod_resources.PodResources(kubelet.socket), set()
    for _ in range(8):
        await client.grants()
        channels.add(client._channel)
    client.close()
    assert len(channels) == 3


@in_loop
async def test_a_reply_of_5_mib(kubelet):
    pods = [pod(f"pod-{i}-{'x' * 240}") for i in range(19000)]
    kubelet.set_pods(*pods, pod("last", devices(uuid(0))))
    assert len(kubelet.reply) > 5 << 20
    async with watching(CPUS, kubelet_socket=kubelet.socket) as watcher:
        assert watcher.current.detail == f"pod team/last holds {uuid(0)}"


@in_loop
async def test_a_finished_pod_that_is_still_listed_holds_nothing(kubelet):
    # Before 1.34 the kubelet lists it, but takes its devices back before it answers.
    kubelet.set_pods(pod("train", devices(uuid(0))))
    async with watching(CPUS, kubelet_socket=kubelet.socket) as watcher:
        assert watcher.current.reason == "kubelet"
        kubelet.set_pods(pod("train"))
        await until(lambda: watcher.current.free)


@in_loop
async def test_a_slow_reply_means_busy(kubelet, monkeypatch):
    async with watching(CPUS, kubelet_socket=kubelet.socket) as watcher:
        kubelet.answering.clear()
        with monkeypatch.context() as patch:
            patch.setattr(pod_resources, "ANSWER_SECONDS", 0.3)
            tenancy = await watcher.refresh()
        assert (tenancy.free, tenancy.reason) == ((), "source_error")
        assert "no answer" in tenancy.detail
        kubelet.answering.set()
        await until(lambda: watcher.current.free)


@in_loop
async def test_a_slow_kubelet_does_not_delay_the_busy_file(kubelet, monkeypatch, tmp_path):
    monkeypatch.setattr(pod_resources, "ANSWER_SECONDS", 3600)
    job = tmp_path / "job"
    async with watching(CPUS, kubelet_socket=kubelet.socket, file=str(job)) as watcher:
        kubelet.answering.clear()
        calls = kubelet.calls
        async with session(watcher) as yielded:
            await until(lambda: kubelet.calls > calls)
            job.touch()
            await until(yielded.done)
            assert yielded.result().reason == "busy_file"


@pytest.mark.parametrize(
    ("attribute", "value", "words"),
    [
        ("error", grpc.StatusCode.RESOURCE_EXHAUSTED, "RESOURCE_EXHAUSTED: rejected"),
        ("reply", b"\x0a\xff", "not a list of pods"),
    ],
)
@in_loop
async def test_a_bad_reply_means_busy(kubelet, attribute, value, words):
    setattr(kubelet, attribute, value)
    async with watching(CPUS, kubelet_socket=kubelet.socket) as watcher:
        assert (watcher.current.free, watcher.current.reason) == ((), "source_error")
        assert words in watcher.current.detail


@in_loop
async def test_a_restart_of_the_kubelet(kubelet, monkeypatch):
    monkeypatch.setattr(watcher_module, "KUBELET_PERIODS", (0.1, 0.1))
    async with watching(CPUS, kubelet_socket=kubelet.socket) as watcher:
        kubelet.stop()
        await until(lambda: watcher.current.reason == "source_error")
        assert kubelet.socket in watcher.current.detail
        kubelet.reply = b""
        kubelet.start()
        await until(lambda: "lists no pod" in watcher.current.detail)
        kubelet.set_pods(pod("train", devices(uuid(0))))
        await until(lambda: watcher.current.reason == "kubelet")
        assert not any(tenancy.free for tenancy in watcher.changes[1:])


def test_a_socket_that_may_not_be_opened_means_busy(kubelet):
    os.chmod(kubelet.socket, 0)
    program = (
        "import asyncio, sys; from tests.support.watching import *;"
        "watcher = Watcher(Busy(kubelet_socket=sys.argv[1]), CPUS, print);"
        "asyncio.run(watcher.refresh())"
    )
    powerless = [] if os.geteuid() else [need("setpriv"), "--bounding-set=-dac_override"]
    argv = [*powerless, sys.executable, "-c", program, kubelet.socket]
    verdict = subprocess.run(argv, capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert "free=(), reason='source_error'" in verdict
    assert "permission denied" in verdict


@in_loop
async def test_a_pod_that_has_not_touched_its_gpu_ends_a_session(nvml, kubelet):
    async with watching(kubelet_socket=kubelet.socket) as watcher, session(watcher) as yielded:
        kubelet.set_pods(pod("train", devices(uuid(3))))
        assert (await yielded).reason == "kubelet"
