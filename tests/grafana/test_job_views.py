"""A simulated job with a slow NIC and a late rank, on the dashboard and on the page."""

import subprocess
import time
from collections import defaultdict

import pytest
from playwright.sync_api import expect

from nccl_exporter.fleet.job_printing import as_json
from nccl_exporter.fleet.job_report import assemble
from nccl_exporter.model.jobs import Job as JobRecord
from nccl_exporter.peers.questions import JobAnswer
from tests.simulation.job_traffic import RATE, Fleet, Job
from tests.support.prometheus import Prometheus
from tests.support.tools import need
from tests.support.web import busy_daemon

SECONDS = 600
MARKUP = '<img src=x onerror="window.ran=1">'


@pytest.fixture(scope="module")
def watched():
    """The fleet at the job's end, and the metrics of each node every 15 s until then."""
    job = Job("7", range(4))
    job.repeat(150, job.step)
    job.send_rates[1, 1] = RATE / 2
    job.repeat(350, job.step)
    job.late[6] = 1.0
    job.repeat(SECONDS, job.step)
    fleet, samples = Fleet(4, job), []
    for now in range(15, SECONDS + 1, 15):
        for node in fleet.run(now).nodes.values():
            samples += [(*sample, now) for sample in metrics_of(node)]
    return fleet, samples


def metrics_of(node):
    for device, sent in node.records.sent.items():
        gpu = f'node="{node.name}",device="{device}"'
        yield "nccl_job_info", f'{gpu},job_id="7"', 1
        yield "nccl_job_sent_bytes_total", gpu, sent.bytes
        for phase in ("gpu", "receiver", "wire"):
            yield "nccl_job_send_seconds_total", f'{gpu},phase="{phase}"', getattr(sent, phase)
        for each in node.records.jobs["7"].standing:
            if each.device == device:
                yield "nccl_job_suspect", f'{gpu},job_id="7",reason="{each.reason}"', 1
                yield "nccl_finding", f'{gpu},component="nic",reason="port_errors"', 1


def test_the_dashboard_lists_the_suspects_and_draws_every_graph(grafana, watched, tmp_path):
    start, series = int(time.time()) - SECONDS - 60, defaultdict(list)
    for name, labels, value, now in watched[1]:
        series[name, labels].append(f"{name}{{{labels}}} {value} {start + now}\n")
    prometheus = Prometheus(tmp_path, [])
    dump = prometheus.directory / "samples.txt"
    dump.write_text("".join(line for key in sorted(series) for line in series[key]) + "# EOF\n")
    backfill = [need("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--quiet"]
    subprocess.run([*backfill, dump, prometheus.directory / "data"], check=True)
    with prometheus:
        board = grafana.open("job", prometheus, end=start + SECONDS, seconds=SECONDS)
        rows = board.rows("Suspects")
    assert [[row[key].text for key in ("Node", "Device", "Reason")] for row in rows] == [
        ["node-1", "gpu1", "slow_link"],
        ["node-3", "gpu0", "late"],
    ]
    assert "var-node=node-1" in rows[0]["Node"].link
    assert [board.text(title) for title in ("Nodes", "GPUs", "GPUs with the plugin")] == [
        "4",
        "8",
        "8",
    ]
    assert not board.empty


def test_the_page_shows_a_jobs_report_and_keeps_its_names_as_text(grafana, watched, tmp_path):
    answers = [
        JobAnswer(name, (*each.records.jobs.values(),)) for name, each in watched[0].nodes.items()
    ]
    answers.append(JobAnswer(MARKUP, (JobRecord("7", 1.0),)))
    page = grafana.browser.new_page(viewport={"width": 1100, "height": 900})
    page.route(
        "**/api/v1/job?id=7", lambda route: route.fulfill(json=as_json(assemble("7", answers, 0)))
    )
    with busy_daemon(tmp_path) as daemon:
        page.goto(daemon.url)
        for name, words in (
            ("train", "Give a Slurm job's number"),
            ("8", "No node that answered has had this job"),
            (" 7 ", "Job 7 is running: 2 suspects"),
        ):
            page.get_by_label("Job", exact=True).fill(name)
            page.get_by_role("button", name="Show job").click()
            expect(page.locator("#job")).to_contain_text(words, timeout=60_000)
    slow, late = page.locator("#job article").all_inner_texts()
    assert "node-1 gpu1 mlx5_1:1, rank 3" in slow
    assert "node-3 gpu0, rank 6" in late
    assert MARKUP in page.locator("#job .names").inner_text()
    assert page.evaluate("window.ran") is None
