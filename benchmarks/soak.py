"""Many short rounds in the lab, under constant scraping and a seeded stream of faults.

Ctrl-C ends the faults early, and still gives the report.
"""

import argparse
import contextlib
import itertools
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.soak_faults import STAYER, Faults
from benchmarks.soak_scraper import Scraper
from tests.support.lab import Lab
from tests.support.tools import wait_for

MARK = "SOAK_RUN"
CONFIG = {
    "schedule": {"init_timeout": "8s", "timeout": "3s"},
    "probes": {
        "p2p": {"kind": "p2p", "sizes": ["256KiB"], "duration": "10ms"},
        "all_reduce": {"kind": "all_reduce", "sizes": ["128KiB"], "duration": "10ms"},
    },
}


class Weight(NamedTuple):
    rounds: int
    rss_mib: float
    descriptors: int
    threads: int
    series: int
    state_kib: int

    def __str__(self):
        return "| {} | {:.1f} | {} | {} | {} | {} |".format(*self)


class Soak:
    def __init__(self, lab, directory, seed):
        self.lab, self.directory, self.rng = lab, directory, random.Random(seed)
        self.scraper = Scraper(lab)
        env = {MARK: str(directory), "TMPDIR": str(directory / "tmp")}
        self.faults = Faults(lab, directory, self.rng, env, self.scraper.sparing)
        self.struck = Counter()
        self.weights = []

    @property
    def rounds(self):
        return self.scraper.rounds[self.lab[STAYER].pid]

    def run(self, rounds):
        print("| round | RSS, MiB | descriptors | threads | series | state, KiB |")
        print("|---|---|---|---|---|---|")
        while self.rounds < rounds:
            kind = self.rng.choice(list(self.faults.kinds))
            self.struck[kind] += self.faults.cause(kind)
            time.sleep(self.rng.uniform(4, 12))
            if 100 * (len(self.weights) + 1) <= self.rounds < rounds:
                self.weigh()
                self.tell_all("resume")

    def tell_all(self, action):
        for node in self.lab.names:
            self.lab[node].post(f"/api/v1/{action}")

    def weigh(self):
        """The stayer, with the whole lab at rest. A scrape's own socket comes and goes."""
        self.tell_all("pause")
        daemon = self.lab[STAYER]
        process = psutil.Process(daemon.pid)
        descriptors = min(time.sleep(0.1) or process.num_fds() for _ in range(40))
        weight = Weight(
            self.rounds,
            process.memory_info().rss / 2**20,
            descriptors,
            process.num_threads(),
            sum(not line.startswith("#") for line in daemon.get("/metrics").splitlines()),
            sum(path.stat().st_size for path in daemon.state_dir.iterdir()) >> 10,
        )
        self.weights.append(weight)
        print(weight, flush=True)

    def matrix_is_whole(self, since):
        stamps = self.lab.samples("nccl_link_last_success_timestamp_seconds")
        links = {(s.labels["src_node"], s.labels["dst_node"]) for s in stamps}
        # A node that was slowed again and again is rightly held as intermittent.
        standing = [
            s for s in self.lab.samples("nccl_finding") if s.labels["reason"] != "intermittent"
        ]
        fresh = all(s.value > since for s in stamps) and not standing
        return fresh and links == set(itertools.product(self.lab.names, repeat=2))

    def strays(self):
        daemons = {self.lab[node].pid for node in self.lab.names}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.ppid() in daemons or (
                    process.pid not in daemons
                    and process.environ().get(MARK) == str(self.directory)
                ):
                    yield process

    def exceptions(self):
        """A session's line may quote a worker's traceback, which is no fault of the daemon."""
        return sum(
            "event=session" not in line and "Traceback" in line
            for log in self.lab.directory.glob("*/log")
            for line in log.read_text().splitlines()
        )

    def checks(self):
        """What is checked, what was measured, and whether that meets the target."""
        self.lab.heal()
        for busy in self.directory.glob("busy-*"):
            busy.unlink()
        self.tell_all("resume")
        healed, whole = time.time(), False
        with contextlib.suppress(AssertionError):
            whole = wait_for(lambda: self.matrix_is_whole(healed), "it", timeout=180, every=1)
        self.weigh()
        early = len(self.weights) < 2
        first, last, scraper = self.weights[0], self.weights[-1], self.scraper
        files = [*self.directory.glob("tmp/*"), *self.directory.glob("shm/*")]
        strays, exceptions = list(self.strays()), self.exceptions()
        growth = last.rss_mib / first.rss_mib - 1
        state = max(weight.state_kib for weight in self.weights)
        failed = f"{len(scraper.failures)} of {scraper.scrapes} {' '.join(scraper.failures[:3])}"
        return [
            ("rounds on the daemon that is never killed", last.rounds, last.rounds >= 1000),
            ("orphans and zombies", strays or 0, not strays),
            ("temporary and shared-memory files", files or 0, not files),
            (
                f"descriptors since round {first.rounds}",
                f"{last.descriptors - first.descriptors:+}",
                not early and last.descriptors <= first.descriptors,
            ),
            (f"RSS since round {first.rounds}", f"{growth:+.1%}", not early and growth <= 0.05),
            ("most series on a node", scraper.most_series, scraper.most_series <= 2000),
            ("largest state file", f"{state} KiB", state < 1024),
            ("failed scrapes", failed.strip(), scraper.scrapes and not scraper.failures),
            *(
                (
                    f"highest {what}",
                    f"{read:.3f} of the rate; it can carry {peak:.3f}",
                    read <= peak,
                )
                for what, (read, peak) in sorted(scraper.highest.items())
            ),
            ("exceptions in a daemon", exceptions, not exceptions),
            ("matrix whole again, with no finding and no departed peer", whole, whole),
        ]

    def report(self):
        checks = self.checks()
        print(
            f"\n{self.scraper.rounds.total()} rounds on all daemons. {self.struck.total()} faults:"
        )
        print(", ".join(f"{count} {kind}" for kind, count in sorted(self.struck.items())))
        print("\n| check | measured | |\n|---|---|---|")
        for what, figure, met in checks:
            print(f"| {what} | {figure} | {'met' if met else 'MISSED'} |")
        return all(met for _, _, met in checks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help=f"that {STAYER} does not skip")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", action="store_true", help="keep the logs")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if args.keep:
            directory = Path(tempfile.mkdtemp(prefix="soak-"))
            print(f"The logs are in {directory}.\n")
        else:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in ("tmp", "shm"):
            (directory / name).mkdir()
        lab = stack.enter_context(Lab(directory, 3, 2, 100, config=CONFIG, dns="A", start=False))
        soak = Soak(lab, directory, args.seed)
        for node in lab.names:
            soak.faults.start(node)
        with soak.scraper:
            with contextlib.suppress(KeyboardInterrupt):
                soak.run(args.rounds)
            return 0 if soak.report() else 1


if __name__ == "__main__":
    raise SystemExit(main())
