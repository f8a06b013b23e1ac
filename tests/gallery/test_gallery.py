"""Every sound machine raises nothing, and every broken part gives its one finding."""

import io
import os
from dataclasses import replace

import pytest

from nccl_exporter.config.schema import Watch
from nccl_exporter.diagnosis.nameplate import host_nameplate, rail_nameplate
from nccl_exporter.doctor import bus, parts, peer_to_peer, variables
from nccl_exporter.doctor.report import Printout
from nccl_exporter.model.readings import Link, Measurement, Path, Series
from tests.gallery.faults import GPU_FAULTS, PORT_FAULTS
from tests.gallery.machine import FILES, build
from tests.simulation.cluster import BETWEEN, Cluster

#: With this set, each fault goes to every part. Otherwise the parts take turns.
EVERY_PART = bool(os.environ.get("EVERY_PART"))


def ports_of(node, device):
    """The ports that NCCL's log would show for a rail."""
    report = node.checker.report()
    return device.nics or [nic.name for nic in report.nics[:1]]


class Twins(Cluster):
    """Simulated nodes that have a machine's checks, and read its published speeds."""

    def __init__(self, node, speeds):
        probes = {"p2p": {"kind": "p2p", "scopes": ["pair"]}, "host_copy": {"kind": "host_copy"}}
        super().__init__(3, devices=2, halved=0, config={"probes": probes})
        self.speeds, devices = speeds, node.inventory.devices
        self.nics = {device.name: "+".join(ports_of(node, device)) for device in devices}
        self.wiring = lambda src, dst: speeds.get("rail", 1) * 1e9 / BETWEEN
        for each in self.nodes.values():
            each.checks = node.checker.report

    def measure(self, plan):
        if plan.scope == "pair":
            paths = {
                Link(*src, *dst, "nccl"): Path("ib", *[self.nics[dst.device]] * 2, True)
                for src in plan.ranks
                for dst in plan.ranks
                if src.node != dst.node and src.device == dst.device
            }
            return replace(super().measure(plan), paths=paths, channels=self.speeds.get("channels"))
        rate, (probe,) = self.speeds["host_copy"] * 1e9, plan.probes
        series = (
            Series("host_copy", "nccl", rank.node, "", *rank, probe.sizes[0], "host_to_device")
            for rank in plan.ranks
        )
        copies = tuple(Measurement(each, rate, probe.name) for each in series)
        return replace(super().measure(replace(plan, probes=())), measurements=copies)


@pytest.mark.parametrize("name", FILES)
def test_a_sound_machine_raises_nothing(watch, name):
    node = watch(name)
    machine, description = node.machine, node.machine.description
    assert description["source"]
    for load in (0, 100):
        for gpu in range(len(machine.gpus)):
            machine.nvml.set(gpu, load=load)
        assert node.both(2) == node.results("unknown") == []
    assert node.ports() == sorted(machine.rails)

    report, rated = node.checker.report(), description.get("nameplates", {})
    for device in node.inventory.devices:
        found = {
            "host_copy": host_nameplate(report, device.name),
            "rail": rail_nameplate(report, device.name, ports_of(node, device)),
        }
        assert found == {key: pytest.approx(rated.get(key, 0) * 1e9, 0.001) for key in found}
    cluster = Twins(node, description["speeds"])
    cluster.run(6)
    assert [(each.agent.status(), each.agent.findings) for each in cluster.nodes.values()] == [
        ("healthy", ())
    ] * 3

    doctor, sysfs = Printout(io.StringIO()), str(machine.sysfs)
    bus.examine(doctor, sysfs, node.inventory)
    peer_to_peer.examine(doctor, sysfs)
    variables.examine(doctor, node.config, machine.env, len(machine.gpus))
    parts.examine(
        doctor,
        node.config.model_copy(update={"watch": Watch(interval=0)}),
        node.inventory,
        False,
        (),
    )
    assert doctor.problems == []


def test_a_fleet_at_half_its_published_speed_is_below_its_nameplate(watch):
    node = watch("hgx-b300")
    node.sysfs()
    cluster = Twins(node, {"host_copy": 57.7, "rail": 47, "channels": 8})
    cluster.run(6)
    reasons = {finding.reason for each in cluster.nodes.values() for finding in each.agent.findings}
    assert reasons == {"below_nameplate"}


def cases(machine):
    for faults, all_parts in (GPU_FAULTS, range(len(machine.gpus))), (PORT_FAULTS, machine.rails):
        for turn, (way, fault) in enumerate(faults.items()):
            fitting = [part for part in all_parts if fault.fits(machine, part)]
            for part in fitting if EVERY_PART or not fitting else [fitting[turn % len(fitting)]]:
                yield way, fault, part


@pytest.mark.timeout(3600 if EVERY_PART else 420)
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "pcie-box" else pytest.mark.long) for n in FILES],
)
def test_each_fault_is_one_finding_before_and_after_the_first_start(watch, tmp_path, name):
    sound, wrong = build(name, tmp_path), []
    early = watch(sound)
    assert early.both() == []
    for way, fault, part in list(cases(sound)):
        address = "" if isinstance(part, int) else sound.device(part).name
        with sound.restored():
            running = early.copy()
            fault.apply(sound, part)
            nodes = {"after": running}
            if fault.shows_at_start(sound):
                nodes["before"] = watch(sound)
            for node in nodes.values():
                node.both()
            if fault.counts:
                fault.apply(sound, part)
            for when, node in nodes.items():
                node.both()
                # A port that has never had an RDMA device goes by its address.
                unnamed = when == "before" and fault.cause == "nic_not_in_driver"
                named = (
                    ("nic", address if unnamed else f"{part}:1")
                    if address
                    else ("device", f"gpu{part}")
                )
                found = [(*each[:3], fault.cause and each[3]) for each in node.findings()]
                if found != [(*named, fault.reason, fault.cause)]:
                    wrong.append((part, way, when, found))
    assert wrong == []
