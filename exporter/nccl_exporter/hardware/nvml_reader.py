"""The child process that talks to NVML: one line of a Python literal for each line of its input.

It runs without `site` or its package, and imports little, because an idle daemon starts it
about three times a minute and its start-up is most of what idling costs. Importing nvidia-ml-py
and json would more than double that, so the few calls are made here. `nvml.py` is the other end.
"""

import ctypes
import os
import sys
from ctypes import Structure, byref, c_char, c_int, c_ubyte, c_uint, c_ulonglong, c_void_p

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LIBRARY = "libnvidia-ml.so.1"
CONTROL_DEVICE = "/dev/nvidiactl"
PR_SET_PDEATHSIG, SIGKILL = 1, 9

# The constants and structures of nvml.h. A test compares them with those of nvidia-ml-py.
INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, INSUFFICIENT_SIZE = 2, 3, 4, 7
FUNCTION_NOT_FOUND, GPU_IS_LOST, RESET_REQUIRED = 13, 15, 16
ERRORS = {9: "Driver Not Loaded", 15: "GPU is lost", 18: "Driver/library version mismatch"}
MAX_LINKS, END_IS_GPU, END_IS_SWITCH, MEMORY_V2, UNSIGNED_INT = 36, 0, 2, 0x02000028, 1
FABRIC_STATES = {1: "not started", 2: "in progress", 3: "ready"}
FABRIC_INFO_V2 = 0x02000024
#: Parts of the fabric's health mask: the shift, the width, and the values that are bad.
FABRIC_FAULTS = {
    "degraded bandwidth": (0, 0x3, (1,)),
    "an unhealthy route": (4, 0x3, (1,)),
    "a wrong configuration": (8, 0xF, range(2, 16)),
}
#: The values of field 230. The fifth, to recover the IMEX domain, is no fault of a GPU.
RECOVERY_FIELD, RECOVERIES = 230, {1: "reset", 2: "reboot", 3: "reset", 4: "reset"}
#: One NVLink's speed in MB/s, one way.
LINK_SPEED_FIELD = 164
#: The reasons for slow clocks that the hardware itself gives.
SLOWDOWNS = {"heat": 0x40, "the power brake": 0x80, "its own protection": 0x8}
#: The fields that count for a whole GPU. Those of NVLink end with Ampere.
COUNTERS = {"pcie_replays": 94, "nvlink_replays": 52, "nvlink_recoveries": 59}
#: The fields that count for each link: the first two up to Hopper, the rest from Blackwell on.
LINK_COUNTERS = {
    "nvlink_replays": 161,
    "nvlink_recoveries": 162,
    "nvlink_successful_recoveries": 213,
    "nvlink_failed_recoveries": 214,
    "nvlink_recovery_events": 215,
}


class PciInfo(Structure):
    _fields_ = (("legacy", c_char * 16), ("ids", c_uint * 5), ("busId", c_char * 32))


class MemoryInfo(Structure):
    _fields_ = (("version", c_uint), ("others", c_ulonglong * 3), ("used", c_ulonglong))


class ProcessInfo(Structure):
    _fields_ = (("pid", c_uint), ("usedGpuMemory", c_ulonglong), ("instances", c_uint * 2))


class FabricInfo(Structure):
    _fields_ = (("uuid", c_ubyte * 16), ("status", c_uint), ("cliqueId", c_uint), ("state", c_uint))


class FabricInfoV2(Structure):
    _fields_ = (
        ("version", c_uint),
        *FabricInfo._fields_[:3],
        ("state", c_ubyte),
        ("healthMask", c_uint),
    )


class FieldValue(Structure):
    _fields_ = (
        *(("fieldId", c_uint), ("scopeId", c_uint), ("times", c_ulonglong * 2)),
        *(("valueType", c_uint), ("nvmlReturn", c_uint), ("value", c_ulonglong)),
    )


class CallFailed(Exception):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def optional(read: "Callable[..., Any]", *args: object) -> "Any":
    """None where this GPU or driver lacks the feature. Any other error is a real one."""
    try:
        return read(*args)
    except CallFailed as error:
        if error.code in (NOT_SUPPORTED, FUNCTION_NOT_FOUND):
            return None
        raise


def detail(read: "Callable[..., Any]", *args: object) -> "Any":
    """For facts that only describe a GPU: None on any error but those that say it is broken."""
    try:
        return read(*args)
    except CallFailed as error:
        if error.code in (GPU_IS_LOST, RESET_REQUIRED):
            raise
        return None


class Library:
    """NVML's calls, by the kind of their result. Their names are given without `nvml`."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        library.nvmlErrorString.restype = ctypes.c_char_p
        self.call("InitWithFlags", 0)

    def call(self, name: str, *args: object) -> None:
        function = getattr(self.library, f"nvml{name}", None)
        if code := function(*args) if function else FUNCTION_NOT_FOUND:
            text = ERRORS.get(code) or self.library.nvmlErrorString(code).decode()
            raise CallFailed(f"nvml{name}: {text}", code)

    def number(self, name: str, *args: object) -> int:
        self.call(name, *args, byref(result := c_int()))
        return result.value

    def text(self, name: str, *args: object) -> str:
        self.call(name, *args, result := ctypes.create_string_buffer(96), 96)
        return result.value.decode(errors="replace")

    def bus_id(self, name: str, *args: object) -> str:
        """Empty if it is garbage, as the far end of an NVLink can be."""
        self.call(name, *args, byref(result := PciInfo()))
        text: str = result.busId.decode("latin-1")
        return text if text.isascii() and text.isprintable() else ""

    def handle(self, index: int) -> c_void_p:
        self.call("DeviceGetHandleByIndex_v2", index, byref(result := c_void_p()))
        return result

    def mig(self, gpu: c_void_p) -> bool:
        """Whether MIG is on, or will be after the next reset."""
        return any((self.number("DeviceGetMigMode", gpu, byref(now := c_int())), now.value))

    def load(self, gpu: c_void_p) -> int:
        self.call("DeviceGetUtilizationRates", gpu, rates := (c_uint * 2)())
        return int(rates[0])

    def memory(self, gpu: c_void_p) -> int:
        self.call("DeviceGetMemoryInfo_v2", gpu, byref(result := MemoryInfo(MEMORY_V2)))
        return int(result.used)

    def processes(self, gpu: c_void_p, kind: str = "Compute", room: int = 64) -> dict[int, int]:
        """The bytes that each process holds, or 0 where NVML does not know."""
        count, found = c_uint(room), (ProcessInfo * room)()
        try:
            self.call(f"DeviceGet{kind}RunningProcesses_v3", gpu, byref(count), found)
        except CallFailed as error:
            if error.code != INSUFFICIENT_SIZE or count.value <= room:
                raise
            return self.processes(gpu, kind, 2 * count.value)
        unknown = c_ulonglong(-1).value
        listed = found[: count.value]
        return {p.pid: 0 if p.usedGpuMemory == unknown else p.usedGpuMemory for p in listed}

    def fabric(self, gpu: c_void_p) -> "tuple[str, list[str], str]":
        """How far the GPU has come in joining its fabric, what is wrong there, and its domain."""
        info: FabricInfo | FabricInfoV2
        try:
            self.call("DeviceGetGpuFabricInfoV", gpu, byref(info := FabricInfoV2(FABRIC_INFO_V2)))
        except CallFailed:  # Drivers before 550 have only this call, which has no health mask.
            self.call("DeviceGetGpuFabricInfo", gpu, byref(info := FabricInfo()))
        state, mask = FABRIC_STATES.get(info.state, ""), getattr(info, "healthMask", 0)
        if state == "ready" and info.status not in (0, NOT_SUPPORTED):
            state = f"broken with NVML error {info.status}"
        faults = [
            k for k, (shift, width, bad) in FABRIC_FAULTS.items() if mask >> shift & width in bad
        ]
        # This is how Kubernetes' label nvidia.com/gpu.clique has it.
        digits = bytes(info.uuid).hex()
        cluster = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
        return state, faults, f"{cluster}.{info.cliqueId}" if any(info.uuid) else ""

    def slowdowns(self, gpu: c_void_p) -> list[str]:
        # Drivers before 535 lack this call's newer name, and all have this one.
        self.call("DeviceGetCurrentClocksThrottleReasons", gpu, byref(reasons := c_ulonglong()))
        return [name for name, bit in SLOWDOWNS.items() if reasons.value & bit]

    def fields(self, gpu: c_void_p, wanted: dict[str, tuple[int, int]]) -> dict[str, int]:
        """The values of those that this GPU has, each given as a field and a link."""
        values = (FieldValue * len(wanted))(*(FieldValue(*each) for each in wanted.values()))
        self.call("DeviceGetFieldValues", gpu, len(values), values)
        return {
            name: c_uint(each.value).value if each.valueType == UNSIGNED_INT else each.value
            for name, each in zip(wanted, values, strict=True)
            if not each.nvmlReturn
        }


class NvmlReader:
    """Answers the requests `hardware`, `usage` and `health`."""

    def __init__(self, nvml: Library) -> None:
        self.nvml = nvml

    def handles(self) -> list[c_void_p]:
        found = []
        for index in range(self.nvml.number("DeviceGetCount_v2")):
            try:
                found.append(self.nvml.handle(index))
            except CallFailed as error:
                # The count includes GPUs that a device cgroup keeps from this process.
                if error.code != NO_PERMISSION:
                    raise RuntimeError(f"the GPU with NVML index {index}: {error}") from error
        return found

    def identity(self, gpu: c_void_p) -> dict[str, object]:
        return {
            "uuid": self.nvml.text("DeviceGetUUID", gpu),
            "model": self.nvml.text("DeviceGetName", gpu),
            "pci_bus_id": self.nvml.bus_id("DeviceGetPciInfo_v3", gpu),
        }

    def hardware(self) -> dict[str, object]:
        number = self.nvml.number
        handles = {self.nvml.text("DeviceGetUUID", gpu): gpu for gpu in self.handles()}
        gpus = [
            {
                **self.identity(gpu),
                "pcie_generation": detail(number, "DeviceGetMaxPcieLinkGeneration", gpu),
                "pcie_width": detail(number, "DeviceGetMaxPcieLinkWidth", gpu),
                "nvlinks": self.nvlinks(gpu),
                "ancestors": {
                    uuid: detail(number, "DeviceGetTopologyCommonAncestor", gpu, other)
                    for uuid, other in handles.items()
                    if other is not gpu
                },
            }
            for gpu in handles.values()
        ]
        version = self.nvml.text("SystemGetDriverVersion")
        return {"driver_version": version, "gpus": gpus, "count": number("DeviceGetCount_v2")}

    def nvlinks(self, gpu: c_void_p) -> list[str]:
        """Where each working NVLink ends: "switch", a PCI bus ID, or "" if NVML does not say."""
        return [self.far_end(gpu, link) for link in detail(self.links_up, gpu) or ()]

    def links_up(self, gpu: c_void_p) -> list[int]:
        up = []
        for link in range(MAX_LINKS):
            try:
                if optional(self.nvml.number, "DeviceGetNvLinkState", gpu, link):
                    up.append(link)
            except CallFailed as error:
                if error.code != INVALID_ARGUMENT:
                    raise
                break  # It has no more links.
        return up

    def far_end(self, gpu: c_void_p, link: int) -> str:
        kind = detail(self.nvml.number, "DeviceGetNvLinkRemoteDeviceType", gpu, link)
        if kind == END_IS_SWITCH:
            return "switch"
        bus_id: str | None = detail(self.nvml.bus_id, "DeviceGetNvLinkRemotePciInfo_v2", gpu, link)
        if bus_id and not bus_id.upper().startswith("FFFFFFF"):
            return bus_id
        # The far end is outside this machine, as in a VM. NCCL takes that for a switch too.
        return "" if bus_id is None or kind == END_IS_GPU else "switch"

    def health(self) -> dict[str, object]:
        """Unlike the other requests, it notes a GPU that fails and answers for the rest."""
        gpus, failed = [], []
        for index in range(self.nvml.number("DeviceGetCount_v2")):
            bus_id = ""
            try:
                gpu = self.nvml.handle(index)
                bus_id = self.nvml.bus_id("DeviceGetPciInfo_v3", gpu)
                gpus.append((gpu, self.health_of(gpu)))
            except CallFailed as error:
                failed.append((bus_id, error.code, str(error)))
        if failed and not gpus and is_denied():
            raise RuntimeError(failed[0][2])
        if len({health["nvlinks"] for _, health in gpus}) > 1:
            for gpu, health in gpus:
                health["nvlink_ends"] = sorted(set(self.nvlinks(gpu)))
        return {"gpus": [health for _, health in gpus], "failed": failed}

    def health_of(self, gpu: c_void_p) -> dict[str, object]:
        nvml, links, mig = self.nvml, detail(self.links_up, gpu), bool(detail(self.nvml.mig, gpu))
        wanted = {name: (field, 0) for name, field in COUNTERS.items()}
        wanted |= {
            f"{k} {link}": (v, link) for k, v in LINK_COUNTERS.items() for link in links or ()
        }
        wanted |= {"recovery": (RECOVERY_FIELD, 0), "speed": (LINK_SPEED_FIELD, min(links or [0]))}
        counters = detail(nvml.fields, gpu, wanted) or {}
        fabric, fabric_faults, domain = detail(nvml.fabric, gpu) or ("", [], "")
        return self.identity(gpu) | {
            "serial": detail(nvml.text, "DeviceGetSerial", gpu) or "",
            "firmware": detail(nvml.text, "DeviceGetVbiosVersion", gpu) or "",
            "mig": mig,
            "load": 0 if mig else optional(nvml.load, gpu) or 0,
            "pcie_generation": detail(nvml.number, "DeviceGetCurrPcieLinkGeneration", gpu) or 0,
            "max_pcie_generation": detail(nvml.number, "DeviceGetMaxPcieLinkGeneration", gpu) or 0,
            "nvlinks": None if links is None else len(links),
            "nvlink_ends": [],
            "fabric": fabric,
            "fabric_faults": fabric_faults,
            "nvlink_domain": domain,
            "nvlink_speed": 1e6 * counters.pop("speed", 0),
            "recovery": RECOVERIES.get(counters.pop("recovery", 0), ""),
            "slowdowns": detail(nvml.slowdowns, gpu) or [],
            "counters": counters,
        }

    def usage(self) -> dict[str, object]:
        gpus = []
        for gpu in self.handles():
            uuid = self.nvml.text("DeviceGetUUID", gpu)
            try:
                gpus.append({"uuid": uuid, **self.usage_of(gpu)})
            except (CallFailed, RuntimeError) as error:
                raise RuntimeError(f"{uuid}: {error}") from error
        return {"gpus": gpus}

    def usage_of(self, gpu: c_void_p) -> dict[str, object]:
        nvml = self.nvml
        minor = optional(nvml.number, "DeviceGetMinorNumber", gpu)
        if optional(nvml.mig, gpu):
            # In MIG mode the other calls need privileges, or are not supported at all.
            return {"minor": minor, "mig": True}
        before = optional(nvml.processes, gpu)
        memory = optional(nvml.memory, gpu)
        after = optional(nvml.processes, gpu)
        load = optional(nvml.load, gpu)
        # Load alone would miss a tenant that waits for its data.
        if memory is None and after is None:
            raise RuntimeError("neither memory nor processes are reported, as before driver 510")
        node = None if after is None else detail(nvml.number, "DeviceGetNumaNodeId", gpu)
        before, after = before or {}, after or {}
        return {
            "minor": minor,
            "exclusive": bool(optional(nvml.number, "DeviceGetComputeMode", gpu)),
            "mps": bool(optional(nvml.processes, gpu, "MPSCompute")),
            "memory": memory or 0,
            "numa": node is not None and node >= 0,
            "load": load or 0,
            # The calls are not atomic. With the larger of two readings around the total, memory
            # that a process took or gave back in between does not look like somebody else's.
            "processes": {p: max(before.get(p, 0), after.get(p, 0)) for p in before | after},
        }


def reply(message: dict[str, object]) -> None:
    print(ascii(message), flush=True)


def is_denied() -> bool:
    """Whether this process is forbidden the driver, for which NVML only says "Unknown Error"."""
    try:
        os.close(os.open(CONTROL_DEVICE, os.O_RDWR))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def main(parent: int) -> None:
    # A call that hangs would never see its standard input close.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, SIGKILL)
    if os.getppid() != parent:
        return
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError as error:
        absent = str(error).startswith(f"{LIBRARY}: cannot open") and "No such file" in str(error)
        reply({"error": str(error), "absent": absent})
        return
    try:
        reader = NvmlReader(Library(library))
        try:
            for line in sys.stdin:
                reply(getattr(reader, line.strip())())
        finally:
            library.nvmlShutdown()
    except Exception as error:
        reply({"error": str(error) or repr(error), "denied": is_denied()})
