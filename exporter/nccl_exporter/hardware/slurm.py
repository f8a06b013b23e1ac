"""Reads a node's switches, or its block, from Slurm's topology."""

import asyncio
import os
import re
import shutil
import subprocess

from nccl_exporter.config.hostlist import expand
from nccl_exporter.errors import UserError

TIMEOUT = 10.0
#: Packages, a build from source, and a configless slurmd keep it in these places.
_CONFIGS = ("/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf", "/run/slurm/conf/slurm.conf")
_LINE = re.compile(r"^(?:SwitchName=(\S+) Level=(\d+)|BlockName=(\S+)) .*?\bNodes=(\S+)", re.M)


async def read_switches(node: str) -> tuple[str, ...]:
    """Returns none where there is no Slurm or no topology. Raises UserError if Slurm is silent."""
    configs = [os.environ["SLURM_CONF"]] if "SLURM_CONF" in os.environ else _CONFIGS
    # With no config, scontrol would search DNS for a controller.
    if not (any(map(os.path.exists, configs)) and shutil.which("scontrol")):
        return ()
    # The way to ask for one node differs between releases, and slurmctld sends all in any case.
    command = ["scontrol", "show", "topology"]
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise UserError(f"scontrol: {error}") from None
    try:
        async with asyncio.timeout(TIMEOUT):
            output, errors = await process.communicate()
    except TimeoutError:
        raise UserError(f"scontrol: no answer in {TIMEOUT:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    # The exit status alone may not show that the controller was out of reach.
    if process.returncode or b"slurm_load_topo" in errors:
        raise UserError(f"scontrol: {errors.decode(errors='replace').strip()[-200:]}")
    try:
        return switches_of(node, output.decode(errors="replace"))
    except ValueError as error:
        raise UserError(f"scontrol: {error}") from None


def switches_of(node: str, topology: str) -> tuple[str, ...]:
    """Returns one for each level, the leaf first. Of several, the first by name stands for all."""
    names, levels = {node, node.partition(".")[0]}, dict[int, list[str]]()
    for switch, level, block, nodes in _LINE.findall(topology):
        if names.intersection(expand(nodes)) and not is_placeholder(switch or block):
            levels.setdefault(int(level or 0), []).append(switch or block)
    return tuple(min(levels[level]) for level in sorted(levels)) if 0 in levels else ()


def is_placeholder(switch: str) -> bool:
    """Whether it is where a generated topology lists the nodes whose switch it does not know."""
    return switch.rpartition(".")[2].lower() == "unknown"
