"""Reads this node's zone from a label of its Kubernetes Node."""

from pathlib import Path
from urllib.parse import quote

import structlog

from nccl_exporter.errors import UserError
from nccl_exporter.hardware.kubernetes_api import SERVICE_ACCOUNT, ApiError, call

log = structlog.get_logger()


class ZoneReader:
    def __init__(self, node: str, account: Path = SERVICE_ACCOUNT) -> None:
        self._node, self._account = node, account
        self._path = f"/api/v1/nodes/{quote(node, safe='')}"
        self._missing: str | None = None

    async def read(self, label: str) -> str:
        """The label's value. A node without the label has no zone, and still probes."""
        try:
            node = await call(self._account, "GET", self._path)
        except ApiError as error:
            raise UserError(f"kubernetes.zone_label: {error}") from None
        labels = node.get("metadata", {}).get("labels", {})
        if label not in labels and label != self._missing:
            log.warning("the node lacks the zone label", node=self._node, label=label)
        self._missing = None if label in labels else label
        return str(labels.get(label, ""))
