"""Simulated: one fault is one finding, also on a fabric that is shared and imperfect.

Plays the worlds of `tests/simulation/worlds.py`, or with --random the clusters that
`tests/simulation/random_worlds.py` draws. It prints a table, and exits 1 on a miss.
"""

import argparse
import gc
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from multiprocessing import Pool

from benchmarks.markdown import header, row, verdict
from tests.simulation.random_worlds import RandomFleet, size_of
from tests.simulation.worlds import WORLDS

NAMED_TARGET, FALSE_TARGET = 0.97, 1 / 1000


def play(job):
    name, seed = job
    began = time.process_time()
    return name, *WORLDS[name](seed), time.process_time() - began


def play_named(pool, names, seeds):
    header("world", "result", "target", "CPU")
    results = []
    for name, met, result, seconds in pool.imap(play, [(n, s) for n in names for s in seeds]):
        row(name, result, verdict(met), f"{seconds:.0f} s")
        results.append(met)
    return all(results)


def play_drawn(seed):
    return seed, RandomFleet(seed).play()


def play_and_tell(pool, seeds):
    """Yields each cluster's result, and prints what was judged wrong in it."""
    for seed, result in pool.imap_unordered(play_drawn, seeds):
        yield result
        wrong = [f"raised {times} times: {fault}" for fault, times in result.counted if times != 1]
        wrong += [f"false: {each}" for each in result.false[:3]]
        if wrong:
            print(
                f"{seed}: {result.cluster}; {len(result.false)} false",
                *wrong,
                sep="\n  ",
                flush=True,
            )
            print(f"  its faults: {'; '.join(result.faults) or 'none'}", flush=True)


def play_random(pool, count, seeds, most_nodes):
    """Cluster i of seed N is `RandomFleet("N i")`. Ctrl-C sums up those that have been played."""
    results, drawn = [], [f"{seed} {index}" for seed in seeds for index in range(count)]
    with suppress(KeyboardInterrupt):
        results.extend(play_and_tell(pool, [each for each in drawn if size_of(each) <= most_nodes]))
    print(f"\n{len(results)} clusters.\n")
    header("what", "result", "target")
    faults = [(fault.split()[0], times == 1) for each in results for fault, times in each.counted]
    named = sum(once for _, once in faults)
    met = [named >= NAMED_TARGET * len(faults)]
    row("faults named exactly and once", f"{named} of {len(faults)}", verdict(met[0]))
    for course, total in sorted(Counter(course for course, _ in faults).items()):
        row(f"of them {course}", f"{faults.count((course, True))} of {total}", "")
    for zoned, words in ((True, "with zones"), (False, "without zones")):
        own = [each for each in results if each.zoned == zoned]
        false, days = sum(len(each.false) for each in own), sum(each.node_days for each in own)
        met.append(false <= FALSE_TARGET * days)
        row(f"false pages {words}", f"{false} in {days:,.0f} node-days", verdict(met[-1]))
    return all(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--world", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--random", type=int, metavar="COUNT", help="draw this many clusters")
    parser.add_argument("--most-nodes", type=int, default=128, help="skip larger drawn clusters")
    args = parser.parse_args()
    print("Simulated.\n")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The nodes' logs are millions of objects with no cycles, which it would scan all the time.
    gc.set_threshold(200_000, 20, 100)
    with Pool(initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)) as pool:
        if args.random:
            return int(not play_random(pool, args.random, args.seed, args.most_nodes))
        return int(not play_named(pool, args.world, args.seed))


if __name__ == "__main__":
    sys.exit(main())
