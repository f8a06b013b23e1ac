"""The daemon's default readings beside those of a plain torch loop. Needs a GPU.

The loop queues 20 operations and waits once, by the host's clock.
"""

import argparse
import statistics
import tempfile

from benchmarks import gpus, plain_session
from benchmarks.markdown import header, row, verdict
from nccl_exporter.config.schema import DEFAULT_SIZE

#: Wider than against nccl-tests, since the loop's time includes Python's launches.
TOLERANCE = 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long to go on repeating")
    seconds = parser.parse_args().seconds
    devices, size = gpus.free_gpus()[:2], DEFAULT_SIZE["nccl"]

    def both():
        gpus.run_session(daemon)
        return gpus.readings(daemon), plain_session.run("nccl", size, [d.uuid for d in devices])

    with (
        tempfile.TemporaryDirectory() as directory,
        gpus.warm_daemon(directory, gpus.config_for(devices)) as daemon,
    ):
        ours, theirs = zip(*gpus.repeat(both, seconds), strict=True)
    print(
        f"{len(ours)} alternating run(s) at {size // gpus.MIB} MiB with {gpus.describe(devices)}. "
        f"Target: within {TOLERANCE:.0%}.\n"
    )
    header("median reading", "plain loop, GB/s", "daemon, GB/s", "difference", "")
    for name in ours[0]:
        plain, own = (statistics.median(each[name] for each in side) for side in (theirs, ours))
        change = own / plain - 1
        rates = f"{plain / 1e9:.2f}", f"{own / 1e9:.2f}"
        row(name, *rates, f"{change:+.1%}", verdict(abs(change) <= TOLERANCE))


if __name__ == "__main__":
    main()
