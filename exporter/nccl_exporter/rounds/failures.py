"""Decides whether a failed session counts against the hardware, or is this exporter's problem."""

from collections.abc import Collection, Mapping

from nccl_exporter.diagnosis.setup import Proof
from nccl_exporter.model.readings import Link
from nccl_exporter.model.sessions import BROKEN, Outcome, Plan
from nccl_exporter.peers.messages import SessionReport
from nccl_exporter.rounds.agent import Agent


def stalled_rails(reports: Collection[SessionReport]) -> set[str]:
    """The rails that held a pair session up, as far as either node could tell."""
    return {device for each in reports for device in each.stalled}


def attribute_failure(
    agent: Agent,
    plan: Plan,
    outcome: Outcome,
    reports: Collection[SessionReport],
    links: Mapping[Link, str],
) -> None:
    """`links` are those that the session was to measure, each with its probe."""
    setup, diagnosis, now = agent.setup, agent.diagnosis, agent.runtime.now()
    scope, devices, probe = plan.scope, plan.devices_of(agent.node), plan.probes[0].name
    proofs = [Proof(each.setup, each.setup_worked, each.works_beside) for each in reports]
    setup.learn(scope, proofs)
    if outcome.result not in BROKEN:
        diagnosis.observe_devices(devices * plan.repeats, False, probe, now)
        return
    if outcome.failed_devices and setup.any_device_works():
        diagnosis.observe_devices(outcome.failed_devices, True, probe, now)
        return
    hang = any(each.result == "timeout" for each in reports)
    # Where small messages pass, the set-up has worked.
    networks = outcome.small_messages_passed or any(each.network_error for each in reports)
    shown = networks or all(setup.holds(scope, proof, hang) for proof in proofs)
    counts = shown and all(each.suspect_links for each in reports)
    measured = {reading.series.link for reading in outcome.measurements}
    failed = {link: name for link, name in links.items() if link not in measured}
    cause = "mtu" if outcome.small_messages_passed else ""
    # A larger group is retried in parts. But a failure that does not come back must count too.
    if len(plan.ranks) > 2 and not outcome.failed_devices:
        if counts and (stalled := stalled_rails(reports)):
            diagnosis.observe_failure(
                {k: v for k, v in failed.items() if {k.src_device, k.dst_device} <= stalled},
                now,
                cause,
            )
        elif counts and scope == "pair" and failed:
            diagnosis.observe_group_failure(plan.peer_of(agent.node), now)
        return
    setup.note_failure(scope, devices)
    if counts:
        diagnosis.observe_failure(failed, now, cause)
        return
    peer = plan.peer_of(agent.node)
    diagnosis.drop(lambda s: s.peer == peer and s.end.reason == "unreachable" and not s.confirmed)
    # Neither a partner's own trouble nor a worker that was killed is a problem of this set-up.
    own = outcome.failed_devices or all(each.suspect_links for each in reports)
    if own and not setup.holds(scope, setup.proof(scope, devices), hang):
        setup.problems.setdefault(scope, ("sessions_fail", outcome.error))
