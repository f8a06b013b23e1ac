"""How soon a job's suspects are named, how true the rate is, and that sound jobs have none.

Real torch jobs run on real NCCL over the stand-in, under real Slurm. It needs root and .venv-nccl,
and about 13 minutes for all parts.
"""

import argparse
import os
import signal
import tempfile
import time
from pathlib import Path

from benchmarks.markdown import header, row, verdict
from tests.jobs.training_lab import TrainingLab
from tests.standin.lab import RATES
from tests.support.tools import wait_for

LIMIT, ERROR = 60, 0.05
#: Seconds for which a sound job is watched. Any suspect would have been named by then.
WATCHED = 55
SLOW = RATES["nic_rate"] / 2


def until(condition):
    return wait_for(condition, "the daemons", timeout=180, every=0.5)


def begin(lab, *jobs):
    lab.start_daemons()
    until(lambda: all(lab.report(job)["conclusive"] for job in jobs))


def named(lab, job, title, *suspect):
    """Times a fault that has just set in."""
    start, before = time.time(), lab.ever_suspected()
    until(lambda: (job.id, *suspect) in lab.suspects())
    seconds, others = time.time() - start, lab.ever_suspected() - before - 1
    result = f"{' '.join(suspect)} after {seconds:.0f} s; {others} others"
    row(title, result, verdict(seconds <= LIMIT and not others))


def nobody(lab, title, jobs, seconds=WATCHED):
    before, steps = lab.ever_suspected(), [len(job.steps()) for job in jobs]
    time.sleep(seconds)
    made = [len(job.steps()) - earlier for job, earlier in zip(jobs, steps, strict=True)]
    count = lab.ever_suspected() - before
    row(title, f"{count} suspects in {seconds} s, {min(made)} steps", verdict(not count))


def sent(lab):
    samples = lab.samples("nccl_job_sent_bytes_total")
    return {(each.labels["node"], each.labels["device"]): each.value for each in samples}


def slow_nic(directory):
    with TrainingLab(directory) as lab:
        begin(lab, job := lab.train())
        lab.hardware["node-2"].set("nic_rate", SLOW, index=1)
        named(lab, job, "a NIC at half speed", "node-2", "gpu1", "slow_link")
        rate = lab.report(job)["suspects"][0]["measured"]
        row(
            "its rate on the wire",
            f"{rate / SLOW:.3f} of the true one",
            verdict(abs(rate / SLOW - 1) <= ERROR),
        )
        before = sent(lab)
        nobody(lab, "its victims", [job], 40)
        means = [(count - before[nic]) / 40 / SLOW for nic, count in sent(lab).items()]
        row(
            "baseline: bytes over elapsed time",
            f"{min(means):.2f} to {max(means):.2f} on all NICs",
            "",
        )
        probes = sum(each.value for each in lab.samples("nccl_probe_runs_total"))
        row("probes while it ran", f"{probes:.0f}", verdict(not probes))


def ranks(directory):
    with TrainingLab(directory) as lab:
        begin(lab, job := lab.train())
        job.set(late_rank=2)
        named(lab, job, "a rank 1.5 s late in steps of 0.9 s", "node-2", "gpu0", "late")
        job.set()
        os.kill(job.pid(5), signal.SIGSTOP)
        named(lab, job, "a stopped rank", "node-3", "gpu1", "stalled")
        os.kill(job.pid(5), signal.SIGCONT)
        until(lambda: not lab.suspects())
        job.set(late_rank=1, lateness=3600)
        named(lab, job, "a rank that never launches", "node-1", "gpu1", "stalled")


def sound(directory):
    with TrainingLab(directory) as lab:
        begin(lab, job := lab.train())
        job.set(bytes=4096)
        nobody(lab, "small messages only", [job])
        job.set(late_in_turn=True)
        nobody(lab, "ranks late in turn", [job])
        job.set(pipeline=True, bytes=2**20)
        nobody(lab, "several communicators with pipeline sends", [job])
        job.set(compute=3600)
        nobody(lab, "all ranks pausing", [job])


def two_jobs(directory):
    with TrainingLab(directory) as lab:
        jobs = [lab.train(gpus=1), lab.train(gpus=1)]
        jobs[1].set(compute=2)
        begin(lab, *jobs)
        nobody(lab, "two jobs on the same nodes", jobs)
        held = [
            {gpu for node in lab.report(job)["nodes"].values() for gpu in node["devices"]}
            for job in jobs
        ]
        row("their GPUs", f"{held[0]} and {held[1]}", verdict(held[0].isdisjoint(held[1])))


def sockets(directory):
    with TrainingLab(directory, shape="no_rdma", mbit=80) as lab:
        begin(lab, job := lab.train())
        lab.shape(40, src="node-2")
        nobody(lab, "sockets, one node at half speed", [job])
        rates = lab.report(job)["slowest_links"] + lab.samples(
            "nccl_job_send_seconds_total", phase="wire"
        )
        row("their rates", len(rates), verdict(not rates))
        lab.heal()
        job.set(late_rank=2)
        named(lab, job, "a late rank on sockets", "node-2", "gpu0", "late")


PARTS = {part.__name__: part for part in (slow_nic, ranks, sound, two_jobs, sockets)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append")
    names = parser.parse_args().part or PARTS
    header("3 stand-in nodes of 2 GPUs", "result", "target")
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[name](Path(directory))


if __name__ == "__main__":
    main()
