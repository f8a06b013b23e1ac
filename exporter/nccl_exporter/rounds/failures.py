"""Decides whether a failed session counts against the hardware, or is this exporter's problem."""

from collections.abc import Collection, Mapping

from nccl_exporter.diagnosis.log import FAILED, Reading, Symptom
from nccl_exporter.diagnosis.readings import broken, key_of, working
from nccl_exporter.diagnosis.setup import Proof
from nccl_exporter.model.readings import Link, Series
from nccl_exporter.model.sessions import BROKEN, Outcome, Plan
from nccl_exporter.peers.messages import SessionReport
from nccl_exporter.rounds.agent import Agent


def stalled_rails(reports: Collection[SessionReport]) -> set[str]:
    """The rails that held a pair session up, as far as either node could tell."""
    return {device for each in reports for device in each.stalled}


def _last_failing(agent: Agent, plan: Plan) -> set[str]:
    """Returns the rails that last failed beside working ones, on this node or the peer."""
    log = agent.diagnosis.evidence.log
    both = (*log.of(agent.node, False), *log.of(plan.peer_of(agent.node), False))
    entries = [entry for entry in both if entry.session.via == plan.via]
    for _, session in sorted(entries, key=lambda entry: -entry.time):
        failed = {each.first_device for each in session.readings if each.loss == FAILED}
        if 0 < len(failed) < len(session.readings):
            return failed
    return set()


def failed_ways(
    agent: Agent,
    plan: Plan,
    outcome: Outcome,
    reports: Collection[SessionReport],
    links: Mapping[Link, str],
) -> list[Reading]:
    """Returns a reading for each way that failed. `links` were to be measured, each by a probe."""
    setup, diagnosis, now = agent.setup, agent.diagnosis, agent.runtime.now()
    scope, devices, probe = plan.scope, plan.devices_of(agent.node), plan.probes[0].name
    proofs = [Proof(each.setup, each.setup_worked, each.works_beside) for each in reports]
    setup.learn(scope, proofs)
    cuda: list[Reading] = []
    if outcome.result not in BROKEN:
        cuda = [
            working(("cuda", d, ""), plan.repeats) for d in diagnosis.cuda_doubts() if d in devices
        ]
    elif outcome.failed_devices and setup.any_device_works():
        symptom = Symptom("unreachable", probe=probe)
        cuda = [broken(("cuda", device, ""), symptom) for device in outcome.failed_devices]
    if cuda:
        diagnosis.record(
            f"{plan.session} {agent.node}",
            diagnosis.site,
            cuda,
            diagnosis.pause(True, now),
            now,
        )
    # Between a node's own rails, `loopback` decides what a failure means.
    if cuda or outcome.result not in BROKEN or plan.via == "nic":
        return []
    hang = any(each.result == "timeout" for each in reports)
    # Where small messages pass, the set-up has worked.
    networks = outcome.small_messages_passed or any(each.network_error for each in reports)
    shown = networks or all(setup.holds(scope, proof, hang) for proof in proofs)
    counts = shown and all(each.suspect_links for each in reports)
    measured = {reading.series.link for reading in outcome.measurements}
    failed = {link: name for link, name in links.items() if link not in measured}
    cause = "mtu" if outcome.small_messages_passed and not plan.via else ""
    readings = {
        (key := key_of(Series("bandwidth", "", *link[:4], via=link.via))): broken(
            key, Symptom("unreachable", probe=name, cause=cause)
        )
        for link, name in failed.items()
    }
    if len(plan.ranks) > 2 and not outcome.failed_devices and (counts or not plan.via):
        # A larger group is retried in parts. But a failure that does not come back must count too.
        stalled = stalled_rails(reports)
        rails = stalled or _last_failing(agent, plan) & {*devices} or {*devices}
        on_rails = [each for key, each in readings.items() if {*key[1:]} <= rails]
        # With no repeat behind it, a reading gives way to any failure that a retry shows.
        return [
            each._replace(repeats=int(bool(stalled)))
            for each in on_rails
            if counts and plan.spans_nodes
        ]
    setup.note_failure(scope, devices)
    # Neither a partner's own trouble nor a worker that was killed is a problem of this set-up.
    own = outcome.failed_devices or all(each.suspect_links for each in reports)
    if not counts and own and not setup.holds(scope, setup.proof(scope, devices), hang):
        setup.problems.setdefault(scope, ("sessions_fail", outcome.error))
    return list(readings.values()) if counts else []
