"""Pieces of queries that the dashboards and the alerts share."""

#: Always spelled this way, so that the chart can replace it.
JOB = 'job="nccl-exporter"'

LINK = "src_node, src_device, dst_node, dst_device"
USUAL_PATH, NVLINK, RAIL_TO_RAIL = 'via=""', 'via="nvlink"', 'via="nic"'
FINDING = ("node", "zone", "component", "device", "nic", "peer_node", "peer_device", "reason")
SINCE, CAUSE = "nccl_finding_since_timestamp_seconds", "nccl_finding_cause_info"

#: In alerts, a finding counts for this long after its last scrape, which bridges a restart.
HOLD = "5m"

#: What a link must lose in a week to count as declining.
WEEKLY_LOSS = 0.03

#: Values that no reading can have. Panels show them as words.
SELF, FAILED, SILENT = -1, -2, -3


def chosen(label: str, variable: str = "") -> str:
    """Matches a label with a dashboard variable.

    Grafana's default escaping lets a double quote end the string. In a raw string, an escaped
    regular expression keeps quotes, backslashes and dots as text.
    """
    return f"{label}=~`${{{variable or label}:regex}}`"


def held(matchers: str, metric: str = "nccl_finding") -> str:
    return f"last_over_time({metric}{{{matchers}}}[{HOLD}])"


def copy_label(expr: str, label: str, *, to: str) -> str:
    return f'label_replace({expr}, "{to}", "$1", "{label}", "(.*)")'


def constant(expr: str, value: float) -> str:
    return f"({expr}) * 0 {value:+}"


def links(name: str, *matchers: str) -> str:
    """Selects a link metric of the chosen backend. Paths are never mixed."""
    via = [] if {NVLINK, RAIL_TO_RAIL} & {*matchers} else [USUAL_PATH]
    return f"nccl_link_{name}{{{','.join([chosen('backend'), *via, *matchers])}}}"


def bandwidth(*matchers: str) -> str:
    """Returns each link at its best size. A very slow link has only its pilot's reading."""
    return f"max by ({LINK}) ({links('bandwidth_bytes_per_second', *matchers)})"


def expected(*matchers: str) -> str:
    """Returns what each link should reach at the sizes at which it has a reading."""
    reference = links("expected_bandwidth_bytes_per_second", *matchers)
    return f"max by ({LINK}) ({reference} and {links('bandwidth_bytes_per_second', *matchers)})"


def nameplate(*matchers: str) -> str:
    return f"max by ({LINK}) ({links('nameplate_bytes_per_second', *matchers)})"


def share(*matchers: str) -> str:
    """Returns each link's bandwidth divided by what is expected, at its worst size."""
    reference = links("expected_bandwidth_bytes_per_second", *matchers)
    return f"min by ({LINK}) ({links('bandwidth_bytes_per_second', *matchers)} / {reference})"


def or_failed(expr: str, *matchers: str) -> str:
    """Adds the links whose last attempt failed, which have no reading."""
    failed = f"group by ({LINK}) ({links('up', *matchers)} == 0)"
    return f"({constant(failed, FAILED)} or {expr})"


def age(*matchers: str) -> str:
    return f"time() - max by ({LINK}) ({links('last_success_timestamp_seconds', *matchers)})"


def best_of_week(weeks_ago: int, *matchers: str) -> str:
    """Returns each link's best reading in two days, of which it reads four moments.

    A range of whole days would load every sample of every link.
    """
    selected = ",".join(['backend!="host"', USUAL_PATH, *matchers])
    offset = f" offset {weeks_ago}w" if weeks_ago else ""
    series = (
        f"max by ({LINK}, backend, size_bytes) (nccl_link_bandwidth_bytes_per_second{{{selected}}})"
    )
    return f"max_over_time({series}[2d:12h]{offset})"


def declining(*matchers: str) -> str:
    """Returns the links that have lost bandwidth in each of two weeks, as a share of last week's.

    One step down is no decline: it is a finding, or has been accepted.
    """
    now, last, before = (best_of_week(weeks, *matchers) for weeks in range(3))
    share = 1 - WEEKLY_LOSS
    return f"min by ({LINK}) ({now} / ({last} < {share} * {before}) < {share})"
