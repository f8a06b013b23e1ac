"""A control plane, CoreDNS and three GPU nodes, on a network that leads nowhere else."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from nccl_exporter.outputs.kubernetes import CONDITION, LABEL
from tests.kubernetes.device_plugin import RESOURCE, device_plugin
from tests.kubernetes.gpus import GPUS, Gpus
from tests.kubernetes.images import write_images
from tests.kubernetes.node import ROOT_ID, SANDBOX, Node
from tests.support.cluster import GPU_LABEL, Cluster
from tests.support.lab_network import Network
from tests.support.processes import Process
from tests.support.tools import need, wait_for

NAMES = ("node-1", "node-2", "node-3")
#: Of the lab's subnet, the last byte of the first node and of its first pod, and a node's pods.
FIRST_NODE, FIRST_POD, PODS = 21, 64, 64
#: Links this slow keep their rate however loaded the CPU is.
MBIT = 32
RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "nvidia"},
    "handler": "nvidia",
}


class GpuCluster(Cluster):
    def __init__(self, directory):
        self._stack = contextlib.ExitStack()
        # Only the lab's switch is used: a node has to make its own network namespace.
        self._network = Network(1, 1, 1, 1)
        self._stack.callback(self._network.close)
        self._subnet = self._network.nameserver.rpartition(".")[0]
        super().__init__(directory, f"{self._subnet}.1", NAMES)
        self.nodes, self.gpus = {}, {}

    def __exit__(self, *error):
        with self._stack:
            super().__exit__(*error)

    def conditions(self):
        """The exporter's condition, by node."""
        return {
            node["metadata"]["name"]: condition
            for node in self.get("nodes")
            for condition in node["status"]["conditions"]
            if condition["type"] == CONDITION
        }

    def labels(self):
        """The exporter's label, by node."""
        nodes = [node["metadata"] for node in self.get("nodes", f"--selector={LABEL}")]
        return {node["name"]: node["labels"][LABEL] for node in nodes}

    def events(self):
        """(node, type, reason) of each of the exporter's Events."""
        found = self.get("events", "--field-selector=source=nccl-exporter")
        return [(each["involvedObject"]["name"], each["type"], each["reason"]) for each in found]

    def set_rate(self, name, mbit):
        """Sets what a node's link carries each way."""
        shaper = f"tbf rate {mbit}mbit burst 8kb limit 4mb"
        self.nodes[name].run(f"tc qdisc replace dev eth0 root {shaper}")
        command = [need("tc"), "-n", self._network.switch, "qdisc", "replace", "dev", name, "root"]
        subprocess.run([*command, *shaper.split()], check=True)

    @contextlib.contextmanager
    def tenant(self, node):
        """A pod that owns one of the node's GPUs, and never touches it."""
        container = {"name": "main", "image": SANDBOX, "resources": {"limits": {RESOURCE: 1}}}
        spec = {"containers": [container], "nodeSelector": {"kubernetes.io/hostname": node}}
        self.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job"}, "spec": spec})
        try:
            self.kubectl("wait", "pod/job", "--for=condition=Ready", "--timeout=2m")
            yield
        finally:
            self.kubectl("delete", "pod/job")

    def _start(self):
        # Not among pytest's folders, which outlast the run. Nothing is mounted in it out here.
        disks = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="kubelets-")))
        layout, python = write_images(disks)
        for number, name in enumerate(NAMES):
            first = FIRST_POD + number * PODS
            pods = f"{self._subnet}.{first}", f"{self._subnet}.{first + PODS - 2}"
            node = Node(name, disks / name, self.directory, self._address(number), pods)
            self.nodes[name] = self._stack.enter_context(node)
            self.gpus[name] = Gpus(disks, node, python)
        subprocess.run([need("chown"), "-hR", f"{ROOT_ID}:{ROOT_ID}", disks], check=True)
        for node in self.nodes.values():
            node.boot(self._network.switch)
            self.set_rate(node.name, MBIT)
        first, *others = self.nodes.values()
        first.load_images(layout)
        for node in others:
            node.copy_images(first)
        super()._start()
        self._start_dns()
        self.apply(RUNTIME_CLASS)
        for node in self.nodes.values():
            node.join(self, self._network.nameserver, GPU_LABEL)
        for name, node in self.nodes.items():
            directory = node.disk / "lib/kubelet/device-plugins"
            self._stack.enter_context(device_plugin(directory, self.gpus[name].uuids))
        wait_for(self._has_its_gpus, lambda: self.kubectl("describe", "nodes"), 180, every=0.5)

    def _address(self, number):
        return f"{self._subnet}.{FIRST_NODE + number}"

    def _has_its_gpus(self):
        ready = [node for node in self.get("nodes") if not node["spec"].get("taints")]
        offered = [node["status"]["allocatable"].get(RESOURCE) for node in ready]
        return offered == [str(GPUS)] * len(NAMES)

    def _start_dns(self):
        """It knows the cluster's names, and forwards no other."""
        config = self.directory / "Corefile"
        config.write_text(
            f". {{\nkubernetes cluster.local {{\nkubeconfig {self.kubeconfig}\n}}\n}}"
        )
        argv = [*self._network.prefix("switch"), "env", "-i", need("coredns"), f"-conf={config}"]
        dns = Process(argv, self.directory / "coredns.log")
        self._stack.callback(dns.kill)
        dns.wait_until(lambda: "CoreDNS-" in dns.log(), "CoreDNS started")
