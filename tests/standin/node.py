"""A machine with stand-in GPUs and NICs, on which any command can run.

node = Node(tmp_path, shape="shared_switch", gpus=4)
node.set("nic_rate", 60e6)
node.set("hang", 1, index=3)
node.run([EXPORTER, "bench", "matrix"])
"""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.standin import sysfs
from tests.standin.shapes import SHAPES
from tests.support.tools import missing, need, need_root

HERE = Path(__file__).parent
#: What `Node.set` takes. The libraries read these while they run, and 0 turns one off.
SETTINGS = {
    "rate": "bytes a second that a GPU's NCCL kernels send",
    "nvlinks_down": "this many of a GPU's NVLinks are down",
    "clique": "a GPU is in another NVLink domain of its rack",
    "no_imex": "there is no IMEX channel, if it is set on the first GPU",
    "pcie": "bytes a second of a GPU's copies to and from the host",
    "nic_rate": "bytes a second that a NIC sends",
    "latency": "seconds that each of a GPU's NCCL kernels waits before it starts",
    "hang": "a GPU's NCCL kernels never end",
    "corrupt": "a GPU flips a bit in each piece that it sends of at least this many bytes",
    "error": "this CUDA error from a GPU's launches and waits",
    "context_error": "this CUDA error from making a context on a GPU",
    "init_error": "this CUDA error from cuInit, whichever GPU it is set on",
    "nic_drop": "a NIC's cable is dead, though its port stays up",
    "nic_reg_errno": "registering memory with a NIC fails with this errno",
}


def on_standin():
    """Whether this process runs on a stand-in node."""
    return "STANDIN_DIR" in os.environ


@functools.cache
def libraries():
    """Builds the libraries against this environment's CUDA and NCCL, and returns their folder."""
    nvidia = Path(sysconfig.get_path("purelib"), "nvidia")
    if not (nvidia / "nccl").exists():
        missing("the stand-in needs the environment that `make test-nccl` makes")
    need("g++")
    build = Path(sys.prefix, "standin")
    build.mkdir(exist_ok=True)
    make = [need("make"), "-sj2", "-C", HERE / "src", f"VENV={sys.prefix}", f"BUILD={build}"]
    with (build / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(make, check=True, env={"PATH": os.environ["PATH"]})
    return build


class Node:
    """Nodes that are made in one `directory` are on one InfiniBand fabric.

    `shape` is a `Shape` or a name in `SHAPES`. Each command gets an empty /dev/shm of `shm_mib`.
    NVLink joins the nodes that have the same `rack`, from 1 to 255.
    """

    def __init__(
        self,
        directory,
        name="node-1",
        shape="nvswitch",
        gpus=2,
        memory_mib=40960,
        shm_mib=8192,
        rack=0,
    ):
        need_root("give a node its own /sys")
        self.name = name
        self.gpus = gpus
        self.shape = SHAPES.get(shape, shape)
        self.nics = gpus * self.shape.nics_per_gpu
        self.directory = Path(directory, "standin", name)
        #: What the node sees as /sys. A test may edit it.
        self.sysfs = self.directory / "sys"
        sysfs.write_tree(self.sysfs, self.shape, gpus)
        fabric = self.directory.with_name("fabric")
        fabric.mkdir(exist_ok=True)
        env = {
            "LD_LIBRARY_PATH": libraries(),
            "STANDIN_DIR": self.directory,
            "STANDIN_FABRIC": fabric,
            "STANDIN_NODE": len(list(self.directory.parent.glob("*/sys"))),
            "STANDIN_GPUS": gpus,
            "STANDIN_NVLINK": int(self.shape.nvlink),
            "STANDIN_RACK": rack,
            "STANDIN_P2P": int(self.shape.peer_access),
            "STANDIN_MEMORY_MB": memory_mib,
        }
        #: What to put before a command to run it on this node. It execs the command.
        self.prefix = (
            *("env", *(f"{key}={value}" for key, value in env.items())),
            *(need("unshare"), "--mount", "--uts", str(HERE / "enter.sh"), name, f"{shm_mib}m"),
        )

    def run(self, argv, **options):
        """Runs a command on the node, and returns its `CompletedProcess`."""
        options = {"capture_output": True, "text": True, "timeout": 300, **options}
        return subprocess.run([*self.prefix, *map(str, argv)], **options)

    def set(self, setting, value, index=None):
        """Sets one of `SETTINGS` on the GPU or NIC of that index, or on all of them."""
        assert setting in SETTINGS, f"the settings are {', '.join(SETTINGS)}"
        for each in range(max(self.gpus, self.nics)) if index is None else [index]:
            if value:
                sysfs.write(self.directory, {f"{setting}.{each}": float(value)})
            else:
                (self.directory / f"{setting}.{each}").unlink(missing_ok=True)

    def set_port(self, nic, up=True, gbit=None):
        """Sets the state and the rate that a port reports. `nic_rate` sets what it carries."""
        sysfs.write_port(self.sysfs, nic, up, gbit or self.shape.gbit)

    def kernels_running(self):
        """The NCCL kernels that run now, or that ran when their rank ended."""
        return sorted(mark.name for mark in self.directory.glob("kernel.*"))

    def set_gpudirect(self, available):
        """Loads or unloads nvidia_peermem."""
        sysfs.write_peermem(self.sysfs)
        if not available:
            shutil.rmtree(self.sysfs / sysfs.PEERMEM)

    def heal(self, rates=None):
        """Undoes every fault, and lifts every rate's limit but those in the mapping `rates`."""
        for setting in SETTINGS:
            self.set(setting, (rates or {}).get(setting, 0))
        self.set_gpudirect(True)
        for nic in range(self.nics):
            self.set_port(nic)
