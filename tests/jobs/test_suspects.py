"""The daemons' own code on simulated jobs: who is named, how soon, and that nobody else is."""

from itertools import cycle, pairwise
from math import inf

import pytest

from nccl_exporter.jobs.neighbours import MOST_LOOKUPS, MOST_NEIGHBOURS
from tests.simulation.job_traffic import RATE, Fleet, Job

ONSET, LIMIT = 40, 60
SHAPES = [(2, 2), (3, 1), (3, 2), (4, 8), (18, 1)]
each_shape = pytest.mark.parametrize(("nodes", "gpus"), SHAPES)


def broken(fault, nodes=3, gpus=2, step=None, seconds=80, **options):
    """Returns a fleet that has watched a job in which `fault` sets in, and when that was."""
    job = Job("7", range(nodes), range(gpus), **options)
    step = step(job) if step else job.step
    onset = job.repeat(ONSET, step)
    fault(job)
    job.repeat(onset + seconds, step)
    return Fleet(nodes, job, gpus=gpus).run(onset + seconds), onset


def assert_names(fleet, onset, *suspect):
    assert list(fleet.named) == [("7", *suspect)]
    assert 0 < fleet.named["7", *suspect] - onset < LIMIT
    (standing,) = fleet.standing()
    return standing


def halve(node, gpu, *sides):
    def fault(job):
        for side in sides:
            getattr(job, f"{side}_rates")[node, gpu] = RATE / 2

    return fault


def pipeline(job):
    """Each node is a stage. Its GPUs share a communicator, and so do a rail's across stages."""
    nodes = sorted({node for node, _ in job.places})
    gpus = len(job.places) // len(nodes)
    within = [job.group(range(node * gpus, (node + 1) * gpus)) for node in nodes]
    rails = [job.group(range(gpu, len(job.places), gpus)) for gpu in range(gpus)]

    def step():
        for stage, following in pairwise([*nodes, None]):
            job.compute(0.3, job.groups[within[stage]])
            job.all_reduce(within[stage], 1e9)
            for rail in rails if following else ():
                job.send(rail, stage, following, 2e9)
        for rail in rails:
            job.all_reduce(rail, 10e9)

    return step


@each_shape
@pytest.mark.parametrize("sides", [("send",), ("send", "receive")], ids="+".join)
def test_a_nic_at_half_speed_is_named_with_its_rate(nodes, gpus, sides):
    # Between two nodes, a link that is slow both ways has no end to prefer.
    node = 0 if nodes == 2 and sides[1:] else 1
    fleet, onset = broken(halve(node, gpus - 1, *sides), nodes, gpus, noise=0.01)
    suspect = assert_names(fleet, onset, f"node-{node}", f"gpu{gpus - 1}", "slow_link")
    assert suspect.measured == pytest.approx(RATE / 2, rel=0.05)
    assert suspect.expected == pytest.approx(RATE, rel=0.05)
    assert (suspect.nic, suspect.rank) == (f"mlx5_{gpus - 1}:1", (node + 1) * gpus - 1)
    assert ("may be the cause too" in suspect.evidence) == (nodes == 2 or not sides[1:])
    assert fleet.nodes[suspect.node].records.unprobed == {suspect.device}


@each_shape
def test_a_late_rank_is_named(nodes, gpus):
    fleet, onset = broken(lambda job: job.late.update({gpus: 0.4}), nodes, gpus)
    assert assert_names(fleet, onset, "node-1", "gpu0", "late").rank == gpus
    assert not fleet.nodes["node-1"].records.unprobed


@each_shape
@pytest.mark.parametrize("step", [None, pipeline], ids=["ring", "pipeline"])
@pytest.mark.parametrize("fate", ["never launches", "is stopped"])
def test_a_stalled_rank_is_named_and_none_of_those_who_wait(nodes, gpus, step, fate):
    def fault(job):
        if fate == "is stopped":
            job.stops[gpus] = job.now + 0.8
        else:
            job.late[gpus] = inf

    fleet, onset = broken(fault, nodes, gpus, step)
    suspect = assert_names(fleet, onset, "node-1", "gpu0", "stalled")
    assert ("is stopped" if fate == "is stopped" else "has not launched") in suspect.evidence
    assert suspect.since == pytest.approx(onset, abs=12)


def test_a_rank_that_has_exited_is_named_for_as_long_as_the_others_wait():
    fleet, onset = broken(lambda job: job.exits.update({3: job.now + 0.8}), seconds=300)
    assert "has exited" in assert_names(fleet, onset, "node-1", "gpu1", "stalled").evidence


@pytest.mark.parametrize("gpu", [0, 1])
@pytest.mark.parametrize("sides", [("send",), ("send", "receive")], ids="+".join)
def test_a_slow_nic_is_named_where_pods_on_one_node_talk_through_their_nics(gpu, sides):
    fleet, onset = broken(halve(1, gpu, *sides), pods=True)
    assert (
        "as receiver" not in assert_names(fleet, onset, "node-1", f"gpu{gpu}", "slow_link").evidence
    )


def test_victims_that_time_out_one_by_one_are_not_named():
    def fault(job):
        job.late[2] = inf
        job.step()
        job.exits.update({0: ONSET + 60, 3: ONSET + 70, 4: ONSET + 120})

    assert_names(*broken(fault, seconds=200), "node-1", "gpu0", "stalled")


def test_a_slow_nic_is_named_among_several_communicators():
    fleet, onset = broken(halve(2, 1, "send", "receive"), 4, step=pipeline)
    assert_names(fleet, onset, "node-2", "gpu1", "slow_link")


@pytest.mark.parametrize("sides", [("send",), ("send", "receive")], ids="+".join)
def test_a_slow_nic_is_named_in_an_all_to_all(sides):
    fleet, onset = broken(halve(2, 1, *sides), 4, step=all_to_all, seconds=LIMIT)
    assert "slow too" in assert_names(fleet, onset, "node-2", "gpu1", "slow_link").evidence


@pytest.mark.long
def test_links_whose_rates_jump_about_are_not_slow():
    assert not broken(lambda job: None, 4, 4, all_to_all, noise=0.25)[0].named


def test_a_job_in_which_no_rank_is_behind_is_stuck_and_has_no_suspect():
    fleet, onset = broken(lambda job: job.send_rates.update({(1, 0): 1e-3}))
    assert not fleet.named
    starts = [node.records.jobs["7"].stuck_since for node in fleet.nodes.values()]
    assert starts == pytest.approx([onset] * 3, abs=12)


def test_ranks_that_wait_for_a_late_one_within_their_node_are_one_suspect():
    fleet, onset = broken(lambda job: job.late.update({3: 0.8}), 4, step=pipeline)
    assert "Ranks " in assert_names(fleet, onset, "node-1", "", "late").evidence


def test_a_late_rank_and_a_slow_nic_are_named_side_by_side():
    def fault(job):
        job.late[0] = 0.6
        halve(3, 1, "send", "receive")(job)

    named = broken(fault, 6)[0].named
    assert set(named) == {("7", "node-0", "gpu0", "late"), ("7", "node-3", "gpu1", "slow_link")}


def test_a_late_rank_is_named_in_a_job_of_long_steps():
    def step(job):
        return lambda: job.step(20, 200e9)

    fleet, _ = broken(lambda job: job.late.update({2: 8}), step=step, seconds=600, noise=0.01)
    assert list(fleet.named) == [("7", "node-1", "gpu0", "late")]


@pytest.mark.parametrize("reason", ["slow_link", "late", "stalled"])
def test_a_suspect_clears_once_and_stays_in_the_record(reason):
    job = Job("7", range(3))
    job.repeat(ONSET, job.step)
    job.send_rates[1, 0] = RATE / 2 if reason == "slow_link" else RATE
    job.late[2] = {"late": 0.5, "stalled": 90}.get(reason, 0)
    healed = job.repeat(ONSET + 90, job.step)
    job.send_rates.clear()
    job.late.clear()
    ended = job.repeat(healed + 90, job.step)
    fleet = Fleet(3, job).run(ended)
    assert list(fleet.named) == [("7", "node-1", "gpu0", reason)]
    (suspect,) = fleet.nodes["node-1"].records.jobs["7"].suspects
    assert healed - 5 < suspect.until < healed + 40


def checkpoints(job):
    def step():
        job.repeat(job.now + 30, job.step)
        job.compute(100)

    return step


def small_messages(job):
    job.send_rates[1, 0] = RATE / 1000
    return lambda: job.step(0.5, 4096)


def long_steps(job):
    return lambda: job.step(17, 300e9)


def chain(job):
    def step():
        for rank, following in pairwise(range(len(job.places))):
            job.compute(0.3, [rank])
            job.send(job.world, rank, following, 1e9)
        job.compute(0.3, [following])
        job.all_reduce(job.world, 1e9)

    return step


def in_turn(seconds):
    def script(job):
        ranks = cycle(range(len(job.places)))

        def step():
            job.late.clear()
            job.late[next(ranks)] = 1.5
            job.repeat(job.now + seconds, job.step)

        return step

    script.__name__ = f"late_in_turns_of_{seconds}_s"
    return script


def suspended(job):
    job.stops = dict.fromkeys(range(len(job.places)), 50.3)
    return job.step


def slow_rail(job):
    job.send_rates.update({place: RATE / 2 for place in job.places if place[1] == 0})
    return job.step


def two_senders_to_one(job):
    ranks = len(job.places)
    gpus = ranks // len({node for node, _ in job.places})
    pairs = [(rank, (rank + gpus) % ranks) for rank in range(ranks)]
    pairs[0] = 0, 2 * gpus

    def step():
        job.compute(0.5)
        job.exchange(pairs, 20e9)

    return step


def all_to_all(job):
    def step():
        job.compute(2)
        for shift in range(1, ranks := len(job.places)):
            job.exchange([(rank, (rank + shift) % ranks) for rank in range(ranks)], 2e9)

    return step


SOUND = [checkpoints, small_messages, long_steps, pipeline, chain, suspended, slow_rail]
SOUND += [two_senders_to_one]


@pytest.mark.parametrize(
    "script", [*SOUND, *map(in_turn, (0.1, 5, 10, 15))], ids=lambda f: f.__name__
)
def test_no_rank_or_nic_is_named_in_these_jobs(script):
    fleet, _ = broken(lambda job: None, 4, 2, script, seconds=150, noise=0.05)
    assert not fleet.named
    assert all(node.records.jobs["7"].compared for node in fleet.nodes.values())


@pytest.mark.parametrize("options", [{"rdma": False}, {"step": small_messages}])
def test_timing_that_cannot_be_trusted_gives_no_rate(options):
    fleet, _ = broken(halve(1, 1, "send"), **options)
    assert not fleet.named
    assert not any(node.records.jobs["7"].slowest_links for node in fleet.nodes.values())
    sent = fleet.nodes["node-0"].records.sent["gpu0"]
    assert sent.bytes
    assert (sent.wire is None) == ("rdma" in options)


def test_of_two_jobs_on_the_same_nodes_only_the_one_at_fault_has_a_suspect():
    quick, slow = Job("1", range(3), [0]), Job("2", range(3), [1])
    quick.repeat(150, lambda: quick.step(0.1))
    slow.late[2] = 1.0
    slow.repeat(150, lambda: slow.step(2))
    assert list(Fleet(3, quick, slow).run(150).named) == [("2", "node-2", "gpu1", "late")]


def test_a_nic_that_two_jobs_share_is_not_slow():
    wide, other = Job("1", range(4), [0]), Job("2", [1, 4], [1])
    wide.send_rates[1, 0] = other.send_rates[1, 1] = RATE / 2
    for job in wide, other:
        job.repeat(150, job.step)
    assert not Fleet(5, wide, other, gpus_per_nic=2).run(150).named
    assert Fleet(5, wide, other).run(150).named


@pytest.mark.parametrize("seed", range(3))
def test_nodes_find_each_other_past_dead_daemons_and_again_after_a_restart(seed):
    job = Job(str(seed), [3, 17, 30])
    onset = job.repeat(600, job.step)
    job.late[2] = inf
    job.step()
    fleet = Fleet(40, job, seed=seed)
    for number in range(0, 40, 4):
        fleet.nodes[f"node-{number}"].down = True
    fleet.run(500).nodes["node-17"].down = True
    fleet.run(560).nodes["node-17"].restart()
    fleet.nodes["node-17"].down = False
    assert list(fleet.run(onset + LIMIT).named) == [(job.name, "node-17", "gpu0", "stalled")]


@pytest.mark.long
def test_a_job_of_1024_nodes_gets_its_suspects_with_a_few_calls_for_each_node():
    job = Job("7", range(1024))
    onset = job.repeat(15, job.step)
    job.late[1400] = 0.6
    halve(333, 1, "send", "receive")(job)
    job.repeat(onset + LIMIT, job.step)
    fleet = Fleet(1100, job).run(onset + LIMIT)
    suspects = {("7", "node-700", "gpu0", "late"), ("7", "node-333", "gpu1", "slow_link")}
    assert set(fleet.named) == suspects
    assert max(fleet.calls_made.values()) <= MOST_NEIGHBOURS + MOST_LOOKUPS
    assert max(fleet.calls_taken.values()) <= 64
    last_turn = onset // 5 + 10
    assert {fleet.calls_taken[f"node-{n}", last_turn] for n in range(1024)} == {2}
