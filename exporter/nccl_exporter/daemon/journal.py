"""The log's lines about sessions, findings and equipment, and the recent sessions for /logs."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import structlog

from nccl_exporter.daemon.clock import Clock
from nccl_exporter.model.findings import Finding
from nccl_exporter.model.sessions import Outcome, Plan, Software
from nccl_exporter.outputs.findings import published
from nccl_exporter.state.schema import StoredEquipment

_SESSIONS = 50
_OUTPUT = 8000
_VERBOSE_OUTPUT = 200_000
_CHANGES = 8
_SOFTWARE = ("driver", "NCCL", "torch")
_RECENT_CHANGE = 30 * 86400
#: Seconds between two warnings that say the same.
_QUIET = 60.0
_FACTS = ("since", "cause", "action", "evidence")

log = structlog.get_logger()


class Journal:
    def __init__(self, node: str, clock: Clock, equipment: StoredEquipment) -> None:
        self.sessions: deque[dict[str, Any]] = deque(maxlen=_SESSIONS)
        self.equipment = equipment
        #: How many callers want the workers' whole output, also of sessions that go well.
        self.verbose = 0
        self.on_outcome: Callable[[Outcome], None] = lambda _: None
        self._node, self._clock = node, clock
        self._findings: tuple[Finding, ...] = ()
        self._warned: dict[tuple[object, ...], float] = {}

    def session(self, plan: Plan, outcome: Outcome) -> None:
        self.on_outcome(outcome)
        devices = plan.devices_of(self._node)
        probes = [probe.name for probe in plan.probes]
        fields = {
            "scope": plan.scope,
            "peer_node": next((r.node for r in plan.ranks if r.node != self._node), ""),
            "backend": plan.backend,
            "result": outcome.result,
            "seconds": round(outcome.seconds, 3),
            "readings": sum(m.stands_in or not m.pilot for m in outcome.measurements),
        }
        trouble = {"error": outcome.error, "log": outcome.log[-_OUTPUT:]}
        time = self._clock.wall(self._clock.now())
        self.sessions.appendleft(
            {"time": time, **fields, "devices": devices, "probes": probes, **trouble}
        )
        if self.verbose:
            self.sessions[0]["log"] = outcome.log[:_VERBOSE_OUTPUT]
        fields |= {"devices": ",".join(devices), "probes": ",".join(probes)}
        if outcome.result in ("success", "preempted"):
            log.info("session", **fields)
        else:
            log.warning("session", **fields, **trouble)

    def findings(self, findings: tuple[Finding, ...]) -> bool:
        """Logs the findings that came, went or changed their cause. Returns whether any did."""
        causes = {finding: finding.cause for finding in self._findings}
        raised = [finding for finding in findings if causes.get(finding) != finding.cause]
        cleared = [finding for finding in self._findings if finding not in findings]
        self._findings = findings
        for finding in raised:
            changes = "; ".join(self.recent_changes())
            after = {"after": changes} if changes else {}
            shown = published(finding, self._clock.offset)
            facts = {name: getattr(shown, name) for name in _FACTS}
            log.warning("finding", **_labels(finding), **facts, **after)
        for finding in cleared:
            log.info("finding cleared", **_labels(finding))
        return bool(raised or cleared)

    def note_equipment(self, facts: Mapping[str, str]) -> None:
        """Stores the facts, and logs those that changed. An empty one is not known just now."""
        known = self.equipment
        for name, value in facts.items():
            before = known.facts.get(name)
            if value and before and before != value:
                log.warning("equipment changed", what=name, before=before, now=value)
                change = f"{name} changed from {before} to {value}"
                known.changes = [*known.changes, (self._clock.now(), change)][-_CHANGES:]
            if value:
                known.facts[name] = value

    def software(self) -> Software:
        known, since = self.equipment, self._clock.now() - _RECENT_CHANGE
        name = " ".join(known.facts.get(part, "") for part in _SOFTWARE)
        changes = [
            each for each in known.changes if each[1].startswith(_SOFTWARE) and each[0] > since
        ]
        return Software(name, *changes[-1]) if changes else Software(name)

    def recent_changes(self) -> Iterable[str]:
        now = self._clock.now()
        for time, change in self.equipment.changes:
            if now - time < _RECENT_CHANGE:
                yield f"{change} {(now - time) / 3600:.1f} h ago"

    def warn(self, event: str, **fields: object) -> None:
        now = self._clock.now()
        self._warned = {key: time for key, time in self._warned.items() if now - time < _QUIET}
        key = (event, fields.get("reason"), fields.get("role"), fields.get("peer"))
        if key not in self._warned and len(self._warned) < 100:
            self._warned[key] = now
            write = log.error if fields.get("reason") == "duplicate_name" else log.warning
            write(event, **fields)


def _labels(finding: Finding) -> dict[str, str]:
    names = ("component", "reason", "device", "nic", "peer_node", "peer_device")
    return {name: value for name in names if (value := getattr(finding, name))}
