"""Defines the alerts. rules.py writes them for Prometheus and for Grafana.

The queries drop `instance`, `pod` and the like, so a restarted pod raises no new alert.
"""

from dataclasses import dataclass
from typing import Literal

from grafana import culprits
from grafana.culprits import SHARED_PART, renamed
from grafana.promql import FINDING, JOB, WEEKLY_LOSS, copy_label, declining, held
from nccl_exporter.model.problems import PROBLEMS

#: Longer than `HOLD`, so a finding that is soon over or renamed never pages.
SETTLED = "10m"
#: Over one default interval, so that the whole fleet has reported before any node pages.
FLEET_REPORTED = "25m"

PART = (
    '{{ if eq $labels.component "link" }}link {{ $labels.peer_node }}'
    "{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}"
    "{{ with $labels.device }}/{{ . }}{{ end }}"
    "{{ else }}{{ $labels.node }}"
    '{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}'
    "{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}"
)
NODES = "{{ with $labels.node }}{{ . }}{{ else }}<count> nodes{{ end }}"
MEANING = "".join(
    f'{{{{ if eq $labels.problem "{name}" }}}}{meaning}{{{{ end }}}}'
    for name, meaning in PROBLEMS.items()
)
GPU = "{{ $labels.node }}{{ with $labels.device }} {{ . }}{{ end }}"
DECLINING = (
    "{{ if $labels.dst_node }}{{ $labels.src_node }}/{{ $labels.src_device }} -> "
    "{{ $labels.dst_node }}/{{ $labels.dst_device }}{{ else }}<count> links{{ end }}"
)
OF_JOB = "{{ with $labels.job_id }}job {{ . }}{{ else }}a job{{ end }}"
REASON = "{{ $labels.reason }}"
SWITCH = "rail {{ $labels.device }}{{ with $labels.zone }} in zone {{ . }}{{ end }}"
MEASURED, EXPECTED = "{{ humanize $measured.Value }}", "{{ humanize $expected.Value }}"
_UNIT = '{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}'
# `gt` would hold for NaN.
READINGS = (
    "{{ if lt 0.0 $expected.Value }}"
    f" Measured {MEASURED}{_UNIT}, expected {EXPECTED}{_UNIT}."
    "{{ end }}"
)


@dataclass(frozen=True)
class Alert:
    """The texts are Go templates, in which <count> is the query's value.

    An alert on findings lists its labels in `evidence_by`. Its description may use $measured and
    $expected, and gains the start, cause and action of the findings that have those labels and
    match `evidence_of`. These are never labels, so a change in them raises no new alert.
    """

    name: str
    severity: Literal["critical", "warning"]
    expr: str
    pending: str
    summary: str
    description: str
    evidence_by: tuple[str, ...] = ()
    evidence_of: str = ""


def _nodes(*lines: str, fleet: str = "nccl_node_info", by: str = "") -> str:
    """Returns a series for each node, or one for all if 4 nodes or the whole fleet are affected.

    Each value of the label `by` is counted by itself.
    """
    body = "\n  ".join(lines)
    each = f"group by ({f'node, {by}' if by else 'node'}) (\n  {body}\n)"
    many = f"scalar(clamp(count({fleet}), 2, 4))"
    return f"count by ({by}) ({each}) >= {many}\nor on ({by})\n{each}"


def _problem(matcher: str) -> str:
    return f"{held(matcher, 'nccl_exporter_problem')} == 1"


def _per_job(suspects: str) -> str:
    """Returns one series for a node's part in a job. It has `device` if just one is suspected."""
    each = f"group by (node, device, job_id) ({suspects})"
    return f"(count by (node, job_id) ({each}) > 1 or on (node, job_id) {each})"


def _runs(results: str) -> str:
    # The other scopes also fail where their path was never there.
    runs = f'nccl_probe_runs_total{{scope=~"node|pair",result=~"{results}"}}'
    return f"sum by (node, probe, scope) (increase({runs}[1h]))"


def _down(matcher: str) -> str:
    """Returns the targets that stay down. A rollout's pods would make one dead node look many."""
    up = f"up{{{JOB},{matcher}}}"
    return f"({up} == 0 and {up} offset 10m == 0)"


_WHOLE_NODE = 'component="node"'
_SLOW_IN_JOB = held('reason="slow_link"', "nccl_job_suspect")
_fresh = culprits.FRESH.format
_MISMATCH = "bad_token|bad_message|duplicate_name|.*_differs?"
_DECLINES = f'nccl_peer_declines_total{{role="caller",reason=~"{_MISMATCH}"}}'
_PACED = 'increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0'
# A node whose sessions are paced makes an offer as seldom as every fourth round.
_DECLINED = (
    f"(increase({_DECLINES}[35m]) > 0 or increase({_DECLINES}[75m]) > 0 and on (node) {_PACED})"
)
#: Releases decline each other, so nodes lack partners until a roll-out is through.
_UNLESS_ROLLING_OUT = "unless on () count(group by (version) (nccl_exporter_build_info)) > 1"
_UNLESS_PAUSED = "unless on (node) nccl_exporter_paused == 1"
_BUSY = "nccl_node_busy == 1"
_NO_DEVICES = "nccl_exporter_backend_up == 0"
_OWN_PROBLEM = _problem('problem!~"settings_differ|busy_source"')
# The odd node's peers report this too, but they find other partners unless they are busy.
_DIFFERS = (
    " unless on (node) ".join(
        (_problem('problem="settings_differ"'), _fresh("pair"), _BUSY, _DECLINED, _NO_DEVICES)
    )
    + f" {_UNLESS_ROLLING_OUT}"
)
#: Of a node's problems, only the first of these pages, because it says most about the cause.
_FIRST_PROBLEM = "\n  or on (node) ".join(
    (
        _problem('problem!~"workers_fail|sessions_fail|settings_differ|busy_source"'),
        _problem('problem="workers_fail"'),
        _problem('problem="sessions_fail"'),
        _DIFFERS,
    )
)
#: The findings that make probes fail.
_BROKEN = culprits.findings(".+", culprits.graver("transport_fallback"))
_UNEXPLAINED = (
    f"unless on (node) {_BROKEN}",
    f"unless on (node) {renamed(_BROKEN, 'peer_node', to='node')}",
    f"unless on (node) ({_FIRST_PROBLEM})",
    f"unless on (node) {_NO_DEVICES}",
    "unless on (node) nccl_exporter_stuck_processes > 0",
)
_FAILING = f"({_runs('error|timeout')} >= 2 unless {_runs('success')} > 0)"
_SOURCE_FAILING = 'increase(nccl_probe_skips_total{reason="source_error"}[35m]) > 0'
#: A GPU that has failed also fails the questions about its tenants, and the list of devices.
_UNLESS_GPU_FAILED = "unless on (node) " + culprits.findings(
    culprits.ON_NODE, ("gpu_missing", "gpu_failed")
)
_FLEET = held('component="fleet"')
_FALLBACK = f'component=~"{culprits.ON_NODE}",reason="transport_fallback"'
_NAMED = f"group by (node) ({held('')})"
#: A finding of either end has paged already.
_DECLINING = (
    f"({declining()}\n  unless on (src_node) {copy_label(_NAMED, 'node', to='src_node')}"
    f"\n  unless on (dst_node) {copy_label(_NAMED, 'node', to='dst_node')})"
)

ALERTS = (
    Alert(
        "NcclBandwidthDegraded",
        "warning",
        culprits.on_nodes("slow"),
        SETTLED,
        f"Slow: {PART}",
        f"Measured {MEASURED}B/s on {PART}, expected {EXPECTED}B/s.",
        FINDING,
    ),
    Alert(
        "NcclLatencyHigh",
        "warning",
        culprits.on_nodes("high_latency"),
        SETTLED,
        f"High latency: {PART}",
        f"Measured {MEASURED}s on {PART}, expected {EXPECTED}s.",
        FINDING,
    ),
    Alert(
        "NcclIntermittentFault",
        "warning",
        culprits.on_nodes("intermittent"),
        SETTLED,
        f"Intermittent: {PART}",
        f"A fault keeps coming back to {PART}, although retests pass.",
        FINDING,
    ),
    Alert(
        "NcclBelowNameplate",
        "warning",
        # A busy node may never learn that its finding has become the fleet's.
        f"{culprits.on_nodes('below_nameplate')}\nunless on (reason) {_FLEET}",
        FLEET_REPORTED,
        f"Below its nameplate: {PART}",
        f"Traffic of {PART} is far slower than its hardware is rated for.{READINGS}",
        FINDING,
    ),
    Alert(
        "NcclSwitchDegraded",
        "warning",
        culprits.shared("switch"),
        SETTLED,
        f"Switch of {SWITCH}: {REASON}",
        f"Many nodes are affected on {SWITCH}, and not on their other rails.{READINGS}",
        SHARED_PART,
    ),
    Alert(
        "NcclNvlinkDomainDegraded",
        "warning",
        culprits.shared("nvlink_domain"),
        SETTLED,
        "NVLink domain {{ $labels.zone }}: " + REASON,
        "NVLink is affected on the nodes of the domain {{ $labels.zone }} alike." + READINGS,
        SHARED_PART,
    ),
    Alert(
        "NcclZoneDegraded",
        "warning",
        culprits.uplinks(),
        SETTLED,
        "Uplink of zone {{ $labels.zone }}: " + REASON,
        "Only traffic between zone {{ $labels.zone }} and other zones is affected." + READINGS,
        SHARED_PART,
    ),
    Alert(
        "NcclFleetDegraded",
        "warning",
        f"{culprits.shared('fleet')}\nor on (reason) "
        f'label_replace(group by (reason) {culprits.fleet_wide()}, "component", "fleet", "", "")',
        SETTLED,
        f"The whole fleet: {REASON}",
        f"All nodes are affected alike.{READINGS}",
        SHARED_PART,
    ),
    Alert(
        "NcclLinkDown",
        "critical",
        culprits.on_nodes("unreachable"),
        SETTLED,
        f"Down: {PART}",
        f"No data gets through {PART}, although the exporters answer.",
        FINDING,
    ),
    Alert(
        "NcclDataCorrupt",
        "critical",
        culprits.on_nodes("corrupt"),
        SETTLED,
        f"Corrupt data: {PART}",
        f"Data that passed through {PART} arrived wrong. Jobs that use it may be wrong too.",
        FINDING,
    ),
    Alert(
        "NcclPortDown",
        "critical",
        culprits.on_nodes("port_down"),
        SETTLED,
        f"Port down: {PART}",
        f"An RDMA port is down on {PART}. NCCL borrows another NIC.",
        FINDING,
    ),
    Alert(
        "NcclGpuDown",
        "critical",
        culprits.on_nodes(*culprits.GPU_DOWN),
        SETTLED,
        f"{REASON}: {PART}",
        f"A GPU is missing, needs a reset or has lost an NVLink: {PART}.",
        FINDING,
    ),
    Alert(
        "NcclHardwareDegraded",
        "warning",
        culprits.on_nodes(*culprits.HARDWARE),
        SETTLED,
        f"{REASON}: {PART}",
        f"A passive check found a fault on {PART}.{READINGS}",
        FINDING,
    ),
    Alert(
        "NcclPathChanged",
        "warning",
        culprits.on_nodes("path_changed"),
        FLEET_REPORTED,
        f"Path changed: {PART}",
        f"Traffic of {PART} takes another NIC than before, or has lost GPUDirect or P2P.",
        FINDING,
    ),
    Alert(
        "NcclTransportFallback",
        "warning",
        _nodes(
            held(_FALLBACK),
            "unless on (node) "
            + culprits.findings(culprits.ON_NODE, culprits.graver("transport_fallback")),
        ),
        FLEET_REPORTED,
        f"NCCL uses sockets on {NODES}",
        f"NCCL sends over TCP sockets on {NODES}, although an RDMA port is active.",
        ("node",),
        _FALLBACK,
    ),
    Alert(
        "NcclLinkDeclining",
        "warning",
        # One ageing NIC takes all its links along, so several are one alert.
        f"count({_DECLINING}) > 1\nor on ()\n{_DECLINING}",
        # Over two of the query's steps, so that one day's noise does not page.
        "25h",
        f"Declining from week to week: {DECLINING}",
        f"Bandwidth has fallen by over {WEEKLY_LOSS * 100:.0f} % in each of the last two weeks on "
        f"{DECLINING}. The fleet dashboard's panel Declining links has the figures.",
    ),
    Alert(
        "NcclJobSlowLink",
        "warning",
        # A finding on the same device or on the whole node has paged already.
        _per_job(
            f"{_SLOW_IN_JOB}\nunless on (node, device) {held('')}"
            f"\nunless on (node) {held(_WHOLE_NODE)}"
        ),
        "10m",
        f"Slow link in {OF_JOB}: {GPU}",
        f"The sends of {OF_JOB} are slow through the NIC of {GPU}. No probe has confirmed it yet.",
    ),
    Alert(
        "NcclJobRankLate",
        "warning",
        _per_job(held('reason="late"', "nccl_job_suspect")),
        "20m",
        f"Late rank in {OF_JOB}: {GPU}",
        f"The other ranks of {OF_JOB} keep waiting for the one on {GPU}. Look at its process.",
    ),
    Alert(
        "NcclJobStalled",
        "warning",
        _per_job('nccl_job_suspect{reason="stalled"}'),
        # Longer than one rank takes to write a checkpoint, and shorter than torch's timeout.
        "5m",
        f"Stalled rank in {OF_JOB}: {GPU}",
        f"The rank of {OF_JOB} on {GPU} has stopped, and the others wait for it.",
    ),
    Alert(
        "NcclExporterProblem",
        "warning",
        _nodes(f"({_FIRST_PROBLEM})", _UNLESS_PAUSED, by="problem"),
        FLEET_REPORTED,
        f"The exporter cannot measure on {NODES}: {{{{ $labels.problem }}}}",
        f"On {NODES}, {MEANING}. This says nothing about the links.",
    ),
    Alert(
        "NcclProbesFailing",
        "warning",
        _nodes(_FAILING, *_UNEXPLAINED),
        # Over two default intervals, which a dead node may need to meet enough partners.
        "40m",
        f"Probes fail on {NODES}",
        f"A probe has only failed for an hour on {NODES}, and no finding explains it.",
    ),
    Alert(
        "NcclBackendDown",
        "warning",
        _nodes(_NO_DEVICES, _UNLESS_PAUSED, f"unless on (node) {_OWN_PROBLEM}", _UNLESS_GPU_FAILED),
        "30m",
        f"No devices to probe on {NODES}",
        f"The exporter cannot use the GPUs of {NODES}.",
    ),
    Alert(
        "NcclWorkerStuck",
        "critical",
        _nodes("nccl_exporter_stuck_processes > 0"),
        "5m",
        f"A probe is stuck in the driver on {NODES}",
        f"SIGKILL does not end a worker on {NODES}. It may hold GPU memory.",
    ),
    Alert(
        "NcclBusySourceFailing",
        "warning",
        _nodes(_SOURCE_FAILING, _UNLESS_GPU_FAILED),
        "40m",
        f"Cannot tell whether GPUs are free on {NODES}",
        f"The kubelet, NVML or the busy file cannot be read on {NODES}, so nothing is probed.",
    ),
    Alert(
        "NcclResultsStale",
        "warning",
        _nodes(
            "nccl_node_busy == 0",
            _UNLESS_PAUSED,
            f"unless on (node) {_fresh('node|pair')}",
            f"unless on (node) {_DECLINED}",
            f"unless on (node) {_FAILING}",
            f"unless on (node) {_SOURCE_FAILING}",
            'unless on (node) increase(nccl_probe_skips_total{reason="checks_only"}[2h]) > 0',
            *_UNEXPLAINED,
        ),
        "2h",
        f"No fresh results from {NODES}",
        f"The GPUs of {NODES} have been free for 2 hours, yet nothing was measured.",
    ),
    Alert(
        "NcclPeersDisagree",
        "warning",
        # The odd node's peers are declined too, but they find other partners.
        _nodes(
            _DECLINED,
            f"unless on (node) {_fresh('pair')}",
            f"unless on (node) {_OWN_PROBLEM}",
            _UNLESS_ROLLING_OUT,
        ),
        "1h",
        f"No peer will pair with {NODES}",
        f"The token, name, versions or settings of {NODES} do not fit those of the peers.",
    ),
    Alert(
        "NcclExporterDown",
        "warning",
        _nodes(
            _down('node!=""'),
            "or " + copy_label(_down('node=""'), "instance", to="node"),
            fleet=f"up{{{JOB}}}",
        ),
        "5m",
        f"The exporter is down on {NODES}",
        f"Prometheus cannot scrape nccl-exporter on {NODES}. This says nothing about the links.",
    ),
    Alert(
        "NcclConfigRejected",
        "warning",
        _nodes("nccl_exporter_config_last_reload_successful == 0"),
        "15m",
        f"The new config was rejected on {NODES}",
        f"The old config is still in use on {NODES}, and a restart would fail.",
    ),
    Alert(
        "NcclStateNotSaved",
        "warning",
        _nodes("nccl_exporter_state_ok == 0"),
        "30m",
        f"Baselines are not saved on {NODES}",
        f"Probing goes on, but a restart would lose baselines and findings on {NODES}.",
    ),
)
