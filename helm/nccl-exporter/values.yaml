image:
  # The name of a local build. A released chart names the registry that it was published to.
  repository: nccl-exporter
  # Empty means the chart's appVersion, with "-cpu" added when gpu.enabled is false.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
# On every object.
commonLabels: {}

# The exporter's config file, such as {schedule: {interval: 5m}, env: {NCCL_IB_HCA: mlx5}}. The
# chart fills in the node's name, the state directory, peers, the token and the kubelet's socket.
config: {}

log:
  level: info
  format: logfmt

gpu:
  # Shows the pod every GPU without requesting any. False probes with CPUs.
  enabled: true
  # "auto" is the RuntimeClass "nvidia" if the cluster has it. Empty is the node's default runtime.
  runtimeClassName: auto

# The kubelet says which pod owns a GPU, even before that pod touches it. It answers UID 0 only.
podResources:
  enabled: true
  hostPath: /var/lib/kubelet/pod-resources

state:
  # Baselines and findings are kept under this directory of the node. Empty keeps them in the pod,
  # so that each rollout forgets them.
  hostPath: /var/lib/nccl-exporter

# Puts the profiler plugin on each node, and reads what jobs write with it to config.jobs.directory.
# examples/job-with-plugin.yaml shows a job that loads it.
plugin:
  enabled: false
  # Where the library goes. It must not be on a mount that is noexec.
  hostPath: /var/lib/nccl-exporter-plugin

# The secret that peers sign their offers with.
token:
  # Empty generates one at install. Set it where manifests are rendered without a cluster (Argo CD).
  existingSecret: ""
  key: token

webConfig:
  # A Secret whose key web.yaml sets TLS or basic auth. It is mounted at /etc/nccl-exporter/web.
  existingSecret: ""

ports:
  metrics: 9746
  peers: 9747

# A node label whose value is the node's zone: the nodes that share a leaf switch. Without it,
# well-known labels are tried.
zoneLabel: ""

# Publishes findings on the Node, for remediation tools. Needs Kubernetes 1.30.
nodeCondition:
  enabled: false
# The label nccl-exporter/status, which jobs can steer by: healthy, degraded or unknown.
nodeLabel:
  enabled: false
events:
  enabled: false

# For the next two, "auto" means: if the Prometheus Operator is installed, and with the labels that
# its Prometheus selects by. With true, set `labels` yourself.
podMonitor:
  enabled: auto
  labels: {}
  interval: 60s
  # More fields of the endpoint, such as scheme, tlsConfig, basicAuth or metricRelabelings.
  endpoint: {}
prometheusRule:
  enabled: auto
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # Names of alerts to leave out.
  disabled: []
# Takes the place of the PodMonitor.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 60s
  endpoint: {}
# prometheus.io/* on the pods. "auto" means: if there is no monitor.
scrapeAnnotations:
  enabled: auto
# Where the alerts' links lead: the address at which you serve docs/runbooks.md.
runbookUrl: docs/runbooks.md

# ConfigMaps for Grafana's sidecar. An empty namespace is the release's.
dashboards:
  enabled: true
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
# The same alerts as prometheusRule, evaluated by Grafana. With both, a fault pages twice.
# Grafana's chart needs sidecar.alerts.enabled, and by default looks only in its own namespace.
grafanaAlerts:
  enabled: false
  datasourceUid: prometheus
  namespace: ""
  labels:
    grafana_alert: "1"
  annotations: {}

# Only the exporter's own pods reach its peer and session ports. Left out with hostNetwork.
networkPolicy:
  enabled: true
  # Who may reach the metrics port, as NetworkPolicy peers. Empty means anybody.
  metricsFrom: []

serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  create: true
  # Lets the pods read Nodes, to find their zone in a well-known label. It grants nothing if
  # config.zone is set, or to the account "default".
  readNodes: true

# Eight workers of 1.1 GiB, the process that they are forked from, the daemon and /dev/shm. The
# request equals the limit, so a probe never uses memory that was promised to a tenant. A CPU limit
# would throttle the workers, and links would read slow.
resources:
  requests:
    cpu: 250m
    memory: 12Gi
  limits:
    memory: 12Gi
# Empty lets /dev/shm grow up to the memory limit. Without P2P, NCCL needs up to 32 MiB times the
# square of the number of GPUs: 2 GiB for eight.
shmSize: ""

podSecurityContext:
  runAsUser: 0
  runAsGroup: 0
  seccompProfile:
    type: RuntimeDefault
# With `privileged: true`, the chart drops the two settings that Kubernetes refuses or ignores then.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [IPC_LOCK]

hostNetwork: false
hostPID: false
# A class above the tenants' would let this pod evict them.
priorityClassName: ""

# With neither of these, and gpu.enabled, the pods go to the nodes that the GPU Operator or Node
# Feature Discovery has labelled as having an NVIDIA device, and leave for a driver upgrade.
nodeSelector: {}
affinity: {}
# GPU taints go by many names, and a node tainted for a finding must be measured again to clear it.
tolerations:
  - operator: Exists
    effect: NoSchedule

updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 10%
terminationGracePeriodSeconds: 30

# Timings only; the chart sets what is asked.
startupProbe:
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 36
livenessProbe:
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 4
readinessProbe:
  periodSeconds: 10
  timeoutSeconds: 5

podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
