"""`--floor` and `--baseline`, on simulated nodes."""

import json

import pytest

from nccl_exporter.errors import UsageError
from nccl_exporter.verify.standards import Standards, read_baseline
from tests.simulation.cluster import BETWEEN
from tests.simulation.faults import Fault
from tests.simulation.verifying import SimulatedJob


def run(standards=None, nodes=4, faults=()):
    job = SimulatedJob(nodes, devices=2, noise=0.005, halved=0)
    job.cluster.faults = list(faults)
    return job.run(standards)


def named(verdict):
    return [(f.component, f.device) for f in verdict.report.culprits()]


@pytest.fixture(scope="module")
def earlier():
    return run(nodes=3).as_json()


@pytest.fixture
def baseline(earlier, tmp_path):
    (path := tmp_path / "earlier.json").write_text(json.dumps(earlier), "utf-16")
    return read_baseline(str(path), "nccl", 1 << 26)


def test_a_set_that_is_slow_alike_says_that_it_was_only_compared_with_itself():
    verdict = run(faults=[Fault("fleet", factor=1 / 3)])
    assert verdict.report.exit_status == 0
    assert "only compared with each other" in " ".join(verdict.limits())


@pytest.mark.parametrize("fault", [Fault("fleet", factor=1 / 3), Fault("switch", device="gpu1")])
def test_either_makes_it_fail_with_one_finding_and_passes_a_sound_set(baseline, fault):
    for standards in (Standards(floor=0.85 * BETWEEN), Standards(baseline=baseline)):
        verdict = run(standards, faults=[fault])
        assert (len(named(verdict)), verdict.report.exit_status) == (1, 1)
        assert verdict.report.named("healthy") == []
        sound = run(standards)
        assert (sound.report.exit_status, list(sound.limits())) == (0, [])


def test_a_rail_just_under_the_floor_is_named_and_not_its_partners():
    faults = [Fault("nic", "node-2", "gpu1", factor=0.94)]
    assert run(faults=faults).report.exit_status == 0
    verdict = run(Standards(floor=0.96 * BETWEEN), faults=faults)
    assert (named(verdict), verdict.report.left_out()) == ([("nic", "gpu1")], ["node-2"])
    assert "against the floor of" in verdict.report.findings[0].evidence


def test_a_node_with_no_rail_to_measure_does_not_pass_a_floor():
    report = run(Standards(floor=1.0), nodes=1).report
    assert (report.exit_status, report.left_out()) == (3, ["node-0"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backend": "gloo"}, "that run used the backend 'gloo'"),
        ({"size_bytes": 1024}, "that run used --size 1KiB"),
        ({"nodes": {"a": {"status": "unknown"}}}, "no healthy node"),
        ({"nodes": {"a": {"status": "healthy", "readings": {"x": {"y": -1}}}}}, "nodes.a.readings"),
        ("", "not the JSON of a verify run"),
        ("4 nodes: 4 healthy.", "line 1 column"),
    ],
)
def test_a_file_that_gives_nothing_to_compare_with_is_refused(earlier, tmp_path, change, message):
    text = change if isinstance(change, str) else json.dumps(earlier | change)
    (path := tmp_path / "earlier.json").write_text(text)
    with pytest.raises(UsageError, match=f"earlier.json: .*{message}"):
        read_baseline(str(path), "nccl", 1 << 26)
