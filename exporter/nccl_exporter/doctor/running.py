"""The part of the report that a running daemon gives.

Its own round is the verbose session: only the daemon can keep that apart from its other sessions.
"""

import contextlib
import glob
import json
import os
import re
import time
from typing import Any

import psutil

from nccl_exporter.config.document import Document
from nccl_exporter.config.schema import Config
from nccl_exporter.doctor.report import Printout
from nccl_exporter.model.declines import ORDINARY
from nccl_exporter.model.rates import rate_text
from nccl_exporter.system.client import Client

ROUND_SECONDS = 900.0
_IMEX_CHANNELS = "/dev/nvidia-caps-imex-channels"
_VIAS = {"nvlink": "NVLink between nodes", "nic": "from rail to rail"}
#: Reasons for being busy that do not end when a job does.
_LASTING = {
    "mig": "a GPU in MIG mode is never probed",
    "mps": "a GPU under MPS is never probed",
    "compute_mode": "a GPU in exclusive or prohibited mode is never probed",
}

# An interpreter, then our script or module, then `serve`, a flag or nothing.
_SERVING = re.compile(r"[^\0]*python[^\0/]*\0(-\w+\0)*([^\0]*/)?nccl[-_]exporter($|\0serve|\0-)")


def config_of(client: Client) -> Config:
    text = client.fetch("GET", "/config").decode()
    return Config.model_validate(Document("/config", text).data)


def process_of(client: Client) -> int:
    """Returns the daemon's PID if this user may inspect it, and otherwise our own."""
    with contextlib.suppress(psutil.Error):
        for sock in psutil.net_connections("tcp"):
            listens = sock.status == psutil.CONN_LISTEN
            if listens and sock.pid and sock.laddr and sock.laddr.port == client.url.port:
                psutil.Process(sock.pid).environ()
                return sock.pid
    return os.getpid()


def stray_daemon() -> int | None:
    """Returns the PID of any daemon on this machine, whatever its port."""
    for process in psutil.process_iter(["cmdline"]):
        if _SERVING.match("\0".join(process.info["cmdline"] or ())):
            return process.pid
    return None


def describe(report: Printout, status: dict[str, Any]) -> None:
    report.section("Daemon")
    for key in ("node", "version", "torch_version", "nccl_version", "status", "busy_reason"):
        report.fact(key.replace("_", " "), status[key] or "none")
    zone(report, status)
    report.fact("budget left", f"{status['budget_seconds']} s")
    for finding in status["findings"]:
        report.fact("finding", f"{finding['component']} {finding['reason']}: {finding['evidence']}")
    for change in status["changes"]:
        report.fact("change", change)
    for reason, count in status["declines"].items():
        if count:
            hint = "" if reason in ORDINARY else "; this needs an operator if it still grows"
            report.fact(f"offers declined, {reason}", f"{count}{hint}")
    if status["state_problem"]:
        report.problem(f"state_dir: the state file is not used: {status['state_problem']}")


def zone(report: Printout, status: dict[str, Any]) -> None:
    parts = (status["zone"] or "none", status["zone_source"])
    report.fact("zone", ", from ".join(filter(None, parts)))
    if status["nvlink_domain"]:
        report.fact("NVLink domain", status["nvlink_domain"])
        lack = f"none in {_IMEX_CHANNELS}, and without one NVLink between nodes is not measured"
        report.fact("IMEX channels", ", ".join(glob.glob("*", root_dir=_IMEX_CHANNELS)) or lack)
    for via, why in status["not_measured"].items():
        report.fact(_VIAS[via], f"not measured: {why}")


def problems(report: Printout, status: dict[str, Any], busy_detail: str) -> None:
    if lasting := _LASTING.get(status["busy_reason"]):
        report.problem(f"{lasting}: {busy_detail}")
    for name, detail in status["problems"].items():
        report.problem(f"the exporter has the problem {name}: {detail}")
    for finding in status["findings"]:
        report.problem(f"a finding stands, {finding['reason']}: {finding['evidence']}")


def verbose_round(report: Printout, client: Client) -> None:
    # Asked again, as the peers may have taken a while; `busy.policy: probe` would not decline.
    status = client.request("GET", "/api/v1/status")
    if status["paused"] or status["busy_reason"]:
        report.fact("not run", "paused" if status["paused"] else f"busy ({status['busy_reason']})")
        return
    earlier = _sessions(client)
    result = client.request("POST", "/api/v1/probe?verbose=1", timeout=ROUND_SECONDS)
    if result["skipped"]:
        report.fact("skipped", result["skipped"])
    for session in reversed([s for s in _sessions(client) if s not in earlier]):
        name = (
            f"pair session with {session['peer_node']}" if session["peer_node"] else "node session"
        )
        summary = f"{session['result']} in {session['seconds']:.1f} s"
        report.fact(name, f"{summary}, {session['readings']} readings")
        report.lines(session["log"].splitlines())
        if session["result"] not in ("success", "preempted"):
            report.problem(f"the {name} ended in {session['result']}: {session['error']}")
    for link in client.request("GET", "/api/v1/matrix")["links"]:
        rate = link["bandwidth_bytes_per_second"]
        ends = "{src_node}/{src_device} -> {dst_node}/{dst_device}".format(**link)
        value = f"{rate_text(rate)} at {link['size_bytes']} bytes" if rate else "no reading"
        # The round may have been skipped, and meets only one partner.
        when = rate and link["timestamp"]
        age = f", {max(0, time.time() - when):.0f} s old" if when else ""
        report.fact(ends, f"{value}, {link['transport'] or 'unknown path'}{age}")


def _sessions(client: Client) -> list[dict[str, Any]]:
    return list(json.loads(client.fetch("GET", "/logs")))
