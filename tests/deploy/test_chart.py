"""What the chart renders, and what it refuses, without a cluster."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from helm import schema
from nccl_exporter import __version__
from nccl_exporter.config.load import load_config
from nccl_exporter.doctor.machine import shared_memory_needed
from tests.support.cluster import CHART, EXAMPLES, CommandFailed, render, run
from tests.support.tools import ROOT, need

OPERATOR = [
    f"--api-versions=monitoring.coreos.com/v1/{k}" for k in ("PodMonitor", "PrometheusRule")
]
RUNBOOK = "https://docs.example.com/runbooks?v=1&raw"
NO_HOST_PATHS = "podResources.enabled=false,state.hostPath="


def of_kind(objects, kind):
    return [item for item in objects if item["kind"] == kind]


def pod(objects):
    return of_kind(objects, "DaemonSet")[0]["spec"]["template"]


def files(objects):
    return {key: text for m in of_kind(objects, "ConfigMap") for key, text in m["data"].items()}


def config(objects, tmp_path):
    (tmp_path / "config.yaml").write_text(files(objects)["config.yaml"])
    return load_config(str(tmp_path / "config.yaml"))


def test_the_schema_is_current():
    assert schema.SCHEMA_FILE.read_text() == schema.render(), "run python -m helm.schema"


def test_the_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example_lints_and_takes_no_gpu_and_the_exporter_accepts_its_config(example, tmp_path):
    run("helm", "lint", "--strict", CHART, f"--values={example}")
    objects = render(None, f"--values={example}")
    assert config(objects, tmp_path).peers.dns == "nccl-exporter.monitoring.svc:9747"
    limits = pod(objects)["spec"]["containers"][0]["resources"]["limits"]
    assert all(name == "memory" or name.startswith("rdma/rdma_shared") for name in limits)


def test_the_default_pod_may_only_get_nodes():
    objects = render()
    assert pod(objects)["spec"]["automountServiceAccountToken"] is True
    rules = [item["rules"] for item in objects if item["kind"].endswith("Role")]
    assert rules == [[{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]]


@pytest.mark.parametrize(
    "values",
    [
        {"rbac": {"readNodes": False}},
        {"rbac": {"create": False}},
        {"serviceAccount": {"create": False}},
        {"config": {"zone": "a"}},
    ],
)
def test_a_pod_that_seeks_no_zone_has_one_capability_and_no_way_to_the_api_server(values):
    objects = render(values)
    spec = pod(objects)["spec"]
    security = spec["containers"][0]["securityContext"]
    assert security["capabilities"] == {"drop": ["ALL"], "add": ["IPC_LOCK"]}
    assert spec["automountServiceAccountToken"] is False
    assert spec["runtimeClassName"] == "nvidia"
    assert not [item for item in objects if "Role" in item["kind"] or "Admission" in item["kind"]]


def shared_memory(spec):
    return next(volume for volume in spec["volumes"] if volume["name"] == "shm")["emptyDir"]


def test_the_memory_fits_eight_workers_their_forkserver_and_shared_memory():
    spec = pod(render())["spec"]
    resources = spec["containers"][0]["resources"]
    request, limit = (
        float(resources[kind]["memory"].removesuffix("Gi")) for kind in ("requests", "limits")
    )
    assert request == limit >= 8 * 1.1 + 0.5 + shared_memory_needed(8) / 2**30


def test_shared_memory_has_no_limit_of_its_own_unless_one_is_given():
    assert shared_memory(pod(render())["spec"]) == {"medium": "Memory"}
    assert shared_memory(pod(render({"shmSize": "1Gi"}))["spec"])["sizeLimit"] == "1Gi"


def test_the_plugin_and_its_counters_go_where_the_values_say():
    assert "initContainers" not in pod(render())["spec"]
    plugin = {"enabled": True, "hostPath": "/opt/plugin"}
    spec = pod(render({"plugin": plugin, "config": {"jobs": {"directory": "/run/ours"}}}))["spec"]
    paths = {each["name"]: each.get("hostPath", {}).get("path") for each in spec["volumes"]}

    def mounts(container):
        return {each["mountPath"]: paths[each["name"]] for each in container["volumeMounts"]}

    assert mounts(spec["initContainers"][0]) == {"/plugin": "/opt/plugin", "/jobs": "/run/ours"}
    assert mounts(spec["containers"][0])["/run/ours"] == "/run/ours"


def test_config_values_reach_the_exporter_as_they_were_written(tmp_path):
    env = {"A": "no", "B": "1:20", "C": "{{ .Release.Name }}\n'ü'", "D": "010", "E": 8388608}
    probes = {"big": {"kind": "p2p", "sizes": [1 << 30, "64MiB"]}}
    values = {
        "ports": {"peers": 19747},
        "config": {"zone": "012", "env": env, "probes": probes, "busy": {"partial": True}},
    }
    loaded = config(render(values, "--set=config.env.F=106"), tmp_path)
    assert loaded.env == {**env, "E": "8388608", "F": "106"}
    assert (loaded.leaf, loaded.peers.listen_address) == ("012", ":19747")
    assert {name: p.sizes for name, p in loaded.probes.items()} == {"big": (1 << 30, 64 << 20)}
    assert loaded.busy.partial
    assert loaded.busy.kubelet_socket


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("hostnetwork=true", "hostnetwork"),
        ("config.schedule.intervall=5m", "intervall"),
        ("config.busy.policy=always", "busy.policy"),
        ("config.node=one-name-for-all", "node"),
        ("ports.metrics=70000", "ports.metrics"),
        ("ports.peers=9746", "are the same"),
        ("gpu=null", "gpu"),
        ("podSecurityContext.runAsUser=1000", "answers UID 0 only"),
        ("podSecurityContext=null", "UID 65532"),
        ("securityContext.runAsUser=1000,podResources.enabled=false", "state.hostPath"),
        (f"{NO_HOST_PATHS},securityContext.runAsUser=1000,plugin.enabled=true", "plugin.enabled"),
        ("plugin.hostPath=lib", "plugin.hostPath"),
        ("zoneLabel=leaf,config.zone=a", "both set the zone"),
        ("podMonitor.enabled=true,serviceMonitor.enabled=true", "twice"),
        ("events.enabled=true,serviceAccount.create=false", "serviceAccount.name"),
        ("prometheusRule.enabled=true,prometheusRule.disabled={Typo}", "no alert named Typo"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting, message):
    with pytest.raises(CommandFailed, match=message):
        render(None, f"--set={setting}")


def test_writing_to_nodes_is_refused_where_no_policy_can_confine_it():
    with pytest.raises(CommandFailed, match=r"need Kubernetes 1\.30"):
        render({"nodeCondition": {"enabled": True}}, "--kube-version=1.29.9-eks-1")
    assert of_kind(render({"zoneLabel": "leaf"}, "--kube-version=1.29.9-eks-1"), "ClusterRole")


def test_only_a_release_that_writes_to_nodes_cleans_up_after_itself():
    label = {"nodeLabel": {"enabled": True}}
    [job] = of_kind(render(label), "Job")
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "post-delete"
    assert job["spec"]["template"]["spec"]["containers"][0]["args"][2:] == ["label"]
    for values in ({"events": {"enabled": True}}, {**label, "rbac": {"create": False}}):
        assert not of_kind(render(values), "Job")


def test_every_value_that_may_be_null_renders_without_it():
    def optional(rule, path):
        for key, inner in rule.get("properties", {}).items():
            if key in rule["required"]:
                yield from optional(inner, f"{path}{key}.")
            elif path or key not in ("enabled", "global"):
                yield f"--set={path}{key}=null"

    values = {
        "podResources": {"enabled": False},
        "state": {"hostPath": ""},
        "grafanaAlerts": {"enabled": True},
    }
    objects = render(values, *OPERATOR, *optional(schema.values_schema(), ""))
    assert "tolerations" not in pod(objects)["spec"]


def test_switches_leave_only_the_exporter():
    names = ("podMonitor", "prometheusRule", "scrapeAnnotations", "dashboards", "networkPolicy")
    values = {name: {"enabled": False} for name in names}
    values |= {"token": {"existingSecret": "ours", "key": "k"}, "serviceAccount": {"create": False}}
    objects = render(values, *OPERATOR)
    assert sorted(item["kind"] for item in objects) == ["ConfigMap", "DaemonSet", "Service"]
    assert list(pod(objects)["metadata"]["annotations"]) == ["checksum/config"]
    secret = next(v["secret"] for v in pod(objects)["spec"]["volumes"] if v["name"] == "token")
    assert (secret["secretName"], secret["items"]) == ("ours", [{"key": "k", "path": "token"}])


@pytest.mark.parametrize(
    ("key", "kind", "field", "target"),
    [
        ("podMonitor", "PodMonitor", "podMetricsEndpoints", pod),
        ("serviceMonitor", "ServiceMonitor", "endpoints", lambda o: of_kind(o, "Service")[0]),
    ],
)
def test_a_monitor_gives_the_labels_that_the_rules_need(key, kind, field, target):
    extra = {"action": "replace", "targetLabel": "cluster", "replacement": "east"}
    values = {key: {"enabled": True, "endpoint": {"scheme": "https", "relabelings": [extra]}}}
    objects = render(values, *OPERATOR)
    [monitor] = [item for item in objects if item["kind"].endswith("Monitor")]
    [endpoint] = monitor["spec"][field]
    assert (monitor["kind"], endpoint["honorLabels"], endpoint["scheme"]) == (kind, True, "https")
    assert [rule["targetLabel"] for rule in endpoint["relabelings"]] == ["job", "node", "cluster"]
    selector = monitor["spec"]["selector"]["matchLabels"]
    assert selector.items() <= target(objects)["metadata"]["labels"].items()


def test_the_rules_arrive_whole_with_links_and_labels(tmp_path):
    source = yaml.safe_load((CHART / "files/prometheus-rules.yaml").read_text())
    assert of_kind(render(None, *OPERATOR), "PrometheusRule")[0]["spec"] == source

    def alerts(spec):
        return [rule for group in spec["groups"] for rule in group["rules"] if "alert" in rule]

    names = [rule["alert"] for rule in alerts(source)]
    settings = {"alertLabels": {"team": "gpu"}, "disabled": names[:1]}
    objects = render({"prometheusRule": settings, "runbookUrl": RUNBOOK}, *OPERATOR)
    spec = of_kind(objects, "PrometheusRule")[0]["spec"]
    assert {rule["alert"] for rule in alerts(spec)} == set(names) - {names[0]}
    for rule in alerts(spec):
        assert {"team", "severity"} <= set(rule["labels"])
        assert rule["annotations"]["runbook_url"].startswith(f"{RUNBOOK}#")
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    subprocess.run([need("promtool"), "check", "rules", tmp_path / "rules.yaml"], check=True)


def test_grafana_gets_the_dashboards_and_alerts_for_its_datasource():
    shipped = files(render({"grafanaAlerts": {"enabled": True, "datasourceUid": "123"}}))
    for name in ("fleet", "node", "link"):
        source = (CHART / f"files/dashboards/{name}.json").read_text()
        assert json.loads(shipped[f"nccl-exporter-{name}.json"]) == json.loads(source)
    groups = yaml.safe_load(shipped["nccl-exporter-alerts.yaml"])["groups"]
    queries = [query for group in groups for rule in group["rules"] for query in rule["data"]]
    assert {query["datasourceUid"] for query in queries} - {"__expr__"} == {"123"}


def test_a_web_config_is_mounted_and_the_probes_need_no_password():
    [container] = pod(render({"webConfig": {"existingSecret": "web"}}))["spec"]["containers"]
    [file] = [arg.split("=")[1] for arg in container["args"] if arg.startswith("--web.config")]
    assert os.path.dirname(file) in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert "httpGet" not in json.dumps(container)


def test_the_network_policy_opens_only_the_metrics_port_to_others():
    scraper = {"namespaceSelector": {"matchLabels": {"name": "prometheus"}}}
    objects = render({"networkPolicy": {"metricsFrom": [scraper]}})
    spec = of_kind(objects, "NetworkPolicy")[0]["spec"]
    assert spec["ingress"] == [
        {"from": [{"podSelector": spec["podSelector"]}]},
        {"from": [scraper], "ports": [{"port": 9746}]},
    ]
    assert spec["podSelector"]["matchLabels"].items() <= pod(objects)["metadata"]["labels"].items()
    assert not of_kind(render({"hostNetwork": True}), "NetworkPolicy")


def test_a_released_chart_names_its_image_and_runbooks(tmp_path):
    path = f"{Path(need('helm')).parent}{os.pathsep}{os.environ['PATH']}"
    command = [ROOT / "helm/package", "1.2.3", "example.com:5000/a/b", RUNBOOK, tmp_path]
    subprocess.run(command, check=True, env={**os.environ, "PATH": path, "KUBECONFIG": os.devnull})
    chart = tmp_path / "nccl-exporter-1.2.3.tgz"
    text = run("helm", "template", chart, "--set=gpu.enabled=false", *OPERATOR)
    assert re.findall(r'image: "(.*)"', text) == ["example.com:5000/a/b:1.2.3-cpu"]
    assert f"{RUNBOOK}#" in text


def test_the_workflows_and_scripts_lint():
    workflows = sorted((ROOT / ".github/workflows").glob("*.yml"))
    subprocess.run([need("actionlint"), *workflows], check=True)
    scripts = [ROOT / "helm/package", *(ROOT / ".ci").iterdir(), *ROOT.glob("tests/*/*.sh")]
    subprocess.run([need("shellcheck"), *scripts], check=True)
