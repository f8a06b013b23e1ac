"""What a source says against probing, and the verdict that follows from all of it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from nccl_exporter.model.hardware import Inventory, Tenancy

#: The first that applies names the verdict. A failed source leads, so that it is never masked.
BusyReason = Literal[
    "source_error",
    "busy_file",
    "kubelet",
    "mig",
    "mps",
    "compute_mode",
    "gpu_process",
    "gpu_memory",
    "gpu_load",
]
REASONS: tuple[BusyReason, ...] = get_args(BusyReason)


class Claim(NamedTuple):
    """A reason to leave one GPU alone or, without a UUID, the whole node."""

    reason: BusyReason
    detail: str
    uuid: str = ""


def verdict(claims: Iterable[Claim], inventory: Inventory, partial: bool) -> Tenancy:
    names = tuple(device.name for device in inventory.devices)
    by_gpu = partial and inventory.backend == "nccl"
    ours = {"", *(device.uuid for device in inventory.devices)}
    relevant = [claim for claim in claims if not by_gpu or claim.uuid in ours]
    if not relevant:
        return Tenancy(names)
    first = min(relevant, key=lambda claim: REASONS.index(claim.reason))
    taken = {claim.uuid for claim in relevant}
    if not by_gpu or "" in taken:
        return Tenancy((), first.reason, first.detail)
    free = tuple(device.name for device in inventory.devices if device.uuid not in taken)
    return Tenancy(free, first.reason, first.detail)
