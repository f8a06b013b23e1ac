{{- /* Takes the root, the kind of role, its namespace and its rules. */}}
{{- define "nccl-exporter.grant" }}
{{- $root := index . 0 }}
{{- $kind := index . 1 }}
{{- $name := include "nccl-exporter.globalName" $root }}
{{- $metadata := dict "name" $name "labels" (include "nccl-exporter.labels" $root | fromYaml) }}
{{- with index . 2 }}
{{- $_ := set $metadata "namespace" . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $resource, $verb := index . 3 }}
  - {apiGroups: [""], resources: [{{ $resource }}], verbs: [{{ $verb }}]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "nccl-exporter.serviceAccount" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}

{{- if .Values.rbac.create }}
{{- if or .Values.nodeCondition.enabled .Values.nodeLabel.enabled }}
{{- include "nccl-exporter.grant" (list . "ClusterRole" "" (dict "nodes" "get" "nodes/status" "patch")) }}
{{- else if or .Values.zoneLabel (include "nccl-exporter.findsZone" .) }}
{{- include "nccl-exporter.grant" (list . "ClusterRole" "" (dict "nodes" "get")) }}
{{- end }}
{{- /* A Node has no namespace, so its Events go to "default". */}}
{{- if .Values.events.enabled }}
{{- include "nccl-exporter.grant" (list . "Role" "default" (dict "events" "create")) }}
{{- end }}
{{- end }}
