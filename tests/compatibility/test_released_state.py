"""Today's daemon opens the state files of each release whole. `record_state.py` made them."""

import json
import re
import shutil
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from nccl_exporter.model.causes import ACTIONS
from tests.compatibility.record_state import NODE, SCENARIOS, STATES
from tests.support.rounds import (
    BANDWIDTH,
    EXPECTED,
    MBIT,
    MEASURED_AT,
    between_nodes,
    findings,
    start,
)
from tests.support.tools import wait_for

pytestmark = pytest.mark.system

RELEASES = sorted(path.name for path in STATES.iterdir())
#: These describe the running process, or the devices, which a paused daemon does not look at.
LIVE_KEYS = ("version", "budget_seconds", "declines", "known_peers", "devices", "driver_version")
LIVE_METRICS = re.compile(
    r".*_total|nccl_session_duration_.*|nccl_probe_budget_seconds|nccl_peers|nccl_device_info"
    r"|nccl_exporter_(build_info|backend_up)"
)


def served_by_release(name):
    return json.loads((STATES / name / "served.json").read_text())


def start_on_fixture(lab, name, faketime):
    """Sets the clock to the time of the recording, so that nothing has grown stale."""
    lab[NODE].state_dir.mkdir()
    shutil.copy(STATES / name / "state.sqlite", lab[NODE].state_dir)
    offset = served_by_release(name)["time"] - round(time.time())
    # The lab may have other addresses now, and a silent peer that is not listed is soon dropped.
    static = [peer["address"] for peer in served_by_release(name)["status"]["peers"]]
    static += lab[NODE].config["peers"]["static"]
    config = {**faketime.config, "peers": {"static": static}}
    return lab.start(NODE, config, env=faketime.env(f"{offset:+d}"))


def stored_series(text):
    return {
        (sample.name, *sorted(item for item in sample.labels.items() if item[1])): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if not LIVE_METRICS.fullmatch(sample.name)
    }


def assert_holds(now, released, where):
    """Compares JSON, in which today's objects may have more keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), where
        for index, pair in enumerate(zip(now, released, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == same(released, where), where


def same(value, name):
    """A time passes through two clocks, and may move a little."""
    if isinstance(value, float):
        return pytest.approx(value, abs=2) if "last_success" in name else pytest.approx(value)
    return value


def assert_serves_the_same(daemon, name):
    status = served_by_release(name)["status"]
    assert status["paused"]
    assert status["findings"]
    stored = {key: value for key, value in status.items() if key not in LIVE_KEYS}
    served = daemon.json("/api/v1/status")
    for finding in served["findings"] if name.startswith("0.1.0") else ():
        # Raised during the recording, which took minutes and ended a little after its "time".
        assert -60 < served_by_release(name)["time"] - finding["since"] < 600
        # Its sentence has gained a start, an action and an address, and a path's is reworded.
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(finding["since"]))
        before, after = finding["evidence"].split(f", since {when}")
        finding["evidence"], _, ending = (before + after).partition(". ")
        assert ending == ACTIONS[finding["action"]]
        finding["evidence"] = re.sub(r"(rail \d|gpu\d) \([^)]*\)", r"\1", finding["evidence"])
        finding["evidence"] = re.sub("in place of (.*)", r"and used \1 before", finding["evidence"])
    assert_holds(served, stored, "status")

    released = stored_series((STATES / name / "metrics.txt").read_text())
    names = {key[0] for key in released}
    assert {BANDWIDTH, EXPECTED, "nccl_finding"} <= names
    # A new kind of problem has a series too, at 0.
    served = stored_series(daemon.get("/metrics")).items()
    now = {key: value for key, value in served if key in released or (value and key[0] in names)}
    assert now == {key: same(value, key[0]) for key, value in released.items()}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("scenario", ["gloo", pytest.param("nccl", marks=pytest.mark.standin)])
def test_results_findings_and_a_pause_are_served_as_released(tmp_path, faketime, release, scenario):
    make_lab, name = SCENARIOS[scenario][0], f"{release}/{scenario}"
    with make_lab(tmp_path) as lab:
        daemon = start_on_fixture(lab, name, faketime)
        assert_serves_the_same(daemon, name)
        # The second start reads what today's daemon has stored.
        assert daemon.stop() == 0
        assert_serves_the_same(daemon.start(), name)
        assert [path.name for path in daemon.state_dir.iterdir()] == ["state.sqlite"]


@pytest.mark.parametrize("release", RELEASES)
def test_new_readings_are_judged_by_the_released_baselines(tmp_path, faketime, release):
    """Every link is slow from the start, so only a stored baseline knows what is normal."""
    make_lab, _ = SCENARIOS["gloo"]
    link = ("node-2", NODE, "cpu0")
    with make_lab(tmp_path) as lab:
        lab.shape(MBIT / 2)
        daemon = start_on_fixture(lab, f"{release}/gloo", faketime)
        normal, before = (between_nodes(daemon, name)[link] for name in (BANDWIDTH, MEASURED_AT))
        standing = findings(daemon)
        start(lab, {"node-2": {}})
        daemon.post("/api/v1/resume")
        wait_for(lambda: between_nodes(daemon, MEASURED_AT)[link] > before + 2, "a session", 300)
        assert between_nodes(daemon, BANDWIDTH)[link] < 0.7 * normal
        assert between_nodes(daemon, EXPECTED)[link] == pytest.approx(normal, rel=0.1)
        # This node's loopback is sound again, and good readings clear what the release found.
        within = (NODE, "link", "slow", "cpu0", NODE)
        assert within in standing
        wait_for(lambda: within not in findings(daemon), "the retests within the node", 300)
