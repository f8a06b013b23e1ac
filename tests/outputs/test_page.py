"""The page in Chromium, served by a real daemon.

There is no room here for hundreds of daemons, so for a large fleet the browser is handed the API's
answers.
"""

import re
import time
from dataclasses import asdict, replace
from itertools import permutations

import pytest
from playwright.sync_api import expect, sync_playwright

from nccl_exporter.fleet.report import NodeSummary
from nccl_exporter.model.findings import Finding
from tests.outputs.page_fleet import SILENT, Fleet, link
from tests.support.daemon import Daemon
from tests.support.lab import Lab
from tests.support.tools import EXPORTER, need, wait_for
from tests.support.web import busy_daemon, call, command

pytestmark = pytest.mark.system

MARKUP = '=<img src=x onerror="window.ran=1">"\n</td>'
PHONE = {"width": 420, "height": 800}
EKS = "ip-10-0-3-{}.us-west-2.compute.internal"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=need("chromium"),
            args=["--no-proxy-server", "--disable-background-networking"],
        )
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.clock.install()
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with busy_daemon(tmp_path_factory.mktemp("page"), {"node": "gpu-1"}) as daemon:
        yield daemon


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


def change_status(page, daemon, **fields):
    status = {**daemon.json("/api/v1/status"), **fields}
    page.route("**/api/v1/status", lambda route: route.fulfill(json=status))


def test_a_fault_shows_from_another_node_and_a_dead_peer_loses_its_colour(page, tmp_path):
    config = {
        "probes": {"p2p": {"kind": "p2p", "sizes": ["256KiB"], "floor": {"pair": "12Mbit/s"}}}
    }
    with Lab(tmp_path, nodes=2, mbit=40, config=config, start=False) as lab:
        lab.shape(6, src="node-1", dst="node-2")
        lab.start_all()
        wait_for(lambda: lab["node-2"].samples("nccl_finding"), "a finding", 240)
        page.goto(lab["node-1"].url)
        finding = page.locator("article")
        expect(finding).to_contain_text(re.compile(r"node-1/cpu0 → node-2/cpu0.*slow.*ago.*MB/s"))
        cell = page.locator('#cluster td[title^="node-1 → node-2"]')
        expect(cell).to_have_class("slow")
        expect(cell).to_have_text(re.compile(r"▼ [\d.]+ \d+\s(s|min)"))

        finding.get_by_role("link", name="node-2").click()
        expect(page.locator("#node")).to_have_text("node-2")
        expect(page.locator("#history .total")).to_contain_text("raised 1 time in 30 days")
        expect(page.locator("#sessions")).to_contain_text("pair with node-1")
        expect(page.locator("#inventory a")).to_have_attribute("href", f"{lab['node-1'].url}/")

        page.goto(lab["node-1"].url)
        expect(finding).to_be_visible()
        lab.kill("node-2")
        expect(page.locator("#unknown")).to_contain_text(re.compile("does not answer.*node-2"))
        expect(page.locator("#cluster td.fine")).to_have_count(0)
        expect(finding).to_contain_text("last known")
        expect(cell).to_have_class("slow last-known")
        status = lab.run("node-1", [EXPORTER, "status"])
        assert (status.returncode, "slow (last known" in status.stdout) == (1, True)


def test_names_and_errors_stay_text_and_nothing_is_loaded_from_outside(page, tmp_path):
    config = {"node": MARKUP, "zone": MARKUP, "backend": "gloo", "cpu_ranks": 2}
    with Daemon(tmp_path, {**config, "schedule": {"budget": 1}}) as daemon:
        wait_for(lambda: daemon.json("/logs"), "a session")
        requests, complaints = [], []
        page.on("request", lambda request: requests.append((request.method, request.url)))
        page.on("console", lambda message: complaints.append(message.text))
        failed = {**daemon.json("/logs")[0], "result": "error", "error": MARKUP, "log": MARKUP}
        page.route("**/logs", lambda route: route.fulfill(json=[failed]))
        fleet = Fleet(page, daemon.url, 30, MARKUP + "{}")
        fleet.slow_down(fleet.names[0])
        fleet.silence(fleet.names[1], MARKUP)
        fleet.acceptances = [{"node": MARKUP, "component": "node", "reason": MARKUP, "time": 1e9}]
        page.goto(daemon.url)
        expect(page.locator("#devices td[title]")).to_have_text([re.compile(r"\d")] * 2)
        for part in ("#cluster", "article", "#unknown p", "#acceptances q"):
            expect(page.locator(part)).to_contain_text(MARKUP)
        page.locator("#sessions summary").click()
        expect(page.locator("pre")).to_be_visible()
        assert page.locator("pre").text_content().count(MARKUP) == 2
        assert page.locator("#node").text_content() == MARKUP
        assert page.locator("img").count() == 0
        assert complaints == []
        assert all(m == "GET" and url.startswith(daemon.url) for m, url in requests)


def test_only_http_and_https_become_links(page, daemon):
    fleet = Fleet(page, daemon.url, 0)
    secure = daemon.url.replace("http", "https")
    urls = ["javascript:void(0)//http://", " data:text/html,", "//127.0.0.1", "logs", None, secure]
    fleet.nodes = {f"n{i}": NodeSummary("unknown", url=url) for i, url in enumerate(urls)}
    page.goto(daemon.url)
    expect(page.locator("#unknown .name")).to_have_count(len(urls))
    expect(page.locator("#unknown a")).to_have_attribute("href", secure)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_small_fleet_is_a_table_with_ages_that_reads_without_hue(page, daemon, scheme):
    page.emulate_media(color_scheme=scheme)
    fleet = Fleet(page, daemon.url, 11)
    fleet.mark_three_links()
    fleet.silence("gpu-11")
    page.goto(daemon.url)
    expect(page.locator("#cluster tbody th")).to_have_text(fleet.names)
    expect(page.locator("#cluster td.slow")).to_have_text("▼ 12.0 3 h")
    expect(page.locator("#cluster td.low")).to_have_text(re.compile(r"▽ 40.0 \d\smin"))
    expect(page.locator("#cluster td.down")).to_have_text(re.compile(r"✕ down 1\d\smin"))
    expect(page.locator("#cluster td.slow a")).to_have_attribute("href", fleet.nodes["gpu-2"].url)
    expect(page.locator("#cluster tbody td:last-child")).to_have_text(["·"] * 10 + [""])
    expect(page.locator("#cluster tbody tr:last-child td.unknown")).to_have_count(10)
    expect(page.locator("#unknown .entry")).to_have_text(f"{SILENT}gpu-11 (evidence 2 h old)")
    states = ("fine", "low", "slow", "down", "unknown", "unmeasured")
    cells = {state: page.locator(f"#cluster td.{state}").first for state in states}
    for cell in [*cells.values(), page.locator("body"), page.locator(".verdict")]:
        assert contrast(colour(cell, "color"), colour(cell, "backgroundColor")) >= 4.5
    assert contrast(*(colour(cells[s], "backgroundColor") for s in ("fine", "slow"))) >= 3
    assert (luminance(colour(page.locator("body"), "backgroundColor")) < 0.5) == (scheme == "dark")


def test_nvlink_between_nodes_has_a_map_of_its_own(page, daemon):
    fleet = Fleet(page, daemon.url, 6)
    racks = {"a.1": ["gpu-1", "gpu-2", "gpu-5"], "b.1": ["gpu-3", "gpu-4"]}
    for domain, names in racks.items():
        fleet.nodes |= {name: NodeSummary("healthy", nvlink_domain=domain) for name in names}
        for src, dst in permutations(names, 2):
            rate = 300e9 if dst == "gpu-4" else 700e9
            rates = {"via": "nvlink", "expected_bandwidth_bytes_per_second": 700e9}
            fleet.links[src, dst, "nvlink"] = link(src, dst, rate) | rates
    fleet.findings.append(Finding("gpu-4", "b.1", "nvlink_domain", "slow"))
    page.goto(daemon.url)
    expect(page.locator("#nvlink td.fine")).to_have_count(6)
    expect(page.locator("#nvlink .poor")).to_have_text([re.compile("gpu-3 → gpu-4: 300")])
    expect(page.locator("#cluster .poor")).to_have_count(0)
    expect(page.locator("#findings")).to_contain_text("NVLink domain b.1")


def test_the_fleet_is_healthy_only_if_every_node_has_just_said_so(page, daemon):
    fleet = Fleet(page, daemon.url, 4)
    page.goto(daemon.url)
    verdict = page.locator(".verdict strong")
    expect(verdict).to_have_text("✓ All 4 nodes are healthy")
    fleet.measure("gpu-1", "gpu-2", 12e9)
    page.locator("#refresh").click()
    expect(verdict).to_have_text("? No finding, but 1 bad reading being retested")
    fleet.measure("gpu-1", "gpu-2", 48e9)
    fleet.not_asked = 7
    page.locator("#refresh").click()
    expect(verdict).to_have_text("? No finding, but 7 nodes unknown")
    page.route("**/api/v1/fleet", lambda route: route.fulfill(status=429))
    page.locator("#refresh").click()
    expect(verdict).to_have_text("? The fleet is not known")
    expect(page.locator("#cluster td.fine")).to_have_count(0)
    change_status(page, daemon, findings=[asdict(Finding("gpu-1", "", "node", "slow"))])
    page.locator("#refresh").click()
    expect(page.locator("article h3")).to_have_text("gpu-1 node: slow")
    expect(page.locator("#verdict")).to_contain_text("Only this node's findings are shown")


def test_among_500_nodes_the_culprit_stands_out_and_one_slow_link_still_shows(page, daemon):
    fleet = Fleet(page, daemon.url, 500, EKS)
    fleet.mark_three_links()
    fleet.slow_down(EKS.format(317))
    fleet.silence(EKS.format(500))
    page.goto(daemon.url)
    expect(page.locator(".tiles button")).to_have_count(500)
    expect(page.locator(".tiles button:not(.fine) .value")).to_have_text(["▼ 317", "? 500"])
    expect(page.locator("#cluster .poor").nth(1)).to_have_text(
        f"{EKS.format(1)} → {EKS.format(2)}: 12.0 GB/s, 25.0 % of the expected 48.0 GB/s, 3 h ago"
    )
    first = page.locator(".tiles button").first
    assert first.locator(".slow").bounding_box()["width"] >= 8
    first.press("Enter")
    expect(page.locator(".chosen tbody tr").first.locator("th, td")).to_contain_text(
        ["2", "▼ 12.0 3 h", "▽ 40.0"]
    )
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_attribute("href", fleet.nodes[EKS.format(1)].url)


def test_200_nodes_with_30_findings_and_40_unknown_can_be_worked_through(page, daemon, tmp_path):
    fleet = Fleet(page, daemon.url, 200)
    for name in fleet.names[100:129]:
        fleet.slow_down(name)
    fleet.findings[8] = replace(fleet.findings[8], since=time.time(), cause="link_flaps")
    fleet.findings.append(Finding("gpu-99", "a", "switch", "slow", "gpu3", since=1e9))
    for number, name in enumerate(fleet.names[160:]):
        fleet.silence(name, f"Reason {number if number < 4 else 4 + number % 2}.")
    fleet.hold("gpu-50", "A job has the node.")
    page.goto(daemon.url)
    tiles, cards = page.locator(".tiles > button"), page.locator("#findings article:visible .part")
    expect(cards).to_contain_text(["zone a, rail gpu3", "gpu-109"])
    expect(cards).to_have_count(6)
    expect(page.locator("#findings summary")).to_have_text("24 older findings")
    expect(page.locator("#unknown > .more")).to_have_text("36 more nodes, for 2 other reasons")
    expect(page.locator("#waiting .entry")).to_have_text(
        "A job has the node.gpu-50 (evidence 2 h old)"
    )
    page.get_by_role("button", name="Copy").click()
    page.locator("#job-id").press("Control+V")
    expect(page.locator("#job-id")).to_have_value("gpu-[101-129]")

    expect(page.locator('.tiles > [tabindex="0"]')).to_have_count(1)
    tiles.first.focus()
    for key in ("End", "ArrowLeft", "ArrowUp", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".chosen h3")).to_contain_text("gpu-199")
    page.keyboard.press("Escape")
    expect(page.locator(".chosen")).to_have_count(0)
    expect(page.locator(":focus")).to_have_attribute("value", "gpu-199")
    page.locator('.tiles [value="gpu-120"]').click()
    expect(page.locator(":focus .age")).to_have_text("slow")
    expect(page.locator(".chosen article")).to_contain_text("reseat card")
    page.screenshot(path=tmp_path / "fleet.png", full_page=True)

    page.locator("#filter").fill("GPU-125, gpu-177,link flaps")
    page.route("**/api/v1/matrix?scope=*", lambda route: route.fulfill(status=500))
    page.reload()
    expect(page.locator("#cluster .notice")).to_contain_text("could not be read")
    expect(tiles.locator(".value")).to_have_text(["▼ 109", "▼ 125", "? 177"])
    expect(cards).to_have_text(["gpu-109/gpu3 (mlx5_3)", "gpu-125/gpu3 (mlx5_3)"])
    expect(page.locator("#unknown .name")).to_contain_text(["gpu-177"])
    expect(page.locator("#matches")).to_have_text("3 of 200 nodes and 2 of 30 findings match.")
    page.locator("#filter").clear()
    expect(tiles).to_have_count(200)


def test_short_names_keep_what_tells_nodes_apart(page, daemon):
    cases = [
        (["gpu-1", "gpu-2"], ["gpu-1", "gpu-2"]),
        ([EKS.format(17), EKS.format(170), "ip-10-0-4-17.ec2.internal"], ["3-17", "3-170", "4-17"]),
        (["gpu-001.east.example", "gpu-001.west.example"], ["east", "west"]),
        (["10.0.200.17:9747", "10.0.200.18:9747"], ["17", "18"]),
        (["rack-12-gpu-server", "rack-13-gpu-server"], ["12", "13"]),
        (["gke-big-pool-5f2c1b9e-x7k2", "gke-a3-0a1b2c3d-p9qz"], ["…c1b9e-x7k2", "…b2c3d-p9qz"]),
        ([EKS.format(1), "10.0.0.8", "10.0.0.9"], ["ip-10-0-3-1", "10.0.0.8", "10.0.0.9"]),
        (["training-node", "training-node-2"], ["node", "node-2"]),
    ]
    page.goto(f"{daemon.url}/-/healthy")
    shorten = "async (names) => (await import('/page/names.js')).shortNames(names)"
    assert [(names, page.evaluate(shorten, names)) for names, _ in cases] == cases


@pytest.mark.parametrize(("count", "pattern"), [(4, EKS), (20, "gpu-{}"), (200, EKS)])
def test_on_a_phone_the_first_screen_has_the_whole_finding(page, daemon, count, pattern):
    page.set_viewport_size(PHONE)
    fleet = Fleet(page, daemon.url, count, pattern)
    fleet.slow_down(fleet.names[2])
    page.goto(daemon.url)
    expect(page.locator("article h3")).to_have_text(
        f"{fleet.names[2]}/gpu3 (mlx5_3) NIC: slow 3rd time in 30 days"
    )
    expect(page.locator("article dd")).to_have_text(
        ["reseat card", "PCIe width", re.compile(r"1\d\smin ago"), "24.0 GB/s, expected 48.0 GB/s"]
    )
    for part in page.locator("article :is(a, dd, p)").all():
        expect(part).to_be_in_viewport(ratio=1)
    expect(page.locator("#cluster .poor").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_renewal_keeps_the_focus_the_scroll_position_and_what_is_open(page, daemon):
    page.set_viewport_size(PHONE)
    fleet = Fleet(page, daemon.url, 20)
    fleet.slow_down("gpu-9")
    page.goto(daemon.url)
    page.locator("#cluster summary").click()
    page.locator("article a").focus()
    page.locator("#cluster .scroll").evaluate(
        "(map) => { map.scrollLeft = 99; map.scrollIntoView() }"
    )
    top = page.locator("#cluster .scroll").bounding_box()["y"]
    fleet.slow_down("gpu-3")
    page.clock.fast_forward(10_000)
    expect(page.locator("article a")).to_have_text(["gpu-3", "gpu-9"])
    expect(page.locator('#cluster td[title^="gpu-3 → gpu-4"]')).to_have_class("slow")
    expect(page.locator(":focus")).to_have_text("gpu-9")
    expect(page.locator("#cluster details")).to_have_attribute("open", "")
    assert page.locator("#cluster .scroll").evaluate("(map) => map.scrollLeft") == 99
    assert page.locator("#cluster .scroll").bounding_box()["y"] == pytest.approx(top, abs=2)


def test_an_open_session_stays_in_view_as_newer_ones_arrive(page, daemon):
    session = {"result": "error", "scope": "node", "seconds": 1, "probes": [], "devices": []}
    sessions = [{**session, "time": 1e9, "error": "the oldest"}]
    page.route("**/logs", lambda route: route.fulfill(json=sessions))
    page.goto(daemon.url)
    page.locator("#sessions summary").press("Enter")
    sessions[:0] = [{**session, "time": 1e9 + i} for i in range(10, 0, -1)]
    page.clock.fast_forward(10_000)
    expect(page.locator("#sessions .result")).to_have_count(11)
    expect(page.locator("#sessions .result:visible")).to_have_count(7)
    expect(page.locator("#sessions :focus + pre:visible")).to_contain_text("the oldest")


def test_a_large_fleet_renews_too_and_says_how_often(page, daemon):
    fleet = Fleet(page, daemon.url, 40)
    page.goto(daemon.url)
    expect(page.locator("#renewal")).to_contain_text("is asked every 60 s")
    page.locator('.tiles [value="gpu-7"]').click()
    fleet.slow_down("gpu-7")
    page.clock.fast_forward(60_000)
    expect(page.locator(":focus")).to_have_class("slow")
    expect(page.locator(".chosen td.fine")).to_have_count(0)
    expect(page.locator(":focus .bar span")).to_have_class(["slow"])


def test_ages_go_by_the_daemons_clock_and_each_scope_has_its_own(page, daemon):
    times = {"node": 1e9 - 300, "pair": 1e9 - 5 * 3600}
    change_status(page, daemon, time=1e9, last_successes=times)
    page.goto(daemon.url)
    expect(page.locator("#measured dd")).to_have_text([re.compile(r"^\d\smin ago"), "5 h ago"])


def test_the_history_counts_each_parts_findings_of_the_last_30_days(page, daemon):
    nic = Finding("gpu-1", "", "nic", "slow", "gpu3", "mlx5_3", measured=24e9, expected=48e9)

    def event(days, kind, finding=nic, note=""):
        when = int(time.time() / 1000) * 1000 - days * 86400
        return {**asdict(finding), "time": when, "since": when, "event": kind, "note": note}

    renamed = {**event(1, "raised", replace(nic, reason="intermittent")), "time": time.time()}
    events = [event(0, "accepted", note=MARKUP), renamed, event(1, "raised"), event(8, "cleared")]
    events += [event(days, "raised") for days in (9, 20, 40)]
    events.append(event(5, "raised", replace(nic, device="gpu4", nic="mlx5_4")))
    page.route("**/api/v1/history", lambda route: route.fulfill(json={"events": events}))
    page.goto(daemon.url)
    expect(page.locator("#history .total")).to_have_text(
        [
            "gpu3 (mlx5_3): raised 3 times in 30 days",
            "gpu4 (mlx5_4): raised 1 time in 30 days",
        ]
    )
    expect(page.locator("#history .badge")).to_have_text([each["event"] for each in events])
    expect(page.locator("#history q")).to_have_text(MARKUP)


def test_the_page_follows_the_daemon_and_says_when_it_is_gone(page, tmp_path):
    with busy_daemon(tmp_path) as daemon:
        page.goto(daemon.url)
        expect(page.locator("#notices")).to_contain_text("a job has the node")
        expect(page.locator("#status")).to_have_text("? unknown")
        assert command("pause", "--url", daemon.url).returncode == 0
        page.clock.fast_forward(10_000)
        expect(page.locator("#notices")).to_contain_text("paused")
    page.clock.fast_forward(10_000)
    expect(page.locator("#error")).to_contain_text(re.compile("does not answer.*shown is from"))
    expect(page.locator(".verdict")).to_have_text("? No current answer")


def test_each_problem_is_one_line(page, daemon):
    problems = {"fabric_manager": "CUDA error 802", "memory_lock": MARKUP}
    change_status(page, daemon, problems=problems, problem=MARKUP, zone="a", congested=True)
    page.goto(daemon.url)
    expect(page.locator("#notices .notice:not(.calm)")).to_have_text(
        [
            "The exporter cannot measure (fabric manager): CUDA error 802",
            f"The exporter cannot measure (memory lock): {MARKUP}",
        ]
    )
    expect(page.locator("#notices")).to_contain_text("zone a is congested")


def test_a_shared_part_is_named_in_place_of_the_node_that_saw_it(page, daemon):
    fleet = Fleet(page, daemon.url, 4)
    fleet.findings = [Finding("gpu-2", "a", "switch", "slow", "gpu3", action="check_switch")]
    page.goto(daemon.url)
    expect(page.locator("article h3")).to_have_text("zone a, rail gpu3 switch: slow")
    expect(page.locator("article dd")).to_have_text(["check switch", "unknown", "gpu-2"])


def test_a_form_in_a_browser_on_the_node_cannot_pause_it(page, daemon):
    page.set_content(f'<form method="post" action="{daemon.url}/api/v1/pause"><button>')
    with page.expect_response("**/api/v1/pause") as answer:
        page.locator("button").click()
    assert answer.value.status == 403
    assert not daemon.json("/api/v1/status")["paused"]
    assert "default-src 'none'" in call(daemon.port, "GET", "/").headers["Content-Security-Policy"]
