"""Makes a fixture in `states/`: the released daemon's state file, and what it served at its end.

Run as root: `python -m tests.compatibility.record_state gloo`. The scenario `nccl` is on the
stand-in, and needs the Python of `.venv-nccl`.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

from tests.compatibility.released import RELEASE, released_env
from tests.standin.lab import StandinLab
from tests.support.lab import Lab
from tests.support.rounds import (
    BANDWIDTH,
    MBIT,
    ON_REQUEST,
    between_nodes,
    findings,
    run_rounds_until,
    start,
)
from tests.support.tools import need

STATES = Path(__file__).with_name("states")
NODE = "node-1"


def gloo_lab(directory):
    p2p = {**ON_REQUEST["probes"]["p2p"], "scopes": ["node", "pair"]}
    all_reduce = {"kind": "all_reduce", "sizes": ["256KiB"], "scopes": ["node"]}
    config = {**ON_REQUEST, "probes": {"p2p": p2p, "all_reduce": all_reduce}}
    return Lab(directory, nodes=4, rails=2, mbit=MBIT, config=config, start=False, loopback_mbit=80)


def break_gloo(lab):
    """Slows a NIC, a link from another node, and the links within the node."""
    lab.shape(MBIT / 2, node=NODE, rail=1)
    lab.shape(MBIT / 2, src="node-4", dst=NODE, rail=0)
    slow_loopback = "class replace dev lo parent 1: classid 1:1 htb rate 16mbit quantum 60000"
    lab.run(NODE, [need("tc"), *slow_loopback.split()], check=True)
    return {
        (NODE, "nic", "slow", "cpu1", ""),
        (NODE, "link", "slow", "cpu0", "node-4"),
        *((NODE, "link", "slow", device, NODE) for device in ("cpu0", "cpu1")),
    }


def nccl_lab(directory):
    host_copy = {"kind": "host_copy", "sizes": ["1MiB"]}
    config = {**ON_REQUEST, "probes": {**ON_REQUEST["probes"], "host_copy": host_copy}}
    return StandinLab(directory, nodes=2, config=config, start=False)


def break_nccl(lab):
    """Slows one GPU's copies to and from the host, and moves the other's rail to another NIC."""
    lab.hardware[NODE].set("pcie", lab.rates["pcie"] / 4, index=0)
    lab.reload(NODE, {"env": {"NCCL_IB_HCA": "mlx5_0"}})
    return {(NODE, "device", "slow", "gpu0", ""), (NODE, "nic", "path_changed", "gpu1", "")}


def record(lab, released, add_faults, fixture):
    start(lab, dict.fromkeys(lab.names, released))
    links = len(lab.names) * (len(lab.names) - 1) * lab.rails
    run_rounds_until(lab, lambda: len(between_nodes(lab, BANDWIDTH)) == links)
    expected = add_faults(lab)
    run_rounds_until(lab, lambda: findings(lab[NODE]) == expected)
    daemon = lab[NODE]
    accepted = sorted(expected)[-1]
    *_, device, peer = accepted
    daemon.post(f"/api/v1/accept?node={NODE}&device={device}&peer={peer}&reason=known")
    assert findings(daemon) == expected - {accepted}
    daemon.post("/api/v1/pause")
    for node in lab.names[1:]:
        lab[node].stop()

    fixture.mkdir(parents=True, exist_ok=True)
    served = {"time": round(time.time()), "status": daemon.json("/api/v1/status")}
    (fixture / "served.json").write_text(json.dumps(served, indent=1) + "\n")
    (fixture / "metrics.txt").write_text(daemon.get("/metrics"))
    daemon.stop()
    shutil.copy(daemon.state_dir / "state.sqlite", fixture)


SCENARIOS = {"gloo": (gloo_lab, break_gloo), "nccl": (nccl_lab, break_nccl)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=SCENARIOS)
    name = parser.parse_args().scenario
    make_lab, add_faults = SCENARIOS[name]
    with tempfile.TemporaryDirectory() as directory, make_lab(Path(directory)) as lab:
        record(lab, released_env(directory), add_faults, STATES / RELEASE / name)


if __name__ == "__main__":
    main()
