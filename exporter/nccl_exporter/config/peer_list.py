"""Checks and expands the entries of `peers.static`, each an address or a hostlist of them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from nccl_exporter.config.hostlist import MAX_NAMES, expand
from nccl_exporter.config.units import parse_address

PEER_PORT = 9747


def check_peer(value: str) -> str:
    address = parse_address(value, PEER_PORT)
    if not address.host or not address.port:
        raise ValueError(f"{value!r} lacks a host or a port; use host:port")
    return value


def _peers_in(entry: str) -> Sequence[str]:
    with suppress(ValueError):
        parse_address(entry, PEER_PORT)
        return [entry]
    return (expand(entry) if {*"[], \t\n"} & {*entry} else []) or [entry]


def check_entry(entry: str) -> str:
    for peer in _peers_in(entry):
        check_peer(peer)
    return entry


def check_total(entries: object) -> object:
    """Refuses too many peers before each is checked. One hostlist may stand in place of a list."""
    entries = [entries] if isinstance(entries, str) else entries
    count = 0
    for entry in entries if isinstance(entries, list | tuple) else ():
        with suppress(ValueError, TypeError):
            count += len(_peers_in(entry))
        if count > MAX_NAMES:
            raise ValueError(f"at most {MAX_NAMES} peers are allowed")
    return entries


@lru_cache(maxsize=1)
def expand_entries(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(peer for entry in entries for peer in _peers_in(entry)))
