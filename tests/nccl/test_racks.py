"""Two racks of two nodes. NVLink joins each rack's nodes, and the second has no IMEX."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.standin.fleet import BANDWIDTH, FEW_CHANNELS, RATES, Fleet, Named
from tests.support.tools import EXPORTER

RACK = "01010101-0101-0101-0101-010101010101.32766"
#: A slow GPU is still faster than its NIC.
SLOW_RAILS = {**RATES, "nic_rate": 2e6}


def status(fleet, name):
    return fleet[name].json("/api/v1/status")


def assert_both_fabrics_are_measured(fleet):
    nvlink = fleet.samples(BANDWIDTH, via="nvlink")
    assert {each.labels["dst_node"] for each in nvlink} == {"node-1", "node-2"}
    assert min(each.value for each in nvlink) > SLOW_RAILS["nic_rate"]
    assert max(each.value for each in fleet.rail_samples(BANDWIDTH)) <= SLOW_RAILS["nic_rate"]
    assert {s.labels["transport"] for s in fleet.samples("nccl_link_info", via="nvlink")} == {"p2p"}
    assert len(fleet.samples("nccl_node_info", nvlink_domain=RACK)) == 2
    command = [EXPORTER, "matrix", "http://127.0.0.1:9746", "--via", "nvlink", "--format", "json"]
    matrix = json.loads(fleet.run("node-1", command).stdout)
    assert [sum(map(bool, row)) for row in matrix["values"]] == [1, 1, 0, 0]


def assert_no_imex_is_said_and_pages_nobody(fleet):
    assert (
        "NVLink between nodes is not measured: NCCL cannot use IMEX"
        in status(fleet, "node-3")["why"]
    )
    assert all(sample.value for sample in fleet.samples("nccl_link_up"))
    doctor = fleet.run("node-3", [EXPORTER, "doctor", "--no-session"]).stdout
    assert "NVLink between nodes: not measured: NCCL cannot use IMEX" in doctor


def test_both_fabrics_are_measured_and_each_fault_is_named_as_itself(tmp_path):
    gpu, nic = Named("node-2", "device", "slow", "gpu1"), Named("node-1", "nic", "slow", "gpu0")
    fleet = Fleet(tmp_path, rates=SLOW_RAILS, nodes=4, gpus=3, racks=(1, 1, 2, 2), start=False)
    with fleet, fleet.blaming_only(nic, gpu):
        for name in ("node-3", "node-4"):
            fleet.hardware[name].set("no_imex", 1)
        fleet.start_all()
        fleet.run_until(lambda: fleet.is_sound() and status(fleet, "node-3")["not_measured"])
        fleet.run_until(lambda: len(fleet.samples(BANDWIDTH, via="nvlink")) == 6)
        assert_both_fabrics_are_measured(fleet)
        assert_no_imex_is_said_and_pages_nobody(fleet)

        fleet.hardware["node-2"].set("rate", RATES["rate"] / 4, index=1)
        fleet.hardware["node-1"].set("nic_rate", SLOW_RAILS["nic_rate"] / 4, index=0)
        fleet.run_until(lambda: fleet.findings() == {gpu, nic})
        assert not fleet.problems()


def on_both(fleet, names, *argv):
    """Runs a command on two nodes, and returns how it ended on the first."""

    def run(rank):
        env = [f"{name}={value}" for name, value in FEW_CHANNELS.items()]
        place = ["--nnodes", 2, "--node-rank", rank, "--master-addr", fleet.address(names[0])]
        return fleet.run(names[rank], ["env", *env, EXPORTER, *argv, *place, "--size", "256KiB"])

    with ThreadPoolExecutor() as pool:
        first, _ = pool.map(run, range(2))
    return first


def test_bench_takes_the_path_that_it_is_told_and_verify_takes_both(tmp_path):
    with Fleet(tmp_path, rates=SLOW_RAILS, nodes=3, racks=(1, 1, 2), start=False) as fleet:
        rack, apart = ("node-1", "node-2"), ("node-1", "node-3")

        def bench(names, via):
            return on_both(
                fleet, names, "bench", "p2p", "--nproc", 1, "--via", via, "--format", "json"
            )

        rates = {
            via: json.loads(bench(rack, via).stdout)["results"][0]["bandwidth_bytes_per_second"]
            for via in ("rails", "nvlink")
        }
        assert rates["rails"] <= SLOW_RAILS["nic_rate"] < rates["nvlink"]
        refused = bench(apart, "nvlink")
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "does not show all ranks in one NVLink domain" in refused.stderr

        verified = on_both(fleet, rack, "verify", "--format", "json")
        document = json.loads(verified.stdout)
        assert {each["via"] for each in document["pairs"]} == {"", "nvlink"}
        assert [each["via"] for each in document["all_reduce"]] == ["", "nvlink"], document
        assert all(each["bus_bandwidth_bytes_per_second"] for each in document["all_reduce"])
        own = document["nodes"]["node-1"]["readings"]
        assert own["rail_receive"]["gpu0"] <= SLOW_RAILS["nic_rate"] < own["nvlink_receive"]["gpu0"]
