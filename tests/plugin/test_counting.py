"""What the plugin counts, as built for users and under the sanitizers."""

import os
import socket
from dataclasses import replace

import pytest

from nccl_exporter.jobs.counters import Link
from nccl_exporter.jobs.file_format import MAX_COMMUNICATORS, MAX_GPUS, MAX_LINKS
from tests.plugin.caller import (
    ADDRESS,
    HASH,
    ON_WIRE,
    STEP_BYTES,
    THREAD,
    WAITS_FOR_GPU,
    WAITS_FOR_RECEIVER,
    Caller,
    gpu_uuid,
)

SENT = (WAITS_FOR_GPU, WAITS_FOR_RECEIVER, ON_WIRE)


@pytest.fixture(params=[None, ADDRESS, THREAD])
def job(request, tmp_path):
    with Caller(tmp_path, request.param, env={"SLURM_JOB_ID": "4711"}) as job:
        yield job


def links(communicator):
    return {(link.rank, link.peer): link for link in communicator.links}


def counts(link):
    return replace(link, gpu_seconds=0, receiver_seconds=0, wire_seconds=0)


def test_it_counts_each_communicator_and_peer_apart(job):
    ring, pipeline = job.init(rank=1), job.init(7 << 32, nodes=2, ranks=2)
    for sequence, function in ((0, 0), (0, 1), (1, 0)):
        job.call("collective", ring, sequence, function)
    # In a tree, a rank sends to three others.
    for peer in (0, 2, 3):
        job.send(ring, operations=2, steps=5, rank=1, peer=peer)
        job.call("join")
    for is_send in (True, True, False):
        job.call("point_to_point", pipeline, 1, is_send)
    job.start(pipeline, is_send=False)

    snapshot = job.snapshot()
    assert (snapshot.slurm_job_id, snapshot.hostname) == ("4711", socket.gethostname())
    assert (snapshot.uid, snapshot.missed_events) == (os.getuid(), 0)
    first, second = snapshot.communicators
    assert (first.hash, first.rank, first.ranks, first.nodes) == (HASH, 1, 4, 2)
    assert (first.collectives, first.operations_finished, first.operations_open) == (3, 12, 0)
    assert not first.replays_graphs
    done = dict.fromkeys(
        ("sends_started", "sends_finished", "receives_started", "receives_finished"), 2
    )
    assert set(map(counts, first.links)) == {
        Link(1, peer, 10 * STEP_BYTES, 10, **done) for peer in (0, 2, 3)
    }
    assert second.links == (Link(0, 1, sends_launched=2, receives_launched=1, receives_started=1),)
    [gpu] = snapshot.gpus
    assert (gpu.uuid, gpu.sent_bytes, gpu.steps) == (gpu_uuid(0), 30 * STEP_BYTES, 30)
    assert first.gpu == second.gpu == gpu.uuid


def test_open_steps_count_in_one_phase_and_once_for_the_nic(job):
    first, second = job.init(), job.init(7 << 32)
    for peer, last_states in enumerate([(1, 1), (1, 2), (1, 3, 3, 2)], start=1):
        operation = job.start(first, peer=peer)
        for states in last_states:
            job.step(operation, *SENT[:states])
    job.step(job.start(second), *SENT)

    before, after = job.snapshot(), job.snapshot()
    passed = after.timed_seconds - before.timed_seconds

    def shares(old, new, *names):
        return [round((getattr(new, name) - getattr(old, name)) / passed) for name in names]

    old, new = (links(snapshot.communicators[0]) for snapshot in (before, after))
    phases = ("gpu_seconds", "receiver_seconds", "wire_seconds")
    assert {key: shares(old[key], new[key], *phases) for key in new} == {
        (0, 1): [1, 0, 0],
        (0, 2): [0, 1, 0],
        (0, 3): [0, 0, 1],
    }
    assert shares(before.gpus[0], after.gpus[0], "wire_seconds", "busy_seconds") == [1, 1]
    assert shares(before.communicators[0], after.communicators[0], "busy_seconds") == [1]
    assert after.gpus[0].sent_bytes == 0


def test_it_tells_a_network_that_waits_for_receivers_and_a_graphs_replays(job):
    rdma, sockets = job.init(), job.init(7 << 32, device=1)
    job.step(job.start(rdma), WAITS_FOR_GPU, WAITS_FOR_RECEIVER, WAITS_FOR_RECEIVER, ON_WIRE)
    job.step(job.start(sockets), *SENT)
    for sequence in (0, 1, 1, 1):
        job.call("collective", sockets, sequence)
    snapshot = job.snapshot()
    found = [(c.wire_trusted, c.replays_graphs, c.collectives) for c in snapshot.communicators]
    assert found == [(True, False, 0), (False, True, 4)]
    assert [gpu.wire_trusted for gpu in snapshot.gpus] == [True, False]


def test_under_pxn_the_gpu_whose_nic_carried_a_send_counts_it(job, tmp_path):
    with Caller(tmp_path) as neighbour:
        neighbour.init(7 << 32)
        foreign = neighbour.init(rank=3)
    own = [job.init(rank=device, device=device) for device in (0, 1)]
    # Each proxy carries the sends of a rank that is not its own.
    job.send(foreign, device=1, rank=3, peer=2)
    job.send(own[1], device=0, rank=1, peer=2, steps=3)
    job.call("join")
    # Another plugin's context and handles are pointers into another process.
    assert job.start(0x7F0012345678) == job.step(0x7F0012345678, *SENT) == 0
    job.call("record", 0x7F0012345678, ON_WIRE)
    job.call("stop", 0x7F0012345678)
    for context in (0x7F0012345678, 0):
        job.call("collective", context)
        job.call("finalize", context)

    snapshot = job.snapshot()
    carried = {c.gpu: [(link.rank, link.steps) for link in c.links] for c in snapshot.communicators}
    assert carried == {gpu_uuid(0): [(1, 3)], gpu_uuid(1): [(3, 8)]}
    assert [each.busy_seconds for each in (*snapshot.communicators, *snapshot.gpus)] == [0] * 4


def test_a_destroyed_communicator_frees_its_place_and_keeps_the_gpus_totals(job):
    for number in range(2 * MAX_COMMUNICATORS):
        context = job.init(number << 8, ranks=16)
        for peer in range(8):
            job.call("point_to_point", context, peer, True)
        operation = job.start(context)
        job.call("stop", job.step(operation, *SENT))
        # It is aborted with a step on the wire, whose end is reported too late.
        step = job.step(operation, *SENT)
        job.call("finalize", context)
        job.call("stop", step)
        job.call("stop", operation)
    # NCCL unloads a plugin with its last communicator.
    job.call("reload")
    job.init()

    before, after = job.snapshot(), job.snapshot()
    assert [(c.hash, c.links) for c in after.communicators] == [(HASH, ())]
    assert (after.missed_events, after.gpus[0].steps) == (0, 2 * MAX_COMMUNICATORS)
    assert after.gpus == before.gpus
    assert len(os.listdir(job.directory)) == 1


def test_past_its_limits_it_counts_what_it_misses_and_its_file_keeps_its_size(job):
    first = job.init(ranks=2 * MAX_LINKS)
    job.snapshot()
    [file] = job.directory.iterdir()
    size = file.stat().st_size, file.stat().st_blocks
    for device in range(1, MAX_GPUS + 1):
        job.init(device << 8, device=device)
    contexts = [job.init(number << 16) for number in range(1, MAX_COMMUNICATORS - MAX_GPUS + 2)]
    assert job.start(contexts[-1]) == 0
    job.call("finalize", contexts[-1])
    operations = [job.start(first, peer=peer) for peer in range(MAX_LINKS + 1)]
    assert operations.index(0) == MAX_LINKS

    snapshot = job.snapshot()
    assert (len(snapshot.gpus), len(snapshot.communicators)) == (MAX_GPUS, MAX_COMMUNICATORS)
    assert set(links(snapshot.communicators[0])) == {(0, peer) for peer in range(MAX_LINKS)}
    assert snapshot.missed_events == 3
    assert (file.stat().st_size, file.stat().st_blocks) == size
    assert job.call("mask")


def test_threads_that_come_and_go_lose_no_step(job):
    job.call("finalize", job.init())
    for thread in range(3):
        job.send(0, command="churn", rank=thread, steps=4)
    job.call("join")
    snapshot = job.snapshot()
    assert (snapshot.gpus[0].steps, snapshot.missed_events) == (3 * 300 * 4, 0)
    assert snapshot.communicators == ()


def test_at_a_high_rate_it_times_a_sample_and_still_counts_every_operation(job):
    context = job.init()
    job.send(context, command="paced", operations=10, steps=100, in_flight=1, last=3)
    # A long wait that begins between two samples shows in those that follow.
    job.step(job.start(context, peer=2), WAITS_FOR_GPU)
    before, snapshot = job.snapshot(), job.snapshot()
    old, new = links(before.communicators[0]), links(snapshot.communicators[0])
    waited = new[0, 2].gpu_seconds - old[0, 2].gpu_seconds
    assert waited == pytest.approx(snapshot.timed_seconds - before.timed_seconds, rel=0.3)
    link = new[0, 1]
    assert link.wire_seconds == old[0, 1].wire_seconds > 0
    assert link.sends_finished == 3000
    assert 0 < link.steps < 300_000
    assert link.sent_bytes == link.steps * STEP_BYTES
    assert snapshot.timed_seconds < snapshot.written_at - snapshot.started_at - 0.5
