"""Turns the static list and the DNS name into the members' addresses."""

import asyncio
import ipaddress
import socket
import time

import structlog

from nccl_exporter.config.schema import PEER_PORT, Peers
from nccl_exporter.config.units import Address, parse_address
from nccl_exporter.peers.roster import Members

#: Seconds for which a name's last good answer outlives failed or empty lookups.
KEEP = 3600.0
_LOOKUPS_AT_ONCE = 4

log = structlog.get_logger()


class Discovery:
    def __init__(self, keep: float = KEEP) -> None:
        self._keep = keep
        self._answers: dict[str, tuple[float, list[str]]] = {}
        self._slots = asyncio.Semaphore(_LOOKUPS_AT_ONCE)

    async def members(self, peers: Peers) -> Members:
        entries = [*peers.static, *([peers.dns] if peers.dns else [])]
        self._answers = {e: self._answers[e] for e in entries if e in self._answers}
        problems: dict[str, str] = {}
        found = await asyncio.gather(*(self._resolve(e, e == peers.dns, problems) for e in entries))
        if problems:
            name, cause = min(problems.items())
            log.warning("peer lookup failed", name=name, cause=cause, failed=len(problems))
        return Members(address for addresses in found for address in addresses)

    async def _resolve(self, entry: str, many: bool, problems: dict[str, str]) -> list[str]:
        host, port = parse_address(entry, PEER_PORT)
        try:
            return [str(Address(str(ipaddress.ip_address(host)), port))]
        except ValueError:
            pass
        try:
            async with self._slots:
                records = await asyncio.get_running_loop().getaddrinfo(
                    host, port, type=socket.SOCK_STREAM
                )
        except (OSError, UnicodeError) as error:
            problems[entry] = str(error)
            at, addresses = self._answers.get(entry, (0.0, []))
            return addresses if time.monotonic() - at < self._keep else []
        if not many:
            # A static entry is one node, however many addresses it has in each family.
            records = list({record[0]: record for record in reversed(records)}.values())
        addresses = sorted(str(Address(str(record[4][0]), port)) for record in records)
        self._answers[entry] = (time.monotonic(), addresses)
        return addresses
