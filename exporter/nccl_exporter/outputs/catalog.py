"""Every metric: its type, its labels and its help text."""

from typing import NamedTuple

from nccl_exporter.model.readings import Link

LINK = Link._fields
COLL = ("node", "op", "root", "scope", "peer_node", "ranks", "devices", "backend", "size_bytes")
COPY = ("node", "device", "direction", "size_bytes")
FINDING = ("node", "zone", "component", "device", "nic", "peer_node", "peer_device", "reason")
NODE = ("node",)


class Spec(NamedTuple):
    labels: tuple[str, ...]
    help: str
    type: str = "gauge"


CATALOG = {
    "nccl_link_bandwidth_bytes_per_second": Spec(
        (*LINK, "size_bytes"), "One-way bandwidth; absent after a failure or when stale."
    ),
    "nccl_link_expected_bandwidth_bytes_per_second": Spec(
        (*LINK, "size_bytes"), "The reference that the link's bandwidth is judged by."
    ),
    "nccl_link_nameplate_bytes_per_second": Spec(
        LINK, "What the slowest known part of the path is rated for."
    ),
    "nccl_link_latency_seconds": Spec(LINK, "Half the round trip of a small message."),
    "nccl_link_up": Spec(LINK, "Whether the last attempt to measure the link worked."),
    "nccl_link_last_success_timestamp_seconds": Spec(LINK, "When the link was last measured."),
    "nccl_link_last_failure_timestamp_seconds": Spec(
        LINK, "When the last attempt failed; present only while the link is down."
    ),
    "nccl_link_info": Spec(
        (*LINK, "transport", "src_nic", "dst_nic", "gpudirect"), "The path that the link took."
    ),
    "nccl_collective_bus_bandwidth_bytes_per_second": Spec(
        COLL, "Bus bandwidth, as nccl-tests defines it."
    ),
    "nccl_collective_algorithm_bandwidth_bytes_per_second": Spec(
        COLL, "The collective's size divided by the time of its slowest rank."
    ),
    "nccl_collective_expected_bus_bandwidth_bytes_per_second": Spec(
        COLL, "The reference that the bus bandwidth is judged by."
    ),
    "nccl_collective_last_success_timestamp_seconds": Spec(
        COLL, "When the collective was last measured."
    ),
    "nccl_host_copy_bandwidth_bytes_per_second": Spec(
        COPY, "Bandwidth between pinned host memory and a GPU."
    ),
    "nccl_host_copy_expected_bandwidth_bytes_per_second": Spec(
        COPY, "The reference that the host copy is judged by."
    ),
    "nccl_host_copy_last_success_timestamp_seconds": Spec(
        COPY, "When the host copy was last measured."
    ),
    "nccl_replay_duration_seconds": Spec(
        ("node", "probe", "scope", "peer_node", "phase"), "A trace's total time in one phase."
    ),
    "nccl_probe_runs_total": Spec(
        ("node", "probe", "scope", "result"), "Runs of a probe, by result.", "counter"
    ),
    "nccl_probe_skips_total": Spec(
        ("node", "scope", "reason"), "Sessions that did not start, by reason.", "counter"
    ),
    "nccl_probe_last_success_timestamp_seconds": Spec(
        ("node", "probe", "scope"), "When a probe last ran to its end."
    ),
    "nccl_probe_device_seconds_total": Spec(
        NODE, "Time that probing held a device, summed over devices.", "counter"
    ),
    "nccl_probe_rounds_total": Spec(NODE, "Rounds played, skipped ones included.", "counter"),
    "nccl_probe_budget_seconds": Spec(
        NODE, "Seconds of the whole node that probing may still use; below 0 it is owed."
    ),
    "nccl_schedule_interval_seconds": Spec(NODE, "The time between two rounds."),
    "nccl_session_duration_seconds": Spec(
        ("node", "scope"), "From the start of a session's workers to their end.", "histogram"
    ),
    "nccl_node_status": Spec(("node", "status"), "1 for the node's status, 0 for the others."),
    "nccl_finding": Spec(FINDING, "1 while a confirmed finding holds."),
    "nccl_finding_measured": Spec(FINDING, "The reading behind a finding, in base units."),
    "nccl_finding_expected": Spec(FINDING, "What that reading should have been, in base units."),
    "nccl_finding_since_timestamp_seconds": Spec(
        FINDING, "When the finding was raised; it survives a restart."
    ),
    "nccl_finding_cause_info": Spec(
        (*FINDING, "cause", "action"), "The finding's cause, and what to do about it."
    ),
    "nccl_acceptance_timestamp_seconds": Spec(
        ("node", "component", "device", "peer_node"), "When an operator accepted the part as it is."
    ),
    "nccl_zone_congested": Spec(
        ("node", "zone"), "Whether the zone's uplink is slow, too briefly so far to be a fault."
    ),
    "nccl_job_info": Spec(
        ("node", "device", "job_id", "job_namespace", "job_pod"),
        "The Slurm job or the pod that holds the device.",
    ),
    "nccl_job_sent_bytes_total": Spec(
        ("node", "device"), "What jobs' timed sends carried through the GPU's NIC.", "counter"
    ),
    "nccl_job_send_seconds_total": Spec(
        ("node", "device", "phase"),
        "Their time waiting for the gpu, for the receiver, or on the wire.",
        "counter",
    ),
    "nccl_job_suspect": Spec(
        ("node", "device", "job_id", "reason"),
        "1 while a job's own traffic shows a slow_link, or a rank that is late or stalled.",
    ),
    "nccl_node_busy": Spec(NODE, "Whether tenants leave no device free to probe."),
    "nccl_node_info": Spec(
        ("node", "zone", "backend", "nvlink_domain"), "The node's zone, backend and NVLink domain."
    ),
    "nccl_device_info": Spec(
        ("node", "device", "uuid", "model", "pci_bus_id"), "The devices that the node probes with."
    ),
    "nccl_peers": Spec(("node", "state"), "Peers that are known, partners, or in a spare slot."),
    "nccl_peer_declines_total": Spec(
        ("node", "reason", "role"), "Calls between peers that came to nothing.", "counter"
    ),
    "nccl_exporter_build_info": Spec(
        ("version", "torch_version", "nccl_version"), "The versions in use."
    ),
    "nccl_exporter_backend_up": Spec(("node", "backend"), "Whether the backend has a device."),
    "nccl_exporter_problem": Spec(
        ("node", "problem"), "1 while the exporter's own set-up keeps it from measuring truly."
    ),
    "nccl_exporter_paused": Spec(NODE, "Whether probing is paused."),
    "nccl_exporter_state_ok": Spec(NODE, "Whether results and baselines are being stored."),
    "nccl_exporter_stuck_processes": Spec(NODE, "Child processes that SIGKILL did not end."),
    "nccl_exporter_config_last_reload_successful": Spec(NODE, "Whether the last reload worked."),
}
