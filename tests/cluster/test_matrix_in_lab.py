"""Real daemons pair up, and their numbers are those of the shaped links."""

import itertools

import pytest

from tests.support.lab import Lab, true_rate
from tests.support.tools import wait_for

BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"
#: Rounds happen only at the start and on request.
BY_HAND = {"schedule": {"interval": "1h"}}


def between(lab, metric=BANDWIDTH, **labels):
    samples = lab.samples(metric, **labels)
    return [s for s in samples if s.labels["src_node"] != s.labels["dst_node"]]


def directions(lab, since=0):
    samples = between(lab, "nccl_link_last_success_timestamp_seconds")
    return {(s.labels["src_node"], s.labels["dst_node"]) for s in samples if s.value > since}


def test_four_nodes_measure_every_direction_within_six_rounds(tmp_path):
    with Lab(tmp_path, nodes=4, dns=True, config=BY_HAND) as lab:
        everything = set(itertools.permutations(lab.names, 2))
        # The round at start is the first.
        for _ in range(5):
            if directions(lab) != everything:
                for node in lab.names:
                    lab[node].post("/api/v1/probe")
        assert directions(lab) == everything
        assert len(between(lab)) == 12, "each link has one series in the fleet"
        assert [s.value for s in lab.samples("nccl_peers", state="partner")] == [3] * 4
        assert [s.value for s in lab.samples("nccl_peers", state="known")] == [3] * 4
        collectives = lab.samples("nccl_collective_bus_bandwidth_bytes_per_second", scope="pair")
        assert len(collectives) == 12

        matrix = lab["node-2"].json("/api/v1/matrix?scope=cluster")
        assert {(row["src_node"], row["dst_node"]) for row in matrix["links"]} == everything
        assert matrix["unreachable"] == []


def test_each_direction_and_rail_reads_its_own_rate_down_to_a_twentieth(tmp_path):
    """A message takes 0.4 s or more, so that a wait for a CPU is a small part of it."""
    probes = {"p2p": {"kind": "p2p", "sizes": ["1MiB"], "scopes": ["pair"]}}
    config = {"probes": probes, "schedule": {"interval": "1h", "timeout": "40s"}}
    with Lab(tmp_path, nodes=2, rails=2, mbit=20, config=config, start=False) as lab:
        lab.shape(12, src="node-2", rail=0)
        lab.shape(1, src="node-1", rail=1)
        lab.start_all()
        wait_for(lambda: len(between(lab)) == 4, "the first session", 200)
        for sample in between(lab):
            src, dst, device = (
                sample.labels[key] for key in ("src_node", "dst_node", "dst_device")
            )
            mbit = lab.rate(src, dst, int(device[-1]))
            assert 0.9 < sample.value / true_rate(mbit) < 1.05, sample
            assert sample.labels["size_bytes"] == str(256 << 10 if mbit == 1 else 1 << 20)
        info = between(lab, "nccl_link_info", dst_device="cpu1")[0].labels
        assert (info["transport"], info["src_nic"], info["dst_nic"]) == ("socket", "rail1", "rail1")


def test_nodes_use_the_rails_that_they_share_and_all_pairs_crosses_them(tmp_path):
    probes = {"p2p": {"kind": "p2p", "sizes": ["256KiB"], "all_pairs": True}}
    with Lab(tmp_path, nodes=2, rails=2, config={"probes": probes}, start=False) as lab:
        lab.start("node-1", {"cpu_ranks": 3})
        lab.start("node-2")
        wait_for(lambda: len(between(lab)) == 8, "both directions of four device pairs")
        assert {s.labels["src_device"] for s in between(lab)} == {"cpu0", "cpu1"}


@pytest.mark.parametrize("mishap", ["killed", "cut off"])
def test_the_matrix_fills_again_after_a_peer_is_lost_mid_session(tmp_path, mishap):
    config = {"probes": {"p2p": {"kind": "p2p", "sizes": ["1MiB"], "duration": "1s"}}}
    config["schedule"] = {"timeout": "8s", "init_timeout": "15s"}
    with Lab(tmp_path, nodes=2, mbit=100, config=config, dns="A") as lab:
        wait_for(lambda: len(between(lab)) == 2, "a first matrix")

        def mid_transfer():
            sent = lab.rail_bytes("node-1")
            wait_for(lambda: lab.rail_bytes("node-1") > sent + (2 << 20), "traffic", every=0.01)
            return True

        mid_transfer()
        lab.kill("node-2") if mishap == "killed" else lab.isolate("node-2")
        survivor = lab["node-1"]
        wait_for(
            lambda: (
                survivor.total("nccl_peer_declines_total", reason="unreachable", role="caller") > 1
            ),
            "the survivor to go on with its rounds",
        )
        assert all(s.value < 1.05 * true_rate(100) for s in between(lab))
        assert not lab.samples("nccl_finding")

        lost_at = max(s.value for s in between(lab, "nccl_link_last_success_timestamp_seconds"))
        lab.readdress("node-2") if mishap == "killed" else lab.heal()
        wait_for(lambda: len(directions(lab, lost_at + 1)) == 2, "the matrix to fill again")


def test_peers_pair_despite_clocks_and_lists_that_disagree_and_one_that_left_expires(
    tmp_path, faketime
):
    with Lab(tmp_path, nodes=3, dns="A", start=False) as lab:
        alone = {"dns": None, "static": [f"{lab.address('node-1')}:9747"]}
        lab.start("node-1", {"peers": alone})
        lab.start("node-2", faketime.config, env=faketime.env("+10m"))
        lab.start("node-3")
        wait_for(lambda: len(directions(lab)) == 6, "the whole matrix")
        stamps = between(lab, "nccl_link_last_success_timestamp_seconds")
        assert max(s.value for s in stamps) - min(s.value for s in stamps) > 500

        lab.replace("node-3", "node-4")
        whole = set(itertools.permutations(lab.names, 2))
        wait_for(lambda: directions(lab) == whole, "node-4 in the place of node-3")
        assert "node-3" not in lab["node-2"].get("/metrics")


def test_the_rendezvous_port_is_open_on_one_address_and_only_during_a_session(tmp_path):
    config = {"probes": {"p2p": {"kind": "p2p", "sizes": ["1MiB"], "duration": "1s"}}}
    config["schedule"] = {"interval": "1h", "keep_warm": "0s"}
    with Lab(tmp_path, nodes=2, config=config) as lab:

        def listening():
            lines = [lab.run(node, ["ss", "-Hltn"]).stdout.splitlines() for node in lab.names]
            found = {line.split()[3] for each in lines for line in each}
            return {address for address in found if not address.endswith((":9746", ":9747"))}

        own = tuple(f"{lab.address(node)}:" for node in lab.names)
        during = wait_for(
            lambda: (now := listening()) and any(a.startswith(own) for a in now) and now,
            "a rendezvous port",
        )
        assert not [a for a in during if a.startswith(("*", "0.0.0.0", "[::]"))]
        wait_for(lambda: len(between(lab)) == 2 and not listening(), "the ports to close")
        wait_for(lambda: not any(lab[n].children() for n in lab.names), "no children")
