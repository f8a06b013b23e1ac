"""Whether a reading is low when the GPUs have been idle, and have lowered their clocks.

Sessions come in pairs: one after a rest, and one right after that. Needs a GPU.
"""

import argparse
import statistics
import tempfile
import time

from benchmarks import gpus
from benchmarks.markdown import header, row, verdict

#: Half of the least dip that the daemon takes for slow.
TOLERANCE = 0.05


def measure(daemon, meter, rest):
    """The SM clock just before a session, and the session's readings."""
    time.sleep(rest)
    clock = meter.clock()
    gpus.run_session(daemon)
    return clock, gpus.readings(daemon)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="how long to go on repeating")
    parser.add_argument("--rest", type=float, default=30, help="idle seconds before each pair")
    args = parser.parse_args()
    devices = gpus.free_gpus()[:2]
    meter = gpus.Meter(devices)
    with (
        tempfile.TemporaryDirectory() as directory,
        gpus.warm_daemon(directory, gpus.config_for(devices)) as daemon,
    ):
        pairs = gpus.repeat(
            lambda: (*measure(daemon, meter, args.rest), *measure(daemon, meter, 0)), args.seconds
        )
    idle_clocks, idle, warm_clocks, warm = zip(*pairs, strict=True)
    print(
        f"{len(pairs)} pair(s) of sessions with {gpus.describe(devices)}. SM clock after "
        f"{args.rest:g} s of rest: {idle_clocks[0]}; after a session: {warm_clocks[0]}. "
        f"Target: the first reading is at most {TOLERANCE:.0%} lower.\n"
    )
    header("median reading", "after a rest, GB/s", "after a session, GB/s", "difference", "")
    for name in idle[0]:
        first, second = (statistics.median(each[name] for each in side) for side in (idle, warm))
        change = first / second - 1
        rates = f"{first / 1e9:.2f}", f"{second / 1e9:.2f}"
        row(name, *rates, f"{change:+.1%}", verdict(change >= -TOLERANCE))


if __name__ == "__main__":
    main()
