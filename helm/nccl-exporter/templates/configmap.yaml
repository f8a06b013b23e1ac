{{- define "nccl-exporter.config" -}}
{{- $config := dict
  "backend" (.Values.gpu.enabled | ternary "nccl" "gloo")
  "state_dir" "/var/lib/nccl-exporter"
  "peers" (dict
    "dns" (printf "%s.%s.svc:%d" (include "nccl-exporter.fullname" .) .Release.Namespace (int .Values.ports.peers))
    "listen_address" (printf ":%d" (int .Values.ports.peers))
    "token_file" "/etc/nccl-exporter/token/token") }}
{{- if .Values.podResources.enabled }}
{{- $_ := set $config "busy" (dict "kubelet_socket" "/var/lib/kubelet/pod-resources/kubelet.sock") }}
{{- else }}
{{- $_ := set $config "busy" (dict "detect" false) }}
{{- end }}
{{- if include "nccl-exporter.usesApi" . }}
{{- $_ := set $config "kubernetes" (dict "node_condition" .Values.nodeCondition.enabled "events" .Values.events.enabled) }}
{{- if .Values.nodeLabel.enabled }}
{{- $_ := set $config.kubernetes "node_label" true }}
{{- end }}
{{- with .Values.zoneLabel }}
{{- $_ := set $config.kubernetes "zone_label" . }}
{{- end }}
{{- end }}
{{- $config = mustMergeOverwrite $config (.Values.config | default dict | deepCopy) }}
{{- /* --set config.env.NCCL_IB_TC=106 gives a number, and an environment holds text. */}}
{{- range $name, $value := $config.env }}
{{- if not (kindIs "string" $value) }}
{{- $_ := set $config.env $name (toJson $value) }}
{{- end }}
{{- end }}
{{- toYaml $config }}
{{- end -}}

apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nccl-exporter.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "nccl-exporter.config" . | nindent 4 }}
