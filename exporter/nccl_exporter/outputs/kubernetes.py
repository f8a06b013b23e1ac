"""Publishes findings on this node's Kubernetes Node, as a condition, a label and Events."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import structlog

from nccl_exporter.config.schema import Kubernetes
from nccl_exporter.hardware.kubernetes_api import SERVICE_ACCOUNT, ApiError, call
from nccl_exporter.model.causes import UNKNOWN
from nccl_exporter.model.findings import Finding, Status
from nccl_exporter.model.rates import against
from nccl_exporter.model.status import NodeStatus

#: The chart's admission policy lets the pod write this condition and this label, and no other.
CONDITION = "NCCLDegraded"
LABEL = "nccl-exporter/status"
HEARTBEAT = 300.0
#: The wait after a failure, which doubles up to `HEARTBEAT` while failures go on.
RETRY = 30.0
#: A broken switch can yield a finding per link; the API server gets them a few at a time.
EVENTS_PER_CALL = 5
MESSAGE_LIMIT = 1024

log = structlog.get_logger()


class NodeReporter:
    """Writes what the settings ask for. It leaves the Node's spec alone, so it cannot cordon."""

    def __init__(
        self,
        node: str,
        settings: Kubernetes,
        account: Path = SERVICE_ACCOUNT,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._node = node
        self._settings = settings
        self._account = account
        self._clock = clock
        self._path = f"/api/v1/nodes/{quote(node, safe='')}"
        self._written: tuple[Status, dict[Finding, str]] | None = None
        self._heartbeat_at = 0.0
        self._label: Status | None = None
        self._relabel_at = 0.0
        #: The findings that have had their Event, each with the cause that it named.
        self._announced: dict[Finding, str] = {}
        self._retry_at: dict[str, float] = {}
        self._waits: dict[str, float] = {}
        self._lock = asyncio.Lock()

    async def publish(self, node: NodeStatus) -> None:
        """Writes what has changed. A failure is logged, and tried again by a later call."""
        async with self._lock:
            for key, wanted, write in (
                ("node_condition", self._settings.node_condition, self._write_condition),
                ("node_label", self._settings.node_label, self._write_label),
                ("events", self._settings.events, self._write_events),
            ):
                if not wanted or self._clock() < self._retry_at.get(key, float("-inf")):
                    continue
                try:
                    await write(node)
                except ApiError as error:
                    log.warning("cannot publish to Kubernetes", setting=key, error=str(error))
                    wait = self._waits.get(key, RETRY)
                    self._retry_at[key] = self._clock() + _spread(wait)
                    self._waits[key] = min(2 * wait, HEARTBEAT)
                else:
                    self._waits.pop(key, None)

    async def _write_condition(self, node: NodeStatus) -> None:
        own = [finding for finding in node.findings if finding.names_node]
        state = (node.status, {finding: finding.cause for finding in own})
        if state == self._written and self._clock() < self._heartbeat_at:
            return
        # A write that times out may still have landed, so nothing is known until one succeeds.
        self._written = None
        now = _now()
        condition = _condition(node.status, own)
        condition |= {"lastHeartbeatTime": now, "lastTransitionTime": now}
        # Remediation tools wait for a condition to be old enough; a restart must not reset that.
        stored = await call(self._account, "GET", self._path)
        for old in stored.get("status", {}).get("conditions", ()):
            if (old["type"], old["status"]) == (CONDITION, condition["status"]):
                condition["lastTransitionTime"] = old.get("lastTransitionTime") or now
        patch = {"status": {"conditions": [condition]}}
        await call(self._account, "PATCH", f"{self._path}/status", patch)
        self._written = state
        self._heartbeat_at = self._clock() + _spread(HEARTBEAT)

    async def _write_label(self, node: NodeStatus) -> None:
        if node.status == self._label and self._clock() < self._relabel_at:
            return
        self._label = None
        # The status takes labels too, and the right to patch the Node itself would allow a cordon.
        patch = {"metadata": {"labels": {LABEL: node.status}}}
        await call(self._account, "PATCH", f"{self._path}/status", patch)
        self._label = node.status
        self._relabel_at = self._clock() + _spread(HEARTBEAT)

    async def _write_events(self, node: NodeStatus) -> None:
        standing = sorted(node.findings, key=lambda finding: not finding.names_node)
        changed = [finding for finding in standing if self._is_news(finding)]
        changed += [finding for finding in self._announced if finding not in standing]
        for finding in changed[:EVENTS_PER_CALL]:
            event = self._event(finding, cleared=finding not in standing)
            await call(self._account, "POST", "/api/v1/namespaces/default/events", event)
            if finding in standing:
                self._announced[finding] = finding.cause
            else:
                del self._announced[finding]

    def _is_news(self, finding: Finding) -> bool:
        """Whether it has had no Event, or none with the cause that is now known."""
        announced = self._announced.get(finding)
        return announced is None or finding.cause not in (announced, UNKNOWN)

    def _event(self, finding: Finding, cleared: bool) -> dict[str, Any]:
        # A tool that acts on the reason must tell a culprit from a node that only saw a fault.
        part = "Node" if finding.names_node else finding.component.capitalize()
        kind, reason, message = "Warning", f"NCCL{part}Degraded", _describe(finding)
        if cleared:
            kind, reason, message = (
                "Normal",
                f"NCCL{part}Recovered",
                f"Cleared: {_headline(finding)}",
            )
        elif finding in self._announced:
            # Tools page on warnings, and this is still the same fault.
            kind, reason = "Normal", "NCCLCauseFound"
        now = _now()
        return {
            "metadata": {"generateName": "nccl-exporter-"},
            # The kubelet's Events give the name as the UID, and `kubectl describe` finds those.
            "involvedObject": {"kind": "Node", "name": self._node, "uid": self._node},
            "type": kind,
            "reason": reason,
            "message": _clip(message),
            "source": {"component": "nccl-exporter", "host": self._node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }


def _condition(status: Status, own: Sequence[Finding]) -> dict[str, str]:
    if own:
        value, message = "True", _clip("; ".join(map(_describe, own)))
        reason = own[0].reason.title().replace("_", "")
    elif status == "healthy":
        value, reason, message = "False", "Healthy", "No finding names this node."
    else:
        value, reason = "Unknown", "NoEvidence"
        message = "Too few fresh results to judge this node."
    return {"type": CONDITION, "status": value, "reason": reason, "message": message}


def _headline(finding: Finding) -> str:
    here = "/".join(filter(None, (finding.node, finding.device)))
    there = "/".join(filter(None, (finding.peer_node, finding.peer_device)))
    name = {
        "link": f"{there} -> {here}",
        "nic": f"{finding.node}/{finding.nic or finding.device}",
        "switch": "/".join(filter(None, (finding.zone, finding.device))),
        "zone": finding.zone,
        "nvlink_domain": finding.zone,
        "fleet": "",
    }.get(finding.component, here)
    return f"{finding.component} {name}".rstrip() + f": {finding.reason.replace('_', ' ')}"


def _describe(finding: Finding) -> str:
    """Puts the long evidence last, where clipping takes least."""
    text = _headline(finding)
    if finding.measured is not None and finding.expected is not None:
        text += f" ({against(finding.measured, finding.expected, finding.reason)})"
    if finding.cause:
        text += f". Cause: {finding.cause}. Action: {finding.action}"
    return f"{text}. {finding.evidence}" if finding.evidence else text


def _clip(message: str) -> str:
    return message if len(message) <= MESSAGE_LIMIT else message[: MESSAGE_LIMIT - 3] + "..."


def _spread(seconds: float) -> float:
    """Keeps the pods of one rollout from calling the API server in step."""
    return seconds * random.uniform(0.8, 1.0)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
