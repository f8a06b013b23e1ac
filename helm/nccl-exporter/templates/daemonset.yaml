{{- $name := include "nccl-exporter.fullname" . }}
{{- $annotations := dict "checksum/config" (include "nccl-exporter.config" . | sha256sum) }}
{{- if include "nccl-exporter.scrapeAnnotations" . }}
{{- $_ := set $annotations "prometheus.io/scrape" "true" }}
{{- $_ := set $annotations "prometheus.io/port" (.Values.ports.metrics | int | toString) }}
{{- end }}
{{- $plugin := include "nccl-exporter.plugin" . }}
{{- if $plugin }}
{{- $_ := set $annotations "kubectl.kubernetes.io/default-container" "nccl-exporter" }}
{{- end }}
{{- $jobsDirectory := include "nccl-exporter.jobsDirectory" . }}
{{- $security := .Values.securityContext | default dict }}
{{- if $security.privileged }}
{{- $security = omit $security "allowPrivilegeEscalation" "capabilities" }}
{{- end -}}

apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nccl-exporter.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nccl-exporter.selector" . | nindent 6 }}
  {{- with .Values.updateStrategy }}
  updateStrategy:
    {{- eq .type "OnDelete" | ternary (pick . "type") . | toYaml | nindent 4 }}
  {{- end }}
  template:
    metadata:
      {{- /* Scraping by annotation copies the pod's labels, and the rules select by this job. */}}
      labels:
        {{- merge (include "nccl-exporter.labels" . | fromYaml) (.Values.podLabels | default dict) (dict "job" "nccl-exporter") | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) (.Values.podAnnotations | default dict) $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "nccl-exporter.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ or (include "nccl-exporter.usesApi" .) (include "nccl-exporter.findsZone" .) "false" }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      {{- with include "nccl-exporter.runtimeClass" . }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $key := list "hostPID" "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- if get $.Values $key }}
      {{- pick $.Values $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if and .Values.gpu.enabled (not .Values.nodeSelector) (not .Values.affinity) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- /* The GPU Operator changes the second label to clear a node before it unloads the driver. */}}
              {{- range $label := list "nvidia.com/gpu.present" "feature.node.kubernetes.io/pci-10de.present" "feature.node.kubernetes.io/pci-0302_10de.present" }}
              {{- range list "DoesNotExist" "In, values: [\"true\"]" }}
              - matchExpressions:
                  - {key: {{ $label }}, operator: In, values: ["true"]}
                  - {key: nvidia.com/gpu.deploy.client, operator: {{ . }}}
              {{- end }}
              {{- end }}
      {{- end }}
      securityContext:
        {{- .Values.podSecurityContext | default dict | toYaml | nindent 8 }}
      {{- if $plugin }}
      initContainers:
        - name: install-plugin
          image: {{ include "nccl-exporter.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- /* Any user may add a file, and only the directory's owner may list the files. */}}
          command: [sh, -c, chmod 1733 /jobs && nccl-exporter install-plugin /plugin]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- .Values.resources | default dict | toYaml | nindent 12 }}
          securityContext:
            {{- toYaml $security | nindent 12 }}
          volumeMounts:
            - {name: plugin, mountPath: /plugin}
            - {name: job-counters, mountPath: /jobs}
      {{- end }}
      containers:
        - name: nccl-exporter
          image: {{ include "nccl-exporter.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --config.file=/etc/nccl-exporter/config/config.yaml
            - --web.listen-address=:{{ int .Values.ports.metrics }}
            - --log.level={{ .Values.log.level }}
            - --log.format={{ .Values.log.format }}
            {{- if .Values.webConfig.existingSecret }}
            - --web.config.file=/etc/nccl-exporter/web/web.yaml
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- if .Values.gpu.enabled }}
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ int .Values.ports.metrics }}
            - name: peers
              containerPort: {{ int .Values.ports.peers }}
          {{- range $probe, $path := dict "startupProbe" "/-/healthy" "livenessProbe" "/-/healthy" "readinessProbe" "/-/ready" }}
          {{- with get $.Values $probe }}
          {{ $probe }}:
            {{- /* The kubelet has neither a password nor a client certificate. */}}
            {{- if $.Values.webConfig.existingSecret }}
            tcpSocket: {port: metrics}
            {{- else }}
            httpGet: {path: {{ $path }}, port: metrics}
            {{- end }}
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- .Values.resources | default dict | toYaml | nindent 12 }}
          securityContext:
            {{- toYaml $security | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nccl-exporter/config, readOnly: true}
            - {name: token, mountPath: /etc/nccl-exporter/token, readOnly: true}
            - {name: state, mountPath: /var/lib/nccl-exporter}
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.podResources.enabled }}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- end }}
            {{- if $plugin }}
            - {name: job-counters, mountPath: {{ quote $jobsDirectory }}}
            {{- end }}
            {{- if .Values.webConfig.existingSecret }}
            - {name: web, mountPath: /etc/nccl-exporter/web, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ quote $name }}
        {{- /* Mode 0444: the files belong to root, and any UID that the pod is given must read them. */}}
        - name: token
          secret:
            secretName: {{ .Values.token.existingSecret | default $name | quote }}
            defaultMode: 292
            items:
              - key: {{ empty .Values.token.existingSecret | ternary "token" .Values.token.key | quote }}
                path: token
        - name: state
          {{- if .Values.state.hostPath }}
          hostPath:
            path: {{ printf "%s/%s" .Values.state.hostPath (include "nccl-exporter.globalName" .) | clean | quote }}
            type: DirectoryOrCreate
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: shm
          emptyDir:
            medium: Memory
            {{- with .Values.shmSize }}
            sizeLimit: {{ quote . }}
            {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if .Values.podResources.enabled }}
        {{- /* The directory, because a restarted kubelet makes a new socket. */}}
        - name: pod-resources
          hostPath:
            path: {{ quote .Values.podResources.hostPath }}
            type: Directory
        {{- end }}
        {{- if $plugin }}
        - name: plugin
          hostPath:
            path: {{ include "nccl-exporter.pluginDirectory" . | quote }}
            type: DirectoryOrCreate
        - name: job-counters
          hostPath:
            path: {{ quote $jobsDirectory }}
            type: DirectoryOrCreate
        {{- end }}
        {{- with .Values.webConfig.existingSecret }}
        - name: web
          secret:
            secretName: {{ quote . }}
            defaultMode: 292
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
