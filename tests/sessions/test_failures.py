"""What a failure is put down to. The texts follow the format strings of torch and NCCL."""

import pytest

from nccl_exporter.model.problems import PROBLEMS
from nccl_exporter.model.sessions import Probe
from nccl_exporter.sessions.forkserver import Forkserver
from tests.support.sessions import Rig, cpus

#: A worker that prints one line, and fails with another as torch would.
PROGRAM = """
import os
from nccl_exporter.probes.rank import reporting, versions

def work(job, emit, listen_fd):
    with reporting(emit):
        emit("arrived")
        print(os.environ["WARNING"], *["Some later line"] * 50, sep="\\n")
        raise RuntimeError(os.environ["ERROR"])
"""
NCCL = "NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:94, NCCL version 2.28.9\n"
SYSTEM = (
    f"{NCCL}ncclSystemError: System call (e.g. socket, malloc) or external library call failed or "
    "device error. \nLast error:\n"
)
INTERNAL = f"{NCCL}ncclInternalError: Internal check failed.\nLast error:\n"
REMOTE = f"{NCCL}ncclRemoteError: A call failed possibly due to a network error or a remote process"
SEGMENT = "shared memory segment /dev/shm/nccl-aB3xYz (size 9637888)"
PROXY = f"{INTERNAL}[Proxy Service 1] Failed to execute operation Connect from rank 1, retcode 3"
COMPLETION = "NET/IB: Got completion from peer 192.0.2.1<4711> with "
#: The error, an earlier warning, and the verdict.
CASES = [
    (f"{INTERNAL}Bootstrap : no socket interface found", "", "no_interface"),
    (
        f"{INTERNAL}ncclSocketInit: connecting to address  with family 59936 is neither "
        "AF_INET(2) nor AF_INET6(10)",
        "",
        "no_interface",
    ),
    (f"{SYSTEM}Error while creating {SEGMENT}", "", "shared_memory"),
    (f"{SYSTEM}Error while attaching to {SEGMENT}, error: No such file", "", "shared_memory"),
    (f"{SYSTEM}Call to ibv_reg_mr failed with error Cannot allocate memory", "", "memory_lock"),
    (PROXY, "Call to ibv_create_cq failed with error Cannot allocate memory", "memory_lock"),
    (PROXY, "Call to ibv_create_cq failed", "memory_lock"),
    ("CUDA error: out of memory", "", "out_of_memory"),
    ("CUDA error: system not yet initialized", "", "fabric_manager"),
    ("CUDA error: no kernel image is available for execution on the device", "", "workers_fail"),
    (f"{SYSTEM}MNNVL (cliqueSize 8) is available but not working on this", "", "imex"),
    (f"{NCCL}ncclInvalidUsage: This usually reflects invalid usage of NCCL library.", "", "local"),
    ("CUDA error: uncorrectable ECC error encountered", "", "device"),
    ("CUDA error: uncorrectable NVLink error detected during the execution", "", "network"),
    (REMOTE, f"{COMPLETION}error 12, opcode 0, len 0, vendor err 129", "network"),
    (REMOTE, f"{COMPLETION}status=12 opcode=0 len=0 vendor err 129", "network"),
    (REMOTE, f"{COMPLETION}status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0)", "network"),
    ("connect [192.0.2.1]:4711: No route to host", "", "network"),
    (REMOTE, f"{COMPLETION}status=IBV_WC_WR_FLUSH_ERR(5) opcode=IBV_WC_SEND(0)", "unknown"),
    (REMOTE, "socketProgress: Connection closed by remote peer", "unknown"),
    (
        f"{SYSTEM}Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1",
        "",
        "unknown",
    ),
    (PROXY, "", "unknown"),
]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "failing.py").write_text(PROGRAM)
    with Rig() as rig:
        rig.forkserver = Forkserver({"PYTHONPATH": str(folder)}, "failing")
        yield rig


@pytest.mark.parametrize(("error", "warning", "verdict"), CASES, ids=lambda text: text[-30:])
def test_a_failure_is_put_down_to_its_cause(rig, error, warning, verdict):
    rig.forkserver.env |= {"ERROR": error, "WARNING": f"a:71:84 [0] net.cc:1 NCCL WARN {warning}"}
    outcome = rig.session(cpus(1), [Probe("quick", "all_reduce", (4096,))])
    assert outcome.result == "error"
    assert outcome.problem == (verdict if verdict in PROBLEMS else "")
    assert outcome.suspect_links == (verdict in ("network", "unknown"))
    assert outcome.network_error == (verdict == "network")
    assert outcome.failed_devices == (("cpu0",) if verdict == "device" else ())
