"""Unit tests of the shipped Prometheus rules, run by promtool.

Each story gives series, one value a minute, and all the alerts that fire at some minutes.
"""

import json
import re
import subprocess
from dataclasses import dataclass, replace

import pytest
import yaml

from grafana.alerts import ALERTS
from grafana.culprits import HARDWARE
from nccl_exporter.model.causes import ACTIONS, CAUSES
from nccl_exporter.model.problems import PROBLEMS
from tests.support.tools import ROOT, need

RULES = ROOT / "grafana/generated/prometheus-rules.yaml"
NODES = [f"gpu-{number}" for number in range(1, 7)]
ALWAYS = "1x300"
RISING = "0+0.07x300"


def series(name, values=ALWAYS, **labels):
    labels = {"job": "nccl-exporter", "instance": f"pod-of-{labels.get('node')}", **labels}
    pairs = ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
    return {"series": f"{name}{{{pairs}}}", "values": values}


def finding(values=ALWAYS, evidence=None, since=None, **labels):
    """Stories in which its start does not matter leave `since` out."""
    found = [series("nccl_finding", values, **labels)]
    if since:
        times = re.sub(r"\b1x", f"{since}x", values)
        found.append(series("nccl_finding_since_timestamp_seconds", times, **labels))
    for name, value in zip(("measured", "expected"), evidence or (), strict=False):
        found.append(series(f"nccl_finding_{name}", f"{value}x300", **labels))
    return found


def caused(cause, values=ALWAYS, **labels):
    action = CAUSES.get(cause, "check_cable")
    return series("nccl_finding_cause_info", values, cause=cause, action=action, **labels)


def runs(node, result, scope="node"):
    return series(
        "nccl_probe_runs_total", RISING, node=node, probe="p2p", scope=scope, result=result
    )


def idle(node, last_success="0+60x300", busy="0x300"):
    return [
        series("nccl_node_busy", busy, node=node),
        series("nccl_schedule_interval_seconds", "900x300", node=node),
        series("nccl_probe_last_success_timestamp_seconds", last_success, node=node, scope="node"),
    ]


@dataclass
class Page:
    name: str
    labels: dict
    summary: str
    description: str

    def since(self, seconds):
        text = f" Since 1970-01-01 00:{seconds // 60:02}:{seconds % 60:02} +0000 UTC."
        return replace(self, description=self.description + text)

    def cause(self, name):
        action = CAUSES.get(name, "check_cable")
        text = f" Cause: {name}. Action: {action}. {ACTIONS[action]}"
        return replace(self, description=self.description + text)

    def expectation(self):
        severity = "critical" if self.name in CRITICAL else "warning"
        return {
            "exp_labels": {**self.labels, "severity": severity},
            "exp_annotations": {
                "summary": self.summary,
                "description": self.description,
                "runbook_url": f"docs/runbooks.md#{self.name.lower()}",
            },
        }


CRITICAL = {"NcclLinkDown", "NcclDataCorrupt", "NcclPortDown", "NcclGpuDown", "NcclWorkerStuck"}
RAIL = {"node": "gpu-1", "zone": "a", "component": "nic", "device": "gpu3", "nic": "mlx5_3"}
LINK = {"node": "gpu-2", "component": "link", "device": "gpu3"}
LINK |= {"peer_node": "gpu-1", "peer_device": "gpu3"}
ODD = {"node": 'a "b" \\c.*', "component": "node", "reason": "slow"}
SLOW = (11.9e9, 46.8e9)
GPU_1 = {"node": "gpu-1"}

SLOW_RAIL = Page(
    "NcclBandwidthDegraded",
    {**RAIL, "reason": "slow"},
    "Slow: gpu-1 rail gpu3 (mlx5_3)",
    "Measured 11.9GB/s on gpu-1 rail gpu3 (mlx5_3), expected 46.8GB/s.",
)
SLOW_LINK = Page(
    "NcclBandwidthDegraded",
    {**LINK, "reason": "slow"},
    "Slow: link gpu-1/gpu3 -> gpu-2/gpu3",
    "Measured 11.9GB/s on link gpu-1/gpu3 -> gpu-2/gpu3, expected 46.8GB/s.",
)
DEAD_LINK = Page(
    "NcclLinkDown",
    {**LINK, "reason": "unreachable"},
    "Down: link gpu-1/gpu3 -> gpu-2/gpu3",
    "No data gets through link gpu-1/gpu3 -> gpu-2/gpu3, although the exporters answer.",
)
CORRUPT_LINK = Page(
    "NcclDataCorrupt",
    {**LINK, "reason": "corrupt"},
    "Corrupt data: link gpu-1/gpu3 -> gpu-2/gpu3",
    "Data that passed through link gpu-1/gpu3 -> gpu-2/gpu3 arrived wrong."
    " Jobs that use it may be wrong too.",
)
PORT_DOWN = Page(
    "NcclPortDown",
    {**RAIL, "reason": "port_down"},
    "Port down: gpu-1 rail gpu3 (mlx5_3)",
    "An RDMA port is down on gpu-1 rail gpu3 (mlx5_3). NCCL borrows another NIC.",
)
PROBES_FAILING = Page(
    "NcclProbesFailing",
    GPU_1,
    "Probes fail on gpu-1",
    "A probe has only failed for an hour on gpu-1, and no finding explains it.",
)
DISAGREE = Page(
    "NcclPeersDisagree",
    GPU_1,
    "No peer will pair with gpu-1",
    "The token, name, versions or settings of gpu-1 do not fit those of the peers.",
)
STALE = Page(
    "NcclResultsStale",
    GPU_1,
    "No fresh results from gpu-1",
    "The GPUs of gpu-1 have been free for 2 hours, yet nothing was measured.",
)


def fallback(labels, where):
    return Page(
        "NcclTransportFallback",
        labels,
        f"NCCL uses sockets on {where}",
        f"NCCL sends over TCP sockets on {where}, although an RDMA port is active.",
    )


def exporter_down(labels, where):
    return Page(
        "NcclExporterDown",
        labels,
        f"The exporter is down on {where}",
        f"Prometheus cannot scrape nccl-exporter on {where}. This says nothing about the links.",
    )


def has_problem(node, problem, values=ALWAYS, **labels):
    return series("nccl_exporter_problem", values, node=node, problem=problem, **labels)


def problem(name, where="gpu-1"):
    return Page(
        "NcclExporterProblem",
        {"problem": name} if where.endswith("nodes") else {"problem": name, "node": where},
        f"The exporter cannot measure on {where}: {name}",
        f"On {where}, {PROBLEMS[name]}. This says nothing about the links.",
    )


def declined(node, reason, values=RISING):
    return series("nccl_peer_declines_total", values, node=node, role="caller", reason=reason)


def paired(node):
    return series("nccl_probe_last_success_timestamp_seconds", "0+60x300", node=node, scope="pair")


def paced(node, scopes):
    """A node that runs its sessions every fourth round, a little late."""
    times = " ".join(f"{62 * 60 * i}x61" for i in range(5))
    return [
        *idle(node)[:2],
        series("nccl_probe_skips_total", RISING, node=node, scope="pair", reason="paced"),
        *(
            series("nccl_probe_last_success_timestamp_seconds", times, node=node, scope=s)
            for s in scopes
        ),
    ]


def falls_back(node, values=ALWAYS):
    return series("nccl_finding", values, node=node, component="node", reason="transport_fallback")


def link(source, destination):
    """Each end is node/device."""
    (peer_node, peer_device), (node, device) = source.split("/"), destination.split("/")
    ends = {"node": node, "device": device, "peer_node": peer_node, "peer_device": peer_device}
    return Page(
        "NcclLinkDown",
        {**ends, "component": "link", "reason": "unreachable"},
        f"Down: link {source} -> {destination}",
        f"No data gets through link {source} -> {destination}, although the exporters answer.",
    )


def uplink(zone):
    return Page(
        "NcclZoneDegraded",
        {"zone": zone, "component": "zone", "reason": "unreachable"},
        f"Uplink of zone {zone}: unreachable",
        f"Only traffic between zone {zone} and other zones is affected.",
    )


def cut_off(**zones):
    """Two nodes in each zone, with these values and this start of a finding against it."""
    return [
        each
        for zone, (values, since) in zones.items()
        for node in (f"{zone}-1", f"{zone}-2")
        for each in (
            series("nccl_node_info", node=node, zone=zone),
            *finding(values, since=since, node=node, **uplink(zone).labels),
        )
    ]


FORTH, BACK = link("gpu-1/gpu3", "gpu-2/gpu3"), link("gpu-2/gpu3", "gpu-1/gpu3")
ENDS = [
    ("gpu-1/gpu3", "gpu-2/gpu3"),
    ("gpu-1/gpu4", "gpu-2/gpu4"),
    ("gpu-1/gpu3", "gpu-3/gpu3"),
    ("gpu-a/gpu0", "gpu-B/gpu0"),
    ("n9/gpu0", "n10/gpu0"),
    ("rack3-node07/gpu0", "rack4-node07/gpu0"),
    ("gke-a3-pool-5e1f09c2-x7k9/gpu0", "gke-a3-pool-5e1f09c2-x7ka/gpu0"),
    ("ip-10-0-1-5.us-west-2.compute.internal/gpu0", "ip-10-0-2-5.us-west-2.compute.internal/gpu0"),
    ("inside/gpu0", "inside/gpu7"),
]
GPU = {"component": "device", "device": "gpu3"}
SWITCH = {"zone": "a", "component": "switch", "device": "gpu3", "reason": "slow"}
FLEET = {"component": "fleet", "reason": "slow"}
ZONE = {"zone": "a", "component": "zone", "reason": "slow"}
DOMAIN = {"zone": "rack.7", "component": "nvlink_domain", "reason": "slow"}
READINGS = " Measured 11.9GB/s, expected 46.8GB/s."
SLOW_SWITCH = Page(
    "NcclSwitchDegraded",
    SWITCH,
    "Switch of rail gpu3 in zone a: slow",
    "Many nodes are affected on rail gpu3 in zone a, and not on their other rails." + READINGS,
)
SLOW_ZONE = Page(
    "NcclZoneDegraded",
    ZONE,
    "Uplink of zone a: slow",
    "Only traffic between zone a and other zones is affected." + READINGS,
)


def by_all(labels, values=ALWAYS, evidence=SLOW, since=None):
    """The same finding from every node."""
    return [each for n in NODES for each in finding(values, evidence, since, node=n, **labels)]


def whole_fleet(reason):
    return Page(
        "NcclFleetDegraded",
        {**FLEET, "reason": reason},
        f"The whole fleet: {reason}",
        "All nodes are affected alike." + READINGS,
    )


def slow_link(source, destination, zone):
    labels = {**link(source, destination).labels, "zone": zone, "reason": "slow"}
    name = f"link {source} -> {destination}"
    text = f"Measured 11.9GB/s on {name}, expected 46.8GB/s."
    return Page("NcclBandwidthDegraded", labels, f"Slow: {name}", text)


def checked(reason, node="gpu-1", readings=""):
    return Page(
        "NcclHardwareDegraded",
        {**RAIL, "node": node, "reason": reason},
        f"{reason}: {node} rail gpu3 (mlx5_3)",
        f"A passive check found a fault on {node} rail gpu3 (mlx5_3).{readings}",
    )


def gpu_down(reason):
    return Page(
        "NcclGpuDown",
        {**GPU, "node": reason, "reason": reason},
        f"{reason}: {reason} gpu3",
        f"A GPU is missing, needs a reset or has lost an NVLink: {reason} gpu3.",
    )


OFF_SWITCH = [
    slow_link("a-1/gpu4", "a-2/gpu4", "a"),
    slow_link("b-1/gpu3", "b-2/gpu3", "b"),
    slow_link("a-1/gpu0", "a-1/gpu3", "a"),
]
GPUS_DOWN = [gpu_down("gpu_missing"), gpu_down("nvlink_down")]
INTERMITTENT = Page(
    "NcclIntermittentFault",
    {**RAIL, "reason": "intermittent"},
    "Intermittent: gpu-1 rail gpu3 (mlx5_3)",
    "A fault keeps coming back to gpu-1 rail gpu3 (mlx5_3), although retests pass.",
)
UNDER_RATED = Page(
    "NcclBelowNameplate",
    {**RAIL, "reason": "below_nameplate"},
    "Below its nameplate: gpu-1 rail gpu3 (mlx5_3)",
    "Traffic of gpu-1 rail gpu3 (mlx5_3) is far slower than its hardware is rated for." + READINGS,
)


def suspect(reason, values=ALWAYS, **labels):
    return series("nccl_job_suspect", values, **{**IN_JOB, "reason": reason, **labels})


IN_JOB = {"node": "gpu-1", "device": "gpu3", "job_id": "7"}
SLOW_IN_JOB = Page(
    "NcclJobSlowLink",
    IN_JOB,
    "Slow link in job 7: gpu-1 gpu3",
    "The sends of job 7 are slow through the NIC of gpu-1 gpu3. No probe has confirmed it yet.",
)
LATE = Page(
    "NcclJobRankLate",
    IN_JOB,
    "Late rank in job 7: gpu-1 gpu3",
    "The other ranks of job 7 keep waiting for the one on gpu-1 gpu3. Look at its process.",
)
STALLED_NODE = Page(
    "NcclJobStalled",
    {"node": "gpu-1", "job_id": "7"},
    "Stalled rank in job 7: gpu-1",
    "The rank of job 7 on gpu-1 has stopped, and the others wait for it.",
)

STORIES = {
    "a job's slow link pages until a finding does, also over a restart": (
        [
            suspect("slow_link", "1x12 stale"),
            suspect("slow_link", "_x15 1x60", instance="new"),
            *finding("_x20 1x60", SLOW, **SLOW_RAIL.labels),
        ],
        {9: [], 11: [SLOW_IN_JOB], 14: [SLOW_IN_JOB], 17: [SLOW_IN_JOB], 35: [SLOW_RAIL]},
    ),
    "a late rank pages if it stays late": (
        [suspect("late", "1x30 stale"), suspect("late", "1x10 stale", node="gpu-2")],
        {19: [], 21: [LATE], 37: []},
    ),
    "a node's stalled ranks page once, and one that writes a checkpoint does not": (
        [
            *(suspect("stalled", "1x9 stale", device=f"gpu{gpu}") for gpu in range(8)),
            suspect("stalled", "1x3 stale", job_id="8"),
        ],
        {4: [], 6: [STALLED_NODE], 11: []},
    ),
    "a healthy fleet pages nobody": (
        [each for node in NODES for each in (*idle(node), runs(node, "success"))],
        {280: []},
    ),
    "a slow rail pages with its evidence, and resolves": (
        finding("1x30 stale", SLOW, **SLOW_RAIL.labels),
        {9: [], 11: [SLOW_RAIL], 37: []},
    ),
    "being busy pages nobody and resolves nothing": (
        [*finding(evidence=SLOW, **SLOW_RAIL.labels), *idle("gpu-1", "0x300", busy=ALWAYS)],
        {280: [SLOW_RAIL]},
    ),
    "a new pod carries the alert on without a gap": (
        [
            *finding("1x20 stale", SLOW, **SLOW_RAIL.labels),
            *finding("_x24 1x30", SLOW, **SLOW_RAIL.labels, instance="new"),
        ],
        {23: [SLOW_RAIL], 24: [SLOW_RAIL], 28: [SLOW_RAIL]},
    ),
    "a link that is soon pinned on one end pages only for that end": (
        [
            *finding("1x3 stale", SLOW, **SLOW_LINK.labels),
            *finding("_x9 1x60", SLOW, **SLOW_RAIL.labels),
        ],
        {11: [], 20: [SLOW_RAIL]},
    ),
    "a slow link pages for the link": (
        finding(evidence=SLOW, **SLOW_LINK.labels),
        {11: [SLOW_LINK]},
    ),
    "two zones of three have an uplink each": (
        cut_off(a=(ALWAYS, 1), b=(ALWAYS, 2), c=("_", None)),
        {11: [uplink("a").since(1), uplink("b").since(2)]},
    ),
    "congestion pages nobody, however often it comes": (
        [
            *(series("nccl_zone_congested", node=node, zone="a") for node in NODES),
            *by_all(ZONE, "1x40 stale", since=1),
            *by_all({**ZONE, "instance": "again"}, "_x50 1x30 stale", since=3000),
        ],
        {minute: [] for minute in range(15, 90, 10)},
    ),
    "an uplink that stays slow pages after an hour": (
        by_all(ZONE, since=1),
        {55: [], 62: [SLOW_ZONE.since(1)]},
    ),
    "a switch pages once, and hides no link": (
        [
            *(series("nccl_node_info", node=f"{z}-{i}", zone=z) for z in "ab" for i in (1, 2)),
            *by_all(SWITCH),
            *finding(node="gpu-1", **{**SWITCH, "reason": "high_latency"}, instance="other"),
            *(each for p in OFF_SWITCH for each in finding(evidence=SLOW, **p.labels)),
            *finding(**DEAD_LINK.labels, zone="a"),
        ],
        {
            11: [
                SLOW_SWITCH,
                *OFF_SWITCH,
                replace(DEAD_LINK, labels=DEAD_LINK.labels | {"zone": "a"}),
            ]
        },
    ),
    "an NVLink domain that all its nodes report pages once": (
        by_all(DOMAIN),
        {
            11: [
                Page(
                    "NcclNvlinkDomainDegraded",
                    DOMAIN,
                    "NVLink domain rack.7: slow",
                    "NVLink is affected on the nodes of the domain rack.7 alike." + READINGS,
                )
            ]
        },
    ),
    "a switch of a fleet without zones": (
        [
            *by_all({**SWITCH, "zone": "", "reason": "unreachable"}, evidence=None),
        ],
        {
            11: [
                Page(
                    "NcclSwitchDegraded",
                    {"component": "switch", "device": "gpu3", "reason": "unreachable"},
                    "Switch of rail gpu3: unreachable",
                    "Many nodes are affected on rail gpu3, and not on their other rails.",
                )
            ]
        },
    ),
    "a slower fleet pages once with the cause that some know, and hides no culprit": (
        [
            *by_all(FLEET, since=1),
            *(caused("unknown", node=node, **FLEET) for node in NODES[1:]),
            caused("software_change", node="gpu-1", **FLEET),
            *finding(evidence=SLOW, **SLOW_RAIL.labels),
        ],
        {11: [whole_fleet("slow").since(1).cause("software_change"), SLOW_RAIL]},
    ),
    "a fleet under its nameplate pages once, and hides no slow link": (
        [
            *by_all({**FLEET, "reason": "below_nameplate"}, "_x15 1x100"),
            *finding(evidence=SLOW, **UNDER_RATED.labels),
            *finding(evidence=SLOW, **OFF_SWITCH[0].labels),
        ],
        {14: OFF_SWITCH[:1], 40: [whole_fleet("below_nameplate"), OFF_SWITCH[0]]},
    ),
    "a rail under its nameplate": (
        finding(evidence=SLOW, **UNDER_RATED.labels),
        {20: [], 26: [UNDER_RATED]},
    ),
    "an intermittent rail pages once": (
        finding(**INTERMITTENT.labels),
        {11: [INTERMITTENT], 60: [INTERMITTENT]},
    ),
    "a cause that changes renews the text, and the alert goes on without a gap": (
        [
            *finding(evidence=SLOW, since=1, **SLOW_RAIL.labels),
            caused("unknown", "1x14 stale", **SLOW_RAIL.labels),
            caused("port_rate_low", "_x15 1x4 stale", **SLOW_RAIL.labels),
            caused("mtu", "_x20 1x30", **SLOW_RAIL.labels),
        ],
        {
            minute: [SLOW_RAIL.since(1).cause(cause)]
            for minute, cause in {11: "unknown", 15: "port_rate_low", 20: "mtu"}.items()
        },
    ),
    "each check pages for its part, and resolves": (
        [
            each
            for page in [*(checked(reason, reason) for reason in HARDWARE), *GPUS_DOWN]
            for each in finding("1x20 stale", **page.labels)
        ],
        {9: [], 11: [*(checked(reason, reason) for reason in HARDWARE), *GPUS_DOWN], 27: []},
    ),
    "signals that agree on a part page once": (
        [
            *finding(evidence=SLOW, **checked("port_errors").labels),
            *finding(**checked("pcie_degraded").labels),
            *finding(evidence=SLOW, **SLOW_RAIL.labels),
            *finding(evidence=SLOW, **UNDER_RATED.labels),
        ],
        {30: [checked("port_errors", readings=READINGS)]},
    ),
    "a missing GPU pages once, though probes fail": (
        [*finding(**GPUS_DOWN[0].labels), runs("gpu_missing", "error")],
        {90: GPUS_DOWN[:1]},
    ),
    "a fallback has its start and its cause": (
        [
            *finding(since=1, **GPU_1, component="node", reason="transport_fallback"),
            caused("no_rdma", **GPU_1, component="node", reason="transport_fallback"),
            caused("mtu", **SLOW_RAIL.labels),
        ],
        {30: [fallback(GPU_1, "gpu-1").since(1).cause("no_rdma")]},
    ),
    "a name with quotes stays text": (
        [*finding(evidence=SLOW, **ODD), *finding(evidence=(1, 2), **SLOW_RAIL.labels)[1:]],
        {
            11: [
                Page(
                    "NcclBandwidthDegraded",
                    ODD,
                    f"Slow: {ODD['node']}",
                    f"Measured 11.9GB/s on {ODD['node']}, expected 46.8GB/s.",
                )
            ]
        },
    ),
    "high latency": (
        finding(evidence=(0.00009, 0.00001), **RAIL, reason="high_latency"),
        {
            11: [
                Page(
                    "NcclLatencyHigh",
                    {**RAIL, "reason": "high_latency"},
                    "High latency: gpu-1 rail gpu3 (mlx5_3)",
                    "Measured 90us on gpu-1 rail gpu3 (mlx5_3), expected 10us.",
                )
            ]
        },
    ),
    "a zone pages once": (
        [
            each
            for node, rate in zip(NODES, (10e9, 11e9, 15e9), strict=False)
            for each in finding(
                evidence=(rate, 46.8e9), node=node, zone="a", component="zone", reason="slow"
            )
        ],
        {
            11: [
                Page(
                    "NcclZoneDegraded",
                    {"zone": "a", "component": "zone", "reason": "slow"},
                    "Uplink of zone a: slow",
                    "Only traffic between zone a and other zones is affected."
                    " Measured 12GB/s, expected 46.8GB/s.",
                )
            ]
        },
    ),
    "a dead link pages once, though probes fail at both ends": (
        [
            *finding(**DEAD_LINK.labels),
            *(runs(node, "timeout", "pair") for node in ("gpu-1", "gpu-2")),
            *idle("gpu-1", "0x300"),
        ],
        {280: [DEAD_LINK]},
    ),
    "a slow end does not hide corrupt data": (
        [*finding(**CORRUPT_LINK.labels), *finding(evidence=SLOW, **SLOW_RAIL.labels)],
        {11: [CORRUPT_LINK, SLOW_RAIL]},
    ),
    "a dead port pages once, not also for the detour and its speed": (
        [
            *finding(**PORT_DOWN.labels),
            *finding(**RAIL, reason="path_changed"),
            *finding(evidence=SLOW, **SLOW_RAIL.labels),
        ],
        {30: [PORT_DOWN]},
    ),
    "a changed path": (
        finding(node="gpu-1", component="device", device="gpu3", reason="path_changed"),
        {
            20: [],
            26: [
                Page(
                    "NcclPathChanged",
                    {**GPU_1, "component": "device", "device": "gpu3", "reason": "path_changed"},
                    "Path changed: gpu-1 gpu3",
                    "Traffic of gpu-1 gpu3 takes another NIC than before,"
                    " or has lost GPUDirect or P2P.",
                )
            ],
        },
    ),
    "a fallback on one node names it": (
        [falls_back("gpu-1"), *finding(evidence=SLOW, **SLOW_RAIL.labels)],
        {30: [fallback(GPU_1, "gpu-1")]},
    ),
    "a fallback that every node reports within one interval pages once": (
        [falls_back(node, f"_x{1 + 3 * i} 1x100") for i, node in enumerate(NODES)],
        {**{minute: [] for minute in range(5, 35, 5)}, 40: [fallback({}, "6 nodes")]},
    ),
    "each problem pages with its meaning, and resolves": (
        [has_problem(f"has-{name}", name, "1x40 0x40") for name in PROBLEMS],
        # A busy source that fails has an alert of its own.
        {20: [], 30: [problem(n, f"has-{n}") for n in PROBLEMS if n != "busy_source"], 42: []},
    ),
    "a problem pages once, not also for all that follows from it": (
        [
            *(has_problem("gpu-1", name) for name in ("fabric_manager", "workers_fail")),
            *(has_problem("gpu-1", name) for name in ("sessions_fail", "settings_differ")),
            series("nccl_exporter_backend_up", "0x300", node="gpu-1"),
            declined("gpu-1", "backend_differs"),
            has_problem("gpu-2", "no_interface"),
            runs("gpu-2", "error"),
            has_problem("gpu-3", "shared_memory"),
            *idle("gpu-3", "0x300"),
        ],
        {
            280: [
                problem("fabric_manager"),
                problem("no_interface", "gpu-2"),
                problem("shared_memory", "gpu-3"),
            ]
        },
    ),
    "a problem of many nodes pages once, and does not hide another": (
        [
            *(has_problem(n, "no_interface", f"0x{3 * i} 1x100") for i, n in enumerate(NODES[1:])),
            has_problem("gpu-1", "memory_lock", "0x10 1x100"),
        ],
        {
            **{minute: [] for minute in range(5, 35, 5)},
            40: [problem("no_interface", "5 nodes"), problem("memory_lock")],
        },
    ),
    "a problem pages on over a restart, but not while paused": (
        [
            has_problem("gpu-1", "memory_lock", "1x30 stale"),
            has_problem("gpu-1", "memory_lock", "_x34 1x30", instance="new"),
            has_problem("gpu-2", "workers_fail"),
            series("nccl_exporter_paused", node="gpu-2"),
        ],
        {33: [problem("memory_lock")], 40: [problem("memory_lock")]},
    ),
    "settings that differ page once, for the odd node and not for its peers": (
        [
            *(has_problem(node, "settings_differ") for node in NODES),
            *(each for node in NODES[:-1] for each in idle(node)),
            *idle(NODES[-1], busy=ALWAYS),
            *(paired(node) for node in NODES[2:-1]),
            declined("gpu-1", "version_differs"),
            runs("gpu-2", "error", "pair"),
        ],
        {280: [DISAGREE, problem("settings_differ", "gpu-2")]},
    ),
    "a roll-out pages nobody, though the releases decline each other": (
        [
            *(each for node in NODES for each in (*idle(node), declined(node, "version_differs"))),
            *(has_problem(node, "settings_differ") for node in NODES),
            *(series("nccl_exporter_build_info", node=n, version=str(n < "gpu-3")) for n in NODES),
        ],
        {280: []},
    ),
    "pacing pages nobody, and a paced node that is always declined pages without a gap": (
        [
            *paced("gpu-1", ["node"]),
            *paced("gpu-2", ["node", "pair"]),
            *(has_problem(node, "settings_differ") for node in NODES[:2]),
            declined("gpu-1", "settings_differ", "0 1x61 2x61 3x61 4x61"),
            declined("gpu-2", "settings_differ"),
        ],
        {minute: [DISAGREE] for minute in range(100, 240, 20)},
    ),
    "probes that only fail": (
        [runs("gpu-1", "error"), *idle("gpu-1", "0x300")],
        {25: [], 90: [PROBES_FAILING], 280: [PROBES_FAILING]},
    ),
    "probes that fail now and then, or give way to tenants": (
        [runs("gpu-1", "timeout"), runs("gpu-1", "success"), runs("gpu-2", "preempted")],
        {280: []},
    ),
    "no usable GPU, unless paused": (
        [
            *(series("nccl_exporter_backend_up", "0x300", node=node) for node in NODES[:2]),
            series("nccl_exporter_paused", node="gpu-2"),
            *idle("gpu-1", "0x300"),
        ],
        {
            280: [
                Page(
                    "NcclBackendDown",
                    GPU_1,
                    "No devices to probe on gpu-1",
                    "The exporter cannot use the GPUs of gpu-1.",
                )
            ]
        },
    ),
    "a stuck worker": (
        [series("nccl_exporter_stuck_processes", "0x9 2x100", node="gpu-1")],
        {
            9: [],
            20: [
                Page(
                    "NcclWorkerStuck",
                    GPU_1,
                    "A probe is stuck in the driver on gpu-1",
                    "SIGKILL does not end a worker on gpu-1. It may hold GPU memory.",
                )
            ],
        },
    ),
    "a busy source that keeps failing, and one that failed once": (
        [
            series("nccl_probe_skips_total", RISING, node="gpu-1", reason="source_error"),
            series("nccl_probe_skips_total", "0x9 1x290", node="gpu-2", reason="source_error"),
            series("nccl_probe_skips_total", RISING, node="gpu-3", reason="kubelet"),
        ],
        {
            minute: [
                Page(
                    "NcclBusySourceFailing",
                    GPU_1,
                    "Cannot tell whether GPUs are free on gpu-1",
                    "The kubelet, NVML or the busy file cannot be read on gpu-1,"
                    " so nothing is probed.",
                )
            ]
            for minute in (45, 50, 280)
        },
    ),
    "a free node whose results grow old": (idle("gpu-1", "0x300"), {170: [], 190: [STALE]}),
    "a free node that never measured anything": (idle("gpu-1")[:2], {110: [], 130: [STALE]}),
    "a node that was just freed, is paused, or runs only checks is not stale": (
        [
            *idle("gpu-1", "0x300", busy="1x250 0x50"),
            *idle("gpu-2", "0x300"),
            series("nccl_exporter_paused", node="gpu-2"),
            *idle("gpu-3")[:2],
            series("nccl_probe_skips_total", RISING, node="gpu-3", reason="checks_only"),
        ],
        {280: []},
    ),
    "a wrong token pages for the node that has it, and not for its peers": (
        [
            *idle("gpu-1"),
            *idle("gpu-2"),
            paired("gpu-2"),
            *(
                declined(node, reason)
                for node, reason in zip(NODES, ("bad_token", "bad_token", "busy"), strict=False)
            ),
        ],
        {
            50: [],
            90: [DISAGREE],
        },
    ),
    "exporters that are down, with and without a node label": (
        [
            series("up", "0x100", node="gpu-1"),
            series("up", "0x100", instance="host:9746"),
            series("up", "0x100", node="gpu-3", job="other"),
            series("up", "1x10 0x3 1x100", node="gpu-4"),
        ],
        {
            14: [],
            20: [exporter_down(GPU_1, "gpu-1"), exporter_down({"node": "host:9746"}, "host:9746")],
        },
    ),
    "a check that most nodes fail alike pages once, and hides no other node's own": (
        [
            *by_all(
                {"component": "device", "device": "gpu0", "reason": "pcie_degraded"}, evidence=None
            ),
            *finding(**RAIL, reason="pcie_degraded"),
        ],
        {
            30: [
                Page(
                    "NcclFleetDegraded",
                    {"component": "fleet", "reason": "pcie_degraded"},
                    "The whole fleet: pcie_degraded",
                    "All nodes are affected alike.",
                ),
                checked("pcie_degraded"),
            ]
        },
    ),
    "a wrong path on all nodes that have probed pages once": (
        [
            each
            for node, values in zip(NODES, (ALWAYS, "_x5 1x100", "_x14 1x100"), strict=False)
            for each in (
                *idle(node),
                *finding(values, node=node, component="node", reason="path_changed"),
            )
        ],
        {
            minute: [
                Page(
                    "NcclFleetDegraded",
                    {"component": "fleet", "reason": "path_changed"},
                    "The whole fleet: path_changed",
                    "All nodes are affected alike.",
                ),
            ]
            for minute in (20, 45)
        },
    ),
    "a small fleet that is all down pages once": (
        [series("up", "0x100", node=node) for node in NODES[:2]],
        {20: [exporter_down({}, "2 nodes")]},
    ),
    "a rejected config and a full disk": (
        [
            series("nccl_exporter_config_last_reload_successful", "0x100", node="gpu-1"),
            series("nccl_exporter_state_ok", "0x100", node="gpu-1"),
        ],
        {
            40: [
                Page(
                    "NcclConfigRejected",
                    GPU_1,
                    "The new config was rejected on gpu-1",
                    "The old config is still in use on gpu-1, and a restart would fail.",
                ),
                Page(
                    "NcclStateNotSaved",
                    GPU_1,
                    "Baselines are not saved on gpu-1",
                    "Probing goes on, but a restart would lose baselines and findings on gpu-1.",
                ),
            ]
        },
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_story(story, tmp_path):
    inputs, moments = STORIES[story]
    checks = [
        {
            "eval_time": f"{minute}m",
            "alertname": alert.name,
            "exp_alerts": [page.expectation() for page in pages if page.name == alert.name],
        }
        for minute, pages in moments.items()
        for alert in ALERTS
    ]
    fleet = [series("nccl_node_info", node=node) for node in NODES]
    test = {"interval": "1m", "input_series": fleet + inputs, "alert_rule_test": checks}
    file = tmp_path / "test.yaml"
    pace = "1m" if max(moments) < 90 else "5m"
    suite = {"rule_files": [str(RULES)], "evaluation_interval": pace, "tests": [test]}
    file.write_text(yaml.safe_dump(suite))
    done = subprocess.run([need("promtool"), "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_rule_fires_in_some_story():
    moments = [pages for _, moments in STORIES.values() for pages in moments.values()]
    fired = {page.name for pages in moments for page in pages}
    # That one takes weeks, and is in test_decline.py.
    assert fired | {"NcclLinkDeclining"} == {alert.name for alert in ALERTS}
