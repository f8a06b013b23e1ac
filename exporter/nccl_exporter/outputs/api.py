"""What the node publishes, and its shape in the JSON API."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from nccl_exporter import __version__
from nccl_exporter.model.readings import Link, Series
from nccl_exporter.rounds.node import Agent
from nccl_exporter.rounds.results import Latest


@dataclass(frozen=True, slots=True)
class View:
    """The agent's knowledge, and the daemon's state around it."""

    agent: Agent
    #: Turns the agent's times into Unix times.
    wall: Callable[[float], float]
    torch_version: str = ""
    nccl_version: str = ""
    busy: bool = False
    busy_reason: str = ""
    paused: bool = False
    probing: bool = False
    stuck: int = 0
    state_problem: str = ""
    reloaded: bool = True
    changes: tuple[str, ...] = ()


def status(view: View) -> dict[str, Any]:
    agent, inventory = view.agent, view.agent.inventory
    succeeded = max(agent.tally.succeeded.values(), default=None)
    declines: dict[str, int] = {}
    for (reason, _), count in agent.tally.declines.items():
        declines[reason] = declines.get(reason, 0) + count
    return {
        "node": agent.node,
        "zone": agent.config.zone,
        "backend": inventory.backend,
        "version": __version__,
        "torch_version": view.torch_version,
        "nccl_version": view.nccl_version,
        "driver_version": inventory.driver_version,
        "status": agent.status(),
        "busy": view.busy,
        "busy_reason": view.busy_reason,
        "paused": view.paused,
        "probing": view.probing,
        "problem": inventory.problem,
        "state_problem": view.state_problem,
        "last_success": succeeded and view.wall(succeeded),
        "budget_seconds": round(agent.budget.left(agent.world.now()), 1),
        "devices": [asdict(device) for device in inventory.devices],
        "findings": [asdict(finding) for finding in agent.judge.findings],
        "changes": list(view.changes),
        "peers": [
            {
                "node": contact.node,
                "zone": contact.zone,
                "address": contact.address,
                "role": "partner" if contact.partner else "spare",
            }
            for contact in agent.roster.contacts.values()
        ],
        "known_peers": agent.roster.known(),
        "declines": declines,
    }


def link_rows(view: View) -> list[dict[str, Any]]:
    """A row for each size of each link that ends here, or one row if the link has no number."""
    results = view.agent.results
    sizes: dict[Link, list[tuple[Series, Latest]]] = {}
    latency = {}
    for series, latest in results.values.items():
        if series.quantity == "bandwidth" and latest.value is not None:
            sizes.setdefault(series.link, []).append((series, latest))
        elif series.quantity == "latency":
            latency[series.link] = latest.value
    return [
        {
            **link._asdict(),
            "size_bytes": series and series.size,
            "bandwidth_bytes_per_second": latest and latest.value,
            "expected_bandwidth_bytes_per_second": latest and latest.expected,
            "latency_seconds": latency.get(link),
            "up": state.up,
            "timestamp": state.succeeded and view.wall(state.succeeded),
            "transport": state.path.transport if state.path else "",
        }
        for link, state in results.links.items()
        for series, latest in sizes.get(link, [(None, None)])
    ]
