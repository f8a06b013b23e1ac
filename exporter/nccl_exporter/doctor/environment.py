"""The variables and libraries that a worker would find, which may not be this command's."""

import os
import platform
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from nccl_exporter.doctor.report import Report, shown_value
from nccl_exporter.hardware.sysfs import read

_SHOWN = ("NCCL_", "TORCH_NCCL_", "GLOO_", "CUDA_", "NVIDIA_VISIBLE", "FI_", "OFI_", "LD_LIB")
_MULTIARCH = f"/usr/lib/{platform.machine()}-linux-gnu"


class Environment:
    """That of process `pid`, under the config's `env` and over NCCL's own files."""

    def __init__(self, pid: int, chosen: Mapping[str, str]) -> None:
        self.variables = {**psutil.Process(pid).environ(), **chosen}
        self._root = f"/proc/{pid}/root"
        self._origins: dict[str, str] = {}
        own = self.variables.get("NCCL_CONF_FILE") or f"{self.variables.get('HOME', '')}/.nccl.conf"
        for file in (own, "/etc/nccl.conf"):
            for name, value in re.findall(r"^(\w+)=(.*)", read(self._seen(file)), re.MULTILINE):
                if name not in self.variables:
                    self.variables[name], self._origins[name] = value, file

    def describe(self, report: Report) -> None:
        report.section("Environment of the workers")
        names = [name for name in self.variables if name.startswith(_SHOWN)]
        if not names:
            report.fact("NCCL's variables", "none set")
        for name in sorted(names):
            origin = f" (from {self._origins[name]})" if name in self._origins else ""
            report.fact(name, shown_value(name, self.variables[name]) + origin)

    def library(self, name: str) -> str:
        """Where the loader would find it, if anywhere. Loading a plugin could open the driver."""
        folders = filter(None, self.variables.get("LD_LIBRARY_PATH", "").split(":"))
        paths = [name] if "/" in name else [f"{folder}/{name}" for folder in folders]
        with suppress(OSError):
            argv = ["/sbin/ldconfig", "-p", "-C", str(self._seen("/etc/ld.so.cache"))]
            cache = subprocess.run(argv, capture_output=True, text=True, errors="replace").stdout
            paths += re.findall(rf"^\s*{re.escape(name)} .*=> (.*)", cache, re.MULTILINE)
        # The cache may lack a name that is only a link to a library that it has.
        paths += [f"{folder}/{name}" for folder in ("/usr/lib64", "/usr/lib", _MULTIARCH)]
        return next((path for path in paths if os.path.lexists(self._seen(path))), "")

    def _seen(self, path: str) -> Path:
        return Path(f"{self._root}/{path}")
