"""The page in Chromium, served by a real daemon.

There is no room here for hundreds of daemons, so for a large cluster the browser is handed the
API's answer.
"""

import re
from dataclasses import asdict, replace

import pytest
from playwright.sync_api import expect, sync_playwright

from nccl_exporter.model.findings import Finding
from tests.support.daemon import Daemon
from tests.support.lab import Lab
from tests.support.tools import need, wait_for
from tests.support.web import busy_daemon, call, command

MARKUP = '=<img src=x onerror="window.ran=1">"\n</td>'
CLUSTER = "**/api/v1/matrix?scope=cluster"
SCHEMES = ["light", "dark"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=need("chromium"), args=["--no-proxy-server"]
        )
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with busy_daemon(tmp_path_factory.mktemp("page"), {"node": "gpu-1"}) as daemon:
        yield daemon


def link(src, dst, value=48e9, up=True):
    return {
        "src_node": src,
        "src_device": "gpu0",
        "dst_node": dst,
        "dst_device": "gpu0",
        "backend": "nccl",
        "size_bytes": 64 << 20,
        "up": up,
        "transport": "ib",
        "bandwidth_bytes_per_second": value,
        "expected_bandwidth_bytes_per_second": 48e9,
    }


def cluster_of(count):
    """Each node has 16 partners. gpu-1 to gpu-2 is slow, gpu-2 to gpu-3 down, the last silent."""
    names = [f"gpu-{i}" for i in range(1, count + 1)]
    steps = {sign * step * step for step in range(1, 9) for sign in (1, -1)}
    pairs = {(names[(j + step) % count], names[j]) for j in range(count - 1) for step in steps}
    links = {pair: link(*pair) for pair in pairs if pair[0] != pair[1]}
    links["gpu-1", "gpu-2"] = link("gpu-1", "gpu-2", 12e9)
    links["gpu-2", "gpu-1"] = link("gpu-2", "gpu-1", 40e9)
    links["gpu-2", "gpu-3"] = link("gpu-2", "gpu-3", None, up=False)
    return {"nodes": sorted(names), "unreachable": ["10.0.0.9:9747"], "links": [*links.values()]}


def luminance(rgb):
    linear = [
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in (v / 255 for v in rgb)
    ]
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def contrast(one, other):
    dark, light = sorted((luminance(one), luminance(other)))
    return (light + 0.05) / (dark + 0.05)


def colour(locator, name):
    text = locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def test_a_slowed_link_in_the_lab_shows_as_a_finding_and_a_marked_cell(page, tmp_path):
    config = {
        "probes": {"p2p": {"kind": "p2p", "sizes": ["256KiB"], "floor": {"pair": "12Mbit/s"}}}
    }
    with Lab(tmp_path, nodes=2, mbit=40, config=config, start=False) as lab:
        lab.shape(6, src="node-1", dst="node-2")
        lab.start_all()
        wait_for(lambda: lab["node-2"].samples("nccl_finding"), "a finding", 240)
        page.goto(lab["node-2"].url)
        finding = page.locator("#findings tbody tr").first
        expect(finding).to_contain_text(re.compile(r"node-1/cpu0 → node-2/cpu0.*slow.*MB/s"))
        expect(page.locator('#cluster td[title^="node-1 → node-2"]')).to_have_class("slow")
        expect(page.locator("#sessions")).to_contain_text("pair with node-1")


def test_names_and_errors_stay_text_and_nothing_is_loaded_from_outside(page, tmp_path):
    config = {"node": MARKUP, "zone": MARKUP, "backend": "gloo", "cpu_ranks": 2}
    with Daemon(tmp_path, {**config, "schedule": {"budget": 1}}) as daemon:
        wait_for(lambda: daemon.json("/logs"), "a session")
        requests, complaints = [], []
        page.on("request", lambda request: requests.append((request.method, request.url)))
        page.on("console", lambda message: complaints.append(message.text))
        failed = {**daemon.json("/logs")[0], "result": "error", "error": MARKUP, "log": MARKUP}
        page.route("**/logs", lambda route: route.fulfill(json=[failed]))
        page.route(
            CLUSTER,
            lambda route: route.fulfill(json={**cluster_of(3), "links": [link(MARKUP, "b")]}),
        )
        page.goto(daemon.url)
        expect(page.locator("#devices td[title]")).to_have_text([re.compile(r"\d")] * 2)
        expect(page.locator("#cluster")).to_contain_text(MARKUP)
        page.locator("summary").click()
        expect(page.locator("pre")).to_be_visible()
        assert page.locator("pre").text_content().count(MARKUP) == 2
        assert page.locator("#node").text_content() == MARKUP
        assert page.locator("img").count() == 0
        assert complaints == []
        assert all(m == "GET" and url.startswith(daemon.url) for m, url in requests)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_small_cluster_is_a_table_that_reads_without_hue(page, daemon, scheme):
    page.emulate_media(color_scheme=scheme)
    page.route(CLUSTER, lambda route: route.fulfill(json=cluster_of(11)))
    page.goto(daemon.url)
    expect(page.locator("#cluster tbody th")).to_have_text([f"gpu-{i}" for i in range(1, 12)])
    expect(page.locator("#cluster td.slow")).to_have_text("▼ 12.0")
    expect(page.locator("#cluster td.low")).to_have_text("▽ 40.0")
    expect(page.locator("#cluster td.down")).to_have_text("✕ down")
    expect(page.locator("#cluster tbody td:last-child")).to_have_text(["·"] * 10 + [""])
    expect(page.locator("#cluster-note")).to_contain_text("No answer from 10.0.0.9:9747")
    cells = {
        s: page.locator(f"#cluster td.{s}").first
        for s in ("fine", "low", "slow", "down", "unmeasured")
    }
    for cell in [*cells.values(), page.locator("body")]:
        assert contrast(colour(cell, "color"), colour(cell, "backgroundColor")) >= 4.5
    assert contrast(*(colour(cells[s], "backgroundColor") for s in ("fine", "slow"))) >= 3
    assert (luminance(colour(page.locator("body"), "backgroundColor")) < 0.5) == (scheme == "dark")


def test_among_500_nodes_the_culprit_stands_out_and_one_slow_link_still_shows(page, daemon):
    cluster = cluster_of(500)
    for row in cluster["links"]:
        if "gpu-317" in (row["src_node"], row["dst_node"]):
            row["bandwidth_bytes_per_second"] = 24e9
    page.route(CLUSTER, lambda route: route.fulfill(json=cluster))
    page.goto(daemon.url)
    expect(page.locator(".tiles button")).to_have_count(500)
    expect(page.locator(".tiles button:not(.fine)")).to_have_text("▼ 317")
    expect(page.locator("#cluster li").nth(1)).to_have_text(
        "gpu-1 → gpu-2: 12.0 GB/s, 25.0 % of the expected 48.0 GB/s"
    )
    first = page.locator(".tiles button").first
    assert first.locator(".slow").bounding_box()["width"] >= 8
    first.click()
    expect(page.locator(".chosen tbody tr").first.locator("th, td")).to_have_text(
        ["gpu-2", "▼ 12.0", "▽ 40.0"]
    )


@pytest.mark.parametrize("count", [20, 500])
def test_the_page_fits_a_phone(page, daemon, count):
    page.set_viewport_size({"width": 400, "height": 800})
    page.route(CLUSTER, lambda route: route.fulfill(json=cluster_of(count)))
    page.goto(daemon.url)
    expect(page.locator("#cluster li")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_page_follows_the_daemon_and_says_when_it_is_gone(page, tmp_path):
    page.clock.install()
    with busy_daemon(tmp_path) as daemon:
        page.goto(daemon.url)
        expect(page.locator("#notices")).to_contain_text("Busy (busy_file)")
        expect(page.locator("#status")).to_have_text("? unknown")
        assert command("pause", "--url", daemon.url).returncode == 0
        page.clock.fast_forward(10_000)
        expect(page.locator("#notices")).to_contain_text("Paused")
    page.clock.fast_forward(10_000)
    expect(page.locator("#error")).to_contain_text(re.compile("does not answer.*shown is from"))


def test_each_problem_is_one_line(page, daemon):
    problems = {
        "fabric_manager": "CUDA error 802: system not yet initialized",
        "memory_lock": MARKUP,
    }
    status = {**daemon.json("/api/v1/status"), "problems": problems, "problem": MARKUP}
    page.route("**/api/v1/status", lambda route: route.fulfill(json=status))
    page.goto(daemon.url)
    expect(page.locator("#notices .notice:not(.calm)")).to_have_text(
        [f"The exporter cannot measure ({name}): {detail}" for name, detail in problems.items()]
    )


def test_a_finding_has_its_start_cause_and_action_and_reads_on_a_phone(page, daemon):
    sentence = "Rail gpu3 is slow in all of zone a, since 14:02. " * 3
    switch = Finding("gpu-1", "a", "switch", "slow", "gpu3", measured=12e9, expected=48e9)
    switch = replace(switch, evidence=sentence, since=1e9, cause="unknown", action="check_switch")
    status = {**daemon.json("/api/v1/status"), "zone": "a", "congested": True}
    status["findings"] = [asdict(switch)]
    page.set_viewport_size({"width": 400, "height": 800})
    page.route("**/api/v1/status", lambda route: route.fulfill(json=status))
    page.goto(daemon.url)
    cells = ["a/gpu3", "switch", "slow", "12.0 GB/s", "48.0 GB/s", re.compile("2001")]
    expect(page.locator("#findings td")).to_have_text([*cells, "unknown", "check switch", sentence])
    box = page.locator(".evidence p").bounding_box()
    assert box["x"] + box["width"] <= 400
    expect(page.locator("#notices")).to_contain_text("zone a is congested")


def test_a_form_in_a_browser_on_the_node_cannot_pause_it(page, daemon):
    page.set_content(f'<form method="post" action="{daemon.url}/api/v1/pause"><button>')
    with page.expect_response("**/api/v1/pause") as answer:
        page.locator("button").click()
    assert answer.value.status == 403
    assert not daemon.json("/api/v1/status")["paused"]
    assert "default-src 'none'" in call(daemon.port, "GET", "/").headers["Content-Security-Policy"]
