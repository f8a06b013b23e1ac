"""Finds this node's zone: in the config, in a label of its Kubernetes Node, or in Slurm."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import structlog

from nccl_exporter.errors import UserError
from nccl_exporter.hardware import slurm
from nccl_exporter.hardware.kubernetes_api import SERVICE_ACCOUNT, call
from nccl_exporter.model.hardware import MOST_TIERS

#: The first that a Node has counts. A platform's own labels are there from boot, so they come
#: before those of an add-on that may not have reached every node.
LABELS = (
    "cloud.google.com/gce-topology-subblock",
    # The highest layer that an instance type has is its nearest switch.
    "topology.k8s.aws/network-node-layer-4",
    "topology.k8s.aws/network-node-layer-3",
    "oci.oraclecloud.com/rdma.local_block_id",
    "ib.coreweave.cloud/leafgroup",
    "ib/torset",
    "fabric.topograph.run/tier-0",
    "network.topology.nvidia.com/leaf",
    # These are wider than a leaf switch.
    "cloud.google.com/gce-topology-block",
    "topology.k8s.aws/network-node-layer-2",
    "topology.k8s.aws/network-node-layer-1",
)
#: An NVLink domain is usually a rack, but says nothing of the network, so even Slurm comes first.
CLIQUE = "nvidia.com/gpu.clique"
#: These labels' values repeat across a cluster, so the zone's name starts with the wider ones.
_WITHIN = {
    "ib.coreweave.cloud/leafgroup": ("ib.coreweave.cloud/fabric", "ib.coreweave.cloud/superpod"),
    "ib.coreweave.cloud/superpod": ("ib.coreweave.cloud/fabric",),
    "ib/torset": ("agentpool",),
}
#: The labels that name one platform's tiers, the nearest first.
_TIERS = (
    ("cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"),
    tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (4, 3, 2, 1)),
    ("oci.oraclecloud.com/rdma.local_block_id", "oci.oraclecloud.com/rdma.network_block_id"),
    ("ib.coreweave.cloud/leafgroup", "ib.coreweave.cloud/superpod"),
    tuple(f"fabric.topograph.run/tier-{tier}" for tier in range(MOST_TIERS)),
    tuple(f"network.topology.nvidia.com/{tier}" for tier in ("leaf", "spine", "core")),
)
_PLACEHOLDERS = ("no-imds-data", "00000000-0000-0000-0000-000000000000")
#: Seconds between searches. While there is no zone, the pause doubles from the first to the second.
SOON, SELDOM = 60.0, 3600.0

log = structlog.get_logger()


class Zone(NamedTuple):
    name: str = ""
    #: "config", "label NAME" or "slurm". It is empty where there is no zone.
    source: str = ""
    #: The switches of the higher tiers, the nearest first.
    above: tuple[str, ...] = ()

    @classmethod
    def of(cls, switches: Sequence[str], source: str) -> "Zone":
        names = tuple(dict.fromkeys(switches))[:MOST_TIERS]
        return cls(names[0], source, names[1:]) if names else cls()

    @property
    def switches(self) -> tuple[str, ...]:
        return (self.name, *self.above) if self.name else ()


class ZoneReader:
    """`zone` is the last one found, also by an earlier run. It stays for as long as reads fail."""

    def __init__(
        self,
        node: str,
        zone: Zone | None = None,
        account: Path = SERVICE_ACCOUNT,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.zone = zone or Zone()
        self._node, self._account, self._clock = node, account, clock
        self._logged = Zone()
        self._missing: str | None = None
        self._due, self._pause = clock(), SOON

    async def read(self, given: Sequence[str] = (), label: str | None = None) -> Zone:
        """Takes the config's `zone` and `kubernetes.zone_label`. Never raises."""
        if given and not label:
            self.zone = Zone.of(given, "config")
        elif self.zone.source == "config":
            self.zone = Zone()
        if given or label:
            self._due = self._clock()
        if label:
            await self._read_label(label, given)
        elif not given and self._clock() >= self._due:
            await self._search()
        if self.zone != self._logged:
            self._logged = self.zone
            log.info("zone", zone=self.zone.name, source=self.zone.source)
        return self.zone

    async def _labels(self) -> dict[str, str]:
        node = await call(self._account, "GET", f"/api/v1/nodes/{quote(self._node, safe='')}")
        return dict(node.get("metadata", {}).get("labels", {}))

    async def _read_label(self, label: str, given: Sequence[str]) -> None:
        """A node without the label has no zone, and still probes."""
        try:
            labels = await self._labels()
        except UserError as error:
            log.warning("cannot read the zone label", cause=f"kubernetes.zone_label: {error}")
            if given and not self.zone.name:
                self.zone = Zone.of(given, "config")
            return
        if label not in labels and label != self._missing:
            log.warning("the node lacks the zone label", node=self._node, label=label)
        self._missing = None if label in labels else label
        self.zone = (
            Zone(labels[label], f"label {label}", _above(labels, label))
            if labels.get(label)
            else Zone()
        )

    async def _search(self) -> None:
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and (self._account / "token").exists()
        try:
            labels = await self._labels() if in_pod else {}
            zone = _from_labels(labels, LABELS)
            if not zone and (switches := await slurm.read_switches(self._node)):
                zone = Zone.of(switches, "slurm")
            self.zone = zone or _from_labels(labels, [CLIQUE]) or Zone()
        except UserError as error:
            # Nobody asked for this search, so its failure is no warning.
            log.debug("cannot look for the zone", cause=str(error))
        self._due = self._clock() + (SELDOM if self.zone.name else self._pause)
        self._pause = min(SELDOM, 2 * self._pause)


def _from_labels(labels: Mapping[str, str], wanted: Iterable[str]) -> Zone | None:
    for label in wanted:
        if name := _name(labels, label):
            return Zone.of((name, *_above(labels, label)), f"label {label}")
    return None


def _name(labels: Mapping[str, str], label: str) -> str:
    if not labels.get(label) or labels[label].startswith(_PLACEHOLDERS):
        return ""
    return "/".join(filter(None, (labels.get(name) for name in (*_WITHIN.get(label, ()), label))))


def _above(labels: Mapping[str, str], label: str) -> tuple[str, ...]:
    wider = (each for tiers in _TIERS if label in tiers for each in tiers[tiers.index(label) + 1 :])
    return tuple(filter(None, (_name(labels, each) for each in wider)))
