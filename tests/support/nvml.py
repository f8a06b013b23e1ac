"""GPUs that are not there, behind a real shared library that stands in for NVML.

nvml = FakeNvml(tmp_path, gpus=4)
with Daemon(tmp_path, config, env=nvml.env):
    nvml.set(1, processes={4242: GIB})
"""

import atexit
import functools
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.support.tools import need

MIB, GIB = 1 << 20, 1 << 30
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST, VERSION_MISMATCH = 3, 4, 9, 15, 18
FUNCTION_NOT_FOUND, RESET_REQUIRED, UNKNOWN = 13, 16, 999
DRIVER = "570.86.15"


@dataclass(frozen=True)
class FakeGpu:
    uuid: str
    bus_id: str
    minor: int
    model: str = "NVIDIA H100 80GB HBM3"
    pcie_generation: int = 5
    trained_generation: int | None = None
    pcie_width: int = 16
    serial: str | None = None
    vbios: str | None = None
    #: 3 is completed, and then the status is an NVML error code.
    fabric_state: int = 0
    fabric_status: int = 0
    #: None for a driver that does not have the call which gives it.
    fabric_health: int | None = None
    clock_reasons: int = 0
    #: False for a GPU that the driver has not started.
    listed: bool = True
    #: Values by NVML field, or by field and link.
    fields: dict = field(default_factory=dict)
    compute_mode: int = 0
    mig: int = 0
    numa_node: int | None = None
    load: int = 0
    #: Bytes by PID, as listed; `hidden` is memory of processes that are not.
    processes: dict = field(default_factory=dict)
    hidden: int = 0
    mps_clients: tuple = ()
    #: Where each NVLink ends: a GPU's index, "switch", None if it is down, or the bytes that NVML
    #: gives as the bus ID of something unknown.
    nvlinks: tuple = ()
    #: By C function: an NVML error code, "hang" or "crash".
    faults: dict = field(default_factory=dict)


def uuid(index):
    return f"GPU-{index:08x}-5e1f-4c0d-9b7a-0123456789ab"


class FakeNvml:
    """GPU i is the i-th in PCI order. As can happen, its NVML index and its minor differ."""

    def __init__(self, tmp_path, gpus=4):
        self.file = Path(tempfile.mkdtemp(prefix="nvml-", dir=tmp_path)) / "state"
        library = _compile("fake_nvml.c", "libnvidia-ml.so.1")
        self.env = {"LD_LIBRARY_PATH": str(library.parent), "FAKE_NVML": str(self.file)}
        self.gpus = [
            FakeGpu(uuid(i), f"00000000:{0x18 + 0x12 * i:02X}:00.0", minor=(i + 1) % gpus)
            for i in range(gpus)
        ]
        self.fail()

    def set(self, index, **facts):
        self.gpus[index] = replace(self.gpus[index], **facts)
        self._write()

    def fail(self, **faults):
        """Replaces the faults of the calls that take no GPU."""
        self._faults = faults
        self._write()

    def sysfs(self, fallen=()):
        """The path of a sysfs with the present GPUs on its PCI bus. `fallen` do not answer."""
        root = self.file.with_name("sys")
        for index, gpu in enumerate(self.gpus):
            device = root / "bus/pci/devices" / gpu.bus_id[4:].lower()
            device.mkdir(parents=True)
            (device / "driver").symlink_to("../../../bus/pci/drivers/nvidia")
            header = b"\xff" * 64 if index in fallen else b"\xde\x10".ljust(64, b"\0")
            (device / "config").write_bytes(header)
            for name, text in {
                "vendor": "0x10de",
                "class": "0x030200",
                "current_link_width": 16,
                "max_link_width": 16,
            }.items():
                (device / name).write_text(f"{text}\n")
        return root

    def pids(self, event="init"):
        """The process behind each "init", "shutdown", "scan" of the GPUs or "hang" so far."""
        log = self.file.with_suffix(".log")
        lines = log.read_text().splitlines() if log.exists() else []
        return [int(line.split()[1]) for line in lines if line.startswith(f"{event} ")]

    def _write(self):
        rows = [(0, "count", 0, sum(gpu.listed for gpu in self.gpus)), (0, "driver", 0, DRIVER)]
        rows += [(0, call, 0, fault) for call, fault in self._faults.items()]
        for index in (index for index, gpu in enumerate(self.gpus) if gpu.listed):
            rows += [(self._handle(index), *row) for row in self._rows(index)]
        draft = self.file.with_suffix(".new")
        draft.write_text("".join("\n{}.{}.{} {}".format(*row) for row in rows) + "\n", "latin-1")
        draft.replace(self.file)

    def _handle(self, index):
        return sum(gpu.listed for gpu in self.gpus[index:])

    def _rows(self, index):
        gpu = self.gpus[index]
        for key, value in {**vars(gpu), **gpu.faults}.items():
            if isinstance(value, int | str):
                yield key, 0, int(value) if isinstance(value, bool) else value
        yield "memory", 0, 4 * MIB + gpu.hidden + sum(gpu.processes.values())
        for item, (pid, size) in enumerate(gpu.processes.items()):
            yield "process", item, f"{pid} {size}"
        for key, value in gpu.fields.items():
            number, link = key if isinstance(key, tuple) else (key, 0)
            yield "field", number * 100 + link, value
        for item, pid in enumerate(gpu.mps_clients):
            yield "mps_client", item, f"{pid} 0"
        for link, end in enumerate(gpu.nvlinks):
            yield "link_up", link, int(end is not None)
            if isinstance(end, bytes):
                yield "link_type", link, 0xFF
                yield "link_end", link, end.decode("latin-1")
            elif end is not None:
                yield "link_type", link, 2 if end == "switch" else 0
            if isinstance(end, int):
                yield "link_end", link, self.gpus[end].bus_id
        for other in (other for other, each in enumerate(self.gpus) if each.listed):
            # Neighbours share a PCIe switch, and the rest are on another socket.
            yield "ancestor", self._handle(other), 10 if other // 2 == index // 2 else 50


def no_nvml_env():
    """The environment of a machine that has no NVML library."""
    return {"LD_AUDIT": str(_compile("hide_nvml.c", "hide.so"))}


@functools.cache
def _compile(source, name):
    directory = tempfile.mkdtemp(prefix="fake-nvml-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    output, source = Path(directory, name), Path(__file__).with_name(source)
    subprocess.run([need("gcc"), "-shared", "-fPIC", "-Wall", "-o", output, source], check=True)
    return output
