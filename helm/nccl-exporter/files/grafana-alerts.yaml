# Generated from grafana/alerts.py by `python -m grafana`.
apiVersion: 1
groups:
- orgId: 1
  name: nccl-exporter
  folder: NCCL
  interval: 1m
  rules:
  - uid: nccl-bandwidth-degraded
    title: NcclBandwidthDegraded
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="slow"}[5m]))
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable|transport_fallback|path_changed|port_rate_low|port_flapping|port_errors|pcie_degraded|nvlink_errors|gpu_throttled|intermittent"}[5m])
            or
            last_over_time(nccl_finding{component=~"link",reason=~"slow"}[5m])
          )
        instant: true
        range: false
    - refId: measured
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: measured
        expr: |-
          avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_measured{}[5m]))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: expected
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: expected
        expr: |-
          avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_expected{}[5m]))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Slow: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $measured := $values.measured }}{{ $expected := $values.expected }}{{ $since := $values.since }}{{ $cause := $values.cause }}Measured {{ humanize $measured.Value }}B/s on {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}, expected {{ humanize $expected.Value }}B/s.{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclbandwidthdegraded
  - uid: nccl-latency-high
    title: NcclLatencyHigh
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="high_latency"}[5m]))
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable|transport_fallback|path_changed|port_rate_low|port_flapping|port_errors|pcie_degraded|nvlink_errors|gpu_throttled|intermittent|slow"}[5m])
            or
            last_over_time(nccl_finding{component=~"link",reason=~"high_latency"}[5m])
          )
        instant: true
        range: false
    - refId: measured
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: measured
        expr: |-
          avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_measured{}[5m]))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: expected
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: expected
        expr: |-
          avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_expected{}[5m]))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'High latency: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $measured := $values.measured }}{{ $expected := $values.expected }}{{ $since := $values.since }}{{ $cause := $values.cause }}Measured {{ humanize $measured.Value }}s on {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}, expected {{ humanize $expected.Value }}s.{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#nccllatencyhigh
  - uid: nccl-intermittent-fault
    title: NcclIntermittentFault
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="intermittent"}[5m]))
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable|transport_fallback|path_changed|port_rate_low|port_flapping|port_errors|pcie_degraded|nvlink_errors|gpu_throttled"}[5m])
            or
            last_over_time(nccl_finding{component=~"link",reason=~"intermittent"}[5m])
          )
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Intermittent: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $since := $values.since }}{{ $cause := $values.cause }}A fault keeps coming back to {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}, although retests pass.{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclintermittentfault
  - uid: nccl-below-nameplate
    title: NcclBelowNameplate
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="below_nameplate"}[5m]))
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable|transport_fallback|path_changed|port_rate_low|port_flapping|port_errors|pcie_degraded|nvlink_errors|gpu_throttled|intermittent|slow|high_latency"}[5m])
            or
            last_over_time(nccl_finding{component=~"link",reason=~"below_nameplate"}[5m])
          )
          unless on (reason) last_over_time(nccl_finding{component="fleet"}[5m])
        instant: true
        range: false
    - refId: measured
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: measured
        expr: |-
          avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_measured{}[5m]))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: expected
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: expected
        expr: |-
          avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_expected{}[5m]))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 25m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Below its nameplate: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $measured := $values.measured }}{{ $expected := $values.expected }}{{ $since := $values.since }}{{ $cause := $values.cause }}Traffic of {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }} is far slower than its hardware is rated for.{{ if lt 0.0 $expected.Value }} Measured {{ humanize $measured.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}, expected {{ humanize $expected.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}.{{ end }}{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclbelownameplate
  - uid: nccl-switch-degraded
    title: NcclSwitchDegraded
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (zone, component, device, reason) (last_over_time(nccl_finding{component=~"switch",reason="corrupt"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="gpu_missing"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="gpu_failed"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="nvlink_down"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="port_down"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="unreachable"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="transport_fallback"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="path_changed"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="port_rate_low"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="port_flapping"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="port_errors"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="pcie_degraded"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="nvlink_errors"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="gpu_throttled"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="intermittent"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="slow"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="high_latency"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"switch",reason="below_nameplate"}[5m]))
        instant: true
        range: false
    - refId: measured
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: measured
        expr: |-
          avg by (zone, component, device, reason) (last_over_time(nccl_finding_measured{}[5m]))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: expected
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: expected
        expr: |-
          avg by (zone, component, device, reason) (last_over_time(nccl_finding_expected{}[5m]))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (zone, component, device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (zone, component, device, reason) (1, count by (zone, component, device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (zone, component, device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Switch of rail {{ $labels.device }}{{ with $labels.zone }} in zone {{ . }}{{ end }}: {{ $labels.reason }}'
      description: '{{ $measured := $values.measured }}{{ $expected := $values.expected }}{{ $since := $values.since }}{{ $cause := $values.cause }}Many nodes are affected on rail {{ $labels.device }}{{ with $labels.zone }} in zone {{ . }}{{ end }}, and not on their other rails.{{ if lt 0.0 $expected.Value }} Measured {{ humanize $measured.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}, expected {{ humanize $expected.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}.{{ end }}{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclswitchdegraded
  - uid: nccl-nvlink-domain-degraded
    title: NcclNvlinkDomainDegraded
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (zone, component, device, reason) (last_over_time(nccl_finding{component=~"nvlink_domain",reason="corrupt"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="gpu_missing"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="gpu_failed"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="nvlink_down"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="port_down"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="unreachable"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="transport_fallback"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="path_changed"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="port_rate_low"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="port_flapping"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="port_errors"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="pcie_degraded"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="nvlink_errors"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="gpu_throttled"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="intermittent"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="slow"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="high_latency"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"nvlink_domain",reason="below_nameplate"}[5m]))
        instant: true
        range: false
    - refId: measured
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: measured
        expr: |-
          avg by (zone, component, device, reason) (last_over_time(nccl_finding_measured{}[5m]))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: expected
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: expected
        expr: |-
          avg by (zone, component, device, reason) (last_over_time(nccl_finding_expected{}[5m]))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (zone, component, device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (zone, component, device, reason) (1, count by (zone, component, device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (zone, component, device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'NVLink domain {{ $labels.zone }}: {{ $labels.reason }}'
      description: '{{ $measured := $values.measured }}{{ $expected := $values.expected }}{{ $since := $values.since }}{{ $cause := $values.cause }}NVLink is affected on the nodes of the domain {{ $labels.zone }} alike.{{ if lt 0.0 $expected.Value }} Measured {{ humanize $measured.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}, expected {{ humanize $expected.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}.{{ end }}{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclnvlinkdomaindegraded
  - uid: nccl-zone-degraded
    title: NcclZoneDegraded
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (zone, component, device, reason) (last_over_time(nccl_finding{component=~"zone",reason="corrupt"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="gpu_missing"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="gpu_failed"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="nvlink_down"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="port_down"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="unreachable"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="transport_fallback"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="path_changed"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="port_rate_low"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="port_flapping"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="port_errors"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="pcie_degraded"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="nvlink_errors"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="gpu_throttled"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="intermittent"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="slow"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="high_latency"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"zone",reason="below_nameplate"}[5m]))
          unless on (zone, reason) time() - min by (zone, reason) (last_over_time(nccl_finding_since_timestamp_seconds{component="zone",reason!~"unreachable|corrupt"}[5m])) < 3000
        instant: true
        range: false
    - refId: measured
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: measured
        expr: |-
          avg by (zone, component, device, reason) (last_over_time(nccl_finding_measured{}[5m]))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: expected
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: expected
        expr: |-
          avg by (zone, component, device, reason) (last_over_time(nccl_finding_expected{}[5m]))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (zone, component, device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (zone, component, device, reason) (1, count by (zone, component, device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (zone, component, device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Uplink of zone {{ $labels.zone }}: {{ $labels.reason }}'
      description: '{{ $measured := $values.measured }}{{ $expected := $values.expected }}{{ $since := $values.since }}{{ $cause := $values.cause }}Only traffic between zone {{ $labels.zone }} and other zones is affected.{{ if lt 0.0 $expected.Value }} Measured {{ humanize $measured.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}, expected {{ humanize $expected.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}.{{ end }}{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclzonedegraded
  - uid: nccl-fleet-degraded
    title: NcclFleetDegraded
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (zone, component, device, reason) (last_over_time(nccl_finding{component=~"fleet",reason="corrupt"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="gpu_missing"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="gpu_failed"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="nvlink_down"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="port_down"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="unreachable"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="transport_fallback"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="path_changed"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="port_rate_low"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="port_flapping"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="port_errors"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="pcie_degraded"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="nvlink_errors"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="gpu_throttled"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="intermittent"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="slow"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="high_latency"}[5m])
            or on (zone, device) last_over_time(nccl_finding{component=~"fleet",reason="below_nameplate"}[5m]))
          or on (reason) label_replace(group by (reason) (count by (component, device, reason) (group by (node, component, device, reason) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"gpu_missing|gpu_failed|nvlink_down|port_down|port_rate_low|port_flapping|port_errors|pcie_degraded|nvlink_errors|gpu_throttled"}[5m]))) > scalar(clamp_min(count(group by (node) (last_over_time(nccl_node_info{}[5m]))) / 2, 1)) or count by (component, device, reason) (group by (node, component, device, reason) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"path_changed"}[5m]))) > scalar(clamp_min(count(group by (node) (time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"node|pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds))) / 2, 1))), "component", "fleet", "", "")
        instant: true
        range: false
    - refId: measured
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: measured
        expr: |-
          avg by (zone, component, device, reason) (last_over_time(nccl_finding_measured{}[5m]))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: expected
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: expected
        expr: |-
          avg by (zone, component, device, reason) (last_over_time(nccl_finding_expected{}[5m]))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (zone, component, device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (zone, component, device, reason) (1, count by (zone, component, device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (zone, component, device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (zone, component, device, reason) group by (zone, component, device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'The whole fleet: {{ $labels.reason }}'
      description: '{{ $measured := $values.measured }}{{ $expected := $values.expected }}{{ $since := $values.since }}{{ $cause := $values.cause }}All nodes are affected alike.{{ if lt 0.0 $expected.Value }} Measured {{ humanize $measured.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}, expected {{ humanize $expected.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}.{{ end }}{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclfleetdegraded
  - uid: nccl-link-down
    title: NcclLinkDown
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="unreachable"}[5m]))
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down"}[5m])
            or
            last_over_time(nccl_finding{component=~"link",reason=~"unreachable"}[5m])
          )
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: 'Down: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $since := $values.since }}{{ $cause := $values.cause }}No data gets through {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}, although the exporters answer.{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#nccllinkdown
  - uid: nccl-data-corrupt
    title: NcclDataCorrupt
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="corrupt"}[5m]))
            or
            last_over_time(nccl_finding{component=~"link",reason=~"corrupt"}[5m])
          )
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: 'Corrupt data: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $since := $values.since }}{{ $cause := $values.cause }}Data that passed through {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }} arrived wrong. Jobs that use it may be wrong too.{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#nccldatacorrupt
  - uid: nccl-port-down
    title: NcclPortDown
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="port_down"}[5m]))
            unless on (component, device, reason) (count by (component, device, reason) (group by (node, component, device, reason) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"port_down"}[5m]))) > scalar(clamp_min(count(group by (node) (last_over_time(nccl_node_info{}[5m]))) / 2, 1)))
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down"}[5m])
            or
            last_over_time(nccl_finding{component=~"link",reason=~"port_down"}[5m])
          )
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: 'Port down: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $since := $values.since }}{{ $cause := $values.cause }}An RDMA port is down on {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}. NCCL borrows another NIC.{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclportdown
  - uid: nccl-gpu-down
    title: NcclGpuDown
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="gpu_missing"}[5m])
            or on (node, device, nic) last_over_time(nccl_finding{component=~"device|nic|node",reason="gpu_failed"}[5m])
            or on (node, device, nic) last_over_time(nccl_finding{component=~"device|nic|node",reason="nvlink_down"}[5m]))
            unless on (component, device, reason) (count by (component, device, reason) (group by (node, component, device, reason) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"gpu_missing|gpu_failed|nvlink_down"}[5m]))) > scalar(clamp_min(count(group by (node) (last_over_time(nccl_node_info{}[5m]))) / 2, 1)))
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt"}[5m])
            or
            last_over_time(nccl_finding{component=~"link",reason=~"gpu_missing|gpu_failed|nvlink_down"}[5m])
          )
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.reason }}: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $since := $values.since }}{{ $cause := $values.cause }}A GPU is missing, needs a reset or has lost an NVLink: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}.{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclgpudown
  - uid: nccl-hardware-degraded
    title: NcclHardwareDegraded
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="port_rate_low"}[5m])
            or on (node, device, nic) last_over_time(nccl_finding{component=~"device|nic|node",reason="port_flapping"}[5m])
            or on (node, device, nic) last_over_time(nccl_finding{component=~"device|nic|node",reason="port_errors"}[5m])
            or on (node, device, nic) last_over_time(nccl_finding{component=~"device|nic|node",reason="pcie_degraded"}[5m])
            or on (node, device, nic) last_over_time(nccl_finding{component=~"device|nic|node",reason="nvlink_errors"}[5m])
            or on (node, device, nic) last_over_time(nccl_finding{component=~"device|nic|node",reason="gpu_throttled"}[5m]))
            unless on (component, device, reason) (count by (component, device, reason) (group by (node, component, device, reason) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"port_rate_low|port_flapping|port_errors|pcie_degraded|nvlink_errors|gpu_throttled"}[5m]))) > scalar(clamp_min(count(group by (node) (last_over_time(nccl_node_info{}[5m]))) / 2, 1)))
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable|transport_fallback|path_changed"}[5m])
            or
            last_over_time(nccl_finding{component=~"link",reason=~"port_rate_low|port_flapping|port_errors|pcie_degraded|nvlink_errors|gpu_throttled"}[5m])
          )
        instant: true
        range: false
    - refId: measured
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: measured
        expr: |-
          avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_measured{}[5m]))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: expected
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: expected
        expr: |-
          avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_expected{}[5m]))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.reason }}: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $measured := $values.measured }}{{ $expected := $values.expected }}{{ $since := $values.since }}{{ $cause := $values.cause }}A passive check found a fault on {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}.{{ if lt 0.0 $expected.Value }} Measured {{ humanize $measured.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}, expected {{ humanize $expected.Value }}{{ if eq $labels.reason "high_latency" }}s{{ else }}B/s{{ end }}.{{ end }}{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclhardwaredegraded
  - uid: nccl-path-changed
    title: NcclPathChanged
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
            (last_over_time(nccl_finding{component=~"device|nic|node",reason="path_changed"}[5m]))
            unless on (component, device, reason) (count by (component, device, reason) (group by (node, component, device, reason) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"path_changed"}[5m]))) > scalar(clamp_min(count(group by (node) (time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"node|pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds))) / 2, 1)))
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable|transport_fallback"}[5m])
            or
            last_over_time(nccl_finding{component=~"link",reason=~"path_changed"}[5m])
          )
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_since_timestamp_seconds{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node, zone, component, device, nic, peer_node, peer_device, reason) (1, count by (node, zone, component, device, nic, peer_node, peer_device, reason, cause, action) (nccl_finding_cause_info{cause!="unknown",} or on (node, zone, component, device, nic, peer_node, peer_device, reason) last_over_time(nccl_finding_cause_info{}[5m])))
          or on (node, zone, component, device, nic, peer_node, peer_device, reason) group by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding{}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 25m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Path changed: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: '{{ $since := $values.since }}{{ $cause := $values.cause }}Traffic of {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }} takes another NIC than before, or has lost GPUDirect or P2P.{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#ncclpathchanged
  - uid: nccl-transport-fallback
    title: NcclTransportFallback
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            last_over_time(nccl_finding{component=~"device|nic|node",reason="transport_fallback"}[5m])
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on ()
          group by (node) (
            last_over_time(nccl_finding{component=~"device|nic|node",reason="transport_fallback"}[5m])
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])
          )
        instant: true
        range: false
    - refId: since
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: since
        expr: |-
          floor(min by (node) (last_over_time(nccl_finding_since_timestamp_seconds{component=~"device|nic|node",reason="transport_fallback"}[5m])))
          or on (node) group by (node) (last_over_time(nccl_finding{component=~"device|nic|node",reason="transport_fallback"}[5m])) * NaN
        instant: true
        range: false
    - refId: cause
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: cause
        expr: |-
          topk by (node) (1, count by (node, cause, action) (nccl_finding_cause_info{cause!="unknown",component=~"device|nic|node",reason="transport_fallback"} or on (node) last_over_time(nccl_finding_cause_info{component=~"device|nic|node",reason="transport_fallback"}[5m])))
          or on (node) group by (node) (last_over_time(nccl_finding{component=~"device|nic|node",reason="transport_fallback"}[5m])) * NaN
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 25m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: NCCL uses sockets on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: '{{ $since := $values.since }}{{ $cause := $values.cause }}NCCL sends over TCP sockets on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}, although an RDMA port is active.{{ if lt 0.0 $since.Value }} Since {{ humanizeTimestamp $since.Value }}.{{ end }}{{ with $cause.Labels.cause }} Cause: {{ . }}.{{ end }}{{ with $cause.Labels.action }} Action: {{ . }}.{{ if eq . "check_cable" }} Check the cable, the transceivers and the switch port.{{ end }}{{ if eq . "replace_cable" }} Clean or replace the cable and its transceivers.{{ end }}{{ if eq . "enable_port" }} Enable the port, here and on its switch.{{ end }}{{ if eq . "check_subnet_manager" }} Check that a subnet manager runs and reaches this port.{{ end }}{{ if eq . "check_fabric_manager" }} Check the fabric manager and its log.{{ end }}{{ if eq . "reseat_card" }} Drain the node and reseat the card.{{ end }}{{ if eq . "reset_gpu" }} Drain the node and reset the GPU; replace it if the fault returns.{{ end }}{{ if eq . "reboot_node" }} Drain the node and power-cycle it; reseat the GPU if the fault returns.{{ end }}{{ if eq . "restart_card" }} Drain the node, read dmesg and reboot; replace the card if it stays away.{{ end }}{{ if eq . "check_cooling" }} Check the GPU''s cooling and its power supply.{{ end }}{{ if eq . "test_gpu" }} Drain the node and test the GPU with dcgmi diag.{{ end }}{{ if eq . "inspect_node" }} Drain the node, run nccl-exporter doctor on it, and read dmesg.{{ end }}{{ if eq . "check_route" }} Check the switch ports on the route, and the far end.{{ end }}{{ if eq . "check_switch" }} Check this rail''s switch and its uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_uplinks" }} Check the zone''s uplinks; draining nodes mends nothing.{{ end }}{{ if eq . "check_nvswitch" }} Check the rack''s NVLink switch trays and cable cartridges.{{ end }}{{ if eq . "review_setup" }} Run nccl-exporter doctor on one node, and review what all nodes share.{{ end }}{{ if eq . "review_change" }} Roll the change back, or run nccl-exporter reset if it is intended.{{ end }}{{ if eq . "fix_mtu" }} Give the NIC and its switch port the MTU of the rest of the fabric.{{ end }}{{ if eq . "enable_gpudirect" }} Load nvidia_peermem, or allow DMA-BUF.{{ end }}{{ if eq . "enable_p2p" }} Check nvidia-smi topo -p2p r, and the fabric manager.{{ end }}{{ if eq . "enable_rdma" }} Give NCCL the RDMA devices and libraries; nccl-exporter doctor says which.{{ end }}{{ if eq . "check_nic" }} Check the rail''s own NIC, and that NCCL_IB_HCA allows it.{{ end }}{{ end }}'
      runbook_url: docs/runbooks.md#nccltransportfallback
  - uid: nccl-link-declining
    title: NcclLinkDeclining
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count((min by (src_node, src_device, dst_node, dst_device) (max_over_time(max by (src_node, src_device, dst_node, dst_device, backend, size_bytes) (nccl_link_bandwidth_bytes_per_second{backend!="host",via=""})[2d:12h]) / (max_over_time(max by (src_node, src_device, dst_node, dst_device, backend, size_bytes) (nccl_link_bandwidth_bytes_per_second{backend!="host",via=""})[2d:12h] offset 1w) < 0.97 * max_over_time(max by (src_node, src_device, dst_node, dst_device, backend, size_bytes) (nccl_link_bandwidth_bytes_per_second{backend!="host",via=""})[2d:12h] offset 2w)) < 0.97)
            unless on (src_node) label_replace(group by (node) (last_over_time(nccl_finding{}[5m])), "src_node", "$1", "node", "(.*)")
            unless on (dst_node) label_replace(group by (node) (last_over_time(nccl_finding{}[5m])), "dst_node", "$1", "node", "(.*)"))) > 1
          or on ()
          (min by (src_node, src_device, dst_node, dst_device) (max_over_time(max by (src_node, src_device, dst_node, dst_device, backend, size_bytes) (nccl_link_bandwidth_bytes_per_second{backend!="host",via=""})[2d:12h]) / (max_over_time(max by (src_node, src_device, dst_node, dst_device, backend, size_bytes) (nccl_link_bandwidth_bytes_per_second{backend!="host",via=""})[2d:12h] offset 1w) < 0.97 * max_over_time(max by (src_node, src_device, dst_node, dst_device, backend, size_bytes) (nccl_link_bandwidth_bytes_per_second{backend!="host",via=""})[2d:12h] offset 2w)) < 0.97)
            unless on (src_node) label_replace(group by (node) (last_over_time(nccl_finding{}[5m])), "src_node", "$1", "node", "(.*)")
            unless on (dst_node) label_replace(group by (node) (last_over_time(nccl_finding{}[5m])), "dst_node", "$1", "node", "(.*)"))
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 25h
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Declining from week to week: {{ if $labels.dst_node }}{{ $labels.src_node }}/{{ $labels.src_device }} -> {{ $labels.dst_node }}/{{ $labels.dst_device }}{{ else }}{{ $values.count.Value }} links{{ end }}'
      description: Bandwidth has fallen by over 3 % in each of the last two weeks on {{ if $labels.dst_node }}{{ $labels.src_node }}/{{ $labels.src_device }} -> {{ $labels.dst_node }}/{{ $labels.dst_device }}{{ else }}{{ $values.count.Value }} links{{ end }}. The fleet dashboard's panel Declining links has the figures.
      runbook_url: docs/runbooks.md#nccllinkdeclining
  - uid: nccl-job-slow-link
    title: NcclJobSlowLink
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          (count by (node, job_id) (group by (node, device, job_id) (last_over_time(nccl_job_suspect{reason="slow_link"}[5m])
          unless on (node, device) last_over_time(nccl_finding{}[5m])
          unless on (node) last_over_time(nccl_finding{component="node"}[5m]))) > 1 or on (node, job_id) group by (node, device, job_id) (last_over_time(nccl_job_suspect{reason="slow_link"}[5m])
          unless on (node, device) last_over_time(nccl_finding{}[5m])
          unless on (node) last_over_time(nccl_finding{component="node"}[5m])))
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 10m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Slow link in {{ with $labels.job_id }}job {{ . }}{{ else }}a job{{ end }}: {{ $labels.node }}{{ with $labels.device }} {{ . }}{{ end }}'
      description: The sends of {{ with $labels.job_id }}job {{ . }}{{ else }}a job{{ end }} are slow through the NIC of {{ $labels.node }}{{ with $labels.device }} {{ . }}{{ end }}. No probe has confirmed it yet.
      runbook_url: docs/runbooks.md#nccljobslowlink
  - uid: nccl-job-rank-late
    title: NcclJobRankLate
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: (count by (node, job_id) (group by (node, device, job_id) (last_over_time(nccl_job_suspect{reason="late"}[5m]))) > 1 or on (node, job_id) group by (node, device, job_id) (last_over_time(nccl_job_suspect{reason="late"}[5m])))
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 20m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Late rank in {{ with $labels.job_id }}job {{ . }}{{ else }}a job{{ end }}: {{ $labels.node }}{{ with $labels.device }} {{ . }}{{ end }}'
      description: The other ranks of {{ with $labels.job_id }}job {{ . }}{{ else }}a job{{ end }} keep waiting for the one on {{ $labels.node }}{{ with $labels.device }} {{ . }}{{ end }}. Look at its process.
      runbook_url: docs/runbooks.md#nccljobranklate
  - uid: nccl-job-stalled
    title: NcclJobStalled
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: (count by (node, job_id) (group by (node, device, job_id) (nccl_job_suspect{reason="stalled"})) > 1 or on (node, job_id) group by (node, device, job_id) (nccl_job_suspect{reason="stalled"}))
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 5m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'Stalled rank in {{ with $labels.job_id }}job {{ . }}{{ else }}a job{{ end }}: {{ $labels.node }}{{ with $labels.device }} {{ . }}{{ end }}'
      description: The rank of {{ with $labels.job_id }}job {{ . }}{{ else }}a job{{ end }} on {{ $labels.node }}{{ with $labels.device }} {{ . }}{{ end }} has stopped, and the others wait for it.
      runbook_url: docs/runbooks.md#nccljobstalled
  - uid: nccl-exporter-problem
    title: NcclExporterProblem
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by (problem) (group by (node, problem) (
            (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ|busy_source"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0 unless on () count(group by (version) (nccl_exporter_build_info)) > 1)
            unless on (node) nccl_exporter_paused == 1
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on (problem)
          group by (node, problem) (
            (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ|busy_source"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0 unless on () count(group by (version) (nccl_exporter_build_info)) > 1)
            unless on (node) nccl_exporter_paused == 1
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 25m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: 'The exporter cannot measure on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}: {{ $labels.problem }}'
      description: 'On {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}, {{ if eq $labels.problem "no_interface" }}NCCL or gloo finds no usable network interface{{ end }}{{ if eq $labels.problem "no_rdma" }}NCCL uses TCP sockets, since the exporter cannot use the node''s RDMA ports{{ end }}{{ if eq $labels.problem "unknown_port" }}watch.ports names a port that the node does not have{{ end }}{{ if eq $labels.problem "busy_source" }}the exporter cannot tell whether a job has the GPUs, so it probes none{{ end }}{{ if eq $labels.problem "shared_memory" }}/dev/shm is too small, or something removes NCCL''s files from it{{ end }}{{ if eq $labels.problem "memory_lock" }}NCCL may not lock the memory that RDMA needs{{ end }}{{ if eq $labels.problem "out_of_memory" }}a worker ran out of GPU memory, host memory or open files{{ end }}{{ if eq $labels.problem "fabric_manager" }}CUDA error 802: the fabric manager is stopped or not ready{{ end }}{{ if eq $labels.problem "imex" }}NCCL cannot use IMEX, which NVLink between nodes needs{{ end }}{{ if eq $labels.problem "workers_fail" }}torch cannot be loaded, or cannot use this node''s devices{{ end }}{{ if eq $labels.problem "sessions_fail" }}sessions fail, and no session with the same set-up has worked{{ end }}{{ if eq $labels.problem "settings_differ" }}a peer''s release, backend, library version, probes or NCCL settings differ{{ end }}. This says nothing about the links.'
      runbook_url: docs/runbooks.md#ncclexporterproblem
  - uid: nccl-probes-failing
    title: NcclProbesFailing
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            (sum by (node, probe, scope) (increase(nccl_probe_runs_total{scope=~"node|pair",result=~"error|timeout"}[1h])) >= 2 unless sum by (node, probe, scope) (increase(nccl_probe_runs_total{scope=~"node|pair",result=~"success"}[1h])) > 0)
            unless on (node) last_over_time(nccl_finding{component=~".+",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])
            unless on (node) label_replace(group by (peer_node) (last_over_time(nccl_finding{component=~".+",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])), "node", "$1", "peer_node", "(.*)")
            unless on (node) (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ|busy_source"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0 unless on () count(group by (version) (nccl_exporter_build_info)) > 1)
            unless on (node) nccl_exporter_backend_up == 0
            unless on (node) nccl_exporter_stuck_processes > 0
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on ()
          group by (node) (
            (sum by (node, probe, scope) (increase(nccl_probe_runs_total{scope=~"node|pair",result=~"error|timeout"}[1h])) >= 2 unless sum by (node, probe, scope) (increase(nccl_probe_runs_total{scope=~"node|pair",result=~"success"}[1h])) > 0)
            unless on (node) last_over_time(nccl_finding{component=~".+",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])
            unless on (node) label_replace(group by (peer_node) (last_over_time(nccl_finding{component=~".+",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])), "node", "$1", "peer_node", "(.*)")
            unless on (node) (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ|busy_source"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0 unless on () count(group by (version) (nccl_exporter_build_info)) > 1)
            unless on (node) nccl_exporter_backend_up == 0
            unless on (node) nccl_exporter_stuck_processes > 0
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 40m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: Probes fail on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: A probe has only failed for an hour on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}, and no finding explains it.
      runbook_url: docs/runbooks.md#ncclprobesfailing
  - uid: nccl-backend-down
    title: NcclBackendDown
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            nccl_exporter_backend_up == 0
            unless on (node) nccl_exporter_paused == 1
            unless on (node) last_over_time(nccl_exporter_problem{problem!~"settings_differ|busy_source"}[5m]) == 1
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"gpu_missing|gpu_failed"}[5m])
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on ()
          group by (node) (
            nccl_exporter_backend_up == 0
            unless on (node) nccl_exporter_paused == 1
            unless on (node) last_over_time(nccl_exporter_problem{problem!~"settings_differ|busy_source"}[5m]) == 1
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"gpu_missing|gpu_failed"}[5m])
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 30m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: No devices to probe on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: The exporter cannot use the GPUs of {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}.
      runbook_url: docs/runbooks.md#ncclbackenddown
  - uid: nccl-worker-stuck
    title: NcclWorkerStuck
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            nccl_exporter_stuck_processes > 0
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on ()
          group by (node) (
            nccl_exporter_stuck_processes > 0
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 5m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
    annotations:
      summary: A probe is stuck in the driver on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: SIGKILL does not end a worker on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}. It may hold GPU memory.
      runbook_url: docs/runbooks.md#ncclworkerstuck
  - uid: nccl-busy-source-failing
    title: NcclBusySourceFailing
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            increase(nccl_probe_skips_total{reason="source_error"}[35m]) > 0
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"gpu_missing|gpu_failed"}[5m])
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on ()
          group by (node) (
            increase(nccl_probe_skips_total{reason="source_error"}[35m]) > 0
            unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"gpu_missing|gpu_failed"}[5m])
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 40m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: Cannot tell whether GPUs are free on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: The kubelet, NVML or the busy file cannot be read on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}, so nothing is probed.
      runbook_url: docs/runbooks.md#ncclbusysourcefailing
  - uid: nccl-results-stale
    title: NcclResultsStale
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            nccl_node_busy == 0
            unless on (node) nccl_exporter_paused == 1
            unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"node|pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds)
            unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0)
            unless on (node) (sum by (node, probe, scope) (increase(nccl_probe_runs_total{scope=~"node|pair",result=~"error|timeout"}[1h])) >= 2 unless sum by (node, probe, scope) (increase(nccl_probe_runs_total{scope=~"node|pair",result=~"success"}[1h])) > 0)
            unless on (node) increase(nccl_probe_skips_total{reason="source_error"}[35m]) > 0
            unless on (node) increase(nccl_probe_skips_total{reason="checks_only"}[2h]) > 0
            unless on (node) last_over_time(nccl_finding{component=~".+",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])
            unless on (node) label_replace(group by (peer_node) (last_over_time(nccl_finding{component=~".+",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])), "node", "$1", "peer_node", "(.*)")
            unless on (node) (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ|busy_source"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0 unless on () count(group by (version) (nccl_exporter_build_info)) > 1)
            unless on (node) nccl_exporter_backend_up == 0
            unless on (node) nccl_exporter_stuck_processes > 0
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on ()
          group by (node) (
            nccl_node_busy == 0
            unless on (node) nccl_exporter_paused == 1
            unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"node|pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds)
            unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0)
            unless on (node) (sum by (node, probe, scope) (increase(nccl_probe_runs_total{scope=~"node|pair",result=~"error|timeout"}[1h])) >= 2 unless sum by (node, probe, scope) (increase(nccl_probe_runs_total{scope=~"node|pair",result=~"success"}[1h])) > 0)
            unless on (node) increase(nccl_probe_skips_total{reason="source_error"}[35m]) > 0
            unless on (node) increase(nccl_probe_skips_total{reason="checks_only"}[2h]) > 0
            unless on (node) last_over_time(nccl_finding{component=~".+",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])
            unless on (node) label_replace(group by (peer_node) (last_over_time(nccl_finding{component=~".+",reason=~"corrupt|gpu_missing|gpu_failed|nvlink_down|port_down|unreachable"}[5m])), "node", "$1", "peer_node", "(.*)")
            unless on (node) (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ|busy_source"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
            or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0 unless on () count(group by (version) (nccl_exporter_build_info)) > 1)
            unless on (node) nccl_exporter_backend_up == 0
            unless on (node) nccl_exporter_stuck_processes > 0
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 2h
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: No fresh results from {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: The GPUs of {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }} have been free for 2 hours, yet nothing was measured.
      runbook_url: docs/runbooks.md#ncclresultsstale
  - uid: nccl-peers-disagree
    title: NcclPeersDisagree
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0)
            unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds)
            unless on (node) last_over_time(nccl_exporter_problem{problem!~"settings_differ|busy_source"}[5m]) == 1
            unless on () count(group by (version) (nccl_exporter_build_info)) > 1
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on ()
          group by (node) (
            (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0)
            unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds)
            unless on (node) last_over_time(nccl_exporter_problem{problem!~"settings_differ|busy_source"}[5m]) == 1
            unless on () count(group by (version) (nccl_exporter_build_info)) > 1
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 1h
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: No peer will pair with {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: The token, name, versions or settings of {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }} do not fit those of the peers.
      runbook_url: docs/runbooks.md#ncclpeersdisagree
  - uid: nccl-exporter-down
    title: NcclExporterDown
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            (up{job="nccl-exporter",node!=""} == 0 and up{job="nccl-exporter",node!=""} offset 10m == 0)
            or label_replace((up{job="nccl-exporter",node=""} == 0 and up{job="nccl-exporter",node=""} offset 10m == 0), "node", "$1", "instance", "(.*)")
          )) >= scalar(clamp(count(up{job="nccl-exporter"}), 2, 4))
          or on ()
          group by (node) (
            (up{job="nccl-exporter",node!=""} == 0 and up{job="nccl-exporter",node!=""} offset 10m == 0)
            or label_replace((up{job="nccl-exporter",node=""} == 0 and up{job="nccl-exporter",node=""} offset 10m == 0), "node", "$1", "instance", "(.*)")
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 5m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: The exporter is down on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: Prometheus cannot scrape nccl-exporter on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}. This says nothing about the links.
      runbook_url: docs/runbooks.md#ncclexporterdown
  - uid: nccl-config-rejected
    title: NcclConfigRejected
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            nccl_exporter_config_last_reload_successful == 0
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on ()
          group by (node) (
            nccl_exporter_config_last_reload_successful == 0
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 15m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: The new config was rejected on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: The old config is still in use on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}, and a restart would fail.
      runbook_url: docs/runbooks.md#ncclconfigrejected
  - uid: nccl-state-not-saved
    title: NcclStateNotSaved
    condition: firing
    data:
    - refId: count
      datasourceUid: ${DATASOURCE_UID}
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: count
        expr: |-
          count by () (group by (node) (
            nccl_exporter_state_ok == 0
          )) >= scalar(clamp(count(nccl_node_info), 2, 4))
          or on ()
          group by (node) (
            nccl_exporter_state_ok == 0
          )
        instant: true
        range: false
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 0
        to: 0
      model:
        refId: firing
        type: threshold
        expression: count
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    for: 30m
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
    annotations:
      summary: Baselines are not saved on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}
      description: Probing goes on, but a restart would lose baselines and findings on {{ with $labels.node }}{{ . }}{{ else }}{{ $values.count.Value }} nodes{{ end }}.
      runbook_url: docs/runbooks.md#ncclstatenotsaved
