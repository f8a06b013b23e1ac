"""A real one-node Slurm cluster, inside a network namespace of the lab."""

import os
import socket
import tempfile
from pathlib import Path

from tests.support.processes import Process
from tests.support.tools import need

CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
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
NodeName=gpu-a NodeHostname={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=gpu-a Default=YES
"""


class Slurm:
    def __init__(self, tmp_path, lab, node, prolog, epilog, topology=""):
        self.directory = Path(tempfile.mkdtemp(prefix="slurm-", dir=tmp_path))
        (self.directory / "spool").mkdir()
        conf = self.directory / "slurm.conf"
        host = socket.gethostname().partition(".")[0]
        conf.write_text(
            CONF.format(host=host, directory=self.directory, prolog=prolog, epilog=epilog)
        )
        if topology:
            conf.write_text(conf.read_text() + "TopologyPlugin=topology/tree\n")
            (self.directory / "topology.conf").write_text(topology)
        # Nothing here uses cgroups, but left to choose, slurmd would set up a systemd scope.
        (self.directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self._env = {**os.environ, "SLURM_CONF": str(conf)}
        self._lab, self._node = lab, node
        self._daemons = []

    def __enter__(self):
        try:
            for program, *flags in (["slurmctld"], ["slurmd", "-N", "gpu-a"]):
                argv = [*self._lab.prefix(self._node), need(program), "-D", *flags]
                self._daemons.append(Process(argv, self.directory / "log", self._env))
            self._daemons[-1].wait_until(lambda: self.state() == "idle", "the node was idle")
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

    def run(self, program, *args):
        return self._lab.run(self._node, [need(program), *args], env=self._env).stdout.strip()

    def state(self):
        return self.run("sinfo", "--noheader", "--format=%T")

    def submit(self, script):
        options = ["--parsable", f"--chdir={self.directory}", "--output=/dev/null"]
        job = self.run("sbatch", *options, f"--wrap={script}")
        assert job.isdigit(), job
        return job
