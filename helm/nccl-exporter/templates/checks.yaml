{{- /* Values that Kubernetes would accept, and that would then fail on the nodes. */}}
{{- $pod := .Values.podSecurityContext | default dict }}
{{- $user := dig "runAsUser" (dig "runAsUser" 65532 $pod) (.Values.securityContext | default dict) | int }}
{{- if and .Values.podResources.enabled (ne $user 0) }}
{{- fail (printf "podResources.enabled: the kubelet's socket answers UID 0 only, and the pod would run as UID %d; set podSecurityContext.runAsUser to 0, or podResources.enabled to false" $user) }}
{{- end }}
{{- if and .Values.state.hostPath (ne $user 0) }}
{{- fail (printf "state.hostPath: the kubelet makes that directory for UID 0, and the pod would run as UID %d; set podSecurityContext.runAsUser to 0, or state.hostPath to \"\"" $user) }}
{{- end }}
{{- if and (include "nccl-exporter.plugin" .) (ne $user 0) }}
{{- fail (printf "plugin.enabled: the kubelet makes its directories for UID 0, and the pod would run as UID %d; set podSecurityContext.runAsUser to 0" $user) }}
{{- end }}
{{- if eq (int .Values.ports.metrics) (int .Values.ports.peers) }}
{{- fail "ports.metrics and ports.peers are the same; give each its own" }}
{{- end }}
{{- if and .Values.zoneLabel (dig "zone" "" (.Values.config | default dict)) }}
{{- fail "zoneLabel and config.zone both set the zone; remove one" }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled (include "nccl-exporter.podMonitor" .) }}
{{- fail "podMonitor.enabled and serviceMonitor.enabled would scrape each pod twice; switch one off" }}
{{- end }}
{{- if and (include "nccl-exporter.writesToApi" .) (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail (printf "nodeCondition, nodeLabel and events need Kubernetes 1.30, which can confine a pod to its own node; this is %s" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- if and (include "nccl-exporter.usesApi" .) (eq (include "nccl-exporter.serviceAccount" .) "default") }}
{{- fail "serviceAccount.name: zoneLabel, nodeCondition, nodeLabel and events need an account other than \"default\", which every pod of the namespace shares" }}
{{- end }}
