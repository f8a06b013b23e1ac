# Generated from grafana/alerts.py by `python -m grafana`.
groups:
- name: nccl-exporter
  rules:
  - alert: NcclBandwidthDegraded
    expr: |-
      group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
        last_over_time(nccl_finding{component=~"device|nic|node",reason=~"slow"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed"}[5m])
        or
        last_over_time(nccl_finding{component="link",reason="slow"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed|slow"}[5m])
        unless on (peer_node) label_replace(group by (node) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed|slow"}[5m])), "peer_node", "$1", "node", "(.*)")
        unless on (node, device, peer_node, peer_device, reason) (
          ((label_replace(label_replace(label_replace(label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="slow"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="slow"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"), "padded", "----------------$1$2/----------------$3$4", "ends", `([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)/([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)`), "pairs", "$1$17$2$18$3$19$4$20$5$21$6$22$7$23$8$24$9$25$10$26$11$27$12$28$13$29$14$30$15$31$16$32", "padded", `.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)/.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)`), "later", "yes", "pairs", `(?i)(?:00|11|22|33|44|55|66|77|88|99|aa|bb|cc|dd|ee|ff|gg|hh|ii|jj|kk|ll|mm|nn|oo|pp|qq|rr|ss|tt|uu|vv|ww|xx|yy|zz|__|\W\W)*(?:1[0-0]|2[0-1]|3[0-2]|4[0-3]|5[0-4]|6[0-5]|7[0-6]|8[0-7]|9[0-8]|a[0-9]|b[\da-a]|c[\da-b]|d[\da-c]|e[\da-d]|f[\da-e]|g[\da-f]|h[\da-g]|i[\da-h]|j[\da-i]|k[\da-j]|l[\da-k]|m[\da-l]|n[\da-m]|o[\da-n]|p[\da-o]|q[\da-p]|r[\da-q]|s[\da-r]|t[\da-s]|u[\da-t]|v[\da-u]|w[\da-v]|x[\da-w]|y[\da-x]|z[\da-y]|\w\W).*`) and on (later) label_replace(vector(1), "later", "yes", "", "")) - 0.5
          or on (ends, reason) label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="slow"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="slow"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"))
          < on (ends, reason) group_left () label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="slow"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="slow"}[5m]))), "ends", "/", "peer_node", "peer_device", "node", "device")
        )
        unless on (node, peer_node) last_over_time(nccl_finding{component="link",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed"}[5m])
        unless on (node, peer_node) label_replace(label_replace(label_replace(last_over_time(nccl_finding{component="link",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed"}[5m]), "was", "$1", "node", "(.*)"), "node", "$1", "peer_node", "(.*)"), "peer_node", "$1", "was", "(.*)")
      )
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: 'Slow: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: Measured {{ with printf "avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_measured{node=%q,zone=%q,component=%q,device=%q,nic=%q,peer_node=%q,peer_device=%q,reason=%q}[5m]))" $labels.node $labels.zone $labels.component $labels.device $labels.nic $labels.peer_node $labels.peer_device $labels.reason | query }}{{ . | first | value | humanize }}{{ else }}NaN{{ end }}B/s on {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}, expected {{ with printf "avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_expected{node=%q,zone=%q,component=%q,device=%q,nic=%q,peer_node=%q,peer_device=%q,reason=%q}[5m]))" $labels.node $labels.zone $labels.component $labels.device $labels.nic $labels.peer_node $labels.peer_device $labels.reason | query }}{{ . | first | value | humanize }}{{ else }}NaN{{ end }}B/s.
      runbook_url: docs/runbooks.md#ncclbandwidthdegraded
  - alert: NcclLatencyHigh
    expr: |-
      group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
        last_over_time(nccl_finding{component=~"device|nic|node",reason=~"high_latency"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed|slow"}[5m])
        or
        last_over_time(nccl_finding{component="link",reason="high_latency"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed|slow|high_latency"}[5m])
        unless on (peer_node) label_replace(group by (node) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed|slow|high_latency"}[5m])), "peer_node", "$1", "node", "(.*)")
        unless on (node, device, peer_node, peer_device, reason) (
          ((label_replace(label_replace(label_replace(label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="high_latency"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="high_latency"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"), "padded", "----------------$1$2/----------------$3$4", "ends", `([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)/([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)`), "pairs", "$1$17$2$18$3$19$4$20$5$21$6$22$7$23$8$24$9$25$10$26$11$27$12$28$13$29$14$30$15$31$16$32", "padded", `.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)/.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)`), "later", "yes", "pairs", `(?i)(?:00|11|22|33|44|55|66|77|88|99|aa|bb|cc|dd|ee|ff|gg|hh|ii|jj|kk|ll|mm|nn|oo|pp|qq|rr|ss|tt|uu|vv|ww|xx|yy|zz|__|\W\W)*(?:1[0-0]|2[0-1]|3[0-2]|4[0-3]|5[0-4]|6[0-5]|7[0-6]|8[0-7]|9[0-8]|a[0-9]|b[\da-a]|c[\da-b]|d[\da-c]|e[\da-d]|f[\da-e]|g[\da-f]|h[\da-g]|i[\da-h]|j[\da-i]|k[\da-j]|l[\da-k]|m[\da-l]|n[\da-m]|o[\da-n]|p[\da-o]|q[\da-p]|r[\da-q]|s[\da-r]|t[\da-s]|u[\da-t]|v[\da-u]|w[\da-v]|x[\da-w]|y[\da-x]|z[\da-y]|\w\W).*`) and on (later) label_replace(vector(1), "later", "yes", "", "")) - 0.5
          or on (ends, reason) label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="high_latency"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="high_latency"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"))
          < on (ends, reason) group_left () label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="high_latency"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="high_latency"}[5m]))), "ends", "/", "peer_node", "peer_device", "node", "device")
        )
        unless on (node, peer_node) last_over_time(nccl_finding{component="link",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed|slow"}[5m])
        unless on (node, peer_node) label_replace(label_replace(label_replace(last_over_time(nccl_finding{component="link",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed|slow"}[5m]), "was", "$1", "node", "(.*)"), "node", "$1", "peer_node", "(.*)"), "peer_node", "$1", "was", "(.*)")
      )
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: 'High latency: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: Measured {{ with printf "avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_measured{node=%q,zone=%q,component=%q,device=%q,nic=%q,peer_node=%q,peer_device=%q,reason=%q}[5m]))" $labels.node $labels.zone $labels.component $labels.device $labels.nic $labels.peer_node $labels.peer_device $labels.reason | query }}{{ . | first | value | humanize }}{{ else }}NaN{{ end }}s on {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}, expected {{ with printf "avg by (node, zone, component, device, nic, peer_node, peer_device, reason) (last_over_time(nccl_finding_expected{node=%q,zone=%q,component=%q,device=%q,nic=%q,peer_node=%q,peer_device=%q,reason=%q}[5m]))" $labels.node $labels.zone $labels.component $labels.device $labels.nic $labels.peer_node $labels.peer_device $labels.reason | query }}{{ . | first | value | humanize }}{{ else }}NaN{{ end }}s.
      runbook_url: docs/runbooks.md#nccllatencyhigh
  - alert: NcclZoneDegraded
    expr: |-
      group by (zone, component, reason) (
        last_over_time(nccl_finding{component="zone"}[5m])
        unless on (zone, reason) ((
          ((label_replace(label_replace(label_replace(label_join(group by (zone, peer_zone, reason) (group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m])) * on (reason) group_left (peer_zone) label_replace(topk by (reason) (1, group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))), "peer_zone", "$1", "zone", "(.*)") or label_replace(label_replace(label_replace(group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m])) * on (reason) group_left (peer_zone) label_replace(topk by (reason) (1, group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))), "peer_zone", "$1", "zone", "(.*)"), "was", "$1", "zone", "(.*)"), "zone", "$1", "peer_zone", "(.*)"), "peer_zone", "$1", "was", "(.*)")) * on (zone, reason) group_left () (count_over_time(group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))[1d:5m]) and group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))), "ends", "/", "zone", "device", "peer_zone", "peer_device"), "padded", "----------------$1$2/----------------$3$4", "ends", `([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)/([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)`), "pairs", "$1$17$2$18$3$19$4$20$5$21$6$22$7$23$8$24$9$25$10$26$11$27$12$28$13$29$14$30$15$31$16$32", "padded", `.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)/.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)`), "later", "yes", "pairs", `(?i)(?:00|11|22|33|44|55|66|77|88|99|aa|bb|cc|dd|ee|ff|gg|hh|ii|jj|kk|ll|mm|nn|oo|pp|qq|rr|ss|tt|uu|vv|ww|xx|yy|zz|__|\W\W)*(?:1[0-0]|2[0-1]|3[0-2]|4[0-3]|5[0-4]|6[0-5]|7[0-6]|8[0-7]|9[0-8]|a[0-9]|b[\da-a]|c[\da-b]|d[\da-c]|e[\da-d]|f[\da-e]|g[\da-f]|h[\da-g]|i[\da-h]|j[\da-i]|k[\da-j]|l[\da-k]|m[\da-l]|n[\da-m]|o[\da-n]|p[\da-o]|q[\da-p]|r[\da-q]|s[\da-r]|t[\da-s]|u[\da-t]|v[\da-u]|w[\da-v]|x[\da-w]|y[\da-x]|z[\da-y]|\w\W).*`) and on (later) label_replace(vector(1), "later", "yes", "", "")) - 0.5
          or on (ends, reason) label_join(group by (zone, peer_zone, reason) (group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m])) * on (reason) group_left (peer_zone) label_replace(topk by (reason) (1, group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))), "peer_zone", "$1", "zone", "(.*)") or label_replace(label_replace(label_replace(group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m])) * on (reason) group_left (peer_zone) label_replace(topk by (reason) (1, group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))), "peer_zone", "$1", "zone", "(.*)"), "was", "$1", "zone", "(.*)"), "zone", "$1", "peer_zone", "(.*)"), "peer_zone", "$1", "was", "(.*)")) * on (zone, reason) group_left () (count_over_time(group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))[1d:5m]) and group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))), "ends", "/", "zone", "device", "peer_zone", "peer_device"))
          < on (ends, reason) group_left () label_join(group by (zone, peer_zone, reason) (group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m])) * on (reason) group_left (peer_zone) label_replace(topk by (reason) (1, group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))), "peer_zone", "$1", "zone", "(.*)") or label_replace(label_replace(label_replace(group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m])) * on (reason) group_left (peer_zone) label_replace(topk by (reason) (1, group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))), "peer_zone", "$1", "zone", "(.*)"), "was", "$1", "zone", "(.*)"), "zone", "$1", "peer_zone", "(.*)"), "peer_zone", "$1", "was", "(.*)")) * on (zone, reason) group_left () (count_over_time(group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))[1d:5m]) and group by (zone, reason) (last_over_time(nccl_finding{component="zone"}[5m]))), "ends", "/", "peer_zone", "peer_device", "zone", "device")
        ) and on () count(group by (zone) (last_over_time(nccl_node_info{zone!=""}[5m]))) == 2)
      )
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: 'Uplink of zone {{ $labels.zone }}: {{ $labels.reason }}'
      description: Only traffic between zone {{ $labels.zone }} and other zones is affected.{{ if eq $labels.reason "slow" }} Measured {{ with printf "avg by (zone, component, reason) (last_over_time(nccl_finding_measured{zone=%q,component=%q,reason=%q}[5m]))" $labels.zone $labels.component $labels.reason | query }}{{ . | first | value | humanize }}{{ else }}NaN{{ end }}B/s, expected {{ with printf "avg by (zone, component, reason) (last_over_time(nccl_finding_expected{zone=%q,component=%q,reason=%q}[5m]))" $labels.zone $labels.component $labels.reason | query }}{{ . | first | value | humanize }}{{ else }}NaN{{ end }}B/s.{{ else if eq $labels.reason "high_latency" }} Measured {{ with printf "avg by (zone, component, reason) (last_over_time(nccl_finding_measured{zone=%q,component=%q,reason=%q}[5m]))" $labels.zone $labels.component $labels.reason | query }}{{ . | first | value | humanize }}{{ else }}NaN{{ end }}s, expected {{ with printf "avg by (zone, component, reason) (last_over_time(nccl_finding_expected{zone=%q,component=%q,reason=%q}[5m]))" $labels.zone $labels.component $labels.reason | query }}{{ . | first | value | humanize }}{{ else }}NaN{{ end }}s.{{ end }}
      runbook_url: docs/runbooks.md#ncclzonedegraded
  - alert: NcclLinkDown
    expr: |-
      group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
        last_over_time(nccl_finding{component=~"device|nic|node",reason=~"unreachable"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down"}[5m])
        or
        last_over_time(nccl_finding{component="link",reason="unreachable"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable"}[5m])
        unless on (peer_node) label_replace(group by (node) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable"}[5m])), "peer_node", "$1", "node", "(.*)")
        unless on (node, device, peer_node, peer_device, reason) (
          ((label_replace(label_replace(label_replace(label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="unreachable"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="unreachable"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"), "padded", "----------------$1$2/----------------$3$4", "ends", `([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)/([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)`), "pairs", "$1$17$2$18$3$19$4$20$5$21$6$22$7$23$8$24$9$25$10$26$11$27$12$28$13$29$14$30$15$31$16$32", "padded", `.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)/.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)`), "later", "yes", "pairs", `(?i)(?:00|11|22|33|44|55|66|77|88|99|aa|bb|cc|dd|ee|ff|gg|hh|ii|jj|kk|ll|mm|nn|oo|pp|qq|rr|ss|tt|uu|vv|ww|xx|yy|zz|__|\W\W)*(?:1[0-0]|2[0-1]|3[0-2]|4[0-3]|5[0-4]|6[0-5]|7[0-6]|8[0-7]|9[0-8]|a[0-9]|b[\da-a]|c[\da-b]|d[\da-c]|e[\da-d]|f[\da-e]|g[\da-f]|h[\da-g]|i[\da-h]|j[\da-i]|k[\da-j]|l[\da-k]|m[\da-l]|n[\da-m]|o[\da-n]|p[\da-o]|q[\da-p]|r[\da-q]|s[\da-r]|t[\da-s]|u[\da-t]|v[\da-u]|w[\da-v]|x[\da-w]|y[\da-x]|z[\da-y]|\w\W).*`) and on (later) label_replace(vector(1), "later", "yes", "", "")) - 0.5
          or on (ends, reason) label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="unreachable"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="unreachable"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"))
          < on (ends, reason) group_left () label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="unreachable"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="unreachable"}[5m]))), "ends", "/", "peer_node", "peer_device", "node", "device")
        )
        unless on (node, peer_node) last_over_time(nccl_finding{component="link",reason=~"corrupt|port_down"}[5m])
        unless on (node, peer_node) label_replace(label_replace(label_replace(last_over_time(nccl_finding{component="link",reason=~"corrupt|port_down"}[5m]), "was", "$1", "node", "(.*)"), "node", "$1", "peer_node", "(.*)"), "peer_node", "$1", "was", "(.*)")
      )
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: 'Down: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: No data gets through {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}, although the exporters answer.
      runbook_url: docs/runbooks.md#nccllinkdown
  - alert: NcclDataCorrupt
    expr: |-
      group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
        last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt"}[5m])
        or
        last_over_time(nccl_finding{component="link",reason="corrupt"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt"}[5m])
        unless on (peer_node) label_replace(group by (node) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt"}[5m])), "peer_node", "$1", "node", "(.*)")
        unless on (node, device, peer_node, peer_device, reason) (
          ((label_replace(label_replace(label_replace(label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="corrupt"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="corrupt"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"), "padded", "----------------$1$2/----------------$3$4", "ends", `([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)/([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)`), "pairs", "$1$17$2$18$3$19$4$20$5$21$6$22$7$23$8$24$9$25$10$26$11$27$12$28$13$29$14$30$15$31$16$32", "padded", `.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)/.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)`), "later", "yes", "pairs", `(?i)(?:00|11|22|33|44|55|66|77|88|99|aa|bb|cc|dd|ee|ff|gg|hh|ii|jj|kk|ll|mm|nn|oo|pp|qq|rr|ss|tt|uu|vv|ww|xx|yy|zz|__|\W\W)*(?:1[0-0]|2[0-1]|3[0-2]|4[0-3]|5[0-4]|6[0-5]|7[0-6]|8[0-7]|9[0-8]|a[0-9]|b[\da-a]|c[\da-b]|d[\da-c]|e[\da-d]|f[\da-e]|g[\da-f]|h[\da-g]|i[\da-h]|j[\da-i]|k[\da-j]|l[\da-k]|m[\da-l]|n[\da-m]|o[\da-n]|p[\da-o]|q[\da-p]|r[\da-q]|s[\da-r]|t[\da-s]|u[\da-t]|v[\da-u]|w[\da-v]|x[\da-w]|y[\da-x]|z[\da-y]|\w\W).*`) and on (later) label_replace(vector(1), "later", "yes", "", "")) - 0.5
          or on (ends, reason) label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="corrupt"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="corrupt"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"))
          < on (ends, reason) group_left () label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="corrupt"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="corrupt"}[5m]))), "ends", "/", "peer_node", "peer_device", "node", "device")
        )
      )
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: 'Corrupt data: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: Data that passed through {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }} arrived wrong. Jobs that use it may be wrong too.
      runbook_url: docs/runbooks.md#nccldatacorrupt
  - alert: NcclPortDown
    expr: |-
      group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
        last_over_time(nccl_finding{component=~"device|nic|node",reason=~"port_down"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt"}[5m])
        or
        last_over_time(nccl_finding{component="link",reason="port_down"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down"}[5m])
        unless on (peer_node) label_replace(group by (node) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down"}[5m])), "peer_node", "$1", "node", "(.*)")
        unless on (node, device, peer_node, peer_device, reason) (
          ((label_replace(label_replace(label_replace(label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="port_down"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="port_down"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"), "padded", "----------------$1$2/----------------$3$4", "ends", `([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)/([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)`), "pairs", "$1$17$2$18$3$19$4$20$5$21$6$22$7$23$8$24$9$25$10$26$11$27$12$28$13$29$14$30$15$31$16$32", "padded", `.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)/.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)`), "later", "yes", "pairs", `(?i)(?:00|11|22|33|44|55|66|77|88|99|aa|bb|cc|dd|ee|ff|gg|hh|ii|jj|kk|ll|mm|nn|oo|pp|qq|rr|ss|tt|uu|vv|ww|xx|yy|zz|__|\W\W)*(?:1[0-0]|2[0-1]|3[0-2]|4[0-3]|5[0-4]|6[0-5]|7[0-6]|8[0-7]|9[0-8]|a[0-9]|b[\da-a]|c[\da-b]|d[\da-c]|e[\da-d]|f[\da-e]|g[\da-f]|h[\da-g]|i[\da-h]|j[\da-i]|k[\da-j]|l[\da-k]|m[\da-l]|n[\da-m]|o[\da-n]|p[\da-o]|q[\da-p]|r[\da-q]|s[\da-r]|t[\da-s]|u[\da-t]|v[\da-u]|w[\da-v]|x[\da-w]|y[\da-x]|z[\da-y]|\w\W).*`) and on (later) label_replace(vector(1), "later", "yes", "", "")) - 0.5
          or on (ends, reason) label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="port_down"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="port_down"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"))
          < on (ends, reason) group_left () label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="port_down"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="port_down"}[5m]))), "ends", "/", "peer_node", "peer_device", "node", "device")
        )
        unless on (node, peer_node) last_over_time(nccl_finding{component="link",reason=~"corrupt"}[5m])
        unless on (node, peer_node) label_replace(label_replace(label_replace(last_over_time(nccl_finding{component="link",reason=~"corrupt"}[5m]), "was", "$1", "node", "(.*)"), "node", "$1", "peer_node", "(.*)"), "peer_node", "$1", "was", "(.*)")
      )
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: 'Port down: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: An RDMA port that was in use is down on {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}. NCCL borrows another NIC.
      runbook_url: docs/runbooks.md#ncclportdown
  - alert: NcclPathChanged
    expr: |-
      group by (node, zone, component, device, nic, peer_node, peer_device, reason) (
        last_over_time(nccl_finding{component=~"device|nic|node",reason=~"path_changed"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable|transport_fallback"}[5m])
        or
        last_over_time(nccl_finding{component="link",reason="path_changed"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed"}[5m])
        unless on (peer_node) label_replace(group by (node) (last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable|transport_fallback|path_changed"}[5m])), "peer_node", "$1", "node", "(.*)")
        unless on (node, device, peer_node, peer_device, reason) (
          ((label_replace(label_replace(label_replace(label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="path_changed"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="path_changed"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"), "padded", "----------------$1$2/----------------$3$4", "ends", `([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)/([^/]*?)(?:\.[a-z][^/]*\.[^/]*)?/([^/]*)`), "pairs", "$1$17$2$18$3$19$4$20$5$21$6$22$7$23$8$24$9$25$10$26$11$27$12$28$13$29$14$30$15$31$16$32", "padded", `.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)/.*(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)`), "later", "yes", "pairs", `(?i)(?:00|11|22|33|44|55|66|77|88|99|aa|bb|cc|dd|ee|ff|gg|hh|ii|jj|kk|ll|mm|nn|oo|pp|qq|rr|ss|tt|uu|vv|ww|xx|yy|zz|__|\W\W)*(?:1[0-0]|2[0-1]|3[0-2]|4[0-3]|5[0-4]|6[0-5]|7[0-6]|8[0-7]|9[0-8]|a[0-9]|b[\da-a]|c[\da-b]|d[\da-c]|e[\da-d]|f[\da-e]|g[\da-f]|h[\da-g]|i[\da-h]|j[\da-i]|k[\da-j]|l[\da-k]|m[\da-l]|n[\da-m]|o[\da-n]|p[\da-o]|q[\da-p]|r[\da-q]|s[\da-r]|t[\da-s]|u[\da-t]|v[\da-u]|w[\da-v]|x[\da-w]|y[\da-x]|z[\da-y]|\w\W).*`) and on (later) label_replace(vector(1), "later", "yes", "", "")) - 0.5
          or on (ends, reason) label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="path_changed"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="path_changed"}[5m]))), "ends", "/", "node", "device", "peer_node", "peer_device"))
          < on (ends, reason) group_left () label_join((count_over_time(group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="path_changed"}[5m]))[1d:5m]) and group by (node, device, peer_node, peer_device, reason) (last_over_time(nccl_finding{component="link",reason="path_changed"}[5m]))), "ends", "/", "peer_node", "peer_device", "node", "device")
        )
        unless on (node, peer_node) last_over_time(nccl_finding{component="link",reason=~"corrupt|port_down|unreachable|transport_fallback"}[5m])
        unless on (node, peer_node) label_replace(label_replace(label_replace(last_over_time(nccl_finding{component="link",reason=~"corrupt|port_down|unreachable|transport_fallback"}[5m]), "was", "$1", "node", "(.*)"), "node", "$1", "peer_node", "(.*)"), "peer_node", "$1", "was", "(.*)")
      )
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: 'Path changed: {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }}'
      description: Traffic of {{ if eq $labels.component "link" }}link {{ $labels.peer_node }}{{ with $labels.peer_device }}/{{ . }}{{ end }} -> {{ $labels.node }}{{ with $labels.device }}/{{ . }}{{ end }}{{ else }}{{ $labels.node }}{{ with $labels.device }} {{ if eq $labels.component "nic" }}rail {{ end }}{{ . }}{{ end }}{{ with $labels.nic }} ({{ . }}){{ end }}{{ end }} takes another NIC than before, or has lost GPUDirect or P2P.
      runbook_url: docs/runbooks.md#ncclpathchanged
  - alert: NcclTransportFallback
    expr: |-
      count by () (group by (node) (
        last_over_time(nccl_finding{reason="transport_fallback"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable"}[5m])
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on ()
      group by (node) (
        last_over_time(nccl_finding{reason="transport_fallback"}[5m])
        unless on (node) last_over_time(nccl_finding{component=~"device|nic|node",reason=~"corrupt|port_down|unreachable"}[5m])
      )
    for: 25m
    labels:
      severity: warning
    annotations:
      summary: NCCL uses sockets on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: NCCL sends over TCP sockets on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}, although an RDMA port is active.
      runbook_url: docs/runbooks.md#nccltransportfallback
  - alert: NcclExporterProblem
    expr: |-
      count by (problem) (group by (node, problem) (
        (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0)
        unless on (node) nccl_exporter_paused == 1
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on (problem)
      group by (node, problem) (
        (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0)
        unless on (node) nccl_exporter_paused == 1
      )
    for: 25m
    labels:
      severity: warning
    annotations:
      summary: 'The exporter cannot measure on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}: {{ $labels.problem }}'
      description: 'On {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}, {{ if eq $labels.problem "no_interface" }}NCCL or gloo finds no usable network interface{{ end }}{{ if eq $labels.problem "shared_memory" }}/dev/shm is too small, or something removes NCCL''s files from it{{ end }}{{ if eq $labels.problem "memory_lock" }}NCCL may not lock the memory that RDMA needs{{ end }}{{ if eq $labels.problem "out_of_memory" }}a worker ran out of GPU memory, host memory or open files{{ end }}{{ if eq $labels.problem "fabric_manager" }}CUDA error 802: the fabric manager is stopped or not ready{{ end }}{{ if eq $labels.problem "workers_fail" }}torch cannot be loaded, or cannot use this node''s devices{{ end }}{{ if eq $labels.problem "sessions_fail" }}sessions fail, and no session with the same set-up has worked{{ end }}{{ if eq $labels.problem "settings_differ" }}a peer''s backend, library version, probes or NCCL settings differ{{ end }}. This says nothing about the links.'
      runbook_url: docs/runbooks.md#ncclexporterproblem
  - alert: NcclProbesFailing
    expr: |-
      count by () (group by (node) (
        (sum by (node, probe, scope) (increase(nccl_probe_runs_total{result=~"error|timeout"}[1h])) >= 2 unless sum by (node, probe, scope) (increase(nccl_probe_runs_total{result=~"success"}[1h])) > 0)
        unless on (node) last_over_time(nccl_finding{reason=~"corrupt|port_down|unreachable"}[5m])
        unless on (node) label_replace(group by (peer_node) (last_over_time(nccl_finding{reason=~"corrupt|port_down|unreachable"}[5m])), "node", "$1", "peer_node", "(.*)")
        unless on (node) (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0)
        unless on (node) nccl_exporter_backend_up == 0
        unless on (node) nccl_exporter_stuck_processes > 0
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on ()
      group by (node) (
        (sum by (node, probe, scope) (increase(nccl_probe_runs_total{result=~"error|timeout"}[1h])) >= 2 unless sum by (node, probe, scope) (increase(nccl_probe_runs_total{result=~"success"}[1h])) > 0)
        unless on (node) last_over_time(nccl_finding{reason=~"corrupt|port_down|unreachable"}[5m])
        unless on (node) label_replace(group by (peer_node) (last_over_time(nccl_finding{reason=~"corrupt|port_down|unreachable"}[5m])), "node", "$1", "peer_node", "(.*)")
        unless on (node) (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0)
        unless on (node) nccl_exporter_backend_up == 0
        unless on (node) nccl_exporter_stuck_processes > 0
      )
    for: 20m
    labels:
      severity: warning
    annotations:
      summary: Probes fail on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: A probe has only failed for an hour on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}, and no finding explains it.
      runbook_url: docs/runbooks.md#ncclprobesfailing
  - alert: NcclBackendDown
    expr: |-
      count by () (group by (node) (
        nccl_exporter_backend_up == 0
        unless on (node) nccl_exporter_paused == 1
        unless on (node) last_over_time(nccl_exporter_problem{problem!="settings_differ"}[5m]) == 1
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on ()
      group by (node) (
        nccl_exporter_backend_up == 0
        unless on (node) nccl_exporter_paused == 1
        unless on (node) last_over_time(nccl_exporter_problem{problem!="settings_differ"}[5m]) == 1
      )
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: No devices to probe on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: The exporter cannot use the GPUs of {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}.
      runbook_url: docs/runbooks.md#ncclbackenddown
  - alert: NcclWorkerStuck
    expr: |-
      count by () (group by (node) (
        nccl_exporter_stuck_processes > 0
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on ()
      group by (node) (
        nccl_exporter_stuck_processes > 0
      )
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: A probe is stuck in the driver on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: SIGKILL does not end a worker on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}. It may hold GPU memory.
      runbook_url: docs/runbooks.md#ncclworkerstuck
  - alert: NcclBusySourceFailing
    expr: |-
      count by () (group by (node) (
        increase(nccl_probe_skips_total{reason="source_error"}[35m]) > 0
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on ()
      group by (node) (
        increase(nccl_probe_skips_total{reason="source_error"}[35m]) > 0
      )
    for: 40m
    labels:
      severity: warning
    annotations:
      summary: Cannot tell whether GPUs are free on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: The kubelet, NVML or the busy file cannot be read on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}, so nothing is probed.
      runbook_url: docs/runbooks.md#ncclbusysourcefailing
  - alert: NcclResultsStale
    expr: |-
      count by () (group by (node) (
        nccl_node_busy == 0
        unless on (node) nccl_exporter_paused == 1
        unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"node|pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds)
        unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0)
        unless on (node) (sum by (node, probe, scope) (increase(nccl_probe_runs_total{result=~"error|timeout"}[1h])) >= 2 unless sum by (node, probe, scope) (increase(nccl_probe_runs_total{result=~"success"}[1h])) > 0)
        unless on (node) increase(nccl_probe_skips_total{reason="source_error"}[35m]) > 0
        unless on (node) last_over_time(nccl_finding{reason=~"corrupt|port_down|unreachable"}[5m])
        unless on (node) label_replace(group by (peer_node) (last_over_time(nccl_finding{reason=~"corrupt|port_down|unreachable"}[5m])), "node", "$1", "peer_node", "(.*)")
        unless on (node) (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0)
        unless on (node) nccl_exporter_backend_up == 0
        unless on (node) nccl_exporter_stuck_processes > 0
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on ()
      group by (node) (
        nccl_node_busy == 0
        unless on (node) nccl_exporter_paused == 1
        unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"node|pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds)
        unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0)
        unless on (node) (sum by (node, probe, scope) (increase(nccl_probe_runs_total{result=~"error|timeout"}[1h])) >= 2 unless sum by (node, probe, scope) (increase(nccl_probe_runs_total{result=~"success"}[1h])) > 0)
        unless on (node) increase(nccl_probe_skips_total{reason="source_error"}[35m]) > 0
        unless on (node) last_over_time(nccl_finding{reason=~"corrupt|port_down|unreachable"}[5m])
        unless on (node) label_replace(group by (peer_node) (last_over_time(nccl_finding{reason=~"corrupt|port_down|unreachable"}[5m])), "node", "$1", "peer_node", "(.*)")
        unless on (node) (last_over_time(nccl_exporter_problem{problem!~"workers_fail|sessions_fail|settings_differ"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="workers_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="sessions_fail"}[5m]) == 1
        or on (node) last_over_time(nccl_exporter_problem{problem="settings_differ"}[5m]) == 1 unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds) unless on (node) nccl_node_busy == 1 unless on (node) (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0) unless on (node) nccl_exporter_backend_up == 0)
        unless on (node) nccl_exporter_backend_up == 0
        unless on (node) nccl_exporter_stuck_processes > 0
      )
    for: 2h
    labels:
      severity: warning
    annotations:
      summary: No fresh results from {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: The GPUs of {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }} have been free for 2 hours, yet nothing was measured.
      runbook_url: docs/runbooks.md#ncclresultsstale
  - alert: NcclPeersDisagree
    expr: |-
      count by () (group by (node) (
        (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0)
        unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds)
        unless on (node) last_over_time(nccl_exporter_problem{problem!="settings_differ"}[5m]) == 1
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on ()
      group by (node) (
        (increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[35m]) > 0 or increase(nccl_peer_declines_total{role="caller",reason=~"bad_token|bad_message|duplicate_name|.*_differs?"}[75m]) > 0 and on (node) increase(nccl_probe_skips_total{reason="paced"}[35m]) > 0)
        unless on (node) time() - max by (node) (nccl_probe_last_success_timestamp_seconds{scope=~"pair"}) < 4 * max by (node) (nccl_schedule_interval_seconds)
        unless on (node) last_over_time(nccl_exporter_problem{problem!="settings_differ"}[5m]) == 1
      )
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: No peer will pair with {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: The token, name, versions or settings of {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }} do not fit those of the peers.
      runbook_url: docs/runbooks.md#ncclpeersdisagree
  - alert: NcclExporterDown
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
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The exporter is down on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: Prometheus cannot scrape nccl-exporter on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}. This says nothing about the links.
      runbook_url: docs/runbooks.md#ncclexporterdown
  - alert: NcclConfigRejected
    expr: |-
      count by () (group by (node) (
        nccl_exporter_config_last_reload_successful == 0
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on ()
      group by (node) (
        nccl_exporter_config_last_reload_successful == 0
      )
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The new config was rejected on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: The old config is still in use on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}, and a restart would fail.
      runbook_url: docs/runbooks.md#ncclconfigrejected
  - alert: NcclStateNotSaved
    expr: |-
      count by () (group by (node) (
        nccl_exporter_state_ok == 0
      )) >= scalar(clamp(count(nccl_node_info), 2, 4))
      or on ()
      group by (node) (
        nccl_exporter_state_ok == 0
      )
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: Baselines are not saved on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}
      description: Probing goes on, but a restart would lose baselines and findings on {{ with $labels.node }}{{ . }}{{ else }}{{ $value }} nodes{{ end }}.
      runbook_url: docs/runbooks.md#ncclstatenotsaved
