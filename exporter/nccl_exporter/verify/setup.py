"""Turns the flags and a launcher's variables into this task's place and this node's config."""

import socket
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from nccl_exporter.bench import launchers
from nccl_exporter.bench.launchers import Launched
from nccl_exporter.bench.options import Launch
from nccl_exporter.bench.placement import choose_devices, inventory_for
from nccl_exporter.config.schema import DEFAULT_SIZE, Config
from nccl_exporter.hardware.slurm import is_placeholder
from nccl_exporter.model.hardware import MOST_TIERS, Inventory
from nccl_exporter.verify.all_reduce import PROBE
from nccl_exporter.verify.messages import Hello
from nccl_exporter.verify.standards import Standards, read_baseline

#: A large all-reduce reaches its full rate only with a large message.
_LARGE_MESSAGE = 1 << 30
_PROBE_SECONDS = 30.0


class Options(NamedTuple):
    launch: Launch
    size: int | None = None
    node_name: str = ""
    zone: str = ""
    floor: float | None = None
    #: The path of an earlier run's JSON.
    baseline: str = ""
    best: int | None = None


class Place(NamedTuple):
    """This task among the others."""

    hello: Hello
    nnodes: int | None = 1
    #: The launcher's name for each node, by node rank, if it has any.
    names: tuple[str, ...] = ()
    #: Where rank 0 listens. Port 0 is for a task that is alone.
    host: str = "127.0.0.1"
    port: int = 0


class Setup(NamedTuple):
    place: Place
    config: Config
    inventory: Inventory
    most_devices: int | None
    options: Options

    @property
    def size(self) -> int:
        """That of the messages on a rail."""
        return self.options.size or DEFAULT_SIZE[self.inventory.backend]

    def standards(self) -> Standards:
        """Reads the baseline, which only a coordinator needs. Raises UsageError."""
        path, backend = self.options.baseline, self.inventory.backend
        return Standards(
            self.options.floor, read_baseline(path, backend, self.size) if path else None
        )


async def read_setup(options: Options, env: Mapping[str, str]) -> Setup:
    """Raises UsageError."""
    launch = options.launch
    launched = launchers.read(launch, env)
    tasks = (launched.local_size if launched else None) or 1
    name = options.node_name or _node_name(launched, env)
    inventory = await inventory_for(launch)
    most = launch.nproc or (launch.ngpus and launch.ngpus * launch.ranks_per_gpu * tasks)
    alone = not launch.world_size and (not launched or launched.nnodes == 1)
    cpus = most or max(len(launch.interfaces), tasks, 1 + alone)
    if not inventory.problem:
        inventory = replace(inventory, devices=choose_devices(launch, inventory, range(cpus)))
    gpus = tuple(dict.fromkeys(device.uuid for device in inventory.devices if device.uuid))
    hello = Hello(name, 0, 1, 1, 1, node_rank=0, gpus=gpus)
    place = Place(hello)
    if launch.world_size:
        count = len(inventory.devices[:most]) or 1
        hello = Hello(name, launch.starting_rank or 0, count, count, launch.world_size, gpus=gpus)
        place = Place(hello, None)
    elif launched:
        leads = not launched.local_rank
        hello = Hello(name, launched.rank, 1, tasks, launched.size, launched.node_rank, leads, gpus)
        place = Place(hello, launched.nnodes, launched.node_names)
    if hello.size > hello.count:
        master = launchers.master(launch, launched, env)
        place = place._replace(host=master.host, port=master.port + master.store_exists)
    zone = (options.zone,) if options.zone else _slurm_switches(env)
    return Setup(place, make_config(options, name, zone, inventory), inventory, most, options)


def _node_name(launched: Launched | None, env: Mapping[str, str]) -> str:
    """Slurm's name comes first, since the hostlist of bad nodes goes back to Slurm."""
    if launched and launched.node_names and launched.node_rank is not None:
        return launched.node_names[launched.node_rank]
    # mpirun may copy its own node's variables to the others.
    own = {} if launched and "mpi" in launched.launcher.lower() else env
    return own.get("NODE_NAME") or own.get("SLURMD_NODENAME") or socket.gethostname()


def _slurm_switches(env: Mapping[str, str]) -> tuple[str, ...]:
    """Reads "spine.leaf.node", which spares slurmctld a question from every node."""
    has_switch = "." in env.get("SLURM_TOPOLOGY_ADDR_PATTERN", "")
    # Names may hold dots themselves.
    address, node = env.get("SLURM_TOPOLOGY_ADDR", ""), env.get("SLURMD_NODENAME", "")
    switches = address.removesuffix(node).rpartition(".")[0]
    if not has_switch or is_placeholder(switches):
        return ()
    return tuple(dict.fromkeys(filter(None, reversed(switches.split(".")))))[:MOST_TIERS]


def make_config(options: Options, node: str, zone: tuple[str, ...], inventory: Inventory) -> Config:
    launch, backend = options.launch, inventory.backend
    size = options.size or DEFAULT_SIZE[backend]
    large = options.size or (_LARGE_MESSAGE if backend == "nccl" else size)
    timeouts = {"init_timeout": launch.timeout, "timeout": min(launch.timeout, _PROBE_SECONDS)}
    return Config.model_validate(
        {
            "node": node,
            "zone": zone,
            "backend": backend,
            "ranks_per_gpu": launch.ranks_per_gpu,
            "interfaces": launch.interfaces,
            "schedule": {"budget": 1, **timeouts},
            "probes": {
                "p2p": {"kind": "p2p", "sizes": [size]},
                "all_reduce": {"kind": "all_reduce", "sizes": [size], "scopes": ["node"]},
                PROBE: {"kind": "all_reduce", "sizes": [large], "scopes": ["pair"]},
                "host_copy": {"kind": "host_copy", "sizes": [size]},
            },
        }
    )
