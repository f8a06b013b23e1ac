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
#: Static names that have an answer and are looked up again each time, the oldest first. Every node
#: has the same list, so the load on DNS would otherwise grow with the square of the fleet.
RENEWED = 256
_LOOKUPS_AT_ONCE = 4

log = structlog.get_logger()


class Discovery:
    def __init__(self, keep: float = KEEP) -> None:
        self._keep = keep
        self._answers: dict[str, tuple[float, list[str]]] = {}
        self._slots = asyncio.Semaphore(_LOOKUPS_AT_ONCE)

    async def members(self, peers: Peers) -> Members:
        entries = peers.entries()
        answers = self._answers = {e: self._answers[e] for e in entries if e in self._answers}
        recent = set(sorted(answers, key=answers.__getitem__)[RENEWED:]) - {peers.dns}
        due = [entry for entry in entries if entry not in recent]
        causes = await asyncio.gather(*(self._look_up(e, e == peers.dns) for e in due))
        if problems := [each for each in zip(due, causes, strict=True) if each[1]]:
            name, cause = min(problems)
            log.warning("peer lookup failed", name=name, cause=cause, failed=len(problems))
        found = {entry: self._answers[entry][1] for entry in entries if entry in self._answers}
        return Members((address for addresses in found.values() for address in addresses), found)

    async def _look_up(self, entry: str, many: bool) -> str:
        """Notes the entry's addresses, or returns why there are none."""
        host, port = parse_address(entry, PEER_PORT)
        try:
            hosts = [str(ipaddress.ip_address(host))]
        except ValueError:
            try:
                hosts = await self._resolve(host, port, many)
            except (OSError, UnicodeError) as error:
                if time.monotonic() - self._answers.get(entry, (0.0,))[0] >= self._keep:
                    self._answers.pop(entry, None)
                return str(error)
        self._answers[entry] = (time.monotonic(), sorted(str(Address(h, port)) for h in hosts))
        return ""

    async def _resolve(self, host: str, port: int, many: bool) -> list[str]:
        async with self._slots:
            loop = asyncio.get_running_loop()
            records = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        if not many:
            # A static entry is one node, however many addresses it has in each family.
            records = list({record[0]: record for record in reversed(records)}.values())
        return [str(record[4][0]) for record in records]
