"""Reads one rank's NCCL log: the path of each link, and the lines worth showing after a failure.

The formats are those of NCCL 2.21 to 2.30 and of the aws-ofi-nccl plugin.
"""

import re
from collections import deque
from typing import NamedTuple

from nccl_exporter.model.readings import Path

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
_PROVIDER = re.compile(r"NET/OFI Selected provider is (\w+)", re.ASCII | re.IGNORECASE)
#: torch's C++ stack, its remark on the name look-up that workers turn off, and what its watchdog
#: says of each queued operation after an error, which would bury NCCL's own warning.
_NOISE = re.compile(
    r"^frame #|hostname of the client socket|failure detected by watchdog"
    r"|Stack trace of the failed collective|Some NCCL operations have failed"
)
#: Connection 0 serves collectives, which may take another way than send and receive do.
_SEND_RECEIVE = "1"
_MAX_ROUTES = 4096
#: NCCL adds this to the name of a NIC with a Data Direct interface; sysfs does not.
_DATA_DIRECT = "_dma"


class _Port(NamedTuple):
    name: str
    layer: str

    @property
    def device(self) -> str:
        return self.name.partition(":")[0]


class _Route(NamedTuple):
    kind: str
    side: str = ""
    network: str = ""
    nic: int = 0
    gpudirect: bool = False


class NcclLog:
    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._lines: deque[str] = deque(maxlen=2000 if verbose else 24)
        self._last_info: deque[str] = deque(maxlen=4)
        self._routes: dict[tuple[int, int], set[_Route]] = {}
        self._ports: dict[int, list[_Port]] = {}
        self._all_ports: set[_Port] = set()
        self._virtual: dict[int, list[str]] = {}
        self._interfaces: dict[int, str] = {}
        self._named: dict[tuple[str, int], list[str]] = {}
        self._provider = ""

    def feed(self, line: str) -> None:
        _, info, message = line.rstrip().partition("NCCL INFO ")
        if info:
            self._learn(message)
        if line.strip() and not _NOISE.search(line):
            (self._last_info if info and not self._verbose else self._lines).append(line[:400])

    def excerpt(self) -> list[str]:
        """Warnings and tracebacks, after the last lines of routine, which show how far it got."""
        return [*self._last_info, *self._lines]

    def path(self, src: int, dst: int) -> Path | None:
        """This rank's half of a link's path, if it logged one."""
        routes = self._routes.get((src, dst), set())
        over_network = sorted(route for route in routes if route.kind == "NET")
        if not over_network:
            return Path(min(route.kind for route in routes).lower()) if routes else None
        ports = {port for route in over_network for port in self._ports_of(route)}
        nics = "+".join(sorted({port.name for port in ports}))
        first = over_network[0]
        return Path(
            self._transport(first.network, {port.layer for port in ports}),
            nics if first.side == "send" else "",
            nics if first.side == "receive" else "",
            all(route.gpudirect for route in over_network),
        )

    def _learn(self, message: str) -> None:
        if channel := _CHANNEL.match(message):
            self._learn_route(channel)
        elif message.startswith("NET/IB : Using"):
            self._learn_ports(message.partition("; OOB")[0])
        elif message.startswith("NET/Socket : Using"):
            self._interfaces = {int(i): name for i, name in _INTERFACE.findall(message)}
        elif found := _VIRTUAL.match(message):
            self._virtual[int(found[1])] = _devices(found[2])
        elif found := _NAMED.match(message):
            self._named[found[1], int(found[2])] = _devices(found[3])
        elif found := _PROVIDER.match(message):
            self._provider = found[1].lower()

    def _learn_route(self, channel: re.Match[str]) -> None:
        if channel["connection"] not in (None, _SEND_RECEIVE) or len(self._routes) >= _MAX_ROUTES:
            return
        route = _Route(channel["kind"])
        if route.kind == "NET":
            if not (net := _NETWORK.fullmatch(channel["rest"])):
                return
            gpudirect = "/GDRDMA" in (net["flags"] or "")
            route = _Route("NET", channel["side"] or "", net["name"], int(net["index"]), gpudirect)
        self._routes.setdefault((int(channel["src"]), int(channel["dst"])), set()).add(route)

    def _learn_ports(self, listing: str) -> None:
        # A NIC's number is its place in the list. Up to NCCL 2.23 a fused NIC lists its ports in
        # braces, and the numbers that are printed for the NICs after it are not the ones in use.
        self._ports = {
            number: [
                _Port(name.replace(f"{_DATA_DIRECT}:", ":"), layer.lower())
                for name, layer in _PORT.findall(entry)
            ]
            for number, entry in enumerate(_NIC.findall(listing))
        }
        self._all_ports.update(*self._ports.values())

    def _ports_of(self, route: _Route) -> list[_Port]:
        if route.network == "Socket":
            name = self._interfaces.get(route.nic)
            return [_Port(name, "")] if name else []
        named = self._named.get((route.network, route.nic), [])
        if not (route.network.startswith("IB") and self._ports):
            return [_Port(name, "") for name in named]
        # Later versions number fused NICs after the real ones, and name only their devices. From
        # 2.29 on, NCCL's own list may follow a plugin's, with other numbers.
        devices = set(named or self._virtual.get(route.nic, []))
        listed = self._ports.get(route.nic, [])
        if not devices or devices == {port.device for port in listed}:
            return listed
        return [port for port in self._all_ports if port.device in devices]

    def _transport(self, network: str, layers: set[str]) -> str:
        if network == "Socket":
            return "socket"
        if layers and layers <= {"ib", "roce"}:
            return min(layers)
        if "Libfabric" in network or network == "OFI":
            return {"efa": "efa", "tcp": "socket", "sockets": "socket"}.get(self._provider, "net")
        return "unknown" if network == "IB" else "net"


def _devices(fused: str) -> list[str]:
    return [name.removesuffix(_DATA_DIRECT) for name in fused.split("+")]


def join_halves(sender: Path | None, receiver: Path | None) -> Path:
    """One path from what each end logged."""
    if sender and receiver:
        both = sender.gpudirect and receiver.gpudirect
        return Path(sender.transport, sender.src_nic, receiver.dst_nic, both)
    return sender or receiver or Path()
