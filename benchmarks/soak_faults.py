"""The faults of the soak. Each method causes one, ends it, and says whether it struck."""

import contextlib
import itertools
import signal
import time

import psutil

from tests.support.tools import wait_for

#: This daemon is never killed, so that a leak has the whole run to show.
STAYER = "node-1"
#: The share of a daemon's configs under which it loads torch afresh for every round.
COLD = 0.1
#: Gives a daemon a /dev/shm of its own, so that every file in there is its doing.
OWN_SHM = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /dev/shm && exec "$@"']


def _stamp():
    return time.strftime("time=%Y-%m-%dT%H:%M:%S", time.gmtime())


class Faults:
    def __init__(self, lab, directory, rng, env, down):
        """`down` is entered with a node's name for as long as its daemon is killed on purpose."""
        self._lab, self._directory, self._rng = lab, directory, rng
        self._env, self._down = env, down
        self._fresh_names = (f"node-{n}" for n in itertools.count(10))
        self.kinds = {
            "worker killed": lambda: self._signal("nccl-worker", signal.SIGKILL),
            "worker stopped": lambda: self._signal("nccl-worker", signal.SIGSTOP),
            "forkserver killed": lambda: self._signal("nccl-forkserver", signal.SIGKILL),
            "daemon killed": self._restart,
            "peer replaced": self._replace,
            "partition": lambda: self._for_a_while(lambda node: lab.isolate(node), 12),
            "packet loss": lambda: self._for_a_while(lambda node: lab.lose(node, 5), 6),
            "slow node": lambda: self._for_a_while(lambda n: lab.shape(lab.mbit / 2, node=n), 12),
            "reload": self._reload,
            "bad reload": self._bad_reload,
            "tenant": self._tenant,
        }

    def start(self, node):
        prefix = [*OWN_SHM, self._directory / "shm"]
        self._lab.start(node, self._overrides(node, cold=False), env=self._env, prefix=prefix)

    def cause(self, kind):
        """Also notes it in faults.log, to be read beside the daemons' logs."""
        began, struck = _stamp(), self.kinds[kind]()
        with open(self._directory / "faults.log", "a") as log:
            print(f"{began} {kind} on {self._victim}, until {_stamp()}", file=log)
        return struck

    def _overrides(self, node, cold):
        return {
            "busy": {"file": str(self._directory / f"busy-{node}")},
            "schedule": {
                "interval": "100ms" if node == STAYER else "4s",
                "keep_warm": "0s" if cold else "1m",
            },
        }

    def _any(self, but=None):
        self._victim = self._rng.choice([node for node in self._lab.names if node != but])
        return self._victim

    def _signal(self, name, number):
        daemon = self._lab[self._any()]

        def strike():
            for process in daemon.children():
                with contextlib.suppress(psutil.Error):
                    if process.name() == name and process.status() != psutil.STATUS_ZOMBIE:
                        process.send_signal(number)
                        return True
            return False

        with contextlib.suppress(AssertionError):
            return wait_for(strike, name, timeout=20, every=0.02)
        return False

    def _restart(self):
        node = self._any(but=STAYER)
        with self._down(node):
            self._lab.kill(node)
            self.start(node)
        return True

    def _replace(self):
        node, name = self._any(but=STAYER), next(self._fresh_names)
        with self._down(node), self._down(name):
            self._lab.replace(node, name, start=False)
            self.start(name)
        return True

    def _for_a_while(self, harm, longest):
        harm(self._any())
        time.sleep(self._rng.uniform(1, longest))
        self._lab.heal()
        return True

    def _reload(self):
        """A changed variable makes the reload end the session under way."""
        node = self._any()
        overrides = self._overrides(node, cold=self._rng.random() < COLD)
        self._lab.reload(node, {**overrides, "env": {"SOAK_EDITION": str(self._rng.random())}})
        return True

    def _bad_reload(self):
        daemon = self._lab[self._any()]
        good = daemon.config
        daemon.write_config({**good, "no_such_key": 1})
        daemon.process.popen.send_signal(signal.SIGHUP)
        refused = "nccl_exporter_config_last_reload_successful"
        wait_for(lambda: not daemon.total(refused), "the refusal")
        daemon.write_config(good)
        daemon.post("/-/reload")
        return True

    def _tenant(self):
        busy = self._directory / f"busy-{self._any()}"
        busy.touch()
        time.sleep(self._rng.uniform(0.5, 4))
        busy.unlink()
        return True
