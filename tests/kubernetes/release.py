"""The chart as installed in a namespace, its pods, and a Prometheus that finds them."""

import base64
import json
import subprocess

from tests.compatibility.released import COMMIT
from tests.kubernetes.gpu_cluster import NAMES
from tests.kubernetes.gpus import GPUS
from tests.support.cluster import CHART, CommandFailed
from tests.support.daemon import Daemon
from tests.support.prometheus import Prometheus
from tests.support.rounds import BANDWIDTH
from tests.support.tools import ROOT, need, wait_for

NAME = "nccl-exporter"
#: (source, destination, rail) of every link between nodes.
LINKS = {(a, b, f"gpu{gpu}") for a in NAMES for b in NAMES if a != b for gpu in range(GPUS)}


def released_chart(directory):
    path = CHART.relative_to(ROOT)
    archive = subprocess.check_output([need("git"), "-C", ROOT, "archive", COMMIT, path])
    subprocess.run([need("tar"), "-xC", directory], input=archive, check=True)
    return directory / path


class Release:
    """`release[node]` is the pod of that node, to be asked like any daemon."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        self._pods = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cluster.helm("uninstall", NAME, "-n", self.namespace, "--ignore-not-found")
        wait_for(lambda: not self.get("pods"), "the pods to end", every=0.5)
        self.cluster.kubectl("delete", "--raw=/api/v1/namespaces/default/events")

    def __getitem__(self, node):
        address = self._pods[node]["status"]["podIP"]
        return Daemon(self.cluster.directory, {}, host=address, port=9746)

    def kubectl(self, *args):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *args)

    def get(self, *args):
        return self.cluster.get(f"--namespace={self.namespace}", *args)

    def wait_until_rolled_out(self):
        self.kubectl("rollout", "status", f"daemonset/{NAME}", "--timeout=5m")
        pods = self.get("pods", "--selector=job=nccl-exporter")
        self._pods = {pod["spec"]["nodeName"]: pod for pod in pods}
        assert sorted(self._pods) == list(NAMES)

    def pod(self, node):
        return f"pod/{self._pods[node]['metadata']['name']}"

    def container(self, node):
        [status] = self.get(self.pod(node))["status"]["containerStatuses"]
        return status

    def token(self):
        return base64.b64decode(self.get(f"secret/{NAME}")["data"]["token"])

    def exec(self, node, *argv):
        return self.kubectl("exec", self.pod(node), "--", *argv)

    def check(self, node):
        """Runs a round. What it finds shows in the result, so the exit status is left out."""
        return json.loads(self.exec(node, "sh", "-c", f"{NAME} check --format=json || true"))

    def check_until(self, condition, what, nodes=NAMES, rounds=6):
        for node in [*nodes] * rounds:
            if condition():
                return
            self.check(node)
        # Retests that a peer's session set off may still be running.
        wait_for(condition, what, every=0.5)

    def samples(self, name, **labels):
        return [sample for node in NAMES for sample in self[node].samples(name, **labels)]

    def story(self):
        """The end of each pod's log."""
        try:
            return self.kubectl("logs", "--selector=job=nccl-exporter", "--prefix", "--tail=40")
        except CommandFailed as error:
            return str(error)


class PodPrometheus(Prometheus):
    """Finds a namespace's pods by their annotations, as the community's chart does."""

    def __init__(self, directory, release, **options):
        super().__init__(directory, [], **options)
        self._release = release

    def links(self):
        found = [each["metric"] for each in self.query(f'{BANDWIDTH}{{job="{NAME}"}} > 0')]
        return {(m["src_node"], m["dst_node"], m["dst_device"]) for m in found}

    def _start(self, program, config, *flags):
        pod = "__meta_kubernetes_pod_"
        discovery = {
            "role": "pod",
            "kubeconfig_file": str(self._release.cluster.kubeconfig),
            "namespaces": {"names": [self._release.namespace]},
        }
        relabelings = [
            {
                "source_labels": [f"{pod}annotation_prometheus_io_scrape"],
                "regex": "true",
                "action": "keep",
            },
            {
                "source_labels": [f"{pod}ip", f"{pod}annotation_prometheus_io_port"],
                "separator": ":",
                "target_label": "__address__",
            },
            {"source_labels": [f"{pod}label_job"], "target_label": "job"},
            {"source_labels": [f"{pod}node_name"], "target_label": "node"},
        ]
        job = {
            "job_name": "kubernetes-pods",
            "honor_labels": True,
            "kubernetes_sd_configs": [discovery],
            "relabel_configs": relabelings,
        }
        return super()._start(need("conda-prometheus"), {**config, "scrape_configs": [job]}, *flags)
