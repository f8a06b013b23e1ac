"""The reader calls NVML itself, so NVIDIA's own bindings check its names, numbers and layouts."""

import re
from ctypes import sizeof
from pathlib import Path

import pynvml
import pytest

from nccl_exporter.hardware import nvml_reader as reader


@pytest.mark.parametrize(
    ("ours", "theirs", "fields"),
    [
        (reader.PciInfo, pynvml.nvmlPciInfo_t, "busId"),
        (reader.MemoryInfo, pynvml.c_nvmlMemory_v2_t, "version used"),
        (reader.ProcessInfo, pynvml.c_nvmlProcessInfo_v3_t, "pid usedGpuMemory"),
        (reader.FabricInfo, pynvml.c_nvmlGpuFabricInfo_t, "status state"),
        # `state` is one byte in nvml.h, and four in this struct of pynvml.
        (reader.FabricInfoV2, pynvml.c_nvmlGpuFabricInfo_v2_t, "version status healthMask"),
        (
            reader.FieldValue,
            pynvml.c_nvmlFieldValue_t,
            "fieldId scopeId valueType nvmlReturn value",
        ),
    ],
)
def test_layouts(ours, theirs, fields):
    def layout(kind):
        members = [getattr(kind, name) for name in fields.split()]
        return sizeof(kind), [(member.offset, member.size) for member in members]

    assert layout(ours) == layout(theirs)


def test_numbers():
    errors = "INVALID_ARGUMENT NOT_SUPPORTED NO_PERMISSION INSUFFICIENT_SIZE FUNCTION_NOT_FOUND"
    numbers = {f"ERROR_{name}": getattr(reader, name) for name in [*errors.split(), "GPU_IS_LOST"]}
    numbers["ERROR_RESET_REQUIRED"] = reader.RESET_REQUIRED
    states = {text: number for number, text in reader.FABRIC_STATES.items()}
    numbers |= {
        "NVLINK_MAX_LINKS": reader.MAX_LINKS,
        "NVLINK_DEVICE_TYPE_GPU": reader.END_IS_GPU,
        "NVLINK_DEVICE_TYPE_SWITCH": reader.END_IS_SWITCH,
        "VALUE_TYPE_UNSIGNED_INT": reader.UNSIGNED_INT,
        "GPU_FABRIC_STATE_NOT_STARTED": states["not started"],
        "GPU_FABRIC_STATE_IN_PROGRESS": states["in progress"],
        "GPU_FABRIC_STATE_COMPLETED": states["ready"],
        "FI_DEV_PCIE_REPLAY_COUNTER": reader.COUNTERS["pcie_replays"],
        "FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL": reader.COUNTERS["nvlink_replays"],
        "FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL": reader.COUNTERS["nvlink_recoveries"],
        "FI_DEV_NVLINK_ERROR_DL_REPLAY": reader.LINK_COUNTERS["nvlink_replays"],
        "FI_DEV_NVLINK_ERROR_DL_RECOVERY": reader.LINK_COUNTERS["nvlink_recoveries"],
        "FI_DEV_GET_GPU_RECOVERY_ACTION": reader.RECOVERY_FIELD,
    }
    for ours, theirs in {
        "successful_recoveries": "SUCCESSFUL_EVENTS",
        "failed_recoveries": "FAILED_EVENTS",
        "recovery_events": "EVENTS",
    }.items():
        numbers[f"FI_DEV_NVLINK_COUNT_LINK_RECOVERY_{theirs}"] = reader.LINK_COUNTERS[
            f"nvlink_{ours}"
        ]
    parts = ("DEGRADED_BW", "ROUTE_UNHEALTHY", "INCORRECT_CONFIGURATION")
    for part, (shift, width, _) in zip(parts, reader.FABRIC_FAULTS.values(), strict=True):
        numbers[f"GPU_FABRIC_HEALTH_MASK_SHIFT_{part}"] = shift
        numbers[f"GPU_FABRIC_HEALTH_MASK_WIDTH_{part}"] = width
    assert pynvml.nvmlGpuFabricInfo_v2 == reader.FABRIC_INFO_V2
    assert list(reader.SLOWDOWNS.values()) == [
        getattr(pynvml, f"nvmlClocksThrottleReasonHw{name}Slowdown")
        for name in ("Thermal", "PowerBrake", "")
    ]
    assert numbers == {name: getattr(pynvml, f"NVML_{name}") for name in numbers}
    assert pynvml.nvmlMemory_v2 == reader.MEMORY_V2


def test_function_names():
    ours = set(re.findall(r'"((?:Device|System|Init)\w+)"', Path(reader.__file__).read_text()))
    assert len(ours) > 20
    assert ours <= set(re.findall(r'"nvml(\w+)"', Path(pynvml.__file__).read_text()))
