"""The causes of findings, and what to do about each. Both are fixed sets of label values."""

from nccl_exporter.model.findings import Finding

UNKNOWN = "unknown"

#: The values of the `action` label, each with the sentence that ends a finding's evidence.
ACTIONS = {
    "check_cable": "Check the cable, the transceivers and the switch port.",
    "replace_cable": "Clean or replace the cable and its transceivers.",
    "enable_port": "Enable the port, here and on its switch.",
    "check_subnet_manager": "Check that a subnet manager runs and reaches this port.",
    "check_fabric_manager": "Check the fabric manager and its log.",
    "reseat_card": "Drain the node and reseat the card.",
    "reset_gpu": "Drain the node and reset the GPU; replace it if the fault returns.",
    "reboot_node": "Drain the node and power-cycle it; reseat the GPU if the fault returns.",
    "restart_card": "Drain the node, read dmesg and reboot; replace the card if it stays away.",
    "check_cooling": "Check the GPU's cooling and its power supply.",
    "test_gpu": "Drain the node and test the GPU with dcgmi diag.",
    "inspect_node": "Drain the node, run nccl-exporter doctor on it, and read dmesg.",
    "check_route": "Check the switch ports on the route, and the far end.",
    "check_switch": "Check this rail's switch and its uplinks; draining nodes mends nothing.",
    "check_uplinks": "Check the zone's uplinks; draining nodes mends nothing.",
    "check_nvswitch": "Check the rack's NVLink switch trays and cable cartridges.",
    "review_setup": "Run nccl-exporter doctor on one node, and review what all nodes share.",
    "review_change": "Roll the change back, or run nccl-exporter reset if it is intended.",
    "fix_mtu": "Give the NIC and its switch port the MTU of the rest of the fabric.",
    "enable_gpudirect": "Load nvidia_peermem, or allow DMA-BUF.",
    "enable_p2p": "Check nvidia-smi topo -p2p r, and the fabric manager.",
    "enable_rdma": "Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.",
    "check_nic": "Check the rail's own NIC, and that NCCL_IB_HCA allows it.",
}

#: The values of the `cause` label besides `unknown`, each with its action.
CAUSES = {
    "no_link": "check_cable",
    "port_disabled": "enable_port",
    "no_subnet_manager": "check_subnet_manager",
    "nic_off_bus": "reseat_card",
    "nic_not_in_driver": "restart_card",
    "port_rate": "check_cable",
    "link_flaps": "replace_cable",
    "physical_errors": "replace_cable",
    "transport_errors": "check_route",
    "pcie_width": "reseat_card",
    "pcie_speed": "reseat_card",
    "pcie_replays": "reseat_card",
    "nvlink_inactive": "reset_gpu",
    "nvlink_errors": "reset_gpu",
    "fabric_not_ready": "check_fabric_manager",
    "fabric_unhealthy": "check_fabric_manager",
    "left_nvlink_domain": "check_fabric_manager",
    "gpu_off_bus": "reboot_node",
    "gpu_not_in_driver": "restart_card",
    "gpu_needs_reset": "reset_gpu",
    "gpu_needs_reboot": "reboot_node",
    "clock_slowdown": "check_cooling",
    "no_gpudirect": "enable_gpudirect",
    "no_p2p": "enable_p2p",
    "no_rdma": "enable_rdma",
    "borrowed_nic": "check_nic",
    "mtu": "fix_mtu",
    "software_change": "review_change",
}

#: Where the cause is unknown, the action goes by the component and the reason, or else by the
#: component alone.
_WITHOUT_CAUSE = {
    ("nic", "intermittent"): "replace_cable",
    ("nic", "corrupt"): "inspect_node",
    ("device", ""): "test_gpu",
    ("nic", ""): "check_cable",
    ("node", ""): "inspect_node",
    ("link", ""): "check_route",
    ("switch", ""): "check_switch",
    ("zone", ""): "check_uplinks",
    ("fleet", ""): "review_setup",
}


def action_for(finding: Finding) -> str:
    """Returns a key of `ACTIONS`."""
    component = finding.component
    if component == "nvlink_domain":
        return "check_nvswitch"
    if component == "link" and finding.names_node:
        component = "device"
    default = _WITHOUT_CAUSE.get((component, finding.reason), _WITHOUT_CAUSE[component, ""])
    return CAUSES.get(finding.cause, default)
