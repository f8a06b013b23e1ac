"""How the GPUs of a node are meant to be wired.

Links are compared with others of the same distance. A distance that followed the links' present
state would put a GPU with a broken NVLink into a class of its own, where nothing shows it up.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from nccl_exporter.hardware.nvml import Gpu

Pair = tuple[str, str]

#: NVML's topology levels; `nvidia-smi topo -m` calls the last five PIX, PXB, PHB, NODE and SYS.
PCIE_LEVELS: dict[int | None, str] = {
    0: "same_board",
    10: "pcie_switch",
    20: "pcie_switches",
    30: "host_bridge",
    40: "numa_node",
    50: "system",
}


def distances(gpus: Sequence[Gpu]) -> dict[Pair, str]:
    """The distance for each ordered pair of UUIDs."""
    switched = {gpu.model for gpu in gpus if "switch" in gpu.nvlinks}
    direct = _designed_links(gpus)
    uniform = len(set(direct.values())) == 1
    found = {}
    for a, b in combinations(gpus, 2):
        if a.model == b.model and a.model in switched:
            distance = "nvswitch"
        elif count := direct[a.uuid, b.uuid]:
            distance = "nvlink" if uniform else f"nvlink{count}"
        else:
            distance = PCIE_LEVELS.get(a.ancestors.get(b.uuid), "unknown")
        found[a.uuid, b.uuid] = found[b.uuid, a.uuid] = distance
    return found


def _designed_links(gpus: Sequence[Gpu]) -> Counter[Pair]:
    """Direct NVLinks between pairs, with those put back that seem to be broken.

    NVML does not say where a link that is down leads. But it leaves both of its ends with fewer
    links than their siblings. A GPU with no link at all is taken to have no bridge.
    """
    links: Counter[Pair] = Counter()
    for a, b in combinations(gpus, 2):
        if count := max(a.nvlinks.count(b.pci_bus_id), b.nvlinks.count(a.pci_bus_id)):
            links[a.uuid, b.uuid] = count
    lacking = {
        gpu.uuid: max(len(g.nvlinks) for g in gpus if g.model == gpu.model) - len(gpu.nvlinks)
        for gpu in gpus
        if gpu.nvlinks and "switch" not in gpu.nvlinks
    }
    short = [uuid for uuid, count in lacking.items() if count]
    for pair in sorted(combinations(short, 2), key=lambda pair: links[pair]):
        count = min(lacking[uuid] for uuid in pair)
        if count and (links[pair] or len(short) == 2):
            links[pair] += count
            for uuid in pair:
                lacking[uuid] -= count
    return links
