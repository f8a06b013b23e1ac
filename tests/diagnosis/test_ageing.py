"""What a node keeps about others goes when they do."""

import re
from dataclasses import replace

import pytest

from nccl_exporter.state.schema import FORMAT, StoredState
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
        state = FORMAT.validate_json(store(node.agent, StoredState(0, 0)))
        # So have the log, and the verdicts that explain it.
        assert len(state.log) <= 256
        document = FORMAT.dump_json(replace(state, log=[], ended=[], set_aside=[])).decode()
        known = {*re.findall(r"node-\d+", document), *node.agent.diagnosis.heard}
        assert node.name in known
        assert known <= cluster.nodes.keys()
