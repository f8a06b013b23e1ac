"""Why a session may not start."""

#: The values of the `reason` label of `nccl_probe_skips_total`, each with what it means.
SKIPS = {
    "source_error": "it cannot tell whether a job has the GPUs",
    "busy_file": "a job has the node",
    "kubelet": "a pod has the GPUs",
    "slurm": "a Slurm job runs on the node",
    "verify": "nccl-exporter verify is running",
    "mig": "the GPUs are in MIG mode",
    "mps": "the GPUs are shared through MPS",
    "compute_mode": "the GPUs' compute mode allows no second process",
    "gpu_process": "a process is using the GPUs",
    "gpu_memory": "something holds GPU memory",
    "gpu_load": "the GPUs are under load",
    "paused": "probing is paused",
    "settling": "a job has just ended, and busy.settle is not over",
    "budget": "the probing budget is spent for now",
    "checks_only": "schedule.budget is 0",
    "paced": "the rest of the probing budget is kept for retests",
    "no_devices": "it has no device to probe with",
    "stuck": "a worker of an earlier session cannot be ended",
}
#: One more value, which only a pair session has.
NO_PARTNER = "no_partner"


def explain(reason: str) -> str:
    return "no peer was free" if reason == NO_PARTNER else SKIPS.get(reason, reason)
