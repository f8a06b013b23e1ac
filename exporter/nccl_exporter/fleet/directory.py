"""What one node knows of the others before it asks them: their addresses and their names."""

from collections.abc import Mapping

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
        self.unresolved = [entry for entry in peers.entries() if entry not in found]
        met = {**contacts, **{address: each.node for address, each in last.items()}}
        # An entry may have an address in each family, of which only one has ever answered.
        by_entry = {self.entries[a]: name for a, name in met.items() if a in self.entries}
        self._names = {a: by_entry.get(e) or entry_name(e) for a, e in self.entries.items()} | met

    def name(self, address: str) -> str:
        """Returns the name last heard there, or else the listed host, or else the address."""
        return self._names.get(address, address)

    def host(self, address: str) -> str:
        """Returns the host as it is listed, which is what its certificate is likely to name."""
        return parse_address(self.entries.get(address, address), PEER_PORT).host


def entry_name(entry: str) -> str:
    """Returns what stands for a listed node until it has told its name."""
    return entry.strip().removesuffix(f":{PEER_PORT}")
