"""The dashboards keep NVLink between nodes apart from the rails."""

import pytest

from tests.grafana.simulated import Fleet

pytestmark = pytest.mark.system


class Rack(Fleet):
    """Each rail has an NVLink beside it that is 15 times as fast, but for those into gpu-2."""

    def _samples(self):
        for node, name, labels, value in super()._samples():
            yield node, name, labels, value
            if name.startswith("nccl_link_"):
                slow = node == "gpu-2" and name == "nccl_link_bandwidth_bytes_per_second"
                factor = 15 / (1 + slow) if name.endswith("bytes_per_second") else 1
                yield node, name, labels | {"via": "nvlink"}, value * factor


def test_a_slow_nvlink_shows_as_itself_and_not_in_the_rails(grafana, tmp_path):
    rack = Rack(["gpu-1", "gpu-2", "gpu-3"], rails=2)
    with rack.serve(tmp_path) as prometheus:
        fleet = grafana.open("fleet", prometheus, end=rack.end)
        cells = [c.text for row in fleet.matrix("Bandwidth in GB/s").values() for c in row.values()]
        rates = [float(text) for text in cells if text[:1].isdigit()]
        assert [40 < rate < 50 for rate in rates] == [True] * 6
        worst = fleet.rows("NVLink between nodes")[0]
        assert worst["To"].text == "gpu-2"
        link = grafana.follow(worst["Of expected"], prometheus, end=rack.end)
        assert "Over NVLink between nodes: A" not in link.empty
        node = grafana.open("node", prometheus, end=rack.end, node="gpu-2")
        assert "gpu1" in node.text("NVLink from other nodes")
