"""What one node knows of the others before it asks them: their addresses and their names."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from nccl_exporter.config.schema import PEER_PORT, Peers
from nccl_exporter.config.units import parse_address
from nccl_exporter.fleet.asker import LastAnswer
from nccl_exporter.peers.roster import Roster


class Directory:
    def __init__(self, peers: Peers, roster: Roster, last: Mapping[str, LastAnswer]) -> None:
        found = roster.members.found
        contacts = {each.address: each.node for each in roster.contacts.values() if each.address}
        self.listed = roster.members.listed
        #: Those of partners first, so that they are among the ones asked in a large fleet.
        self.addresses = list(dict.fromkeys([*contacts, *roster.members.addresses]))
        #: The entry of `peers.static` that each address comes from.
        self.entries = {a: entry for entry in found if entry != peers.dns for a in found[entry]}
        listed = _listed_names(peers.entries())
        self.unresolved = [name for entry, name in listed.items() if entry not in found]
        met = {**contacts, **{address: each.node for address, each in last.items()}}
        # An entry may have an address in each family, of which only one has ever answered.
        by_entry = {self.entries[a]: name for a, name in met.items() if a in self.entries}
        names = listed | by_entry
        self._names = {a: names.get(entry, entry) for a, entry in self.entries.items()} | met

    def name(self, address: str) -> str:
        """Returns the name last heard there, or else the listed host, or else the address."""
        return self._names.get(address, address)

    def host(self, address: str) -> str:
        """Returns the host as it is listed, which is what its certificate is likely to name."""
        return parse_address(self.entries.get(address, address), PEER_PORT).host


@lru_cache(maxsize=1)
def _listed_names(entries: tuple[str, ...]) -> dict[str, str]:
    """Returns what stands for each node until it tells its name: its host, if no other has that."""
    hosts = {entry: parse_address(entry, PEER_PORT).host for entry in entries}
    uses = Counter(hosts.values())
    return {entry: host if uses[host] == 1 else entry for entry, host in hosts.items()}
