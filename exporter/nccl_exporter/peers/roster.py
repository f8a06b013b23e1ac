"""Whom a node works with: a bounded set of partners, and a few spare slots.

A partnership is agreed by both sides and confirmed in each call, so the sets are symmetric even
when nodes have different member lists. Nobody is dropped to make room, except for a node that is
short of partners.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from nccl_exporter.peers.messages import PartnerPreference, PeerInfo, Reply

SPARES = 4
_REMEMBERED = 128
_REFERRALS = 4
_TIPS = 2


class Members:
    """The addresses that discovery found."""

    def __init__(
        self, addresses: Iterable[str] = (), found: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        #: The addresses of each of `Peers.entries` that has any.
        self.found = found or {}
        self.addresses = tuple(dict.fromkeys(addresses))
        self.listed = frozenset(self.addresses)
        ipv6 = sum(address.startswith("[") for address in self.addresses)
        #: A dual-stack node is listed once in each family.
        self.count = max(ipv6, len(self.addresses) - ipv6)


@dataclass(slots=True)
class Contact:
    node: str
    zone: str
    address: str
    boot: str
    heard: float
    partner: bool = False
    #: When the two last had a regular session, whether or not it worked.
    turn: float = 0.0
    silent: bool = False
    domain: str = ""


def home_of(node: Contact | PeerInfo) -> str:
    """Partners are kept inside and outside of this: the NVLink domain, or else the zone."""
    return node.domain or node.zone


class Roster:
    def __init__(self, home: str, most: int, rng: Random, on_drop: Callable[[str], None]) -> None:
        self.home = home
        self.most = most
        self.members = Members()
        self.contacts: dict[str, Contact] = {}
        self.own_addresses: set[str] = set()
        self.referred: list[str] = []
        #: Peers with an open suspicion, whose spare slots are the last to be reused.
        self.suspects: set[str] = set()
        #: The name and home that was last seen at each of a few addresses.
        self._seen: dict[str, tuple[str, str]] = {}
        #: Addresses in this node's home, met or heard of, the latest last.
        self._mates: dict[str, None] = {}
        self._dismissed: list[str] = []
        #: When each of the last few callers asked for a session.
        self._askers: dict[str, float] = {}
        #: Where the peers that this node called have lately seen a free node.
        self.tips: list[str] = []
        self._rng = rng
        self._on_drop = on_drop

    @property
    def small(self) -> bool:
        return self.members.count <= self.most + 1

    def partners(self) -> list[Contact]:
        return [contact for contact in self.contacts.values() if contact.partner]

    def known(self) -> int:
        """How many other nodes discovery lists."""
        return self.members.count - (not self.members.listed.isdisjoint(self.own_addresses))

    def places(self) -> list[tuple[str, str, str]]:
        return [(each.node, each.zone, each.domain) for each in self.contacts.values()]

    def preference(self) -> PartnerPreference:
        partners = self.partners()
        inside = sum(home_of(contact) == self.home for contact in partners)
        placed = bool(self.home) and not self.small
        # A third of the slots is kept for each side of the home's border.
        cap = self.most - self.most // 3 if placed else self.most

        def room(count: int) -> int:
            if count < self.most // 4 and (placed or len(partners) < self.most // 4):
                return 2
            return int(count < cap and len(partners) < self.most)

        names = tuple(contact.node for contact in partners)
        return PartnerPreference(names, room(inside), room(len(partners) - inside))

    def seeking(self) -> bool:
        """Whether to look for partners. It stops short of full, to leave room for a newcomer."""
        preference = self.preference()
        short = len(preference.partners) < self.most * 3 / 4 and bool(
            preference.inside or preference.outside
        )
        return self.small or short or 2 in (preference.inside, preference.outside)

    def heard(self, info: PeerInfo, address: str, now: float, dialled: bool) -> None:
        self._seen.pop(address, None)
        self._seen[address] = (info.node, home_of(info))
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
        self._mates.pop(address, None)
        if self.home and home_of(info) == self.home:
            self._add_mates([address])
        contact = self.contacts.get(info.node)
        if contact:
            restarted = contact.boot != info.boot
            if restarted:
                contact.boot = info.boot
            # A node with several interfaces may call from one that is not the listed one.
            if dialled or contact.address not in self.members.listed or contact.silent:
                contact.address = address
            contact.zone, contact.domain = info.zone, info.domain
            contact.heard, contact.silent = now, False
        for other in self.contacts.values() if dialled else ():
            if other.address == address and other is not contact:
                other.address, other.silent = "", True

    def no_answer(self, address: str) -> None:
        self._mates.pop(address, None)
        for contact in self.contacts.values():
            if contact.address == address:
                contact.silent = True

    def consider(
        self, info: PeerInfo, preference: PartnerPreference, me: str, address: str, now: float
    ) -> bool:
        """The called node's decision on a partnership, which the caller then follows."""
        theirs = preference.inside if home_of(info) == self.home else preference.outside
        wanted = me in preference.partners or theirs > 0
        if theirs == 2 and not self._has_room(info):
            self._make_room(info)
        return self.agree(info, wanted, address, now)

    def agree(self, info: PeerInfo, partner: bool, address: str, now: float) -> bool:
        partner = partner and self._has_room(info)
        if partner or info.node in self.contacts:
            self._contact(info, address, now).partner = partner
            self._recycle_spares(keep=info.node)
        return partner

    def work_with(self, info: PeerInfo, address: str, now: float) -> Contact:
        """The contact for a session, in a spare slot if it is no partner."""
        contact = self._contact(info, address, now)
        self._recycle_spares(keep=info.node)
        return contact

    def _contact(self, info: PeerInfo, address: str, now: float) -> Contact:
        if info.node not in self.contacts:
            new = Contact(info.node, info.zone, address, info.boot, now, domain=info.domain)
            self.contacts[info.node] = new
        return self.contacts[info.node]

    def _has_room(self, info: PeerInfo) -> bool:
        if info.node in self.contacts and self.contacts[info.node].partner:
            return True
        preference = self.preference()
        room = preference.inside if home_of(info) == self.home else preference.outside
        return room > 0 and len(preference.partners) < self.most

    def _make_room(self, info: PeerInfo) -> None:
        partners = self.partners()
        alike = [c for c in partners if (home_of(c) == self.home) == (home_of(info) == self.home)]
        crowded = (
            alike if len(alike) * 2 >= len(partners) else [c for c in partners if c not in alike]
        )
        dismissed = self._rng.choice([contact for contact in crowded if contact.silent] or crowded)
        dismissed.partner = False
        self.dismiss(dismissed.address)

    def dismiss(self, address: str) -> None:
        """Queues a call to a dropped partner, which until then takes this node for one."""
        self._dismissed = [address, *self._dismissed][: self.most]

    def _recycle_spares(self, keep: str = "") -> None:
        spares = [contact for contact in self.contacts.values() if not contact.partner]
        if len(spares) > SPARES:
            spares.sort(key=lambda c: (c.node == keep, c.node in self.suspects, c.heard))
            for contact in spares[:-SPARES]:
                self._drop(contact)

    def _drop(self, contact: Contact) -> None:
        del self.contacts[contact.node]
        self._on_drop(contact.node)

    def mates(self) -> Iterator[str]:
        """Addresses in this node's home, also those that it hears of while it goes through them."""
        given = set(self.own_addresses)
        while address := next((a for a in reversed(self._mates) if a not in given), None):
            given.add(address)
            if address in self.members.listed:
                yield address

    def _add_mates(self, addresses: Iterable[str]) -> None:
        self._mates |= dict.fromkeys(addresses)
        while len(self._mates) > _REMEMBERED:
            del self._mates[next(iter(self._mates))]

    def referrals(self, info: PeerInfo, preference: PartnerPreference) -> tuple[str, ...]:
        """A few nodes of the caller's home that this one has met, as partners or as witnesses."""
        known = (info.node, *preference.partners)
        met = [
            a
            for a, (name, home) in self._seen.items()
            if home == home_of(info)
            if name not in known
        ]
        return tuple(self._rng.sample(met, min(len(met), _REFERRALS))) if home_of(info) else ()

    def take_reply(self, reply: Reply, sent: PartnerPreference, address: str, now: float) -> None:
        """Follows the called node's decision on a partnership, and keeps the addresses it gave."""
        self.heard(reply.info, address, now, dialled=True)
        if self.agree(reply.info, reply.partner, address, now) != reply.partner:
            self.dismiss(address)
        self._add_mates(reply.referrals)
        if sent.inside:
            self.referred = [*self.referred, *reply.referrals][-16:]
        self.tips = [*self.tips, *reply.free][-16:]

    def asked_by(self, address: str, now: float, since: float) -> tuple[str, ...]:
        """Notes a free caller, and returns the other recent ones, so that they find each other."""
        others = {a: time for a, time in self._askers.items() if a != address and time > since}
        self._askers = dict([*others.items(), (address, now)][-_TIPS:])
        return tuple(others)

    def tipped(self, others: Iterator[str]) -> Iterator[str]:
        """Yields the nodes that peers have seen free, and `others` while there is none."""
        while address := self.tips.pop() if self.tips else next(others, None):
            yield address

    def strangers(self) -> Iterator[str]:
        """Addresses of nodes that are not partners: referrals first, and then at random."""
        addresses, given = self.members.addresses, set(self.own_addresses)
        draws = self._rng.sample(range(len(addresses)), min(len(addresses), 2 * self.most + 32))
        while draws:
            address = self.referred.pop() if self.referred else addresses[draws.pop()]
            contact = self.contacts.get(self._seen.get(address, ("", ""))[0])
            if address not in given and not (contact and contact.partner and not contact.silent):
                given.add(address)
                yield address

    def calls_owed(self, silent_since: float) -> list[str]:
        """The addresses of dropped partners, and of quiet peers that discovery does not list."""
        dismissed, self._dismissed = self._dismissed, []
        quiet = [c.address for c in self.contacts.values() if c.heard < silent_since]
        unlisted = [address for address in quiet if address not in self.members.listed]
        return [address for address in (*dismissed, *unlisted) if address]

    def expire(self, unlisted_since: float, listed_since: float) -> None:
        """Drops peers that have left. One that is listed but down is given much longer."""
        for contact in list(self.contacts.values()):
            listed = contact.address in self.members.listed
            if contact.silent and contact.heard < (listed_since if listed else unlisted_since):
                self._drop(contact)
        for contact in self.partners()[self.most :]:
            contact.partner = False
        self._recycle_spares()

    def clear(self) -> None:
        for contact in list(self.contacts.values()):
            self._drop(contact)
