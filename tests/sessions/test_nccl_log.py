"""The lines here follow the format strings in NCCL's source, from 2.21 to 2.30."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nccl_exporter.model.hardware import Device
from nccl_exporter.model.readings import Path
from nccl_exporter.sessions.environment import make_job
from nccl_exporter.sessions.nccl_log import NcclLog, join_halves, whole_rails
from nccl_exporter.sessions.rendezvous import Rendezvous

SEND = "Channel 00/1 : 0[0] -> 8[0] [send] via NET/"
TWO_PORTS = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:192.0.2.1<0>"
BRACES = (
    "NET/IB : Using [0]={[0] mlx5_0:1/RoCE, [1] mlx5_1:1/RoCE} [2]mlx5_2:1/RoCE [RO]; "
    "OOB eth0:192.0.2.1<0>"
)
CASES = {
    "NVLink or PCIe": (["Channel 03/1 : 0[0] -> 8[1] via P2P/CUMEM/read"], Path("p2p")),
    "through another GPU": (["Channel 00/1 : 0[0] -> 8[5] via P2P/indirect/1[1]"], Path("p2p")),
    "another node's NVLink": (["Channel 00/1 : 0[0] -> 8[0] via P2P/MNNVL"], Path("p2p")),
    "2.28 host memory": (["Channel 00 : 0[0] -> 8[1] via SHM/direct/direct"], Path("shm")),
    "2.30 host memory": (["Channel 00 : 0[0] -> 8[1] via SHM/direct"], Path("shm")),
    "InfiniBand": ([TWO_PORTS, SEND + "IB/1/GDRDMA/Shared"], Path("ib", "mlx5_1:1", "", True)),
    "no GPUDirect": ([TWO_PORTS, SEND + "IB/0/Shared"], Path("ib", "mlx5_0:1")),
    "PXN": ([TWO_PORTS, SEND + "IB/1(3)/GDRDMA(PCI)/Shared"], Path("ib", "mlx5_1:1", "", True)),
    "a NIC for each channel": (
        [TWO_PORTS, SEND + "IB/0/GDRDMA", SEND.replace("00/", "01/") + "IB/1"],
        Path("ib", "mlx5_0:1+mlx5_1:1"),
    ),
    "the receiver": (
        [TWO_PORTS, "Channel 00/1 : 0[0] -> 8[0] [receive] via NET/IB/1/GDRDMA/Shared"],
        Path("ib", "", "mlx5_1:1", True),
    ),
    "2.21 fused": ([BRACES, SEND + "IB/0"], Path("roce", "mlx5_0:1+mlx5_1:1")),
    # NCCL 2.21 lists a lone port under its physical number, but routes by its place in the list.
    "2.21 after a fused one": ([BRACES, SEND + "IB/1"], Path("roce", "mlx5_2:1")),
    "2.26 fused": (
        [
            "NET/IB : Made virtual device [0] name=mlx5_0 speed=200000 ndevs=1",
            TWO_PORTS,
            "NET/IB : Made virtual device [2] name=mlx5_0+mlx5_1 speed=400000 ndevs=2",
            SEND + "IB/2/GDRDMA",
        ],
        Path("ib", "mlx5_0:1+mlx5_1:1", "", True),
    ),
    "2.30 rails and planes": (
        ["NET/IB : Using [0]mlx5_0:1:3:1/RoCE [1]mlx5_1:2::1/RoCE ; OOB lo:::1<0>", SEND + "IB/1"],
        Path("roce", "mlx5_1:2"),
    ),
    "a verbs plugin": ([TWO_PORTS, SEND + "IBext_v8/0/GDRDMA"], Path("ib", "mlx5_0:1", "", True)),
    "a plugin with SHARP": (
        ["NET/IB : Using [0]mlx5_0:1/IB/SHARP [RO]; OOB lo:127.0.0.1<0>", SEND + "IBext_v10/0"],
        Path("ib", "mlx5_0:1"),
    ),
    "2.29 lists the ports again after a plugin": (
        [
            BRACES,
            "NET/IB : Using [0]mlx5_0:1/RoCE [1]mlx5_1:1/RoCE [2]mlx5_2:1/RoCE ; OOB lo:::1<0>",
            "NET/GIN_IB_GDAKI : GPU Direct RDMA Enabled for HCA 1 'mlx5_1'",
            "NET/IBext_v8 : GPU Direct RDMA Enabled for HCA 1 'mlx5_2'",
            SEND + "IBext_v8/1/GDRDMA",
        ],
        Path("roce", "mlx5_2:1", "", True),
    ),
    "one of a device's two ports": (
        [
            "NET/IB : Using [0]mlx4_0:1/IB [1]mlx4_0:2/IB ; OOB lo:127.0.0.1<0>",
            "NET/IB : GPU Direct RDMA Disabled for HCA 1 'mlx4_0'",
            SEND + "IB/1",
        ],
        Path("ib", "mlx4_0:2"),
    ),
    "2.27 Data Direct": (
        [
            "NET/IB : Using [0]mlx5_0_dma:1/IB [1]mlx5_1_dma:1/IB [RO]; OOB lo:127.0.0.1<0>",
            "NET/IB : Made virtual device [2] name=mlx5_0_dma+mlx5_1_dma speed=800000 ndevs=2",
            SEND + "IB/2/GDRDMA(PCI)/Shared",
        ],
        Path("ib", "mlx5_0:1+mlx5_1:1", "", True),
    ),
    "sockets": (
        [
            "NET/Socket : Using [0]eth0:192.0.2.1<0> [1]bond0.7:fe80::1%bond0.7<0>",
            SEND + "Socket/1",
        ],
        Path("socket", "bond0.7"),
    ),
    "EFA": (
        [
            "NET/OFI Selected Provider is efa (found 16 nics)",
            "NET/Libfabric : GPU Direct RDMA Enabled for HCA 2 'rdmap79s0'",
            SEND + "Libfabric/2/GDRDMA/Shared",
        ],
        Path("efa", "rdmap79s0", "", True),
    ),
    "libfabric that fell back to TCP": (
        ["NET/OFI Selected provider is tcp, fabric is x (found 1 nics)", SEND + "AWS Libfabric/0"],
        Path("socket"),
    ),
    "UCX": ([TWO_PORTS, SEND + "UCX/1/GDRDMA"], Path("ib", "mlx5_1:1", "", True)),
    "gIB": (
        ["NET/gIB : Using [0]mlx5_0:1/RoCE [RO]; OOB eth0:192.0.2.1<0>", SEND + "gIB/0/GDRDMA"],
        Path("roce", "mlx5_0:1", "", True),
    ),
    "gIB without its list": (
        ["NET/gIB : GPU Direct RDMA Enabled for HCA 3 'mlx5_3'", SEND + "gIB/3/GDRDMA"],
        Path("roce", "mlx5_3", "", True),
    ),
    "another plugin": ([SEND + "FasTrak/3/GDRDMA"], Path("net", "", "", True)),
    "only the collectives' way": (["Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0"], None),
    "only the way back": (["Channel 00/1 : 8[1] -> 0[0] via P2P/IPC"], None),
}


def read(messages):
    log = NcclLog()
    for message in messages:
        log.feed(f"[2026-01-05 10:00:00] gpu-a:71:84 [0] NCCL INFO {message}")
    return log


@pytest.mark.parametrize(("messages", "path"), CASES.values(), ids=CASES)
def test_paths(messages, path):
    assert read(messages).path(0, 8) == path


def test_gpudirect_needs_both_ends():
    halves = Path("ib", "mlx5_0:1", "", True), Path("ib", "", "mlx5_1:1", False)
    assert join_halves(*halves) == Path("ib", "mlx5_0:1", "mlx5_1:1", False)
    assert join_halves(None, None).transport == "unknown"


def test_the_first_efa_device_stands_for_all_of_its_rail():
    rails = [("rdmap85s0:1", "rdmap86s0:1"), ("rdmap87s0:1", "rdmap88s0:1")]
    assert whole_rails("rdmap86s0", rails) == "rdmap85s0:1+rdmap86s0:1"
    assert whole_rails("rdmap86s0+rdmap88s0", rails).count("+") == 3
    assert [whole_rails(logged, rails) for logged in ("rdmap16s27", "")] == ["rdmap16s27", ""]


def test_a_warning_outlasts_any_amount_of_routine():
    log = NcclLog()
    log.feed(
        "gpu-a:71:84 [0] transport/net_ib.cc:1 NCCL WARN NET/IB : Got completion with error 12"
    )
    for channel in range(5000):
        log.feed(f"gpu-a:71:84 [0] NCCL INFO Channel {channel:02d}/0 : 0[0] -> 1[1] via P2P/IPC")
    for work in range(64):
        log.feed(f"[rank0]:[E105] failure detected by watchdog at work sequence id: {work}")
        log.feed("[rank0]:[E105] Stack trace of the failed collective not found, potentially")
        log.feed("[rank0]:[E105] Some NCCL operations have failed or timed out. Due to the")
    assert "error 12" in log.excerpt()[-1]
    assert len(log.excerpt()) < 10


KNOWN = sorted({message for messages, _ in CASES.values() for message in messages})


@st.composite
def damaged(draw):
    message = draw(st.sampled_from(KNOWN))
    start = draw(st.integers(0, len(message)))
    return message[:start] + draw(st.text(max_size=4)) + message[start + draw(st.integers(0, 6)) :]


@given(st.lists(damaged() | st.sampled_from(KNOWN), max_size=12))
def test_damaged_lines_never_crash_or_invent_a_label(messages):
    if path := read(messages).path(0, 8):
        assert path.transport in ("p2p", "shm", "ib", "roce", "efa", "socket", "net", "unknown")
        assert all(c.isalnum() or c in "_.:+-@" for c in path.src_nic + path.dst_nic)


@given(st.sampled_from(list(CASES.values())), st.lists(st.text(), max_size=5), st.randoms())
def test_neither_order_nor_other_output_changes_a_path(case, noise, random):
    messages = case[0] + noise
    random.shuffle(messages)
    assert read(messages).path(0, 8) == case[1]


def job_for(backend, devices, index, **chosen):
    return make_job(
        rank=index,
        size=len(devices),
        backend=backend,
        device=devices[index],
        neighbours=devices,
        rendezvous=Rendezvous.remote("::ffff:127.0.0.1", 1),
        interface="lo",
        chosen=chosen,
    )


def test_a_worker_sees_only_its_sessions_gpus_and_finds_its_own_by_uuid():
    devices = [Device("gpu2", "GPU-c"), Device("gpu5", "GPU-f")]
    job = job_for("nccl", devices, 1, CUDA_VISIBLE_DEVICES="0,2,5")
    assert job["env"]["CUDA_VISIBLE_DEVICES"].split(",") == ["GPU-c", "GPU-f"]
    assert (job["gpu"], job["host"], job["env"]["NCCL_RAS_ENABLE"]) == (1, "127.0.0.1", "0")
    assert "NCCL_HOSTID" not in job["env"]
    assert job_for("gloo", devices, 1)["env"]["CUDA_VISIBLE_DEVICES"] == ""


def test_a_jobs_blocking_wait_cannot_put_python_on_the_clock():
    job = job_for("nccl", [Device("gpu0", "GPU-a")], 0, TORCH_NCCL_BLOCKING_WAIT="1")
    assert job["env"]["TORCH_NCCL_BLOCKING_WAIT"] == "0"


def test_ranks_that_share_a_gpu_pass_for_separate_hosts():
    devices = [Device("gpu0.0", "GPU-a"), Device("gpu0.1", "GPU-a")]
    first, second = (job_for("nccl", devices, index) for index in (0, 1))
    assert first["gpu"] == second["gpu"] == 0
    assert first["env"]["NCCL_HOSTID"] != second["env"]["NCCL_HOSTID"]
