"""Which RDMA ports NCCL takes for each GPU, when the machine is as it was built.

NCCL takes the fastest active ports, and of those the nearest. A port that is down or has trained
low must not drop out for that, so each counts with the best rate that its model has shown.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import inf
from statistics import median_low
from typing import NamedTuple

from nccl_exporter.hardware import pci
from nccl_exporter.hardware.layout import Layout, Place
from nccl_exporter.model.checks import Nic

#: The ports of one adapter, which NCCL fuses.
Card = tuple[Nic, ...]


class Rails(NamedTuple):
    #: The ports of each GPU that has some of its own on its PCIe switch, by the GPU's index.
    of_gpu: dict[int, tuple[str, ...]]
    #: The ports that NCCL would take, and that have had a link or should have one.
    cabled: list[Nic]


def find_rails(layout: Layout, linked: Mapping[str, float]) -> Rails:
    """`linked` has the ports that have had a link, each with its best rate in Gb/s, or 0."""
    cards = _cards(_one_network(layout.ports, linked))
    rates = _design_rates(cards, linked)
    #: The GPUs that have the same cards to choose from, and whether these are on their switch.
    groups: defaultdict[tuple[tuple[Card, ...], bool], list[int]] = defaultdict(list)
    for index, gpu in (layout.gpus or {0: Place()}).items():
        groups[_best(gpu, cards, layout, rates)].append(index)
    # GPUs that have no card of their own are no measure of how many a GPU should have.
    per_gpu = {key: _links(key[0], linked) / len(gpus) for key, gpus in groups.items()}
    enough = max([1, *(count for (_, on_switch), count in per_gpu.items() if on_switch)])
    of_gpu = {}
    chosen: set[Nic] = set()
    for (own, on_switch), gpus in groups.items():
        # Where the GPUs have their full share of links, the ports without one are spares.
        if per_gpu[own, on_switch] >= enough:
            own = _cards(nic for card in own for nic in card if nic.name in linked)
        if on_switch and len(own) >= len(gpus):
            for index in gpus:
                share = _share(index, len(gpus), len(own))
                of_gpu[index] = tuple(nic.name for n in share for nic in own[n])
        if on_switch or not _is_ordinary_network(own, layout):
            chosen.update(*own)
    return Rails(of_gpu, _cabled(_cards(chosen), linked))


def _one_network(ports: Collection[Nic], linked: Mapping[str, float]) -> list[Nic]:
    """NCCL cannot mix link layers, so a job takes the one that carries most."""
    layers = [nic.link_layer for nic in ports]

    def weight(layer: str) -> tuple[float, int]:
        total = sum(linked.get(nic.name, 0) for nic in ports if nic.link_layer == layer)
        return total, layers.count(layer)

    best = max(dict.fromkeys(layers), key=weight, default="")
    return [nic for nic in ports if nic.link_layer == best]


def _cards(ports: Iterable[Nic]) -> tuple[Card, ...]:
    """Returns the ports by their adapter, in bus order."""
    cards: defaultdict[str, list[Nic]] = defaultdict(list)
    for nic in sorted(ports, key=lambda nic: (nic.pci_address, nic.name)):
        cards[pci.slot(nic.pci_address) or nic.name].append(nic)
    return tuple(map(tuple, cards.values()))


def _links(cards: Iterable[Card], linked: Mapping[str, float]) -> int:
    return sum(nic.name in linked for card in cards for nic in card)


def _design_rates(cards: Sequence[Card], linked: Mapping[str, float]) -> Counter[str]:
    """The bytes a second that the best card of each model carries."""
    rates: Counter[str] = Counter()
    for card in cards:
        rate = round(sum(linked.get(nic.name, 0) for nic in card) * 1e9 / 8)
        rates[card[0].model] = max(rates[card[0].model], rate)
    return rates


def _best(
    gpu: Place, cards: Sequence[Card], layout: Layout, rates: Counter[str]
) -> tuple[tuple[Card, ...], bool]:
    """Returns a GPU's best cards, as ncclTopoGetLocal does, and whether they are on its switch."""

    def merit(card: Card) -> tuple[float, float]:
        place = layout.ports[card[0]]
        rate = min(rates[card[0].model], place.rate or inf)
        shared = (level for level, bridge in enumerate(gpu.bridges) if bridge in place.bridges)
        return rate, -next(shared, inf)

    best = max(map(merit, cards), default=(0, -inf))
    return tuple(card for card in cards if merit(card) == best), best[1] > -inf


def _share(index: int, gpus: int, nics: int) -> list[int]:
    """Which of a switch's NICs the GPU of that index takes, as in ncclTopoGetLocalNet."""
    first = index % gpus
    if nics.bit_count() == 1:
        first = int(f"{first:0{nics.bit_length() - 1}b}"[::-1], 2)
    return sorted(n % nics for n in range(first, first + -(-nics // gpus)))


def _is_ordinary_network(cards: Sequence[Card], layout: Layout) -> bool:
    """Whether this is the node's only network card, which like many can also do RoCE."""
    return layout.cards == len(cards) == 1 and cards[0][0].link_layer == "Ethernet"


def _cabled(cards: Sequence[Card], linked: Mapping[str, float]) -> list[Nic]:
    """A port that has never had a link has lost its cable if most cards of its model have more."""
    found = []
    for card in cards:
        like = [other for other in cards if other[0].model == card[0].model]
        usual = median_low(_links([other], linked) for other in like)
        # Of two ports without a link, the one that other cards use is the one that is missed.
        in_use = Counter(n for other in like for n, nic in enumerate(other) if nic.name in linked)
        order = sorted(range(len(card)), key=lambda n: (card[n].name not in linked, -in_use[n]))
        found += [card[n] for n in sorted(order[: max(usual, _links([card], linked))])]
    return found
