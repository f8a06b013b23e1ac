"""Simulated: how long one node takes to judge a full log, beside the time to take in a session.

The nodes have 8 rails and no zones, under congestion and with faults, which is the most work.
"""

import gc
import statistics
import time

from benchmarks.markdown import header, row, verdict
from nccl_exporter.rounds import recording
from nccl_exporter.rounds.agent import Agent
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Fault, episodes

TARGET = 0.05


def timed(function, times):
    def run(*arguments):
        began = time.process_time()
        result = function(*arguments)
        times.append(time.process_time() - began)
        return result

    return run


def main():
    cluster = Cluster(16, zone_size=4, unlabelled=1, config={"schedule": {"budget": 1}})
    for zone in set(cluster.zones.values()):
        spells = episodes(cluster.rng, 1200, 0.2)
        cluster.faults.append(Fault("zone", zone=zone, factor=0.6, present=spells))
    logs = [node.agent.diagnosis.evidence.log for node in cluster.nodes.values()]
    while min(len(log.entries) for log in logs) < 400:
        cluster.run()
    cluster.faults += [
        Fault("nic", "node-1", "gpu3", factor=0.5),
        Fault("node", "node-9", factor=0.4),
    ]
    # A collection would scan all the simulated nodes, and not one.
    gc.disable()
    judging, learning = [], []
    Agent.update_findings = timed(Agent.update_findings, judging)
    recording._learn = timed(recording._learn, learning)
    cluster.run(16)
    print(f"Simulated, with {max(len(log.entries) for log in logs)} sessions in a log.\n")
    header("step", "times", "median", "99 in 100", "slowest", "target")
    for name, times in (("baseline: taking in a session", learning), ("a verdict", judging)):
        figures = statistics.median(times), statistics.quantiles(times, n=100)[-1], max(times)
        met = verdict(max(times) < TARGET) * (times is judging)
        row(name, len(times), *(f"{1000 * each:.1f} ms" for each in figures), met)


if __name__ == "__main__":
    main()
