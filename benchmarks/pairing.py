"""Simulated: how many nodes find a partner, and what it costs each, as the cluster grows."""

import argparse
import gc

from nccl_exporter.model.status import DaemonStatus
from nccl_exporter.outputs import metrics
from nccl_exporter.rounds.status import node_status
from tests.simulation.cluster import Cluster
from tests.simulation.trials import pairing_rounds


def series_of(node):
    """The simulation reads no latency or path, so those two series are added for each link."""
    lines = metrics.render(node_status(node.agent, DaemonStatus())).splitlines()
    return sum(not line.startswith(b"#") for line in lines) + 2 * len(node.agent.results.links)


def trial(nodes, free, rounds, together):
    cluster = Cluster(nodes, zone_size=32, halved=0, truncated=0.1, together=together)
    played = list(pairing_rounds(cluster, rounds, free))
    worst = min(len(paired) / len(wanting) for wanting, paired, _ in played)
    within_three = len(set.union(*(paired for _, paired, _ in played[:3]))) / nodes
    messages = [count for _, _, counts in played for count in counts]
    fullest = max(cluster.nodes.values(), key=lambda node: len(node.agent.results.links))
    series = series_of(fullest)
    met = worst >= (0.9 if free == 1 else 0.8) and max(messages) <= 100 and series <= 2000
    met &= free < 1 or within_three == 1
    print(
        f"| {nodes} | {free:.0%} | {'together' if together else 'spread'} | {worst:.1%} "
        f"| {f'{within_three:.1%}' if free == 1 else ''} | {sum(messages) / len(messages):.0f} "
        f"| {max(messages)} | {series} | {'met' if met else 'MISSED'} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[512, 4096])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("Simulated. Targets: 90 % paired in each round (80 % with 5 % free), all within 3,")
    print("at most 100 messages and 2,000 series for a node.\n")
    print(
        "| nodes | free | rounds start | paired, worst round | within 3 | messages, mean "
        "| most | series, most | |\n" + "|---" * 9 + "|"
    )
    gc.disable()
    for nodes in args.nodes:
        for free in (1, 0.05):
            for together in (False, True):
                trial(nodes, free, args.rounds, together)
                gc.collect()


if __name__ == "__main__":
    main()
