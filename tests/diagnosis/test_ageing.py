"""What a node keeps about others goes when they do."""

import re

from nccl_exporter.rounds.memory import remember
from nccl_exporter.state.schema import SNAPSHOT, Snapshot
from tests.simulation.ageing import Ageing


def test_days_of_churn_leave_nothing_of_the_nodes_that_left():
    ageing = Ageing()
    for _ in range(4):
        ageing.day()
    cluster = ageing.cluster
    assert len(cluster.zones) == len(cluster.nodes) + 12
    assert (ageing.named, ageing.false, ageing.stale) == (4, [], [])
    for node in cluster.nodes.values():
        document = SNAPSHOT.dump_json(remember(node.agent, Snapshot(0, 0))).decode()
        known = {*re.findall(r"node-\d+", document), *node.agent.judge.inquiry.news}
        assert node.name in known
        assert known <= cluster.nodes.keys()
