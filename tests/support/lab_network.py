"""Hosts in network namespaces, joined by links of a known rate.

A switch namespace holds one bridge for management and one for each rail. The test process is on
the management bridge alone. No namespace has a default route, so nothing can leave the lab.
"""

import contextlib
import fcntl
import ipaddress
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.support.tools import need, need_root

#: Labs that can run at once. Each has 16 subnets of 198.18.0.0/15, the range for benchmarks.
SLOTS = 32
MAX_RAILS = 15
LOCKS = Path("/run/lock")
#: `ip netns exec` mounts the files of /etc/netns/NAME over those of /etc.
ETC = Path("/etc/netns")

#: The shaper lets one whole packet through ahead of its time, so packets are kept short.
SEGMENTS = 4
#: What the shaper may catch up after a late timer, as time at the link's rate.
CATCH_UP_SECONDS = 250e-6


def true_rate(mbit):
    """Bytes a second of TCP payload on a link shaped to `mbit`, at an MTU of 1500."""
    return mbit * 1e6 / 8 * 1448 / 1514


def peak_rate(mbit, size):
    """The same for one message of `size` on an idle link, whose shaper lets the start through."""
    ahead = true_rate(mbit) * CATCH_UP_SECONDS + SEGMENTS * 1448
    return true_rate(mbit) * size / (size - ahead)


def _run(program, *args, script=None):
    done = subprocess.run([need(program), *args], input=script, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{program} {' '.join(args)}: {done.stderr}")
    return done.stdout


def _batch(program, namespace, lines):
    where = ["-n", namespace] if namespace else []
    _run(program, *where, "-batch", "-", script="\n".join(lines) + "\n")


def _lock(slot):
    """The slot's locked file, or None if a live lab has it. Death releases a lock."""
    file = (LOCKS / f"nccl-lab{slot}.lock").open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def _namespaces(slot):
    return [path.name for path in Path("/run/netns").glob(f"nccl-lab{slot}-*")]


def _remove(slot):
    """Removes all that a lab has made. The caller holds the slot's lock."""
    # A namespace takes its links along only some time after its removal.
    with contextlib.suppress(RuntimeError):
        _run("ip", "link", "delete", f"nccl-lab{slot}")
    for namespace in _namespaces(slot):
        for pid in _run("ip", "netns", "pids", namespace).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        shutil.rmtree(ETC / namespace, ignore_errors=True)
        _run("ip", "netns", "delete", namespace)


def _claim():
    """Takes a free slot, and clears away what killed runs have left in any."""
    claimed = None
    for slot in range(SLOTS):
        if (claimed is None or _namespaces(slot)) and (lock := _lock(slot)):
            _remove(slot)
            if claimed:
                lock.close()
            else:
                claimed = slot, lock
    if claimed is None:
        raise RuntimeError(f"{SLOTS} labs are running already")
    return claimed


def _port(host, rail):
    return f"h{host}m" if rail is None else f"h{host}r{rail}"


def _shaper(device):
    """Traffic in no class passes unshaped, and so do bare ACKs: they never queue behind data."""
    return [
        f"qdisc add dev {device} root handle 1: htb",
        f"filter add dev {device} parent 1: prio 1 protocol ip u32"
        " match u16 52 0xffff at 2 match u8 0x10 0xff at 33 flowid 1:0",
    ]


def _rate(device, number, mbit):
    burst = max(1600, round(mbit * 1e6 / 8 * CATCH_UP_SECONDS))
    return (
        f"class replace dev {device} parent 1: classid 1:{number:x} htb"
        f" rate {round(mbit * 1e6)}bit burst {burst} cburst {burst} quantum 60000"
    )


def _lane(device, number, match, mbit):
    return [
        _rate(device, number, mbit),
        f"qdisc add dev {device} parent 1:{number:x} pfifo limit 10000",
        f"filter add dev {device} parent 1: prio 2 protocol ip u32 {match} flowid 1:{number:x}",
    ]


class Network:
    """Hosts are numbered from 1. Each has the interfaces `mgmt`, `rail0`, `rail1`, ..."""

    def __init__(self, hosts, rails, mbit, loopback_mbit):
        need_root("make network namespaces")
        assert 1 <= rails <= MAX_RAILS
        assert 1 <= hosts <= 100
        self.hosts = range(1, hosts + 1)
        self.rails = range(rails)
        self._numbers = {host: 10 + host for host in self.hosts}
        self._fresh = itertools.cycle([*range(11 + hosts, 251), *range(11, 11 + hosts)])
        self.slot, self._lock = _claim()
        self.switch = self.namespace("switch")
        self.nameserver = f"{self._subnet()}.2"
        try:
            self._build_switch()
            for host in self.hosts:
                self._build_host(host, mbit, loopback_mbit)
        except BaseException:
            self.close()
            raise

    def close(self):
        if not self._lock.closed:
            with self._lock:
                _remove(self.slot)

    def namespace(self, host):
        return f"nccl-lab{self.slot}-{host}"

    def prefix(self, host):
        """What to put before a command to run it on a host, or on "switch"."""
        return (need("ip"), "netns", "exec", self.namespace(host))

    def address(self, host, rail=None):
        number = self._numbers[host] if rail is None else 10 + host
        return f"{self._subnet(rail)}.{number}"

    def address6(self, host):
        return str(ipaddress.ip_address(f"2001:2:0:{self.slot:x}::{self._numbers[host]}"))

    def readdress(self, host):
        """Moves a host to other management addresses, as a pod's restart does."""
        taken = set(self._numbers.values())
        removal = [f"address delete {address} dev mgmt" for address in self._mgmt(host)]
        self._numbers[host] = next(number for number in self._fresh if number not in taken)
        addition = [f"address add {address} dev mgmt" for address in self._mgmt(host)]
        _batch("ip", self.namespace(host), removal + addition)

    def set_rates(self, rates):
        """Takes {(source, destination, rail): Mbit/s}."""
        lines = [_rate(f"h{dst}r{rail}", src, mbit) for (src, dst, rail), mbit in rates.items()]
        _batch("tc", self.switch, lines)

    def set_losses(self, losses, mtus):
        """Replaces all losses. Takes {(host, rail): percent} and {(host, rail): the port's MTU}.

        Rail None is management.
        Traffic with the test process is spared, so that a test can watch a host that is cut off.
        """
        rules = ['iifname "outside" accept', 'oifname "outside" accept']
        for (host, rail), percent in losses.items():
            port = _port(host, rail)
            share = f"numgen random mod 10000 < {round(percent * 100)}" if percent < 100 else ""
            rules += [f'{side} "{port}" {share} drop' for side in ("iifname", "oifname")]
        for (host, rail), mtu in mtus.items():
            port = _port(host, rail)
            rules += [
                f'{side} "{port}" meta length > {mtu} drop' for side in ("iifname", "oifname")
            ]
        table = ["table bridge lab {", "chain losses {", "type filter hook forward priority 0"]
        script = "\n".join(["flush ruleset", *table, *rules, "}", "}", ""])
        _run("ip", "netns", "exec", self.switch, need("nft"), "-f", "-", script=script)

    def set_segments(self, segments=SEGMENTS):
        """Sets how many frames of a new connection may pass the switch as one packet."""
        names = ["mgmt", *(f"rail{rail}" for rail in self.rails)]
        lines = [f"link set {name} gso_max_segs {segments}" for name in names]
        for host in self.hosts:
            _batch("ip", self.namespace(host), lines)

    def sent_bytes(self, host, rail):
        counter = f"/sys/class/net/rail{rail}/statistics/tx_bytes"
        return int(_run("ip", "netns", "exec", self.namespace(host), "cat", counter))

    def _subnet(self, rail=None):
        index = self.slot * 16 + (0 if rail is None else 1 + rail)
        return f"198.{18 + index // 256}.{index % 256}"

    def _mgmt(self, host):
        return [f"{self.address(host)}/24", f"{self.address6(host)}/64"]

    def _add_namespace(self, host, settings):
        _run("ip", "netns", "add", self.namespace(host))
        (ETC / self.namespace(host)).mkdir(parents=True, exist_ok=True)
        (ETC / self.namespace(host) / "resolv.conf").write_text(f"nameserver {self.nameserver}\n")
        _run("ip", "netns", "exec", self.namespace(host), need("sysctl"), "-qew", *settings)

    def _build_switch(self):
        self._add_namespace(
            "switch",
            ["net.ipv6.conf.default.disable_ipv6=1", "net.bridge.bridge-nf-call-iptables=0"],
        )
        outside = f"nccl-lab{self.slot}"
        _batch(
            "ip",
            None,
            [
                # This route stays, so that a scraper that outlives its lab reaches nobody else.
                f"route replace unreachable {self._subnet()}.0/20",
                f"link add {outside} type veth peer name outside netns {self.switch}",
                f"address add {self._subnet()}.1/24 dev {outside}",
                f"link set {outside} up",
            ],
        )
        bridges = ["mgmt", *(f"rail{rail}" for rail in self.rails)]
        _batch(
            "ip",
            self.switch,
            [
                *(f"link add {bridge} up type bridge mcast_snooping 0" for bridge in bridges),
                "link set outside master mgmt up",
                # Left alone, a bridge changes its address as ports are added.
                "link set mgmt address 02:00:00:00:00:02",
                f"address add {self.nameserver}/24 dev mgmt",
                "link set lo up",
            ],
        )

    def _build_host(self, host, mbit, loopback_mbit):
        namespace = self.namespace(host)
        self._add_namespace(
            host,
            [
                # BBR paces below the link's rate from time to time; Reno keeps the queue full.
                "net.ipv4.tcp_congestion_control=reno",
                "net.ipv4.tcp_slow_start_after_idle=0",
                # Ranks on different rails talk to each other too.
                "net.ipv4.conf.all.rp_filter=0",
                "net.ipv4.conf.default.rp_filter=0",
                "net.ipv4.conf.default.arp_notify=1",
                "net.ipv6.conf.default.accept_dad=0",
                "net.ipv6.conf.default.addr_gen_mode=1",
                "net.ipv6.conf.default.accept_ra=0",
            ],
        )
        ports = {"mgmt": f"h{host}m"} | {f"rail{rail}": f"h{host}r{rail}" for rail in self.rails}
        plugs = [
            f"link add {port} up master {name} type veth peer name {name} netns {namespace}"
            for name, port in ports.items()
        ]
        _batch("ip", self.switch, plugs)
        setup = [f"link set {name} mtu 1500 gso_max_segs {SEGMENTS} up" for name in ["lo", *ports]]
        setup += [f"address add {address} dev mgmt" for address in self._mgmt(host)]
        setup += [f"address add {self.address(host, r)}/24 dev rail{r}" for r in self.rails]
        _batch("ip", namespace, setup)
        _batch("tc", namespace, _shaper("lo") + _lane("lo", 1, "match u8 0 0", loopback_mbit))
        shaping = []
        for rail in self.rails:
            shaping += _shaper(f"h{host}r{rail}")
            for source in self.hosts:
                # The last byte of the source address, which a host has in common on all rails.
                sender = f"match u8 {10 + source} 0xff at 15"
                shaping += _lane(f"h{host}r{rail}", source, sender, mbit)
        _batch("tc", self.switch, shaping)
