"""The HTML report, in a real browser."""

import subprocess
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from nccl_exporter.model.checks import GpuInfo
from nccl_exporter.verify import html
from nccl_exporter.verify.standards import Standards
from tests.simulation.faults import Fault
from tests.simulation.verifying import SimulatedJob
from tests.support.tools import need

pytestmark = pytest.mark.system

MARKUP = '<img src="x" onerror="alert(1)">'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=need("chromium"))
        yield chromium
        chromium.close()


def verdict_of(nodes):
    job = SimulatedJob(nodes, devices=2, noise=0.005, halved=0)
    job.cluster.faults = [Fault("nic", "node-3", "gpu1", factor=0.5)]
    job.machines["node-5"].problem = f"no driver {MARKUP}"
    return job.run()


def show(browser, verdict, command="nccl-exporter verify"):
    page, requests = browser.new_page(viewport={"width": 420, "height": 800}), []
    page.route("**/*", lambda route: (requests.append(route.request.url), route.abort()))
    page.set_content(html.render(verdict, command))
    assert requests == []
    assert page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
    return page


def test_it_has_the_verdict_and_all_that_a_vendor_needs(browser):
    verdict = verdict_of(6)
    gpus = (GpuInfo("gpu1", "0000:2a:00.0", "GPU-5e", MARKUP),)
    verdict.results.nodes["node-3"] = replace(verdict.results.nodes["node-3"], gpus=gpus)
    page = show(browser, verdict, f"nccl-exporter verify --zone '{MARKUP}'")
    assert page.inner_text("h1") == "Leave out node-[3,5]"
    text = page.inner_text("body")
    for expected in ("node-3, nic gpu1", "Check the cable", "2.30.0", "GPU-5e", " UTC"):
        assert expected in text
    assert text.count(MARKUP) == 3
    received = page.locator("figure", has_text="Receiving on a rail")
    assert received.locator("tr:has(.slow) th").all_inner_texts() == ["node-3"]
    assert received.locator("tr:has(.none) th").all_inner_texts() == ["node-5"]


def test_a_large_map_names_its_slow_cells(browser):
    received = show(browser, verdict_of(70)).locator("figure", has_text="Receiving on a rail")
    assert received.locator("rect.slow").count() == 1
    assert "Lowest: node-3 gpu1 (23" in received.inner_text()


def test_a_run_that_measured_nothing_says_so(browser):
    verdict = SimulatedJob(1, devices=1).run()
    assert show(browser, verdict).inner_text("h1") == "1 of 1 nodes could not be judged"


def renamed(verdict, pattern):
    """Returns the verdict with long names, and with a serial for each node."""
    names = {name: pattern.format(name.partition("-")[2]) for name in verdict.report.nodes}
    verdict.results.nodes = {
        names[name]: replace(
            node,
            gpus=(GpuInfo("gpu0", "0000:2a:00.0", "GPU-5e", f"S{name}S"),),
            pairs=tuple(replace(each, peer=names[each.peer]) for each in node.pairs),
        )
        for name, node in verdict.results.nodes.items()
    }
    nodes = {names[name]: node for name, node in verdict.report.nodes.items()}
    findings = [replace(each, node=names[each.node]) for each in verdict.report.findings]
    return replace(verdict, report=replace(verdict.report, nodes=nodes, findings=findings))


@pytest.mark.parametrize("count", [3, 24, 30])
def test_on_paper_it_has_its_rule_and_every_node_with_its_figures(browser, tmp_path, count):
    job = SimulatedJob(count, devices=8, noise=0.005, halved=0)
    job.cluster.faults = [Fault("nic", "node-1", "gpu7", factor=0)]
    verdict = renamed(job.run(Standards(floor=1e9)), "ip-10-0-3-{}.us-west-2.compute.internal")
    verdict.results.backend = "gloo"
    page = show(browser, verdict)
    page.pdf(path=(pdf := tmp_path / "report.pdf"), format="A4")
    text = subprocess.check_output([need("pdftotext"), "-raw", pdf, "-"], text=True)
    printed = "".join(text.split())
    for sentence in ("No GPU was tested", "sends and receives at least 1 GB/s", "Check the cable"):
        assert sentence.replace(" ", "") in printed
    assert all(f"Snode-{number}S" in printed for number in range(count))
    rows = page.locator(".nodes tbody tr").all_inner_texts()
    assert (len(rows), ["failed" in row for row in rows].count(True)) == (count, 1)
    # What runs off the right of the paper is not in the PDF's text.
    for row in [*rows, *page.locator("figure tr").all_inner_texts()]:
        assert "".join(row.split()) in printed
    received = page.locator("figure", has_text="Receiving on a rail")
    assert (received.locator(".down").count(), received.locator(".none").count()) == (1, 0)
