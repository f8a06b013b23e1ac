"""Simulated: a year of rounds on nine nodes, whose peers, tenants and faults keep changing."""

import argparse
import statistics

from tests.simulation.ageing import Ageing

MONTH = 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365, help=f"at least {3 * MONTH}")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.days < 3 * MONTH:
        parser.error(f"--days must be at least {3 * MONTH}, to compare two months after the first")
    ageing, held, stored = Ageing(args.seed), [], []
    for _ in range(args.days):
        ageing.day()
        held.append(ageing.held_bytes() / 1024)
        stored.append(ageing.stored_bytes() / 1024)
    cluster = ageing.cluster
    print(
        f"Simulated: {ageing.agent.counters.rounds:,} rounds on the node that stays, "
        f"{cluster.readings:,} readings in all, {len(cluster.zones) - len(cluster.nodes):,} nodes "
        "replaced.\n\n| mean of the node that stays | second month | last month |\n|---|---|---|"
    )
    for what, days in (("objects held", held), ("stored document", stored)):
        months = map(statistics.mean, (days[MONTH : 2 * MONTH], days[-MONTH:]))
        print("| {} | {:.0f} KiB | {:.0f} KiB |".format(what, *months))
    print(f"\n{ageing.named} of {ageing.faults} faults were named exactly.")
    for what, findings in (("with no fault", ageing.false), ("left standing", ageing.stale)):
        print(f"Findings {what}: {len(findings)}", *(f.evidence for f in findings[:5]), sep="\n  ")


if __name__ == "__main__":
    main()
