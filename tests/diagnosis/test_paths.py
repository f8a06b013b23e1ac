"""Wrong paths, from NCCL's log lines and a made-up sysfs tree."""

import asyncio
from dataclasses import replace
from itertools import permutations

import pytest

from nccl_exporter.checks.runner import Checker
from nccl_exporter.config.schema import Config
from nccl_exporter.diagnosis.causes import join
from nccl_exporter.diagnosis.failed_checks import FailedChecks
from nccl_exporter.diagnosis.paths import HalfPath, PathHistory
from nccl_exporter.diagnosis.wiring import Wiring, wiring
from nccl_exporter.model.checks import CheckMemory, CheckReport
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.readings import Link, Path
from nccl_exporter.sessions.nccl_log import NcclLog, join_halves

IB = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:10.0.0.1<0>"
SOCKETS = "NET/Socket : Using [0]eth0:10.0.0.1<0>"


class Host:
    def __init__(self, sysfs):
        self.sysfs, self.watch, self.wiring = sysfs, PathHistory(), Wiring()

    def port(self, nic, state="4: ACTIVE"):
        directory = self.sysfs / f"class/infiniband/{nic}/ports/1"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "state").write_text(state + "\n")

    def session(self, link, *lines, devices="gpu0,gpu1"):
        log = NcclLog()
        for line in lines:
            log.feed(f"here:71:71 [0] NCCL INFO {line}")
        sender = log.path(0, 1) if link.src_node == "here" else None
        path = join_halves(sender, log.path(0, 1) if link.dst_node == "here" else None)
        self.watch.observe("here", devices, {link: path}, {}, self.wiring)
        self.findings()

    def receive(self, via, using=IB, **options):
        link = Link("there", "gpu1", "here", "gpu1", "nccl")
        self.session(link, using, f"Channel 00/1 : 0[1] -> 1[1] [receive] via {via}", **options)

    def within(self, src, dst, via):
        link = Link("here", f"gpu{src}", "here", f"gpu{dst}", "nccl")
        self.session(link, f"Channel 00/1 : 0[{src}] -> 1[{dst}] via {via}")

    def findings(self, sockets_intended=False, lent=False):
        """With the checks off, the ports that sessions have used are still watched."""
        config = Config(health={"sysfs": str(self.sysfs)}, watch={"interval": "0s"})
        checker, failed, users = Checker(CheckMemory()), FailedChecks(), self.watch.users()
        asyncio.run(checker.check_sysfs(config, Inventory("gloo"), users, lent))
        report = checker.report()
        failed.update(report, (), users)
        active = [r.name for r in report.results if r.verdict == "good" and not sockets_intended]
        down = [device for check in failed.standing for device in check.devices]
        paths = self.watch.findings("here", "", down, "".join(active[:1]))
        found = [each.finding for each in join("here", "", paths, failed.standing, report, ())]
        self.causes = [f.cause for f in found]
        return [(f.component, f.reason, f.device, f.nic) for f in found]


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    host.port("mlx5_0")
    host.port("mlx5_1")
    return host


def test_a_dead_port_is_named_although_another_nic_hides_it(host):
    host.receive("NET/IB/1/GDRDMA")
    host.port("mlx5_1", "1: DOWN")
    assert host.findings() == [("nic", "port_down", "gpu1", "mlx5_1:1")]
    host.receive(
        "NET/IB/0/GDRDMA", using="NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:10.0.0.1<0>"
    )
    assert host.findings() == [("nic", "port_down", "gpu1", "mlx5_1:1")]
    host.port("mlx5_1")
    host.receive("NET/IB/1/GDRDMA")
    assert host.findings() == []


def test_a_data_direct_port_is_known_by_its_name_in_sysfs(host):
    host.receive("NET/IB/1/GDRDMA(PCI)", using=IB.replace(":1/", "_dma:1/"))
    host.port("mlx5_1", "1: DOWN")
    assert host.findings() == [("nic", "port_down", "gpu1", "mlx5_1:1")]


def test_a_dead_port_is_named_under_any_plugin_that_names_it(host):
    host.receive("NET/UCX/1/GDRDMA", using="NET/UCX : GPU Direct RDMA Enabled for HCA 1 'mlx5_1'")
    host.port("mlx5_1", "1: DOWN")
    assert host.findings() == [("nic", "port_down", "gpu1", "mlx5_1:1")]


def test_nvlink_to_one_partner_and_infiniband_to_the_next_is_no_change(host):
    near, far = (Link("here", "gpu1", peer, "gpu1", "nccl") for peer in ("near", "far"))
    host.watch.usual["gpu1 False gpu0,gpu1"] = HalfPath("gpu1", "", "p2p", "", False)
    for _ in range(2):
        host.session(near, IB, "Channel 00/1 : 0[1] -> 1[1] via P2P/MNNVL")
        host.session(far, IB, "Channel 00/1 : 0[1] -> 1[1] [send] via NET/IB/1/GDRDMA/Shared")
        assert host.findings() == []
    host.session(near, IB, "Channel 00/1 : 0[1] -> 1[1] via P2P/MNNVL")
    host.session(far, IB, "Channel 00/1 : 0[1] -> 1[1] [send] via NET/IB/0/GDRDMA/Shared")
    assert host.findings() == [("nic", "path_changed", "gpu1", "mlx5_1:1")]


def test_a_port_that_was_never_used_may_be_down(host):
    host.port("mlx5_0", "1: DOWN")
    host.receive("NET/IB/1/GDRDMA")
    assert host.findings() == []


@pytest.mark.parametrize("via", ["NET/IB/0/GDRDMA", "NET/IB/1"], ids=["other NIC", "no GPUDirect"])
def test_a_changed_path_stands_until_it_changes_back(host, via):
    host.receive("NET/IB/1/GDRDMA")
    for _ in range(10):
        host.receive(via)
        assert host.findings() == [("nic", "path_changed", "gpu1", "mlx5_1:1")]
    host.receive("NET/IB/1/GDRDMA")
    assert host.findings() == []


def test_a_better_path_or_another_set_of_devices_is_no_finding(host):
    host.receive("NET/IB/1")
    host.receive("NET/IB/1/GDRDMA")
    host.receive("NET/IB/0/GDRDMA", devices="gpu1")
    assert host.findings() == []


def test_shared_memory_in_place_of_p2p_names_the_link_and_then_the_device(host):
    for other in (1, 2):
        host.within(other, 0, "P2P/CUMEM/read")
    host.within(1, 0, "SHM/direct/direct")
    assert host.findings() == [("link", "path_changed", "gpu0", "")]
    host.within(2, 0, "SHM/direct/direct")
    assert host.findings() == [("device", "path_changed", "gpu0", "")]


def test_sockets_beside_an_active_port_are_a_fallback_where_rdma_has_worked(host):
    host.receive("NET/IB/1/GDRDMA")
    host.receive("NET/Socket/0", using=SOCKETS)
    assert host.findings() == [("node", "transport_fallback", "", "")]
    host.receive("NET/IB/1/GDRDMA")
    assert host.findings() == []


@pytest.mark.parametrize(
    ("before", "obstacle", "intended", "problems"),
    [
        ("socket", "", False, ["no_rdma"]),
        ("ib", "it can open no /dev/infiniband/uverbs*", False, ["no_rdma"]),
        ("socket", "", True, []),
    ],
)
def test_sockets_for_want_of_a_set_up_are_the_exporters_problem(
    watch, before, obstacle, intended, problems
):
    node = watch("dgx-h100", health={"sockets_intended": intended})
    node.agent.inventory = replace(node.inventory, rdma_obstacle=obstacle)
    for transport in (before, "socket"):
        paths = {Link("there", "gpu1", "n", "gpu1", "nccl"): Path(transport, "", "mlx5_3:1")}
        node.agent.diagnosis.paths.observe("n", "gpu1", paths, {}, Wiring())
    node.sysfs()
    assert (node.findings(), list(node.agent.problems())) == ([], problems)


def test_sockets_on_a_host_without_rdma_are_fine(tmp_path):
    host = Host(tmp_path)
    host.receive("NET/Socket/0", using=SOCKETS)
    assert host.findings() == []


def test_a_nic_that_sysfs_never_showed_is_not_down(tmp_path):
    host = Host(tmp_path)
    host.receive("NET/IB/1/GDRDMA")
    assert host.findings() == []


class Rails:
    """Two rails, each with a NIC of its own by the PCIe tree, measured with one partner."""

    def __init__(self, host, tree=True):
        self.host = host
        self.own = {f"gpu{i}": (f"mlx5_{i}:1",) for i in range(2)} if tree else {}

    def __call__(self, ours, theirs=(0, 1), gpudirect=(True, True)):
        links = [Link("there", f"gpu{i}", "here", f"gpu{i}", "nccl") for i in range(2)]
        here = {
            k: Path("ib", "", f"mlx5_{n}:1", gpudirect[0]) for k, n in zip(links, ours, strict=True)
        }
        there = {
            k: Path("ib", f"mlx5_{n}:1", "", gpudirect[1])
            for k, n in zip(links, theirs, strict=True)
        }
        self.host.watch.observe(
            "here", "gpu0,gpu1", here, there, self.host.wiring._replace(nics=self.own)
        )
        return self.host.findings()


def test_a_port_that_is_down_from_the_start_is_named_and_its_repair_is_not(host):
    rails = Rails(host)
    host.port("mlx5_1", "1: DOWN")
    assert rails((0, 0)) == [("nic", "port_down", "gpu1", "mlx5_1:1")]
    host.port("mlx5_1")
    assert host.findings() == []
    assert rails((0, 1)) == []


def test_a_nic_that_is_borrowed_beside_an_active_one_is_a_finding_from_the_start(host):
    rails, host.wiring = Rails(host), Wiring(active={"mlx5_0:1", "mlx5_1:1"})
    assert rails((0, 0)) == [("nic", "path_changed", "gpu1", "mlx5_1:1")]
    assert rails((0, 0), theirs=(0, 0)) == [("nic", "path_changed", "gpu1", "mlx5_1:1")]
    assert rails((0, 1)) == []


@pytest.mark.parametrize("tree", [True, False])
def test_a_fleet_may_be_half_cabled_and_a_move_to_the_own_nic_is_no_finding(host, tree):
    rails = Rails(host, tree)
    host.port("mlx5_1", "1: DOWN")
    assert rails((0, 0), theirs=(0, 0)) == []
    host.port("mlx5_1")
    assert rails((0, 1), theirs=(0, 0)) == []


def test_a_fleet_that_borrows_beside_active_ports_has_findings_from_the_start(host):
    host.wiring = Wiring(active={"mlx5_0:1", "mlx5_1:1"})
    assert Rails(host)((0, 0), theirs=(0, 0)) == [("nic", "path_changed", "gpu1", "mlx5_1:1")]
    assert host.causes == ["borrowed_nic"]


@pytest.mark.parametrize("partner", [True, False])
def test_a_node_without_gpudirect_is_one_finding_from_the_start(host, partner):
    rails = Rails(host)
    assert rails((0, 1), gpudirect=(False, partner)) == [("node", "path_changed", "", "")]
    assert host.causes == ["no_gpudirect"]
    assert rails((0, 1)) == []


def test_no_gpudirect_is_no_finding_if_it_is_asked_for_or_not_on_offer(host):
    assert Rails(host, tree=False)((0, 1), gpudirect=(False, True)) == []
    assert Rails(host)((0, 1), gpudirect=(False, True)) != []
    host.wiring = wiring(Inventory("nccl", nccl_env={"NCCL_NET_GDR_LEVEL": "LOC"}), CheckReport())
    assert Rails(host)((0, 1), gpudirect=(False, True)) == []


@pytest.mark.parametrize("gpus", [2, 4])
@pytest.mark.parametrize(
    ("distance", "conf", "causes"),
    [
        ("nvswitch", {}, ["no_p2p"]),
        ("nvswitch", {"NCCL_P2P_DISABLE": "1"}, []),
        ("nvswitch", {"NCCL_P2P_DISABLE": "0x2"}, []),
        ("nvswitch", {"NCCL_P2P_DISABLE": "0"}, ["no_p2p"]),
        ("host_bridge", {}, []),
    ],
)
def test_shared_memory_beside_nvlink_is_one_finding_from_the_start(
    host, gpus, distance, conf, causes
):
    pairs = list(permutations(range(gpus), 2))
    distances = {(f"gpu{src}", f"gpu{dst}"): distance for src, dst in pairs}
    host.wiring = wiring(Inventory("nccl", (), "", distances, nccl_env=conf), CheckReport())
    for pair in pairs:
        host.within(*pair, "SHM/direct/direct")
    assert host.findings() == [("node", "path_changed", "", "")] * len(causes)
    assert host.causes == causes
    for pair in pairs:
        host.within(*pair, "P2P/CUMEM/read")
    assert host.findings() == []


def test_a_roce_port_that_a_tenant_may_have_taken_is_not_down(host):
    host.receive("NET/IB/1/GDRDMA", using=IB.replace("/IB [", "/RoCE ["))
    host.port("mlx5_1", "1: DOWN")
    (host.sysfs / "class/infiniband/mlx5_1/ports/1/link_layer").write_text("Ethernet")
    assert host.findings(lent=True) == []
    assert host.findings() == [("nic", "port_down", "gpu1", "mlx5_1:1")]


def test_a_path_that_names_more_of_the_same_nics_is_no_change(host):
    link = Link("there", "gpu1", "here", "gpu1", "nccl")
    for nic in ("rdmap86s0", "rdmap85s0:1+rdmap86s0:1"):
        host.watch.observe("here", "gpu1", {link: Path("efa", "", nic)}, {}, Wiring())
        assert host.findings() == []
