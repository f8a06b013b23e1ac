"""Simulated: one fault is one finding, also on a fabric that is shared and imperfect.

Plays each world of `tests/simulation/worlds.py`, prints a table, and exits 1 on a miss.
"""

import argparse
import sys
import time
from multiprocessing import Pool

from tests.simulation.worlds import WORLDS


def play(job):
    name, seed = job
    began = time.process_time()
    return name, *WORLDS[name](seed), time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--world", nargs="+", choices=WORLDS, default=list(WORLDS))
    args = parser.parse_args()
    print("Simulated.\n\n| world | result | target | CPU |\n|---|---|---|---|")
    missed = False
    with Pool(2) as pool:
        jobs = [(name, seed) for name in args.world for seed in args.seed]
        for name, met, result, seconds in pool.imap(play, jobs):
            print(
                f"| {name} | {result} | {'met' if met else 'MISSED'} | {seconds:.0f} s |",
                flush=True,
            )
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
