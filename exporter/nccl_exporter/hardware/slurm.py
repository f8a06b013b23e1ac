"""Asks Slurm for a node's switches or its block, and for what a job was given."""

import asyncio
import os
import re
import shutil
import subprocess
from typing import NamedTuple

from nccl_exporter.config.hostlist import expand
from nccl_exporter.errors import UserError

TIMEOUT = 10.0
#: Packages, a build from source, and a configless slurmd keep it in these places.
_CONFIGS = ("/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf", "/run/slurm/conf/slurm.conf")
_LINE = re.compile(r"^(?:SwitchName=(\S+) Level=(\d+)|BlockName=(\S+)) .*?\bNodes=(\S+)", re.M)
_NODE_LIST = re.compile(r"^ +NodeList=([^\s(]+)", re.M)
_GRES = re.compile(r"^ +Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", re.M)
_GPU_NUMBERS = re.compile(r"(?:^|,)gpu[^(,]*\(IDX:([\d,-]+)\)")
_HANDS_OUT_GPUS = re.compile(r"^GresTypes += .*\bgpu\b", re.M)


class Allocation(NamedTuple):
    """What Slurm has given a job."""

    hostlist: str = ""
    #: The numbers of its GPUs on this node, or None if Slurm does not hand them out.
    gpus: tuple[int, ...] | None = None


async def read_switches(node: str) -> tuple[str, ...]:
    """Returns none where there is no Slurm or no topology. Raises UserError if Slurm is silent."""
    try:
        # The way to ask for one node differs between releases, and slurmctld sends all in any case.
        return switches_of(node, await _show("topology"))
    except ValueError as error:
        raise UserError(f"scontrol: {error}") from None


async def read_allocation(job: str, node: str) -> Allocation:
    """Raises UserError if Slurm is silent, or does not tell of that job."""
    try:
        allocation = allocation_of(node, await _show("job", job, "--details"))
    except ValueError as error:
        raise UserError(f"scontrol: {error}") from None
    if allocation.gpus is None and _HANDS_OUT_GPUS.search(await _show("config")):
        return allocation._replace(gpus=())
    return allocation


async def _show(*what: str) -> str:
    """Returns what `scontrol show` prints, which is nothing where there is no Slurm."""
    configs = [os.environ["SLURM_CONF"]] if "SLURM_CONF" in os.environ else _CONFIGS
    # With no config, scontrol would search DNS for a controller.
    if not (any(map(os.path.exists, configs)) and shutil.which("scontrol")):
        return ""
    command = ["scontrol", "show", *what]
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
    return output.decode(errors="replace")


def allocation_of(node: str, details: str) -> Allocation:
    """Raises ValueError for a hostlist that is none."""
    names, listed = {node, node.partition(".")[0]}, _NODE_LIST.search(details)
    own = [gres for nodes, gres in _GRES.findall(details) if names.intersection(expand(nodes))]
    spans = _GPU_NUMBERS.findall(own[0]) if own else []
    gpus = tuple(int(number) for span in spans for number in expand(f"[{span}]"))
    hostlist = listed[1] if listed else ""
    expand(hostlist)
    return Allocation(hostlist, gpus or None)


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
