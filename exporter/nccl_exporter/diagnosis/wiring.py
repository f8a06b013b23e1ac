"""What a node's hardware offers to NCCL, less what its operator has turned off."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.hardware import Inventory

#: The values of NCCL's variables that ask for a worse path, by the cause that it would have.
_ASKED_FOR: dict[str, dict[str, tuple[str, ...]]] = {
    "no_p2p": {"NCCL_P2P_DISABLE": ("1",), "NCCL_P2P_LEVEL": ("0", "LOC")},
    "no_gpudirect": {"NCCL_NET_GDR_LEVEL": ("0", "LOC")},
}


class Wiring(NamedTuple):
    #: Each device's RDMA ports, which share its PCIe switch.
    nics: Mapping[str, Sequence[str]] = {}
    #: The ports that are up, and that NCCL should therefore take.
    active: Collection[str] = ()
    #: The ordered pairs of devices that NVLink joins.
    nvlinks: Collection[tuple[str, str]] = ()
    #: The causes of worse paths that are no finding, since the settings ask for them.
    intended: Collection[str] = ()


def wiring(inventory: Inventory, report: CheckReport, env: Mapping[str, str]) -> Wiring:
    """`env` is the config's, which wins over NCCL's own files."""
    settings = inventory.nccl_conf | dict(env)
    # With a topology file, NCCL chooses NICs by another tree than the one in sysfs.
    nics = () if settings.get("NCCL_TOPO_FILE") else report.nics
    return Wiring(
        {device.name: device.nics for device in inventory.devices},
        {nic.name for nic in nics if nic.gigabits},
        {pair for pair, way in inventory.distances.items() if way.startswith("nv")},
        {
            cause
            for cause, variables in _ASKED_FOR.items()
            if any(settings.get(name, "").upper() in off for name, off in variables.items())
        },
    )
