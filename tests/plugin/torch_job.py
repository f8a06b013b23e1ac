"""train.py on every node of a stand-in lab."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.standin.fleet import FEW_CHANNELS
from tests.support.tools import free_port

SCRIPT = Path(__file__).with_name("train.py")


class TorchJob(ExitStack):
    def __init__(self, lab, env):
        super().__init__()
        master = {"MASTER_ADDR": lab.address(lab.names[0]), "MASTER_PORT": str(free_port())}
        self._nodes = []
        for number, name in enumerate(lab.names):
            place = number, len(lab.names), lab.hardware[name].gpus
            process = subprocess.Popen(
                [*lab.prefix(name), sys.executable, SCRIPT, *map(str, place)],
                env=os.environ | FEW_CHANNELS | master | env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            self._nodes.append(self.enter_context(process))
            self.callback(_kill, process)

    def run(self, action, size=0, times=1):
        """Returns the seconds that each time took on the slowest node."""
        for node in self._nodes:
            print(action, size, times, file=node.stdin, flush=True)
        return max(float(node.stdout.readline()) for node in self._nodes)

    def finish(self):
        """Returns the nodes' exit statuses."""
        for node in self._nodes:
            node.stdin.close()
        return [node.wait() for node in self._nodes]


def _kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
