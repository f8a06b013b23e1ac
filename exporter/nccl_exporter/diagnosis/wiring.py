"""What a node's hardware offers to NCCL, less what its operator has turned off."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nccl_exporter.hardware.nccl_env import is_on
from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.hardware import Inventory

#: The values of NCCL's levels that allow no direct path at all.
_NEVER = ("0", "LOC")


class Wiring(NamedTuple):
    #: Each device's RDMA ports, which share its PCIe switch.
    nics: Mapping[str, Sequence[str]] = {}
    #: The ports that are up, and that NCCL should therefore take.
    active: Collection[str] = ()
    #: The ordered pairs of devices that NVLink joins.
    nvlinks: Collection[tuple[str, str]] = ()
    #: The causes of worse paths that are no finding, since the settings ask for them.
    intended: Collection[str] = ()


def wiring(inventory: Inventory, report: CheckReport) -> Wiring:
    env = inventory.nccl_env
    p2p_level, gdr_level = (env.get(f"NCCL_{n}_LEVEL", "").upper() for n in ("P2P", "NET_GDR"))
    asked_for = {
        "no_p2p": is_on(env, "NCCL_P2P_DISABLE") or p2p_level in _NEVER,
        "no_gpudirect": gdr_level in _NEVER or env.get("NCCL_NET_GDR_READ") == "0",
    }
    return Wiring(
        {device.name: device.nics for device in inventory.devices},
        {nic.name for nic in report.nics if nic.gigabits},
        {pair for pair, way in inventory.distances.items() if way.startswith("nv")},
        {cause for cause, asked in asked_for.items() if asked},
    )
