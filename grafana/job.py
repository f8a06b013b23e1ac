"""One Slurm job, or the pods of one: its suspects, its nodes' findings, and its traffic."""

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models import dashboard as model

from grafana import tables
from grafana.board import backend, board, cell, go_to, variable
from grafana.panels import graph, number
from grafana.promql import chosen
from grafana.tables import Column

_JOB = chosen("job_id")
#: Over the dashboard's whole range, so that a job which has ended still shows.
_HELD = f"group by (node, device) (last_over_time(nccl_job_info{{{_JOB}}}[$__range]))"
_SUSPECTS = f"nccl_job_suspect{{{_JOB}}}"
_FINDINGS = f"(nccl_finding and on (node) nccl_job_info{{{_JOB}}})"
#: How many lines a graph draws at one time, whatever the job's size.
_LINES = 8
_GPU = "{{node}} {{device}}"


def _rate(selector: str) -> str:
    """Returns a counter's rate on each GPU, for as long as the job has that GPU."""
    own = f"rate({selector}[$__rate_interval]) and on (node, device) nccl_job_info{{{_JOB}}}"
    return f"sum by (node, device) ({own})"


def _seconds(phases: str) -> str:
    return _rate(f'nccl_job_send_seconds_total{{phase=~"{phases}"}}')


def _waiting(phases: str) -> str:
    """Returns a share of the sends' time, which holds however little of it the plugin samples."""
    return f"{_seconds(phases)} / ({_seconds('.+')} > 0)"


def _spells(title: str, description: str, series: str, labels: dict[str, str]) -> table.Panel:
    """Lists the series that were there within the dashboard's range, with when."""
    seen = f"(group by ({', '.join(labels)}) ({series}) * time() * 1000)[$__range:30s]"
    columns = [
        Column("First seen", f"min_over_time({seen})", tables.MOMENT),
        Column("Last seen", f"max_over_time({seen})", tables.MOMENT),
    ]
    links = {"Node": go_to("node", node=cell("Node"))}
    listing = tables.listing(title, description, labels, columns, sort="First seen", links=links)
    return listing.span(12).height(6)


def build_dashboard() -> model.Dashboard:
    sent = _rate("nccl_job_sent_bytes_total")
    on_wire = f"({sent} / ({_seconds('wire')} > 0))"
    timed = f"count({_HELD} and last_over_time(nccl_job_sent_bytes_total[$__range]))"
    nodes = f"count(group by (node) ({_HELD}))"
    place = {"node": "Node", "device": "Device"}
    return board(
        "job",
        "Why a job is slow or stuck. Suspects and traffic need the profiler plugin.",
        [
            variable("job_id", "Job or pods", "label_values(nccl_job_info, job_id)").multi(True),
            backend().hide(model.VariableHide.HIDE_VARIABLE),
        ],
        [
            number("Nodes", "The nodes that it has had.", nodes).span(8),
            number("GPUs", "The devices that it has had.", f"count({_HELD})").span(8),
            number(
                "GPUs with the plugin",
                "With none, the job has not loaded the profiler plugin.",
                f"{timed} or vector(0)",
            ).span(8),
            _spells(
                "Suspects",
                "The job's own word. nccl-exporter job ID gives the evidence.",
                _SUSPECTS,
                {**place, "reason": "Reason"},
            ),
            _spells(
                "Findings on its nodes",
                "What probes and checks held against its nodes while it ran.",
                _FINDINGS,
                {**place, "component": "Part", "reason": "Reason"},
            ),
            graph(
                "Rate on the wire, slowest NICs",
                "Bytes by the time for which both ends were ready. A slow NIC stands alone here.",
                "Bps",
                {
                    _GPU: f"bottomk({_LINES}, {on_wire})",
                    "median, as expected": f"quantile(0.5, {on_wire})",
                },
            ),
            graph(
                "Timed bytes of each NIC",
                "A collective slows all its links alike, so this shows the harm and not the cause."
                " At a high rate the plugin times only a part of the traffic.",
                "Bps",
                {"most": f"max({sent})", "least": f"min({sent})"},
            ),
            graph(
                "Share of sends' time spent waiting, least first",
                "A late rank's sends hardly wait. Under PXN they count for a GPU beside it.",
                "percentunit",
                {_GPU: f"bottomk({_LINES}, {_waiting('gpu|receiver')})"},
            ).max(1),
            graph(
                "Share spent waiting for the receiver, most first",
                "Whoever sends to a late rank's node waits for it.",
                "percentunit",
                {_GPU: f"topk({_LINES}, {_waiting('receiver')})"},
            ).max(1),
        ],
    )
