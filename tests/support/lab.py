"""A small cluster on one machine: real daemons, with links that can be slowed, cut and healed.

with Lab(tmp_path, nodes=4, rails=2) as lab:
    lab.shape(100, node="node-3", rail=1)
    wait_for(lambda: lab["node-3"].samples("nccl_finding"), "a finding")
"""

import itertools
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.lab_network import Network, true_rate
from tests.support.processes import Process
from tests.support.tools import need

__all__ = ["Lab", "merge", "true_rate"]

WEB_PORT = 9746
PEER_PORT = 9747
PEERS_NAME = "peers.lab.test"
DEFAULTS = {
    "backend": "gloo",
    "schedule": {
        "interval": "3s",
        "init_timeout": "20s",
        "timeout": "15s",
        "budget": 1,
        "keep_warm": "5m",
    },
    "probes": {
        "p2p": {"kind": "p2p", "sizes": ["1MiB"]},
        "all_reduce": {"kind": "all_reduce", "sizes": ["512KiB"]},
    },
    "busy": {"settle": "0s"},
}


def merge(config, overrides):
    """Merges section by section, except that `probes` is replaced whole, as in a config file."""
    merged = dict(config)
    for key, value in overrides.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both and key != "probes" else value
    return merged


class Lab:
    """Nodes are `node-1`, `node-2`, ... Device `cpuN` of each is on `railN`.

    `config` overrides every node's settings. With `dns`, nodes find each other by one name that has
    A and AAAA records; "A" or "AAAA" gives one kind. With `start=False` only the network is made.
    """

    def __init__(
        self,
        tmp_path,
        nodes=4,
        rails=1,
        mbit=200,
        zones=None,
        config=None,
        dns=False,
        start=True,
        loopback_mbit=400,
    ):
        self.directory = Path(tempfile.mkdtemp(prefix="lab-", dir=tmp_path))
        self.rails = rails
        self.mbit = mbit
        self.loopback_mbit = loopback_mbit
        self.zones = dict(zones or {})
        self.token = secrets.token_hex(16)
        self.token_file = self.directory / "token"
        self.token_file.write_text(self.token + "\n")
        self._config = config or {}
        self._records = ("A", "AAAA") if dns is True else (dns,) if dns else ()
        self._start = start
        self._hosts = {f"node-{host}": host for host in range(1, nodes + 1)}
        self._daemons = {}
        self._overrides = {}
        self._losses = {}
        self._mtus = {}
        self._dnsmasq = None

    def __enter__(self):
        self.network = Network(len(self._hosts), self.rails, self.mbit, self.loopback_mbit)
        links = itertools.product(self.network.hosts, self.network.hosts, self.network.rails)
        self._rates = dict.fromkeys(links, self.mbit)
        try:
            if self._records:
                self._serve_names()
            for node in self.names:
                self._add_daemon(node)
            if self._start:
                self.start_all()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind, error, traceback):
        self.close()
        if isinstance(error, Exception):
            for node, daemon in self._daemons.items():
                print(f"--- {node}: {daemon.log_file}\n{daemon.log()[-4000:]}")

    def close(self):
        for daemon in self._daemons.values():
            daemon.close()
        if self._dnsmasq:
            self._dnsmasq.kill()
        self.network.close()

    def __getitem__(self, node):
        return self._daemons[node]

    @property
    def names(self):
        return list(self._hosts)

    @property
    def targets(self):
        """{node: host:port}, as `Prometheus` takes them."""
        return {node: self[node].address for node in self.names}

    def samples(self, name, **labels):
        """The matching samples of all running daemons."""
        running = [self[node] for node in self.names if self[node].running]
        return [sample for daemon in running for sample in daemon.samples(name, **labels)]

    def address(self, node, rail=None):
        """A node's address on a rail, or else on the management network."""
        return self.network.address(self._hosts[node], rail)

    def prefix(self, node):
        return self.network.prefix(self._hosts[node])

    def run(self, node, argv, **options):
        """Runs a command on a node, and returns its `CompletedProcess`."""
        options = {"capture_output": True, "text": True, "timeout": 300, **options}
        return subprocess.run([*self.prefix(node), *map(str, argv)], **options)

    def rail_bytes(self, node, rail=None):
        """What a node has sent on one rail, or on all, with headers."""
        return sum(self.network.sent_bytes(self._hosts[node], r) for r in self._rails(rail))

    # Links

    def shape(self, mbit, *, node=None, src=None, dst=None, zone=None, rail=None):
        """Sets the rate of the links that match all that is given.

        `node` is either end, and `zone` matches links that enter or leave that zone.
        """
        unknown = {node, src, dst} - {None, *self._hosts}
        assert not unknown, f"the lab has no {unknown}"
        changes = {
            (self._hosts[a], self._hosts[b], r): mbit
            for a, b in itertools.permutations(self._hosts, 2)
            for r in self._rails(rail)
            if node in (None, a, b) and src in (None, a) and dst in (None, b)
            if zone is None or (self.zones.get(a) == zone) != (self.zones.get(b) == zone)
        }
        assert changes, "no link matches"
        self.network.set_rates(changes)
        self._rates.update(changes)

    def rate(self, src, dst, rail=0):
        """The Mbit/s that a link has now."""
        if src == dst:
            return self.loopback_mbit
        return self._rates[self._hosts[src], self._hosts[dst], rail]

    def cut(self, node, rail=None):
        """Drops all traffic on a node's rails. Its daemon can still talk with its peers."""
        self._drop(node, self._rails(rail), 100)

    def isolate(self, node):
        """Cuts a node off from its peers altogether. The test can still reach it."""
        self.lose(node, 100)

    def lose(self, node, percent):
        """Drops a share of the packets between a node and its peers, on every network."""
        self._drop(node, [None, *self.network.rails], percent)

    def limit_mtu(self, node, mtu=1200, rail=None):
        """Has a node's switch ports drop larger frames without a word; the hosts stay at 1500.

        Without `rail` that is every port, the management network's too.
        """
        rails = [None, *self.network.rails] if rail is None else [rail]
        self._mtus.update({(self._hosts[node], each): mtu for each in rails})
        self.network.set_segments(1)
        self.network.set_losses(self._losses, self._mtus)

    def heal(self):
        """Undoes `shape`, `cut`, `isolate`, `lose` and `limit_mtu`."""
        self._rates = dict.fromkeys(self._rates, self.mbit)
        self.network.set_rates(self._rates)
        if self._mtus:
            self.network.set_segments()
        self._losses.clear()
        self._mtus.clear()
        self.network.set_losses(self._losses, self._mtus)

    # Daemons

    def start(self, node, config=None, *, env=None, flags=None, prefix=None, wait=True):
        """Starts a node's daemon on its old state. What is given here lasts for later starts."""
        daemon = self[node]
        if config is not None:
            self._overrides[node] = config
        if env is not None:
            daemon.env = dict(env)
        if flags is not None:
            daemon.flags = tuple(flags)
        if prefix is not None:
            daemon.prefix = (*self.prefix(node), *prefix)
        daemon.write_config(self._config_of(node))
        return daemon.start(wait)

    def start_all(self):
        stopped = [node for node in self.names if not self[node].running]
        for daemon in [self.start(node, wait=False) for node in stopped]:
            daemon.wait_ready()

    def reload(self, node, config=None):
        """Rewrites a running daemon's config, and reloads it. `config` lasts, as in `start`."""
        if config is not None:
            self._overrides[node] = config
        self[node].write_config(self._config_of(node))
        self[node].post("/-/reload")

    def kill(self, node):
        """Sends SIGKILL to the daemon alone; its workers have to follow by themselves."""
        if self[node].running:
            self[node].stop(signal.SIGKILL)

    def readdress(self, node, start=True):
        """Kills a daemon, and starts it again at a new address with its old state."""
        self.kill(node)
        self.network.readdress(self._hosts[node])
        self[node].host = self.address(node)
        self._announce()
        return self.start(node) if start else self[node]

    def replace(self, node, new_name, start=True):
        """Puts a node with a new name, a new address and no state in another's place."""
        self.kill(node)
        del self._daemons[node]
        self._hosts[new_name] = self._hosts.pop(node)
        if node in self.zones:
            self.zones[new_name] = self.zones.pop(node)
        self._add_daemon(new_name)
        return self.readdress(new_name, start)

    def _rails(self, rail):
        return self.network.rails if rail is None else [self.network.rails[rail]]

    def _drop(self, node, rails, percent):
        self._losses.update({(self._hosts[node], rail): percent for rail in rails})
        self.network.set_losses(self._losses, self._mtus)

    def _config_of(self, node):
        static = [f"{self.address(peer)}:{PEER_PORT}" for peer in self.names]
        found_by = {"dns": f"{PEERS_NAME}:{PEER_PORT}"} if self._records else {"static": static}
        own = {
            "node": node,
            "zone": self.zones.get(node, ""),
            "cpu_ranks": self.rails,
            "interfaces": [f"rail{rail}" for rail in self.network.rails],
            "peers": {**found_by, "token_file": str(self.token_file)},
        }
        return merge(merge(merge(DEFAULTS, own), self._config), self._overrides.get(node, {}))

    def _add_daemon(self, node):
        self._daemons[node] = Daemon(
            self.directory,
            self._config_of(node),
            prefix=self.prefix(node),
            host=self.address(node),
            port=WEB_PORT,
            listen=f":{WEB_PORT}",
        )

    def _announce(self):
        """Tells the running daemons of new addresses, as an operator or a cluster's DNS would."""
        if self._records:
            self._write_names()
            self._dnsmasq.popen.send_signal(signal.SIGHUP)
            return
        for node in self.names:
            if self[node].running:
                self.reload(node)

    def _write_names(self):
        address = {"A": self.network.address, "AAAA": self.network.address6}
        lines = [
            f"{address[kind](host)} {PEERS_NAME}\n"
            for host in self._hosts.values()
            for kind in self._records
        ]
        (self.directory / "hosts").write_text("".join(lines))

    def _serve_names(self):
        self._write_names()
        argv = [
            *self.network.prefix("switch"),
            need("dnsmasq"),
            "--no-daemon",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--local=/lab.test/",
            f"--addn-hosts={self.directory / 'hosts'}",
        ]
        self._dnsmasq = Process(argv, self.directory / "dnsmasq.log")
        self._dnsmasq.wait_until(
            lambda: self.run(self.names[0], ["getent", "ahosts", PEERS_NAME]).stdout,
            "dnsmasq answered",
        )
