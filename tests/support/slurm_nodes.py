"""A real Slurm cluster on all the nodes of a lab, for jobs that span them.

with Lab(tmp_path, nodes=6, start=False) as lab, SlurmNodes(tmp_path, lab) as slurm:
    slurm.call("srun", "--nodes=6", "true")
"""

import socket
import subprocess

from tests.support.lab_network import ETC
from tests.support.slurm import Slurm
from tests.support.tools import need


class SlurmNodes(Slurm):
    """Nodes have the lab's names, which resolve on each. The lab's zones become leaf switches."""

    def __init__(self, tmp_path, lab):
        zones = sorted(set(lab.zones.values()))
        members = {zone: ",".join(n for n in lab.zones if lab.zones[n] == zone) for zone in zones}
        switches = [f"SwitchName={zone} Nodes={nodes}\n" for zone, nodes in members.items()]
        switches += [f"SwitchName=spine Switches={','.join(zones)}\n"] if zones else []
        nothing, names = need("true"), {name: name for name in lab.names}
        super().__init__(tmp_path, lab, lab.names[0], nothing, nothing, "".join(switches), names)
        hosts = [f"{lab.address(name)} {name}\n" for name in lab.names]
        hosts.append(f"127.0.0.1 localhost {socket.gethostname()}\n")
        for host in lab.network.hosts:
            (ETC / lab.network.namespace(host) / "hosts").write_text("".join(hosts))

    def command(self, program, *args):
        """The words that run one of Slurm's programs beside the controller; they need `env`."""
        return [*self._lab.prefix(self._node), need(program), *map(str, args)]

    def call(self, program, *args, **options):
        """Like `run`, but returns the `CompletedProcess`."""
        defaults = {"capture_output": True, "text": True, "timeout": 400}
        place = {"env": self.env, "cwd": self.directory}
        return subprocess.run(self.command(program, *args), **defaults | place | options)
