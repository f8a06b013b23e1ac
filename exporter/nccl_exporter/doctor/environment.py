"""The variables and libraries that a worker would find, which may not be this command's."""

import os
import platform
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress

import psutil

from nccl_exporter.doctor.report import Printout, shown_value
from nccl_exporter.hardware.nccl_env import read_conf

_SHOWN = ("NCCL_", "TORCH_NCCL_", "GLOO_", "CUDA_", "NVIDIA_VISIBLE", "FI_", "OFI_", "LD_LIB")
_MULTIARCH = f"/usr/lib/{platform.machine()}-linux-gnu"


class Environment:
    """The environment of process `pid`, with the config's `env` and NCCL's own files applied."""

    def __init__(self, pid: int, chosen: Mapping[str, str]) -> None:
        self._root = f"/proc/{pid}/root"
        self.variables = {**psutil.Process(pid).environ(), **chosen}
        self._conf = read_conf(self.variables, self._root)
        self.variables |= {name: value for name, (value, _) in self._conf.items()}

    def describe(self, report: Printout) -> None:
        report.section("Environment of the workers")
        names = [name for name in self.variables if name.startswith(_SHOWN)]
        if not names:
            report.fact("NCCL's variables", "none set")
        for name in sorted(names):
            origin = f" (from {self._conf[name][1]})" if name in self._conf else ""
            report.fact(name, shown_value(name, self.variables[name]) + origin)

    def library(self, name: str) -> str:
        """Returns the library's path, or "". It is not loaded: a plugin could open the driver."""
        folders = filter(None, self.variables.get("LD_LIBRARY_PATH", "").split(":"))
        paths = [name] if "/" in name else [f"{folder}/{name}" for folder in folders]
        with suppress(OSError):
            argv = ["/sbin/ldconfig", "-p", "-C", f"{self._root}/etc/ld.so.cache"]
            cache = subprocess.run(argv, capture_output=True, text=True, errors="replace").stdout
            paths += re.findall(rf"^\s*{re.escape(name)} .*=> (.*)", cache, re.MULTILINE)
        # The cache may lack a name that is only a link to a library that it has.
        paths += [f"{folder}/{name}" for folder in ("/usr/lib64", "/usr/lib", _MULTIARCH)]
        return next((path for path in paths if os.path.lexists(f"{self._root}/{path}")), "")
