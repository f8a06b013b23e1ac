"""helm/examples/no-gpu.yaml, in a namespace that enforces the restricted Pod Security level."""

import pytest
import yaml

from nccl_exporter import __version__
from tests.kubernetes.images import REPOSITORY
from tests.kubernetes.release import Release
from tests.support.cluster import EXAMPLES
from tests.support.rounds import BANDWIDTH, between_nodes
from tests.support.tools import wait_for


@pytest.fixture
def release(cluster):
    values = yaml.safe_load((EXAMPLES / "no-gpu.yaml").read_text())
    values["image"] = {"repository": REPOSITORY, "tag": __version__}
    values["nodeCondition"] = values["events"] = {"enabled": True}
    # The floor is out of reach, so that each node has a finding to publish.
    probe = {"kind": "p2p", "sizes": ["256KiB"], "floor": {"node": "1000GB/s"}}
    values["config"]["probes"] = {"p2p": probe}
    with Release(cluster, "trial") as release:
        cluster.kubectl("create", "namespace", "trial")
        cluster.kubectl("label", "namespace/trial", "pod-security.kubernetes.io/enforce=restricted")
        cluster.install("trial", values)
        release.wait_until_rolled_out()
        yield release


def test_the_pods_measure_each_other_and_publish_a_finding(cluster, release):
    def both_directions():
        pairs = {link[:2] for link in between_nodes(release, BANDWIDTH)}
        return pairs and pairs == {pair[::-1] for pair in pairs}

    release.check_until(both_directions, "a link in both directions")
    wait_for(lambda: cluster.conditions().get("node-1", {}).get("status") == "True", "a condition")
    assert "expected 1000)" in cluster.conditions()["node-1"]["message"]
    wait_for(lambda: ("node-1", "Warning", "NCCLNodeDegraded") in cluster.events(), "an Event")
    assert release.exec("node-1", "id", "-u") == "65532\n"
