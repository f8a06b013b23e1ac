# The names of the released product. Add those of each new release, and remove none.
commands:
  serve: [-h, --help, --version, --config.file, --config.check, --web.listen-address, --web.telemetry-path,
    --web.config.file, --log.level, --log.level=debug, --log.level=info, --log.level=warn,
    --log.level=warning, --log.level=error, --log.format, --log.format=logfmt, --log.format=json]
  check: [-h, --help, --version, --format, --format=table, --format=json, --timeout, --config.file,
    --url, --token-file, --ca-file, --cert-file, --key-file, --username, --password-file]
  matrix: [-h, --help, --version, --format, --format=table, --format=json, --format=csv, --format=npy,
    --output, --normalize, --by, --by=node, --by=device, --node, --size, --backend, --backend=nccl,
    --backend=gloo, --backend=host, --label, --ca-file, --cert-file, --key-file, --username,
    --password-file]
  bench: [-h, --help, --version, argument=p2p, argument=matrix, argument=all-reduce, argument=all_reduce,
    argument=broadcast, argument=all-gather, argument=all_gather, argument=reduce-scatter,
    argument=reduce_scatter, argument=all-to-all, argument=all_to_all, argument=host-copy,
    argument=host_copy, argument=replay]
  pause: [-h, --help, --version, --url, --token-file, --ca-file, --cert-file, --key-file,
    --username, --password-file]
  resume: [-h, --help, --version, --url, --token-file, --ca-file, --cert-file, --key-file,
    --username, --password-file]
  reset: [-h, --help, --version, --url, --token-file, --ca-file, --cert-file, --key-file,
    --username, --password-file]
  doctor: [-h, --help, --version, --config.file, --no-session, --url, --token-file, --ca-file,
    --cert-file, --key-file, --username, --password-file]
  bench p2p: [-h, --help, --size, --factor, --warmup, --trials, --iterations, --src, --dst,
    --mode, --mode=one-way, --mode=both-ways, --mode=ping-pong, --count, --duration, --backend,
    --backend=auto, --backend=nccl, --backend=gloo, --nproc, --devices, --ranks-per-gpu, --interfaces,
    --master-addr, --master-port, --world-size, --starting-rank, --local_rank, --local-rank,
    --timeout, --format, --format=table, --format=json, --format=csv, --output, --plot, --verbose,
    --unit, --unit=GB/s, --unit=Gbit/s]
  bench matrix: [-h, --help, --size, --warmup, --trials, --iterations, --backend, --backend=auto,
    --backend=nccl, --backend=gloo, --nproc, --devices, --ranks-per-gpu, --interfaces, --master-addr,
    --master-port, --world-size, --starting-rank, --local_rank, --local-rank, --timeout, --format,
    --format=table, --format=json, --format=csv, --format=npy, --output, --plot, --verbose,
    --normalize]
  bench all-reduce: [-h, --help, --size, --factor, --warmup, --trials, --iterations, --dtype,
    --dtype=float32, --dtype=float16, --dtype=bfloat16, --dtype=float64, --dtype=int8, --dtype=uint8,
    --dtype=int32, --dtype=int64, --backend, --backend=auto, --backend=nccl, --backend=gloo,
    --nproc, --devices, --ranks-per-gpu, --interfaces, --master-addr, --master-port, --world-size,
    --starting-rank, --local_rank, --local-rank, --timeout, --format, --format=table, --format=json,
    --format=csv, --output, --plot, --verbose, --unit, --unit=GB/s, --unit=Gbit/s]
  bench broadcast: [-h, --help, --size, --factor, --warmup, --trials, --iterations, --dtype,
    --dtype=float32, --dtype=float16, --dtype=bfloat16, --dtype=float64, --dtype=int8, --dtype=uint8,
    --dtype=int32, --dtype=int64, --root, --backend, --backend=auto, --backend=nccl, --backend=gloo,
    --nproc, --devices, --ranks-per-gpu, --interfaces, --master-addr, --master-port, --world-size,
    --starting-rank, --local_rank, --local-rank, --timeout, --format, --format=table, --format=json,
    --format=csv, --output, --plot, --verbose, --unit, --unit=GB/s, --unit=Gbit/s]
  bench all-gather: [-h, --help, --size, --factor, --warmup, --trials, --iterations, --dtype,
    --dtype=float32, --dtype=float16, --dtype=bfloat16, --dtype=float64, --dtype=int8, --dtype=uint8,
    --dtype=int32, --dtype=int64, --backend, --backend=auto, --backend=nccl, --backend=gloo,
    --nproc, --devices, --ranks-per-gpu, --interfaces, --master-addr, --master-port, --world-size,
    --starting-rank, --local_rank, --local-rank, --timeout, --format, --format=table, --format=json,
    --format=csv, --output, --plot, --verbose, --unit, --unit=GB/s, --unit=Gbit/s]
  bench reduce-scatter: [-h, --help, --size, --factor, --warmup, --trials, --iterations, --dtype,
    --dtype=float32, --dtype=float16, --dtype=bfloat16, --dtype=float64, --dtype=int8, --dtype=uint8,
    --dtype=int32, --dtype=int64, --backend, --backend=auto, --backend=nccl, --backend=gloo,
    --nproc, --devices, --ranks-per-gpu, --interfaces, --master-addr, --master-port, --world-size,
    --starting-rank, --local_rank, --local-rank, --timeout, --format, --format=table, --format=json,
    --format=csv, --output, --plot, --verbose, --unit, --unit=GB/s, --unit=Gbit/s]
  bench all-to-all: [-h, --help, --size, --factor, --warmup, --trials, --iterations, --dtype,
    --dtype=float32, --dtype=float16, --dtype=bfloat16, --dtype=float64, --dtype=int8, --dtype=uint8,
    --dtype=int32, --dtype=int64, --backend, --backend=auto, --backend=nccl, --backend=gloo,
    --nproc, --devices, --ranks-per-gpu, --interfaces, --master-addr, --master-port, --world-size,
    --starting-rank, --local_rank, --local-rank, --timeout, --format, --format=table, --format=json,
    --format=csv, --output, --plot, --verbose, --unit, --unit=GB/s, --unit=Gbit/s]
  bench host-copy: [-h, --help, --size, --factor, --warmup, --trials, --iterations, --backend,
    --backend=auto, --backend=nccl, --backend=gloo, --nproc, --devices, --ranks-per-gpu, --interfaces,
    --master-addr, --master-port, --world-size, --starting-rank, --local_rank, --local-rank,
    --timeout, --format, --format=table, --format=json, --format=csv, --output, --plot, --verbose,
    --unit, --unit=GB/s, --unit=Gbit/s]
  bench replay: [-h, --help, --trace, --backend, --backend=auto, --backend=nccl, --backend=gloo,
    --nproc, --devices, --ranks-per-gpu, --interfaces, --master-addr, --master-port, --world-size,
    --starting-rank, --local_rank, --local-rank, --timeout, --format, --format=table, --format=json,
    --format=csv, --output, --plot, --verbose]
keys:
  config: [node, zone, backend, cpu_ranks, ranks_per_gpu, interfaces, env, state_dir, schedule,
    schedule.interval, schedule.init_timeout, schedule.timeout, schedule.budget, schedule.stale_after,
    schedule.keep_warm, probes, probes.*.kind, probes.*.sizes, probes.*.scopes, probes.*.duration,
    probes.*.all_pairs, probes.*.trace, probes.*.floor, probes.*.floor.node, probes.*.floor.pair,
    peers, peers.static, peers.dns, peers.listen_address, peers.token_file, peers.max_partners,
    busy, busy.file, busy.kubelet_socket, busy.policy, busy.partial, busy.settle, health,
    health.min_tolerance, health.sockets_intended, health.hardware, health.sysfs, kubernetes,
    kubernetes.zone_label, kubernetes.node_condition, kubernetes.events]
  web config: [tls_server_config, tls_server_config.cert, tls_server_config.key, tls_server_config.client_ca,
    tls_server_config.cert_file, tls_server_config.key_file, tls_server_config.client_ca_file,
    tls_server_config.client_auth_type, tls_server_config.client_allowed_sans, tls_server_config.min_version,
    tls_server_config.max_version, tls_server_config.cipher_suites, tls_server_config.prefer_server_cipher_suites,
    http_server_config, http_server_config.http2, http_server_config.headers, basic_auth_users,
    rate_limit, rate_limit.interval, rate_limit.burst]
  helm: [image, image.repository, image.tag, image.digest, image.pullPolicy, imagePullSecrets,
    nameOverride, fullnameOverride, commonLabels, config, config.zone, config.backend, config.cpu_ranks,
    config.ranks_per_gpu, config.interfaces, config.env, config.schedule, config.schedule.interval,
    config.schedule.init_timeout, config.schedule.timeout, config.schedule.budget, config.schedule.stale_after,
    config.schedule.keep_warm, config.probes, config.probes.*.kind, config.probes.*.sizes,
    config.probes.*.scopes, config.probes.*.duration, config.probes.*.all_pairs, config.probes.*.trace,
    config.probes.*.floor, config.probes.*.floor.node, config.probes.*.floor.pair, config.peers,
    config.peers.static, config.peers.max_partners, config.busy, config.busy.file, config.busy.policy,
    config.busy.partial, config.busy.settle, config.health, config.health.min_tolerance, config.health.sockets_intended,
    config.health.hardware, config.health.sysfs, log, log.level, log.format, gpu, gpu.enabled,
    gpu.runtimeClassName, podResources, podResources.enabled, podResources.hostPath, state,
    state.hostPath, token, token.existingSecret, token.key, webConfig, webConfig.existingSecret,
    ports, ports.metrics, ports.peers, zoneLabel, nodeCondition, nodeCondition.enabled, events,
    events.enabled, podMonitor, podMonitor.enabled, podMonitor.labels, podMonitor.interval,
    podMonitor.endpoint, prometheusRule, prometheusRule.enabled, prometheusRule.labels, prometheusRule.alertLabels,
    prometheusRule.disabled, serviceMonitor, serviceMonitor.enabled, serviceMonitor.labels,
    serviceMonitor.interval, serviceMonitor.endpoint, scrapeAnnotations, scrapeAnnotations.enabled,
    runbookUrl, dashboards, dashboards.enabled, dashboards.namespace, dashboards.labels, dashboards.annotations,
    grafanaAlerts, grafanaAlerts.enabled, grafanaAlerts.datasourceUid, grafanaAlerts.namespace,
    grafanaAlerts.labels, grafanaAlerts.annotations, networkPolicy, networkPolicy.enabled,
    networkPolicy.metricsFrom, serviceAccount, serviceAccount.create, serviceAccount.name,
    serviceAccount.annotations, rbac, rbac.create, resources, shmSize, podSecurityContext,
    securityContext, hostNetwork, hostPID, priorityClassName, nodeSelector, affinity, tolerations,
    updateStrategy, terminationGracePeriodSeconds, startupProbe, livenessProbe, readinessProbe,
    podLabels, podAnnotations, extraArgs, extraEnv, extraVolumes, extraVolumeMounts, global,
    enabled]
routes:
  /-/healthy: [GET, HEAD]
  /-/ready: [GET, HEAD]
  /-/reload: [POST, PUT]
  /config: [GET, HEAD]
  /logs: [GET, HEAD]
  /api/v1/status: [GET, HEAD]
  /api/v1/matrix: [GET, HEAD]
  /api/v1/probe: [POST]
  /api/v1/pause: [POST]
  /api/v1/resume: [POST]
  /api/v1/reset: [POST]
  /: [GET, HEAD]
  /metrics: [GET, HEAD]
metrics:
  nccl_link_bandwidth_bytes_per_second: [type=gauge, src_node, src_device, dst_node, dst_device,
    backend, size_bytes]
  nccl_link_expected_bandwidth_bytes_per_second: [type=gauge, src_node, src_device, dst_node,
    dst_device, backend, size_bytes]
  nccl_link_latency_seconds: [type=gauge, src_node, src_device, dst_node, dst_device, backend]
  nccl_link_up: [type=gauge, src_node, src_device, dst_node, dst_device, backend]
  nccl_link_last_success_timestamp_seconds: [type=gauge, src_node, src_device, dst_node, dst_device,
    backend]
  nccl_link_info: [type=gauge, src_node, src_device, dst_node, dst_device, backend, transport,
    src_nic, dst_nic, gpudirect]
  nccl_collective_bus_bandwidth_bytes_per_second: [type=gauge, node, op, root, scope, peer_node,
    ranks, devices, backend, size_bytes]
  nccl_collective_algorithm_bandwidth_bytes_per_second: [type=gauge, node, op, root, scope,
    peer_node, ranks, devices, backend, size_bytes]
  nccl_collective_expected_bus_bandwidth_bytes_per_second: [type=gauge, node, op, root, scope,
    peer_node, ranks, devices, backend, size_bytes]
  nccl_collective_last_success_timestamp_seconds: [type=gauge, node, op, root, scope, peer_node,
    ranks, devices, backend, size_bytes]
  nccl_host_copy_bandwidth_bytes_per_second: [type=gauge, node, device, direction, size_bytes]
  nccl_host_copy_expected_bandwidth_bytes_per_second: [type=gauge, node, device, direction,
    size_bytes]
  nccl_host_copy_last_success_timestamp_seconds: [type=gauge, node, device, direction, size_bytes]
  nccl_replay_duration_seconds: [type=gauge, node, probe, scope, peer_node, phase]
  nccl_probe_runs_total: [type=counter, node, probe, scope, result]
  nccl_probe_skips_total: [type=counter, node, scope, reason]
  nccl_probe_last_success_timestamp_seconds: [type=gauge, node, probe, scope]
  nccl_probe_device_seconds_total: [type=counter, node]
  nccl_probe_rounds_total: [type=counter, node]
  nccl_probe_budget_seconds: [type=gauge, node]
  nccl_schedule_interval_seconds: [type=gauge, node]
  nccl_session_duration_seconds: [type=histogram, node, scope]
  nccl_node_status: [type=gauge, node, status]
  nccl_finding: [type=gauge, node, zone, component, device, nic, peer_node, peer_device, reason]
  nccl_finding_measured: [type=gauge, node, zone, component, device, nic, peer_node, peer_device,
    reason]
  nccl_finding_expected: [type=gauge, node, zone, component, device, nic, peer_node, peer_device,
    reason]
  nccl_node_busy: [type=gauge, node]
  nccl_node_info: [type=gauge, node, zone, backend]
  nccl_device_info: [type=gauge, node, device, uuid, model, pci_bus_id]
  nccl_peers: [type=gauge, node, state]
  nccl_peer_declines_total: [type=counter, node, reason, role]
  nccl_exporter_build_info: [type=gauge, version, torch_version, nccl_version]
  nccl_exporter_backend_up: [type=gauge, node, backend]
  nccl_exporter_paused: [type=gauge, node]
  nccl_exporter_state_ok: [type=gauge, node]
  nccl_exporter_stuck_processes: [type=gauge, node]
  nccl_exporter_config_last_reload_successful: [type=gauge, node]
bench_api:
  Benchmark: [exported, sync, 0 command, 1 size=None, 2 factor=2, 3 dtype='float32', 4 warmup=2,
    5 trials=5, 6 iterations=None, 7 root=None, 8 src=0, 9 dst=1, 10 mode='one-way', 11 count=None,
    12 duration=None, 13 trace=None]
  Launch: [exported, sync, 0 backend='auto', 1 nproc=None, 2 devices=(), 3 ranks_per_gpu=1,
    4 interfaces=(), 5 master_addr=None, 6 master_port=None, 7 world_size=None, 8 starting_rank=None,
    9 local_rank=None, 10 timeout=120.0]
  Report: [exported]
  UsageError: [exported, UsageError, UserError, Exception, BaseException, object]
  UserError: [exported, UserError, Exception, BaseException, object]
  run: [exported, sync, 0 benchmark, 1 launch=None, 2 on_progress=None, 3 on_output=None]
  run_async: [exported, async, 0 benchmark, 1 launch=None, 2 on_progress=None, 3 on_output=None]
