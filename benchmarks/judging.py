"""Simulated: how well faults are named, beside the two rules that other tools use.

Every reading has 3 % noise, and 1 % are halved at random. The budget is the default one.
"""

import argparse
import gc
import math
import statistics

from tests.simulation.cluster import Cluster
from tests.simulation.trials import Score, link_faults, random_faults

HEALTHY_ROUNDS = 4


def play(nodes, seed, rounds, free=1.0):
    cluster = Cluster(nodes, zone_size=32 if nodes > 64 else 16, seed=seed)
    score = Score(cluster)
    score.run(HEALTHY_ROUNDS)
    score.inject(random_faults(cluster))
    for _ in range(rounds):
        cluster.free_only(free)
        score.run()
    # A fault that first shows at the very end has not had its three rounds.
    due = dict(score.first_slow)
    for _ in range(3):
        cluster.free_only(free)
        score.run()
    score.first_slow = due
    culprits = {end for fault in score.onset for end in (fault.node, fault.peer)}
    culprits |= {n for n, zone in cluster.zones.items() if any(f.zone == zone for f in score.onset)}
    return {
        "readings": cluster.readings,
        "from_slow": score.rounds_to_name(score.first_slow),
        "from_onset": score.rounds_to_name(score.onset),
        "unseen": len(score.onset) - len(due),
        "false": len(score.false),
        "inexact": len(score.inexact),
        **{f"{rule.name} false": rule.false for rule in score.rules},
        **{f"{rule.name} seen": len(rule.detected & due.keys()) for rule in score.rules},
        **{f"{rule.name} victims": len(rule.victims - culprits) for rule in score.rules},
    }, [rule.name for rule in score.rules]


def trial(nodes, rounds, free, seeds=1):
    total = {}
    for seed in range(seeds):
        part, rules = play(nodes, seed, rounds, free)
        total = {key: total[key] + value for key, value in part.items()} if total else part
        gc.collect()
    slow, per_ten_million = total["from_slow"], 1e7 / total["readings"]
    in_time = sum(rounds <= 3 for rounds in slow) / len(slow)
    onset = [rounds for rounds in total["from_onset"] if math.isfinite(rounds)]
    met = in_time >= 0.99 and total["false"] * per_ten_million <= 1
    print(
        f"\n### {nodes} nodes, {free:.0%} free: {total['readings']:,} readings, {len(slow)} faults "
        f"({total['unseen']} more on links that had no turn)\n\n"
        f"- named exactly within 3 rounds of the first slow reading: {in_time:.1%}; "
        f"by the end: {len(onset) / len(slow):.1%}\n"
        f"- rounds from onset: median {statistics.median(onset):.1f}, most {max(onset):.1f}\n"
        f"- false findings: {total['false']}; inexact ones about a real fault: {total['inexact']}"
    )
    if free == 1:
        print(f"- targets (99 %, 1 false in 10 million): {'met' if met else 'MISSED'}")
    for rule in rules:
        print(
            f"- {rule}: flags {total[f'{rule} seen'] / len(slow):.1%} of the faults, with "
            f"{total[f'{rule} victims']} healthy nodes beside them; "
            f"{total[f'{rule} false'] * per_ten_million:,.0f} false alarms in 10 million",
            flush=True,
        )


def decay(seeds, what, choose):
    depths, false = [], 0
    for seed in range(seeds):
        cluster = Cluster(64, zone_size=16, seed=seed)
        score = Score(cluster)
        score.run(HEALTHY_ROUNDS)
        faults = choose(cluster)
        score.inject(faults)
        caught = {}
        for step in range(1, 71):
            for fault in faults:
                fault.factor = 1 - 0.005 * step
            score.run()
            caught = dict.fromkeys(score.named, 0.005 * step) | caught
            if len(caught) == len(faults):
                break
        depths += [caught.get(fault, math.inf) for fault in faults]
        false += len(score.false)
    print(
        f"\n### Decay of 0.5 % a round, 64 nodes: {len(depths)} {what}\n\n"
        f"- named exactly at a loss of: median {statistics.median(depths):.1%}, "
        f"most {max(depths):.1%}; false findings: {false}\n"
        f"- target (under 25 %): {'met' if max(depths) < 0.25 else 'MISSED'}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="*", default=[64, 512, 4096])
    parser.add_argument("--busy-nodes", type=int, nargs="*", default=[1024], help="with 5 %% free")
    parser.add_argument("--rounds", type=int, default=7, help="with faults, and 3 more to finish")
    parser.add_argument("--nodes-in-all", type=int, default=2560, help="over all seeds of a size")
    parser.add_argument("--decays", type=int, default=3, help="seeds")
    args = parser.parse_args()
    gc.disable()
    print("Simulated.")
    for nodes in args.nodes:
        trial(nodes, args.rounds, free=1, seeds=max(1, args.nodes_in_all // nodes))
    for nodes in args.busy_nodes:
        trial(nodes, 48, free=0.05)
    if args.decays:
        decay(args.decays, "faults of all kinds", lambda c: random_faults(c, share=4 / 64))
        decay(args.decays, "single links, which seldom have a turn", link_faults)


if __name__ == "__main__":
    main()
