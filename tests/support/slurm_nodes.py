"""A real Slurm cluster with a slurmd on every node of a lab, and its controller on the switch.

with Lab(tmp_path, nodes=6, start=False) as lab, SlurmNodes(tmp_path, lab) as slurm:
    slurm.run("srun", "--nodes=6", "hostname")
"""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support import lab_network
from tests.support.processes import Process
from tests.support.tools import need

CONF = """
ClusterName=test
SlurmctldHost={host}({address})
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/spool-%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MessageTimeout=60
PartitionName=all Nodes=ALL Default=YES
"""


class SlurmNodes:
    """Nodes have the lab's names, as host names too. The lab's zones become leaf switches."""

    def __init__(self, tmp_path, lab):
        self.directory = Path(tempfile.mkdtemp(prefix="slurm-", dir=tmp_path))
        self._lab, self._daemons = lab, []
        host, address = socket.gethostname().partition(".")[0], lab.network.nameserver
        lines = [f"NodeName={name} NodeAddr={lab.address(name)} CPUs=4" for name in lab.names]
        lines.append(CONF.format(host=host, address=address, directory=self.directory))
        if zones := sorted(set(lab.zones.values())):
            lines.append("TopologyPlugin=topology/tree")
            members = {z: ",".join(n for n in lab.zones if lab.zones[n] == z) for z in zones}
            switches = [f"SwitchName={zone} Nodes={nodes}" for zone, nodes in members.items()]
            switches.append(f"SwitchName=spine Switches={','.join(zones)}\n")
            (self.directory / "topology.conf").write_text("\n".join(switches))
        (self.directory / "slurm.conf").write_text("\n".join(lines) + "\n")
        # Nothing here uses cgroups, but left to choose, slurmd would set up a systemd scope.
        (self.directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self.env = {**os.environ, "SLURM_CONF": str(self.directory / "slurm.conf")}
        names = [f"{lab.address(name)} {name}" for name in lab.names]
        hosts = "\n".join(["127.0.0.1 localhost", f"{address} {host}", *names, ""])
        for place in ("switch", *lab.network.hosts):
            (lab_network.ETC / lab.network.namespace(place) / "hosts").write_text(hosts)

    def __enter__(self):
        try:
            self._start(self.command("slurmctld", "-D"))
            for name in self._lab.names:
                (self.directory / f"spool-{name}").mkdir()
                named = [need("unshare"), "--uts", "sh", "-c", 'hostname "$0"; exec "$@"', name]
                self._start([*self._lab.prefix(name), *named, need("slurmd"), "-D", "-N", name])
            self._daemons[0].wait_until(self.is_idle, "all nodes were idle")
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind, error, traceback):
        self.close()
        if error:
            print((self.directory / "log").read_text()[-4000:])

    def _start(self, argv):
        self._daemons.append(Process(argv, self.directory / "log", self.env))

    def close(self):
        for daemon in self._daemons:
            daemon.kill()

    def command(self, program, *args):
        """The words that run one of Slurm's programs beside the controller; they need `env`."""
        return [*self._lab.network.prefix("switch"), need(program), *map(str, args)]

    def run(self, program, *args, **options):
        options = {"capture_output": True, "text": True, "timeout": 400, **options}
        return subprocess.run(
            self.command(program, *args), **{"env": self.env, "cwd": self.directory, **options}
        )

    def is_idle(self):
        return self.run("sinfo", "--noheader", "--format=%T").stdout.split() == ["idle"]
