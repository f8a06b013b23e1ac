"""Running `nccl-exporter verify` on a lab's nodes, and reading its verdict."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.standin.fleet import FEW_CHANNELS
from tests.support.tools import EXPORTER, need, wait_for

#: Slow links and small messages, so that the links and not the CPU set the speed.
MBIT, SIZE = 60, "256KiB"
#: `verify` allows a reading 10 %, so the stand-in's waits must dwarf those for a busy CPU.
RATES = {"nic_rate": 2e6, "rate": 4e6, "pcie": 4e6, "latency": 0.02}
ON_STANDIN = [
    *("env", *(f"{name}={value}" for name, value in FEW_CHANNELS.items())),
    *(EXPORTER, "verify", f"--size={SIZE}", "--format=json"),
]


def on_gloo(lab, *flags):
    rails = ",".join(f"rail{rail}" for rail in lab.network.rails)
    return [EXPORTER, "verify", "--backend=gloo", f"--interfaces={rails}", f"--size={SIZE}", *flags]


@contextmanager
def started(argv, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, argv)), text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def by_hand(lab, node, command):
    """The words that start one node's part."""
    place = [f"--nnodes={len(lab.names)}", f"--node-rank={lab.names.index(node)}"]
    master = f"--master-addr={lab.address(lab.names[0])}"
    return [*lab.prefix(node), "env", f"NODE_NAME={node}", *command, *place, master]


def finish(process):
    out, err = process.communicate(timeout=400)
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def statuses(verdict):
    return {name: node["status"] for name, node in verdict["nodes"].items()}


def named(verdict):
    return {(f["node"], f["component"], f["reason"], f["device"]) for f in verdict["findings"]}


def verdict_of(done, status):
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def processes(lab, node):
    """The task, the forkserver and the workers that a node has."""
    namespace = lab.network.namespace(lab.names.index(node) + 1)
    pids = subprocess.check_output([need("ip"), "netns", "pids", namespace], text=True)
    found = []
    for pid in pids.split():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(pid))
            if process.name().startswith("nccl-") and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def wait_for_workers(lab, node):
    def has_worker():
        with suppress(psutil.NoSuchProcess):
            return any(process.name() == "nccl-worker" for process in processes(lab, node))

    wait_for(has_worker, f"a worker on {node}", every=0.05)


def send(lab, node, number):
    for process in processes(lab, node):
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)


def with_frozen_node(lab, node, srun, output):
    """Freezes a node in its first session, and thaws it once `output` has the verdict."""
    wait_for_workers(lab, node)
    send(lab, node, signal.SIGSTOP)
    try:
        wait_for(lambda: output.exists() or srun.poll() is not None, "the verdict", timeout=300)
    finally:
        send(lab, node, signal.SIGCONT)
    return finish(srun)


def without(node, command):
    """A task's command under srun, which that node never starts."""
    return ["sh", "-c", f'[ "$SLURMD_NODENAME" = {node} ] || exec "$@"', "sh", *command]


def assert_nothing_left(lab):
    wait_for(lambda: not any(processes(lab, node) for node in lab.names), "all processes to end")


def on_every_node(lab, command):
    """Runs the command by hand on all nodes at once, and returns how it ended on each."""
    with ExitStack() as stack:
        tasks = [stack.enter_context(started(by_hand(lab, node, command))) for node in lab.names]
        return [finish(task) for task in tasks]
