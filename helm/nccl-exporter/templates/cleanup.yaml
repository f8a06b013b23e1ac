{{- /* Takes the root, the hook's event, and the list of what to remove from the Nodes. */}}
{{- define "nccl-exporter.cleanup" }}
{{- $root := index . 0 }}
{{- $event := index . 1 }}
{{- $name := printf "%s-%s" (include "nccl-exporter.fullname" $root | trunc 50 | trimSuffix "-") $event }}
{{- $globalName := printf "%s.%s" (include "nccl-exporter.globalName" $root) $event }}
{{- $hook := dict "helm.sh/hook" $event "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $global := dict "name" $globalName "labels" (include "nccl-exporter.labels" $root | fromYaml) "annotations" $hook }}
{{- $local := merge (dict "name" $name "namespace" $root.Release.Namespace) $global }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $local | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $global | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- toYaml $global | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $globalName }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote $root.Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- toYaml (merge (dict "annotations" (dict "helm.sh/hook-weight" "1")) $local) | nindent 2 }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 900
  ttlSecondsAfterFinished: 3600
  template:
    {{- /* Without the selector's labels, or the Service would offer this pod as a peer. */}}
    {{- with $root.Values.commonLabels }}
    metadata:
      labels:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    spec:
      serviceAccountName: {{ quote $name }}
      restartPolicy: Never
      {{- /* The tolerations let the scheduler choose a node that has the image. */}}
      {{- range $key := list "imagePullSecrets" "tolerations" }}
      {{- if get $root.Values $key }}
      {{- pick $root.Values $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: cleanup
          image: {{ include "nccl-exporter.image" $root | quote }}
          imagePullPolicy: {{ $root.Values.image.pullPolicy }}
          command: [python, -m, nccl_exporter.outputs.kubernetes_cleanup]
          args: {{ concat (list $root.Release.Namespace $root.Release.Name) (index . 2) | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- if .Values.rbac.create }}
{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace (include "nccl-exporter.fullname" .) }}
{{- $before := dig "data" "config.yaml" "" $installed | fromYaml }}
{{- $now := include "nccl-exporter.config" . | fromYaml }}
{{- $written := list }}
{{- $dropped := list }}
{{- range $part := list "condition" "label" }}
{{- if dig "kubernetes" (print "node_" $part) false $now }}
{{- $written = append $written $part }}
{{- else if dig "kubernetes" (print "node_" $part) false $before }}
{{- $dropped = append $dropped $part }}
{{- end }}
{{- end }}
{{- with $written }}
{{- include "nccl-exporter.cleanup" (list $ "post-delete" .) }}
{{- end }}
{{- with $dropped }}
{{- include "nccl-exporter.cleanup" (list $ "post-upgrade" .) }}
{{- end }}
{{- end }}
