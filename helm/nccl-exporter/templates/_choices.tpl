{{/* What the "auto" values come to. A switch yields "true" or nothing. */}}

{{- define "nccl-exporter.runtimeClass" -}}
{{- if ne .Values.gpu.runtimeClassName "auto" }}
{{- .Values.gpu.runtimeClassName }}
{{- else if .Values.gpu.enabled }}
{{- /* `helm template` finds nothing, not even kube-system, and then the usual name is the best guess. */}}
{{- if or (lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia") (not (lookup "v1" "Namespace" "" "kube-system")) }}nvidia{{ end }}
{{- end }}
{{- end }}

{{- define "nccl-exporter.podMonitor" -}}
{{- $wanted := toString .Values.podMonitor.enabled }}
{{- $possible := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") $possible (not .Values.serviceMonitor.enabled)) }}true{{ end }}
{{- end }}

{{- define "nccl-exporter.prometheusRule" -}}
{{- $wanted := toString .Values.prometheusRule.enabled }}
{{- $possible := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule" }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") $possible) }}true{{ end }}
{{- end }}

{{- define "nccl-exporter.scrapeAnnotations" -}}
{{- $wanted := toString .Values.scrapeAnnotations.enabled }}
{{- $monitored := or (include "nccl-exporter.podMonitor" .) .Values.serviceMonitor.enabled }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") (not $monitored)) }}true{{ end }}
{{- end }}

{{/* With --reuse-values, the values of an earlier chart have no `plugin`. */}}
{{- define "nccl-exporter.plugin" -}}
{{- if (.Values.plugin).enabled }}true{{ end }}
{{- end }}

{{- define "nccl-exporter.pluginDirectory" -}}
{{ (.Values.plugin).hostPath | default "/var/lib/nccl-exporter-plugin" }}
{{- end }}

{{- define "nccl-exporter.jobsDirectory" -}}
{{ dig "jobs" "directory" "/run/nccl-exporter/profiles" (.Values.config | default dict) }}
{{- end }}

{{- define "nccl-exporter.writesToApi" -}}
{{- if or .Values.nodeCondition.enabled .Values.nodeLabel.enabled .Values.events.enabled }}true{{ end }}
{{- end }}

{{- define "nccl-exporter.usesApi" -}}
{{- if or .Values.zoneLabel (include "nccl-exporter.writesToApi" .) }}true{{ end }}
{{- end }}

{{- define "nccl-exporter.findsZone" -}}
{{- $ownAccount := ne (include "nccl-exporter.serviceAccount" .) "default" }}
{{- if and .Values.rbac.create .Values.rbac.readNodes $ownAccount (not (dig "zone" "" (.Values.config | default dict))) }}true{{ end }}
{{- end }}

{{/*
The labels of an object for the Prometheus Operator. A Prometheus silently ignores what its selector
does not match, so "auto" copies the selector where the cluster has just one Prometheus.
Takes the root, the object's values and the selector's name.
*/}}
{{- define "nccl-exporter.operatorLabels" -}}
{{- $root := index . 0 }}
{{- $values := index . 1 }}
{{- $labels := $values.labels }}
{{- if and (not $labels) (eq (toString $values.enabled) "auto") ($root.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/Prometheus") }}
{{- $servers := (lookup "monitoring.coreos.com/v1" "Prometheus" "" "").items | default list }}
{{- if eq (len $servers) 1 }}
{{- $labels = dig "spec" (index . 2) "matchLabels" dict (first $servers) }}
{{- end }}
{{- end }}
{{- include "nccl-exporter.labelsWith" (list $root $labels) }}
{{- end }}
