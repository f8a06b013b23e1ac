"""From the page to the repair, on real Slurm, Prometheus and Alertmanager."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.support.lab import Lab
from tests.support.prometheus import Alertmanager, Prometheus
from tests.support.slurm import Slurm
from tests.support.slurm_hooks import Hooks
from tests.support.tools import EXPORTER, ROOT, wait_for
from tests.support.verify import finish, started

MBIT = 40
CONFIG = {
    "schedule": {"interval": "1h", "timeout": "30s", "init_timeout": "90s", "keep_warm": "1h"},
    "probes": {"p2p": {"kind": "p2p", "sizes": ["256KiB"], "duration": "50ms"}},
}
BANDWIDTH = "nccl_link_bandwidth_bytes_per_second"


class Site:
    """Four nodes with two rails. A job's mark is in a directory of its node's own."""

    def __init__(self, lab, slurm, prometheus, pages):
        self.lab, self.slurm, self.prometheus, self.pages = lab, slurm, prometheus, pages

    def command(self, node, *args):
        return self.lab.run(node, [EXPORTER, *args])

    def status(self, *args):
        return json.loads(self.command("node-1", "status", "--format=json", *args).stdout)

    def rounds_until(self, condition, what, nodes=None):
        def again():
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda n: self.lab[n].post("/api/v1/probe"), nodes or self.lab.names))

        wait_for(lambda: condition() or again(), what, timeout=400)

    def rates(self):
        """Of each direction of each rail between nodes, as a share of a sound link's."""
        links = self.lab.samples(BANDWIDTH)
        between = [s for s in links if s.labels["src_node"] != s.labels["dst_node"]]
        return [s.value / (MBIT * 125e3) for s in between]

    def findings(self):
        names = ("node", "component", "device", "reason")
        return [tuple(s.labels[name] for name in names) for s in self.lab.samples("nccl_finding")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("story")
    hooks = Hooks(directory)
    hooks.set(URL="http://127.0.0.1:9746", DRAIN="epilog")
    with hooks.settings.open("a") as settings:
        settings.write(f"JOBS_DIR={directory}/jobs/$SLURMD_NODENAME\n")
    # The rules as shipped, but for the minutes that those about findings wait.
    rules = yaml.safe_load((ROOT / "helm/nccl-exporter/files/prometheus-rules.yaml").read_text())
    for rule in (rule for group in rules["groups"] for rule in group["rules"]):
        if "nccl_finding" in rule["expr"].partition("unless")[0]:
            rule.pop("for", None)
    (directory / "rules.yaml").write_text(yaml.safe_dump(rules))
    scripts = hooks.wrapper("prolog"), hooks.wrapper("epilog")
    with Lab(directory, nodes=4, rails=2, mbit=MBIT, config=CONFIG, start=False) as lab:
        for node in lab.names:
            lab.start(node, {"busy": {"file": f"{directory}/jobs/{node}"}}, wait=False)
        for node in lab.names:
            lab[node].wait_ready()
        with (
            Slurm(directory, lab, "node-1", *scripts, names={n: n for n in lab.names}) as slurm,
            Alertmanager(directory) as pages,
            Prometheus(directory, lab.targets, directory / "rules.yaml", pages) as prometheus,
        ):
            site = Site(lab, slurm, prometheus, pages.notifications)
            site.rounds_until(lambda: len(site.rates()) == 24, "the whole matrix")
            yield site


def submit_around_the_bad(site, nodes):
    """Returns the nodes that a job gets, when it is submitted as the manual says."""
    script = f"sbatch --parsable -N{nodes} --output=/dev/null --wrap='sleep 900' "
    script += f"--exclude=$({EXPORTER} status --format exclude)"
    job = site.lab.run("node-1", ["sh", "-c", script], env=site.slurm.env).stdout.strip()
    assert job.isdigit()

    def running():
        return site.slurm.run("squeue", "-h", "-j", job, "-t", "RUNNING", "-o", "%N")

    given = wait_for(running, "the job to start")
    wait_for(lambda: sum(s.value for s in site.lab.samples("nccl_node_busy")) == nodes, "prologs")
    return job, given


def end(site, job):
    site.slurm.run("scancel", job)
    wait_for(lambda: not site.slurm.run("squeue", "--noheader"), "the epilogs")
    wait_until_free(site)


def wait_until_free(site):
    wait_for(lambda: not any(s.value for s in site.lab.samples("nccl_node_busy")), "free nodes")


@pytest.mark.timeout(1200)
def test_fault_page_status_drain_repair_check_resume_and_history(site):
    lab, slurm = site.lab, site.slurm
    wait_for(lambda: site.command("node-1", "status").returncode == 0, "a healthy fleet")
    job, given = submit_around_the_bad(site, 3)
    (idle,) = set(lab.names) - set(slurm.run("scontrol", "show", "hostnames", given).split())

    # The fault comes while every peer is in a job, so that nothing can show it.
    lab.shape(MBIT / 2, node=idle, rail=1)
    check = site.command(idle, "check")
    assert (check.returncode, check.stdout.splitlines()[0]) == (3, f"{idle} is unknown.")
    assert "no peer was free" in check.stdout
    end(site, job)

    # The page.
    site.rounds_until(site.findings, "the finding", [idle])
    assert site.findings() == [(idle, "nic", "cpu1", "slow")]
    (alert,) = wait_for(lambda: site.pages, "the page")[0]["alerts"]
    assert (alert["labels"]["alertname"], alert["labels"]["node"]) == (
        "NcclBandwidthDegraded",
        idle,
    )

    # Any node, and Prometheus, say the same.
    other = next(node for node in lab.names if node != idle)
    wait_for(lambda: site.status()["exclude"] == [idle], "the survey")
    table = site.command(other, "status")
    assert table.returncode == 1
    assert re.search(
        rf"{idle}, nic cpu1 rail1: slow.*since.*cause.*Check the cable", table.stdout, re.S
    )
    ask = [EXPORTER, "status", site.prometheus.url, "--format=exclude"]
    assert subprocess.run(ask, capture_output=True, text=True).stdout.strip() == idle
    job, given = submit_around_the_bad(site, 3)
    assert idle not in slurm.run("scontrol", "show", "hostnames", given).split()
    end(site, job)

    # The next job on the node drains it, with the finding as the reason.
    slurm.submit("true", f"--nodelist={idle}")
    wait_for(lambda: slurm.state(f"--nodes={idle}") == "drained", "the drain")
    assert slurm.run("sinfo", "-Rh").startswith("nccl: rail1 slow")
    assert f"{idle} rail 1" in slurm.run("sinfo", "-Rh", "--format=%E")
    wait_until_free(site)
    check = site.command(idle, "check")
    assert check.returncode == 1
    assert re.search(
        r"with node-\d +cpu1 sends +256KiB +2\.\d+ MB/s +expected 4.*SLOW", check.stdout
    )

    # One check after the repair clears the finding, and every red cell with it.
    assert sum(rate < 0.7 for rate in site.rates()) >= 4
    lab.heal()
    assert site.command(idle, "pause", "--reason=new cable").returncode == 0
    check = site.command(idle, "check")
    assert check.returncode == 3
    assert "nic slow, not retested; as last seen: " in check.stdout
    waiting = rf"Not measuring now:\n  {idle}: Probing is paused. Paused: new cable. Last measured"
    wait_for(lambda: re.search(waiting, site.command(other, "status").stdout), "the survey")
    with started([*lab.prefix(idle), EXPORTER, "check", "--wait"]) as process:
        assert process.stderr.readline().startswith("Waiting: Probing is paused")
        site.command(idle, "resume")
        check = finish(process)
    assert (check.returncode, check.stdout.splitlines()[0]) == (0, f"{idle} is healthy."), check
    rates = re.findall(
        r"with (node-\d) +cpu1 (?:sends|receives) +256KiB +([\d.]+) MB/s", check.stdout
    )
    assert len({peer for peer, _ in rates}) >= 2
    assert min(float(rate) for _, rate in rates) > 4
    assert min(site.rates()) > 0.8

    slurm.run("scontrol", "update", f"NodeName={idle}", "State=RESUME")
    end(site, submit_around_the_bad(site, 4)[0])
    assert slurm.state() == "idle"

    lab[idle].stop()
    cleared, raised = lab.start(idle).json("/api/v1/history")["events"]
    assert [(each["event"], each["nic"]) for each in (raised, cleared)] == [
        ("raised", "rail1"),
        ("cleared", "rail1"),
    ]
    assert raised["measured"] == pytest.approx(cleared["measured"] / 2, rel=0.15)
    told = site.command(other, "history", idle, "--since=1d").stdout.splitlines()
    assert [line.partition("ago)")[2].split()[0] for line in told] == ["raised", "cleared"]
    report = site.command(other, "report", idle, "--output=-").stdout
    figures = r"normal before\D+4\..*during the fault\D+2\..*after\D+4\."
    assert re.search(figures, report, re.S)
    assert all(each["labels"] == alert["labels"] for page in site.pages for each in page["alerts"])


@pytest.mark.timeout(1200)
def test_a_slow_rail_is_accepted_from_another_node_and_that_is_undone(site):
    lab, finding = site.lab, [("node-3", "nic", "cpu0", "slow")]
    refused = site.command("node-1", "accept", "node-3")
    assert (refused.returncode, refused.stderr) == (2, "nccl-exporter: node-3 has no finding\n")
    assert site.command("node-1", "accept", "node-9").returncode == 1

    lab.shape(MBIT / 2, node="node-3", rail=0)
    site.rounds_until(site.findings, "the finding", ["node-3"])
    assert site.findings() == finding
    reason = 'capped & "lent" to <b>storage</b>'
    done = site.command("node-1", "accept", "node-[3]", "--device=rail0", f"--reason={reason}")
    assert (done.returncode, site.findings()) == (0, [])

    lab.kill("node-3")
    lab.start("node-3")
    check = site.command("node-3", "check")
    assert (check.returncode, site.findings()) == (0, []), check
    assert re.search(r"cpu0 receives +256KiB +2\.\d+ MB/s +expected 2\.", check.stdout)
    (listed,) = wait_for(lambda: site.status()["acceptances"], "the survey")
    assert (listed["node"], listed["device"], listed["reason"]) == ("node-3", "cpu0", reason)

    assert site.command("node-3", "accept", "node-3", "--undo").returncode == 0
    site.rounds_until(site.findings, "the finding to return", ["node-3"])
    assert site.findings() == finding
    assert lab["node-3"].json("/api/v1/status")["findings"][0]["times_raised"] == 2
