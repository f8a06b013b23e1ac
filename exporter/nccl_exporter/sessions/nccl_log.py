"""Reads one rank's NCCL log: the path of each link, and the lines worth showing after a failure.

The formats are those of NCCL 2.21 to 2.30 and of its aws-ofi-nccl, UCX and gIB plugins.
"""

import re
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from nccl_exporter.model.readings import Path
from nccl_exporter.sessions.failures import cause_of

_CHANNEL = re.compile(
    r"Channel \d{1,4}(?:/(?P<connection>\d))? : (?P<src>\d{1,6})\[\w+\] -> (?P<dst>\d{1,6})\[\w+\]"
    r"(?: \[(?P<side>send|receive)\])? via (?P<kind>P2P|SHM|NET)/(?P<rest>.*)",
    re.ASCII,
)
_NETWORK = re.compile(r"(?P<name>[^/]+)/(?P<index>\d{1,4})(?:\(\d+\))?(?P<flags>/.*)?", re.ASCII)
_NIC = re.compile(r"\[\d+\](=\{[^}]*\}|\S+)", re.ASCII)
_PORT = re.compile(r"([\w.-]{1,64}:\d{1,3})(?::-?\d*){0,2}/(IB|RoCE)", re.ASCII)
_VIRTUAL = re.compile(r"NET/IB : Made virtual device \[(\d{1,4})\] name=([\w.+-]+)", re.ASCII)
_INTERFACE = re.compile(r"\[(\d{1,4})\]([\w.@-]+):", re.ASCII)
_NAMED = re.compile(
    r"NET/([^/:]+) : GPU Direct RDMA (?:Enabled|Disabled) for HCA (\d{1,4}) '([\w.:+-]+)'", re.ASCII
)
_CHANNELS = re.compile(r"\d+ coll channels, .* (\d{1,4}) p2p channels per peer", re.ASCII)
_DOMAIN = re.compile(r"MNNVL 1 cliqueId \w+ cliqueSize (\d{1,6})", re.ASCII)
_LISTING = re.compile(r"NET/g?IB ?: Using")
_PROVIDER = re.compile(r"NET/OFI Selected provider is (\w+)", re.ASCII | re.IGNORECASE)
#: torch's C++ stack, its remark on the name look-up that workers turn off, and what its watchdog
#: says of each queued operation after an error, which would bury NCCL's own warning.
_NOISE = re.compile(
    r"^frame #|hostname of the client socket|failure detected by watchdog"
    r"|Stack trace of the failed collective|Some NCCL operations have failed"
)
#: Connection 0 serves collectives, which may take another way than send and receive do.
_SEND_RECEIVE = "1"
_MAX_LINKS = 4096
#: NCCL adds this to the name of a NIC with a Data Direct interface; sysfs does not.
_DATA_DIRECT = "_dma"


class _Channel(NamedTuple):
    kind: str
    side: str = ""
    network: str = ""
    nic: int = 0
    gpudirect: bool = False


class NcclLog:
    def __init__(self, verbose: bool = False) -> None:
        #: The causes that NCCL's warnings show. The first is often the real one.
        self.causes: set[str] = set()
        #: How many channels a transfer gets. All ranks take the fewest that any of them has.
        self.channels_per_peer = 0
        #: How many ranks NVLink between nodes joins, this one included.
        self.ranks_in_domain = 0
        self._verbose = verbose
        self._lines: deque[str] = deque(maxlen=2000 if verbose else 24)
        self._last_info: deque[str] = deque(maxlen=4)
        self._channels: dict[tuple[int, int], set[_Channel]] = {}
        self._ports: dict[int, list[str]] = {}
        self._layers: dict[str, str] = {}
        self._virtual: dict[int, list[str]] = {}
        self._interfaces: dict[int, str] = {}
        self._named: dict[tuple[str, int], list[str]] = {}
        self._provider = ""

    def feed(self, line: str) -> None:
        _, info, message = line.rstrip().partition("NCCL INFO ")
        if info:
            self._learn(message)
        elif "NCCL WARN" in line:
            self.causes.add(cause_of(line.rstrip()))
        if line.strip() and not _NOISE.search(line):
            (self._last_info if info and not self._verbose else self._lines).append(line[:400])

    def excerpt(self) -> list[str]:
        """Warnings and tracebacks, after the last lines of routine, which show how far it got."""
        return [*self._last_info, *self._lines]

    def path(self, src: int, dst: int) -> Path | None:
        """This rank's half of a link's path, if it logged one."""
        channels = self._channels.get((src, dst), set())
        over_network = sorted(channel for channel in channels if channel.kind == "NET")
        if not over_network:
            return Path(min(channel.kind for channel in channels).lower()) if channels else None
        ports = {port for channel in over_network for port in self._ports_of(channel)}
        nics = "+".join(sorted(ports))
        first = over_network[0]
        return Path(
            self._transport(first.network, {self._layers.get(port, "") for port in ports}),
            nics if first.side == "send" else "",
            nics if first.side == "receive" else "",
            all(channel.gpudirect for channel in over_network),
        )

    def _learn(self, message: str) -> None:
        if channel := _CHANNEL.match(message):
            self._learn_channel(channel)
        elif _LISTING.match(message):
            self._learn_ports(message.partition("; OOB")[0])
        elif message.startswith("NET/Socket : Using"):
            self._interfaces = {int(i): name for i, name in _INTERFACE.findall(message)}
        elif found := _VIRTUAL.match(message):
            self._virtual[int(found[1])] = _devices(found[2])
        elif found := _NAMED.match(message):
            self._named[found[1], int(found[2])] = _devices(found[3])
        elif found := _CHANNELS.match(message):
            self.channels_per_peer = int(found[1])
        elif found := _DOMAIN.match(message):
            self.ranks_in_domain = int(found[1])
        elif found := _PROVIDER.match(message):
            self._provider = found[1].lower()

    def _learn_channel(self, line: re.Match[str]) -> None:
        if line["connection"] not in (None, _SEND_RECEIVE) or len(self._channels) >= _MAX_LINKS:
            return
        channel = _Channel(line["kind"])
        if channel.kind == "NET":
            if not (net := _NETWORK.fullmatch(line["rest"])):
                return
            gpudirect = "/GDRDMA" in (net["flags"] or "")
            channel = _Channel("NET", line["side"] or "", net["name"], int(net["index"]), gpudirect)
        self._channels.setdefault((int(line["src"]), int(line["dst"])), set()).add(channel)

    def _learn_ports(self, listing: str) -> None:
        # A NIC's number is its place in the list. Up to NCCL 2.23 a fused NIC lists its ports in
        # braces, and the numbers that are printed for the NICs after it are not the ones in use.
        self._ports = {}
        for number, entry in enumerate(_NIC.findall(listing.replace(f"{_DATA_DIRECT}:", ":"))):
            layers = {name: layer.lower() for name, layer in _PORT.findall(entry)}
            self._ports[number] = list(layers)
            self._layers |= layers

    def _ports_of(self, channel: _Channel) -> list[str]:
        if channel.network == "Socket":
            return [self._interfaces[channel.nic]] if channel.nic in self._interfaces else []
        named = self._named.get((channel.network, channel.nic), [])
        if not (channel.network.startswith(("IB", "gIB", "UCX")) and self._ports):
            return named
        # Later versions number fused NICs after the real ones, and name only their devices. From
        # 2.29 on, NCCL's own list may follow a plugin's, with other numbers.
        devices = set(named or self._virtual.get(channel.nic, []))
        listed = self._ports.get(channel.nic, [])
        if not devices or devices == {port.partition(":")[0] for port in listed}:
            return listed
        return [port for port in self._layers if port.partition(":")[0] in devices]

    def _transport(self, network: str, layers: set[str]) -> str:
        if layers and layers <= {"ib", "roce"}:
            return min(layers)
        if "Libfabric" in network or network == "OFI":
            return {"efa": "efa", "tcp": "socket", "sockets": "socket"}.get(self._provider, "net")
        # Google's gIB plugin runs only on RoCE.
        return {"Socket": "socket", "gIB": "roce", "IB": "unknown"}.get(network, "net")


def _devices(fused: str) -> list[str]:
    return [name.removesuffix(_DATA_DIRECT) for name in fused.split("+")]


def whole_rails(logged: str, rails: Sequence[tuple[str, ...]]) -> str:
    """All ports of the rails that have a logged device. EFA logs only the first of a group."""
    used = (rail for rail in rails if any(f"{name}:1" in rail for name in logged.split("+")))
    return "+".join(sorted({port for rail in used for port in rail})) or logged


def join_halves(sender: Path | None, receiver: Path | None) -> Path:
    """One path from what each end logged."""
    if sender and receiver:
        both = sender.gpudirect and receiver.gpudirect
        return Path(sender.transport, sender.src_nic, receiver.dst_nic, both)
    return sender or receiver or Path()
