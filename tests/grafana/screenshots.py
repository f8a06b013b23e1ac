"""Takes the pictures in docs/images/. It needs root, and about 3 minutes."""

import tempfile
import time
from pathlib import Path

from PIL import Image

from tests.grafana.simulated import Fleet
from tests.grafana.viewer import viewer
from tests.support.lab import Lab
from tests.support.prometheus import Prometheus
from tests.support.tools import ROOT, wait_for

IMAGES = ROOT / "docs/images"


def save(board, name, last_panel):
    """Saves the page down to the last row or the end of a panel, with few colours."""
    rows = board.panel(last_panel).locator("[role=gridcell]")
    board.page.wait_for_timeout(2000)
    box = (rows.last if rows.count() else board.panel(last_panel)).bounding_box()
    size = {"width": board.page.viewport_size["width"], "height": box["y"] + box["height"] + 8}
    write(board.page, name, size)


def write(page, name, size):
    file = IMAGES / f"{name}.png"
    page.screenshot(path=file, clip={"x": 0, "y": 0, **size})
    Image.open(file).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
        file, optimize=True
    )


def from_the_lab(directory, grafana):
    probes = {kind: {"kind": kind, "sizes": ["256KiB"]} for kind in ("p2p", "all_reduce")}
    config = {"schedule": {"interval": "10s"}, "probes": probes}
    with (
        Lab(directory, 4, 2, 40, config=config, loopback_mbit=80) as lab,
        Prometheus(directory, lab.targets) as prometheus,
    ):
        start = time.time()
        time.sleep(50)
        lab.shape(20, node="node-3", rail=1)
        wait_for(lambda: lab["node-3"].samples("nccl_finding", component="nic"), "a finding", 600)
        time.sleep(25)
        view = {"seconds": round(time.time() - start), "end": time.time(), "width": 1280}
        save(grafana.open("fleet", prometheus, **view), "fleet", "Share of expected bandwidth")
        save(grafana.open("node", prometheus, **view, node="node-3"), "node", "Rails: sent")
        ends = {"src_node": "node-1", "dst_node": "node-3"}
        save(grafana.open("link", prometheus, **view, **ends), "link", "Latency")
        page = grafana.browser.new_page(viewport={"width": 1100, "height": 900})
        page.goto(lab["node-3"].url)
        page.locator("#cluster td.slow").first.wait_for()
        legend = page.locator(".legend").bounding_box()
        write(page, "page", {"width": 1100, "height": legend["y"] + legend["height"] + 16})


def from_a_simulation(directory, grafana):
    fleet = Fleet([f"gpu-{number}" for number in range(1, 501)], rails=8)
    fleet.slow_rail("gpu-100", "gpu3", 0.5)
    fleet.silent.add("gpu-7")
    fleet.problems["gpu-42"] = "fabric_manager"
    fleet.shares["gpu-300", "gpu-301", "gpu0"] = None
    fleet.shares["gpu-400", "gpu-401", "gpu5"] = 0.8
    with fleet.serve(directory) as prometheus:
        board = grafana.open("fleet", prometheus, end=fleet.end)
        save(board, "fleet-500-simulated", "Share of expected bandwidth")


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary, viewer(Path(temporary)) as opened:
        from_a_simulation(temporary, opened)
        from_the_lab(temporary, opened)
