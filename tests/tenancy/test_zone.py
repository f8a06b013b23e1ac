"""The zone from the config and from real Slurm. tests/deploy has the Node labels."""

import pytest

from nccl_exporter.hardware.slurm import switches_of
from tests.support.lab import Lab
from tests.support.slurm import Slurm
from tests.support.tools import EXPORTER, wait_for

TREE = """\
SwitchName=rail1-a Level=0 LinkSpeed=1 Nodes=gpu-[008-011,020],login
SwitchName=rail0-a Level=0 LinkSpeed=1 Nodes=gpu-[008-011,020]
SwitchName=b Level=0 LinkSpeed=1 Nodes=r[1-2]n[9-10]
SwitchName=core Level=1 LinkSpeed=1 Nodes=gpu-[001-020],login Switches=rail[0-1]-a,b
"""
BLOCKS = """\
AggregatedBlock=b[1-2] BlockIndex=2 Nodes=gpu-[001-020] BlockSize=36
BlockName=b1 BlockIndex=0 Nodes=gpu-[001-018] BlockSize=18
"""


@pytest.mark.parametrize(
    ("topology", "node", "leaf"),
    [
        (TREE, "gpu-010", "rail0-a"),
        (TREE, "gpu-020.example.com", "rail0-a"),
        (TREE, "login", "rail1-a"),
        (TREE, "r2n10", "b"),
        (TREE, "gpu-10", ""),
        (TREE, "gpu-001", ""),
        (BLOCKS, "gpu-001", "b1"),
        (BLOCKS, "gpu-020", ""),
    ],
)
def test_a_nodes_leaf_is_found_in_scontrols_listing(topology, node, leaf):
    assert "".join(switches_of(node, topology)[:1]) == leaf


def test_the_switches_above_the_leaf_follow_it():
    assert switches_of("gpu-009", TREE) == ("rail0-a", "core")


def zone(daemon):
    status = daemon.json("/api/v1/status")
    return status["zone"], status["zone_source"]


@pytest.mark.system
def test_a_daemon_takes_its_zone_from_slurm_and_keeps_it_while_slurm_is_down(tmp_path):
    config = {"node": "gpu-a", "schedule": {"interval": "1h"}, "busy": {"file": str(tmp_path)}}
    topology = "SwitchName=leaf-7 Nodes=gpu-a\nSwitchName=core Switches=leaf-7\n"
    with Lab(tmp_path, nodes=1, config=config, start=False) as lab:
        with Slurm(tmp_path, lab, "node-1", "/bin/true", "/bin/true", topology) as slurm:
            conf = slurm.directory / "slurm.conf"
            daemon = lab.start("node-1", env={"SLURM_CONF": str(conf)})
            wait_for(lambda: zone(daemon) == ("leaf-7", "slurm"), "Slurm's zone")
            assert "zone=leaf-7 source=slurm" in daemon.log()
            doctor = [EXPORTER, "doctor", "--no-session", f"--url={daemon.url}"]
            assert "leaf-7, from slurm" in lab.run("node-1", doctor).stdout
            lab.reload("node-1", {"zone": "by-hand"})
            assert zone(daemon) == ("by-hand", "config")
            lab.reload("node-1", {})
            assert zone(daemon) == ("leaf-7", "slurm")
            daemon.stop()
        conf.write_text(conf.read_text().replace("MessageTimeout=60", "MessageTimeout=1"))
        lab.start("node-1", flags=["--log.level=debug"])
        wait_for(lambda: "cannot look for the zone" in daemon.log(), "a failed search")
        wait_for(lambda: zone(daemon) == ("leaf-7", "slurm"), "the stored zone")
