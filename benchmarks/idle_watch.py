"""What an idle daemon costs with the checks and every busy source on, beside one with neither.

The node is a made-up DGX H100, with 8 GPUs and 8 watched NICs. It is free, which is the dear case:
NVML is not asked for tenants while another source says busy. The kubelet lists 110 pods. With
`--real-nvml` it is this machine instead, whose driver and NICs add their own time to each reading.
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

import psutil

from tests.gallery.machine import build
from tests.support.daemon import Daemon
from tests.support.kubelet import Kubelet, pod
from tests.support.nvml import no_nvml_env
from tests.support.tools import wait_for

CPU_TARGET, MEMORY_TARGET = 0.5, 80


def cpu_seconds(daemon):
    """Of the daemon, and of the children that it has reaped."""
    wait_for(lambda: not daemon.children(), "the children to end")
    times = psutil.Process(daemon.pid).cpu_times()
    return times.user + times.system, times.children_user + times.children_system


def peak_of_children(daemon, seconds):
    """The most memory that the daemon's children held together, in samples 10 ms apart."""
    children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")
    peak, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        with contextlib.suppress(psutil.Error):
            processes = [psutil.Process(int(pid)) for pid in children.read_text().split()]
            # Until it has run its own program, a child shows its parent's memory.
            readers = [each for each in processes if "nvml_reader" in " ".join(each.cmdline())]
            peak = max(peak, sum(each.memory_info().rss for each in readers))
        time.sleep(0.01)
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=150, help="best a multiple of 30 and 50")
    parser.add_argument("--real-nvml", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Kubelet() as kubelet:
        directory = Path(name)
        kubelet.set_pods(*(pod(f"service-{i}-5d8f7c9b6-x2k4q") for i in range(109)))
        machine = None if args.real_nvml else build("dgx-h100", directory)
        config = {"backend": "gloo", "cpu_ranks": 2, "schedule": {"interval": "24h"}}
        sources = {
            "busy": {"file": str(directory / "busy"), "kubelet_socket": kubelet.socket},
            "health": {"sysfs": str(machine.sysfs) if machine else "/sys"},
        }
        with (
            Daemon(directory, config | sources, env=machine and machine.nvml.env) as watching,
            Daemon(directory, config | {"watch": {"interval": 0}}, env=no_nvml_env()) as baseline,
        ):
            daemons = {"checks, busy.file, kubelet and NVML": watching, "baseline: none": baseline}
            for daemon in daemons.values():
                wait_for(lambda d=daemon: d.json("/api/v1/status")["last_success"], "a round")
            assert watching.json("/api/v1/status")["driver_version"], "NVML is not being read"
            before = {what: cpu_seconds(daemon) for what, daemon in daemons.items()}
            start = time.monotonic()
            peak = peak_of_children(watching, args.seconds)
            after = {what: cpu_seconds(daemon) for what, daemon in daemons.items()}
            elapsed = time.monotonic() - start
            assert not watching.total("nccl_node_busy")
            assert "some checks are unknown" not in watching.log()
            heads = "daemon | children | % of a core | RSS | with children, at most | target"
            print(f"| idle for {elapsed:.0f} s | {heads} | |\n" + "|---" * 8 + "|")
            for what, daemon in daemons.items():
                pairs = zip(before[what], after[what], strict=True)
                own, children = (100 * (b - a) / elapsed for a, b in pairs)
                rss = psutil.Process(daemon.pid).memory_info().rss / 2**20
                most = rss + (peak / 2**20 if daemon is watching else 0)
                met = "met" if own + children < CPU_TARGET and most <= MEMORY_TARGET else "missed"
                print(
                    f"| {what} | {own:.2f} % | {children:.2f} % | {own + children:.2f} % "
                    f"| {rss:.0f} MiB | {most:.0f} MiB "
                    f"| {CPU_TARGET} %, {MEMORY_TARGET} MiB | {met} |"
                )


if __name__ == "__main__":
    main()
