"""Tells a GPU that the driver has not started from one that is only kept from this process."""

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path

from nccl_exporter.hardware.sysfs import read

DEVICE_FILES = "/dev/nvidia[0-9]*"
DRIVER_RECORDS = "/proc/driver/nvidia/gpus"
#: CDI sets "void" in every container that it has given GPUs, however many.
_NO_CHOICE = ("", "all", "void")


def is_hidden(address: str, on_bus: int, env: Mapping[str, str]) -> bool:
    """Whether it is by intent that NVML does not list this one of the `on_bus` GPUs."""
    if env.get("NVIDIA_VISIBLE_DEVICES", "").lower() not in _NO_CHOICE:
        return True
    record = read(Path(DRIVER_RECORDS, address, "information"))
    if re.search(r"GPU Excluded:\s*Yes", record):
        return True
    files = glob.glob(DEVICE_FILES)
    # Unlike opening the file, this asks the device cgroup without starting the GPU.
    if not all(os.access(file, os.R_OK | os.W_OK) for file in files):
        return True
    # A container that was given all GPUs has no file for one that has never started.
    never_started = re.search(r"GPU UUID:\s*GPU-\?", record)
    return 0 < len(files) < on_bus and not never_started
