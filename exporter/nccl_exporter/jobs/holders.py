"""Says which job holds each device, from what the schedulers and the jobs' own processes say."""

from collections.abc import Iterable, Mapping, Sequence

from nccl_exporter.hardware.slurm import Allocation
from nccl_exporter.jobs.counters import Snapshot
from nccl_exporter.model.hardware import Device
from nccl_exporter.model.jobs import Holder, is_slurm_job
from nccl_exporter.tenancy.claims import Claim


def job_of(process: Snapshot, gpu: str, claims: Sequence[Claim]) -> str:
    """Returns "" if no scheduler is known to run it. A scheduler's word counts over the job's."""
    pods = sorted({c.job for c in claims if c.reason == "kubelet" and c.uuid in ("", gpu)})
    if len(pods) > 1:
        # They share the GPU, or it is not known which they have.
        return next((pod for pod in pods if pod.partition("/")[2] == process.hostname), "")
    if pods:
        return pods[0]
    said, running = process.slurm_job_id, {c.job for c in claims if c.reason == "slurm"}
    return said if said in running or (is_slurm_job(said) and not running) else ""


def holders(
    claims: Sequence[Claim],
    allocations: Mapping[str, Allocation],
    users: Iterable[tuple[str, str]],
    devices: Sequence[Device],
) -> list[Holder]:
    """`users` has the job and the device of each process that the plugin shows."""
    held: dict[str, set[str]] = {claim.job: set() for claim in claims}
    for job, device in users:
        held.setdefault(job, set()).update([device] if device else [])
    for claim in claims:
        held[claim.job] |= {each.name for each in devices if claim.uuid and each.uuid == claim.uuid}
    for job, (_, numbers) in allocations.items():
        # Slurm's numbers need not follow the PCI bus, so what the plugin shows comes first.
        if numbers and len(held[job]) < len(numbers):
            names = {f"gpu{number}" for number in numbers}
            held[job] |= {each.name for each in devices if each.name.partition(".")[0] in names}
    # Where Slurm does not hand out GPUs, a job may use any that no other is known to.
    rest = {each.name for each in devices}.difference(*held.values())
    for job, (_, numbers) in allocations.items():
        if numbers is None and not held[job]:
            held[job] = rest
    return [
        Holder(job, tuple(sorted(names)), allocations.get(job, Allocation()).hostlist)
        for job, names in held.items()
    ]
