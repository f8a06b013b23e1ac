"""What a node keeps about others goes when they do."""

import re

import pytest

from nccl_exporter.state.schema import StoredState
from nccl_exporter.state.translation import store
from tests.simulation.ageing import Ageing


@pytest.mark.long
def test_days_of_churn_leave_nothing_of_the_nodes_that_left():
    ageing = Ageing()
    for _ in range(4):
        ageing.day()
    cluster = ageing.cluster
    assert len(cluster.zones) == len(cluster.nodes) + 12
    assert (ageing.named, ageing.false, ageing.stale) == (4, [], [])
    for node in cluster.nodes.values():
        # The history names the partners of its day, and has a bound of its own.
        node.agent.published.history.events.clear()
        document = store(node.agent, StoredState(0, 0)).decode()
        known = {*re.findall(r"node-\d+", document), *node.agent.diagnosis.localization.evidence}
        assert node.name in known
        assert known <= cluster.nodes.keys()
