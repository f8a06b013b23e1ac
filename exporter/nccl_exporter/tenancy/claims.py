"""Combines the sources' reasons not to probe into the list of free devices."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from nccl_exporter.model.hardware import Inventory, Tenancy

#: The first that applies names the verdict. A failed source leads, so that it is never masked.
BusyReason = Literal[
    "source_error",
    "busy_file",
    "kubelet",
    "verify",
    "slurm",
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
    #: A Slurm job's number, or a pod's NAMESPACE/NAME.
    job: str = ""


def verdict(claims: Iterable[Claim], inventory: Inventory, partial: bool) -> Tenancy:
    by_gpu = partial and inventory.backend == "nccl"
    ours = {"", *(device.uuid for device in inventory.devices)}
    relevant = [claim for claim in claims if not by_gpu or claim.uuid in ours]
    if not relevant:
        return Tenancy(tuple(device.name for device in inventory.devices))
    first = min(relevant, key=lambda claim: REASONS.index(claim.reason))
    taken = {claim.uuid for claim in relevant}
    free = [d.name for d in inventory.devices if by_gpu and not taken & {"", d.uuid}]
    return Tenancy(tuple(free), first.reason, first.detail)
