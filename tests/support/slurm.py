"""A real Slurm cluster, inside the network namespaces of the lab."""

import os
import socket
import tempfile
from pathlib import Path

from tests.support.processes import Process
from tests.support.tools import need

CONF = """
ClusterName=test
SlurmctldHost={host}({address})
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={directory}
SlurmdSpoolDir={spool}/%n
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
Prolog={prolog}
Epilog={epilog}
PrologFlags=Alloc
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    """The controller runs on `node`. `names` maps Slurm's nodes to the lab's."""

    def __init__(self, tmp_path, lab, node, prolog, epilog, topology="", names=None):
        self._names = names or {"gpu-a": node}
        self.directory = Path(tempfile.mkdtemp(prefix="slurm-", dir=tmp_path))
        conf = self.directory / "slurm.conf"
        host = socket.gethostname().partition(".")[0]
        nodes = "\n".join(
            f"NodeName={name} NodeHostname={name if names else host} CPUs=4 "
            f"NodeAddr={lab.address(own)}"
            for name, own in self._names.items()
        )
        # It holds sockets, whose paths may not pass 107 bytes.
        self._spool = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        scripts = {
            "spool": self._spool.name,
            "prolog": prolog,
            "epilog": epilog,
            "directory": self.directory,
        }
        conf.write_text(CONF.format(host=host, address=lab.address(node), nodes=nodes, **scripts))
        if topology:
            conf.write_text(conf.read_text() + "TopologyPlugin=topology/tree\n")
            (self.directory / "topology.conf").write_text(topology)
        # Nothing here uses cgroups, but left to choose, slurmd would set up a systemd scope.
        (self.directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self.env = {**os.environ, "SLURM_CONF": str(conf)}
        self._lab, self._node = lab, node
        self._daemons = []

    def __enter__(self):
        try:
            nodes = [(own, "slurmd", "-N", name) for name, own in self._names.items()]
            for node, program, *flags in [(self._node, "slurmctld"), *nodes]:
                argv = [*self._lab.prefix(node), need(program), "-D", *flags]
                self._daemons.append(Process(argv, self.directory / "log", self.env))
            own = f"--nodes={','.join(self._names)}"
            self._daemons[-1].wait_until(lambda: self.state(own) == "idle", "the node was idle")
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind, error, traceback):
        self.close()
        if error:
            print((self.directory / "log").read_text()[-4000:])

    def close(self):
        for daemon in self._daemons:
            daemon.kill()
        self._spool.cleanup()

    def run(self, program, *args):
        return self._lab.run(self._node, [need(program), *args], env=self.env).stdout.strip()

    def state(self, *flags):
        return self.run("sinfo", "--noheader", "--format=%T", *flags)

    def submit(self, script, *flags):
        options = ["--parsable", f"--chdir={self.directory}", "--output=/dev/null", *flags]
        job = self.run("sbatch", *options, f"--wrap={script}")
        assert job.isdigit(), job
        return job
