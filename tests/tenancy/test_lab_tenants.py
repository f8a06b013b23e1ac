"""Tenants in a cluster of real daemons."""

import json
from contextlib import contextmanager

import pytest

from tests.support.lab import Lab, merge
from tests.support.nvml import GIB, FakeNvml
from tests.support.tenants import gone, workers
from tests.support.tools import need, wait_for

pytestmark = pytest.mark.system

BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"
#: Far more than ARP and neighbour discovery, and far less than the smallest probe.
CHATTER = 20_000
P2P = {"kind": "p2p", "sizes": ["1MiB"], "scopes": ["pair"]}


@contextmanager
def cluster(tmp_path, nodes, busy=(), overrides=None, envs=None, **config):
    """Yields the lab, and each node's busy file."""
    with Lab(tmp_path, nodes, config={"probes": {"p2p": P2P}, **config}, start=False) as lab:
        jobs = {node: tmp_path / f"{node}.job" for node in lab.names}
        for node in busy:
            jobs[node].touch()
        for node in lab.names:
            own = merge({"busy": {"file": str(jobs[node])}}, (overrides or {}).get(node, {}))
            lab.start(node, own, env=(envs or {}).get(node), wait=False)
        for node in lab.names:
            lab[node].wait_ready()
        yield lab, jobs


def pair_runs(daemon, **labels):
    return daemon.total("nccl_probe_runs_total", scope="pair", **labels)


def test_free_nodes_find_each_other_and_leave_a_busy_one_alone(tmp_path):
    with cluster(tmp_path, 3, busy=["node-2"]) as (lab, jobs):
        wait_for(
            lambda: min(pair_runs(lab[n], result="success") for n in ("node-1", "node-3")) >= 2,
            "sessions between the free nodes",
        )
        links = {(s.labels["src_node"], s.labels["dst_node"]) for s in lab.samples(BANDWIDTH)}
        assert links == {("node-1", "node-3"), ("node-3", "node-1")}
        assert lab.rail_bytes("node-2") < CHATTER < lab.rail_bytes("node-1")
        assert received(lab, "node-2") < CHATTER < received(lab, "node-1")
        assert not lab["node-2"].total("nccl_probe_runs_total")
        assert not lab.samples("nccl_finding")

        jobs["node-2"].unlink()
        wait_for(lambda: len(lab.samples(BANDWIDTH)) == 6, "the full matrix")


def received(lab, node):
    link = json.loads(
        lab.run(node, [need("ip"), "-json", "-stats", "link", "show", "rail0"]).stdout
    )
    return link[0]["stats64"]["rx"]["bytes"]


def test_a_node_that_turns_busy_mid_session_leaves_no_finding_on_either_side(tmp_path):
    endless = {"probes": {"p2p": {**P2P, "duration": "2m"}}, "schedule": {"timeout": "10m"}}
    with cluster(tmp_path, 2, **endless) as (lab, jobs):
        # Once on each side.
        for count, node in enumerate(lab.names, 1):
            goal = sum(map(lab.rail_bytes, lab.names)) + 10_000_000
            wait_for(lambda g=goal: sum(map(lab.rail_bytes, lab.names)) > g, "traffic")
            ranks = [rank for name in lab.names for rank in workers(lab[name])]
            assert len(ranks) == 2
            jobs[node].touch()
            wait_for(
                lambda n=count: all(pair_runs(lab[name]) == n for name in lab.names),
                "both sides to end the session",
            )
            assert [pair_runs(lab[name], result="preempted") for name in lab.names] == [count] * 2
            assert gone(ranks)
            assert not lab.samples("nccl_finding")
            assert not lab.samples("nccl_link_up")
            assert not lab.samples(BANDWIDTH)
            jobs[node].unlink()


def test_policy_host_measures_the_network_of_busy_gpu_nodes(tmp_path):
    gpus = FakeNvml(tmp_path, gpus=2)
    gpus.set(0, processes={4242: GIB})
    envs = dict.fromkeys(["node-1", "node-2"], gpus.env)
    overrides = {node: {"busy": {"policy": "host"}} for node in envs}
    with cluster(tmp_path, 2, overrides=overrides, envs=envs, backend="nccl") as (lab, _):
        wait_for(
            lambda: len(lab.samples("nccl_link_expected_bandwidth_bytes_per_second")) == 2,
            "baselines of their own",
        )
        links = lab.samples(BANDWIDTH)
        assert {(s.labels["backend"], s.labels["dst_device"]) for s in links} == {("host", "cpu0")}
        assert {session["backend"] for session in lab["node-1"].json("/logs")} <= {"host", "gloo"}
        assert [s.value for s in lab.samples("nccl_node_status", status="unknown")] == [1, 1]
        assert [s.value for s in lab.samples("nccl_node_busy")] == [1, 1]


def test_a_peer_cannot_spend_more_than_the_budget(tmp_path):
    overrides = {"node-2": {"schedule": {"budget": 1e-6}}}
    with cluster(tmp_path, 2, overrides=overrides) as (lab, _):
        wait_for(
            lambda: lab["node-1"].total("nccl_peer_declines_total", reason="budget") >= 2,
            "offers to be declined",
        )
        assert pair_runs(lab["node-2"]) == 1


def test_a_source_that_hangs_mid_session_is_no_failure_for_the_partner(tmp_path):
    gpus = FakeNvml(tmp_path)
    endless = {"probes": {"p2p": {**P2P, "duration": "2m"}}, "schedule": {"timeout": "10m"}}
    with cluster(tmp_path, 2, envs={"node-1": gpus.env}, **endless) as (lab, _):
        wait_for(lambda: lab.rail_bytes("node-1") + lab.rail_bytes("node-2") > 1e7, "traffic")
        gpus.set(0, faults={"nvmlDeviceGetMemoryInfo_v2": "hang"})
        wait_for(lambda: pair_runs(lab["node-2"]), "the session to end")
        assert pair_runs(lab["node-2"], result="preempted") == 1
        assert not lab.samples("nccl_link_up")
