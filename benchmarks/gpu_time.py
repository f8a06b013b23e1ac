"""How long a default two-rank session holds the GPU, beside an empty session. Needs a GPU.

The time runs from the fork to the last worker's exit, which is a little more than a context lives.
"""

import argparse
import statistics

from benchmarks.session_cost import session, two_ranks, verdict
from nccl_exporter.config.schema import Config
from nccl_exporter.model.sessions import Probe
from nccl_exporter.probes.prober import PROBERS
from tests.support.sessions import Rig, plan_of

OVERHEAD = 0.3
AIM = 3.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("nccl", "gloo"), default="nccl")
    parser.add_argument("--runs", type=int, default=10)
    args = parser.parse_args()
    inventory = two_ranks(args.backend)
    probes = Config().probes_for(inventory.backend, "node")
    plan = plan_of(inventory, probes)
    measuring = sum(p.duration * len(p.sizes) * PROBERS[p.kind].turns(plan, p) for p in probes)
    tiny = [Probe("tiny", "all_reduce", (4,), duration=1e-9)]
    with Rig() as rig:
        runs = [
            (session(rig, inventory, tiny).seconds, session(rig, inventory, probes).seconds)
            for _ in range(args.runs)
        ]
    empty, default = map(statistics.median, zip(*runs, strict=True))
    limit = empty + measuring + OVERHEAD
    names = ", ".join(f"{device.name} {device.model}".strip() for device in inventory.devices)
    print(f"Seconds, the median of {args.runs} alternating runs on {names}.\n")
    print(
        "| empty session | configured measuring | limit | default session | target | aim of 3 s |"
    )
    print("|---:|---:|---:|---:|---|---|")
    print(
        f"| {empty:.2f} | {measuring:.2f} | {limit:.2f} | {default:.2f} | "
        f"{verdict(default <= limit)} | {verdict(default <= AIM)} |"
    )


if __name__ == "__main__":
    main()
