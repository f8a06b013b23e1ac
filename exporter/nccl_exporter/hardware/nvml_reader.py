"""The child process that talks to NVML: one line of JSON for each line on its standard input.

It is run as a script without `site`, and imports little, because an idle daemon starts it about
once a minute and its start-up is most of what idling costs. `nvml.py` is the other end.
"""

import ctypes
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LIBRARY = "libnvidia-ml.so.1"
PR_SET_PDEATHSIG, SIGKILL = 1, 9
#: NVML's field for each counter of a whole GPU.
COUNTERS = {"pcie_replays": 94, "nvlink_replays": 52, "nvlink_recoveries": 59}
#: Newer GPUs have these for each link instead.
LINK_COUNTERS = {"nvlink_replays": 161, "nvlink_recoveries": 162}


class NvmlReader:
    def __init__(self) -> None:
        import pynvml

        self.nvml = pynvml
        pynvml.nvmlInit()

    def optional(self, call: "Callable[..., Any]", *args: "Any") -> "Any":
        """None where this GPU or driver lacks the feature. Any other error is a real one."""
        try:
            return call(*args)
        except self.nvml.NVMLError as error:
            lacking = (self.nvml.NVML_ERROR_NOT_SUPPORTED, self.nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
            if error.value in lacking:
                return None
            raise RuntimeError(f"{call.__name__}: {error}") from error

    def detail(self, call: "Callable[..., Any]", *args: "Any") -> "Any":
        """None on any error, for facts that only describe a GPU."""
        try:
            return call(*args)
        except self.nvml.NVMLError:
            return None

    def handles(self) -> "list[Any]":
        found = []
        for index in range(self.nvml.nvmlDeviceGetCount()):
            try:
                found.append(self.nvml.nvmlDeviceGetHandleByIndex(index))
            except self.nvml.NVMLError as error:
                # The count includes GPUs that a device cgroup keeps from this process.
                if error.value != self.nvml.NVML_ERROR_NO_PERMISSION:
                    raise RuntimeError(f"the GPU with NVML index {index}: {error}") from error
        return found

    def hardware(self) -> "dict[str, Any]":
        nvml, handles = self.nvml, self.handles()
        uuids = [nvml.nvmlDeviceGetUUID(handle) for handle in handles]
        gpus = [
            {
                "uuid": uuid,
                "model": nvml.nvmlDeviceGetName(handle),
                "pci_bus_id": nvml.nvmlDeviceGetPciInfo(handle).busId,
                "pcie_generation": self.detail(nvml.nvmlDeviceGetMaxPcieLinkGeneration, handle),
                "pcie_width": self.detail(nvml.nvmlDeviceGetMaxPcieLinkWidth, handle),
                "nvlinks": self.nvlinks(handle),
                "ancestors": {
                    other_uuid: self.detail(nvml.nvmlDeviceGetTopologyCommonAncestor, handle, other)
                    for other_uuid, other in zip(uuids, handles, strict=True)
                    if other_uuid != uuid
                },
            }
            for uuid, handle in zip(uuids, handles, strict=True)
        ]
        return {"driver_version": nvml.nvmlSystemGetDriverVersion(), "gpus": gpus}

    def nvlinks(self, handle: "Any") -> list[str]:
        """Where each working NVLink ends: "switch", a PCI bus ID, or "" if NVML does not say."""
        return [
            self.far_end(handle, link)
            for link in range(self.nvml.NVML_NVLINK_MAX_LINKS)
            if self.detail(self.nvml.nvmlDeviceGetNvLinkState, handle, link)
        ]

    def far_end(self, handle: "Any", link: int) -> str:
        nvml = self.nvml
        kind = self.detail(nvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
        if kind == nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            return "switch"
        if not (remote := self.detail(nvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link)):
            return ""
        try:
            bus_id: str = remote.busId
        except UnicodeDecodeError:
            bus_id = ""
        if bus_id and bus_id.isprintable() and not bus_id.upper().startswith("FFFFFFF"):
            return bus_id
        # The far end is outside this machine, as in a VM. NCCL takes that for a switch too.
        return "" if kind == nvml.NVML_NVLINK_DEVICE_TYPE_GPU else "switch"

    def health(self) -> "dict[str, Any]":
        """Unlike the other requests, it leaves out a GPU that fails and answers for the rest."""
        nvml, gpus, lost = self.nvml, [], 0
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                gpus.append((handle, self.health_of(handle)))
            except nvml.NVMLError as error:
                lost += error.value == nvml.NVML_ERROR_GPU_IS_LOST
        if len({gpu["nvlinks"] for _, gpu in gpus}) > 1:
            for handle, gpu in gpus:
                gpu["nvlink_ends"] = sorted(set(self.nvlinks(handle)))
        return {"gpus": [gpu for _, gpu in gpus], "lost": lost}

    def health_of(self, handle: "Any") -> "dict[str, Any]":
        nvml, links = self.nvml, self.links_up(handle)
        load = self.detail(nvml.nvmlDeviceGetUtilizationRates, handle)
        return {
            "uuid": nvml.nvmlDeviceGetUUID(handle),
            "model": nvml.nvmlDeviceGetName(handle),
            "pci_bus_id": nvml.nvmlDeviceGetPciInfo(handle).busId,
            "serial": self.detail(nvml.nvmlDeviceGetSerial, handle) or "",
            "mig": any(self.detail(nvml.nvmlDeviceGetMigMode, handle) or ()),
            "load": load.gpu if load else 0,
            "pcie_generation": self.detail(nvml.nvmlDeviceGetCurrPcieLinkGeneration, handle) or 0,
            "max_pcie_generation": self.detail(nvml.nvmlDeviceGetMaxPcieLinkGeneration, handle)
            or 0,
            "nvlinks": None if links is None else len(links),
            "nvlink_ends": [],
            "fabric": self.fabric(handle),
            "counters": self.counters(handle, links or []),
        }

    def links_up(self, handle: "Any") -> list[int] | None:
        nvml, up = self.nvml, []
        for link in range(nvml.NVML_NVLINK_MAX_LINKS):
            try:
                if nvml.nvmlDeviceGetNvLinkState(handle, link):
                    up.append(link)
            except nvml.NVMLError as error:
                if error.value == nvml.NVML_ERROR_INVALID_ARGUMENT:  # It has no more links.
                    break
                if error.value != nvml.NVML_ERROR_NOT_SUPPORTED:
                    return None
        return up

    def fabric(self, handle: "Any") -> str:
        nvml = self.nvml
        # The later calls need newer drivers, and only add fields.
        info = nvml.c_nvmlGpuFabricInfo_t()
        self.detail(nvml.nvmlDeviceGetGpuFabricInfo, handle, ctypes.byref(info))
        if info.state != nvml.NVML_GPU_FABRIC_STATE_COMPLETED:
            return {1: "not started", 2: "in progress"}.get(info.state, "")
        ready = info.status in (nvml.NVML_SUCCESS, nvml.NVML_ERROR_NOT_SUPPORTED)
        return "ready" if ready else f"failed with NVML error {info.status}"

    def counters(self, handle: "Any", links: list[int]) -> dict[str, int]:
        found = {}
        for name, field in COUNTERS.items():
            values = self.fields(handle, [field])
            if not values and links and name in LINK_COUNTERS:
                values = self.fields(handle, [(LINK_COUNTERS[name], link) for link in links])
            if values:
                found[name] = sum(values)
        return found

    def fields(self, handle: "Any", fields: "list[Any]") -> list[int]:
        """Returns all of the fields' values, or none."""
        values = self.detail(self.nvml.nvmlDeviceGetFieldValues, handle, fields) or ()
        if any(each.nvmlReturn for each in values):
            return []
        short = self.nvml.NVML_VALUE_TYPE_UNSIGNED_INT
        return [e.value.uiVal if e.valueType == short else e.value.ullVal for e in values]

    def usage(self) -> "dict[str, Any]":
        gpus = []
        for handle in self.handles():
            uuid = self.nvml.nvmlDeviceGetUUID(handle)
            try:
                gpus.append({"uuid": uuid} | self.usage_of(handle))
            except RuntimeError as error:
                raise RuntimeError(f"{uuid}: {error}") from error
        return {"gpus": gpus}

    def usage_of(self, handle: "Any") -> "dict[str, Any]":
        nvml = self.nvml
        gpu = {"minor": self.optional(nvml.nvmlDeviceGetMinorNumber, handle)}
        if any(self.optional(nvml.nvmlDeviceGetMigMode, handle) or ()):
            # In MIG mode the other calls need privileges, or are not supported at all.
            return gpu | {"mig": True}
        before = self.processes(handle)
        memory = self.optional(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
        after = self.processes(handle)
        load = self.optional(nvml.nvmlDeviceGetUtilizationRates, handle)
        # Load alone would miss a tenant that waits for its data.
        if memory is None and after is None:
            raise RuntimeError("neither memory nor processes are reported, as before driver 510")
        numa = after is not None and self.is_numa_node(handle)
        before, after = before or {}, after or {}
        return gpu | {
            "exclusive": bool(self.optional(nvml.nvmlDeviceGetComputeMode, handle)),
            "mps": bool(self.optional(nvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, handle)),
            "memory": memory.used if memory else 0,
            "numa": numa,
            "load": load.gpu if load else 0,
            # The calls are not atomic. With the larger of two readings around the total, memory
            # that a process took or gave back in between does not look like somebody else's.
            "processes": [
                (pid, max(before.get(pid, 0), after.get(pid, 0))) for pid in before | after
            ],
        }

    def is_numa_node(self, handle: "Any") -> bool:
        call = getattr(self.nvml, "nvmlDeviceGetNumaNodeId", None)  # From nvidia-ml-py 12.550 on.
        node = self.detail(call, handle) if call else None
        return node is not None and node >= 0

    def processes(self, handle: "Any") -> dict[int, int] | None:
        # The name without a version hides an old driver behind an error that is no NVMLError.
        found = self.optional(self.nvml.nvmlDeviceGetComputeRunningProcesses_v3, handle)
        return None if found is None else {p.pid: p.usedGpuMemory or 0 for p in found}


def reply(message: "dict[str, Any]") -> None:
    print(json.dumps(message), flush=True)


def main(parent: int, pynvml_home: str) -> None:
    # A call that hangs would never see its standard input close.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, SIGKILL)
    if os.getppid() != parent:
        return
    try:
        # pynvml gives one error for a library that is absent and for one that is damaged.
        ctypes.CDLL(LIBRARY)
    except OSError as error:
        absent = str(error).startswith(f"{LIBRARY}: cannot open") and "No such file" in str(error)
        reply({"error": str(error), "absent": absent})
        return
    sys.path.append(pynvml_home)
    try:
        reader = NvmlReader()
        for line in sys.stdin:
            reply(getattr(reader, line.strip())())
    except Exception as error:
        reply({"error": str(error) or repr(error)})


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
