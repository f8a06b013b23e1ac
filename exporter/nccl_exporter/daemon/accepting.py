"""Carries out `accept` on this node."""

import structlog

from nccl_exporter.daemon.local_node import LocalNode
from nccl_exporter.peers.questions import Accept
from nccl_exporter.rounds.accepting import accept, undo

log = structlog.get_logger()


async def carry_out(node: LocalNode, request: Accept) -> str:
    """Returns what was done, in words. Raises UsageError."""
    act = undo if request.undo else accept
    acceptance = act(node.agent, request.device, request.peer, request.reason)
    name, part = node.agent.node, acceptance.finding.part
    event = "acceptance undone" if request.undo else "accepted"
    log.warning(event, part=str(part), note=request.reason)
    await node.save()
    what = name if part.component == "node" else f"{name} {part}"
    if request.undo:
        done = f"{what} is no longer accepted, and is judged like any other from its next reading."
    else:
        done = f"Accepted {what} as it is now. A further drop is a new finding."
    problem = node.state.problem
    return (
        f"{done} This will not survive a restart; the state file: {problem}." if problem else done
    )
