"""A real Kubernetes control plane: etcd, API server, controller manager, scheduler.

Until a kubelet of `tests/kubernetes/` joins it, pods are scheduled and stay Pending.
"""

import base64
import json
import os
import secrets
import subprocess
from datetime import UTC, datetime

import trustme
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.processes import Process
from tests.support.tools import ROOT, free_port, need, wait_for

CHART = ROOT / "helm/nccl-exporter"
EXAMPLES = ROOT / "helm/examples"
GPU_LABEL = {"nvidia.com/gpu.present": "true"}


class CommandFailed(Exception):
    pass


def run(program, *args, stdin="", kubeconfig=os.devnull):
    """Runs helm or kubectl, and never against the cluster that the user's own settings name."""
    hidden = ("HELM_", "KUBE")
    env = {key: value for key, value in os.environ.items() if not key.startswith(hidden)}
    done = subprocess.run(
        [need(program), *map(str, args)],
        input=stdin,
        env={**env, "KUBECONFIG": str(kubeconfig), "NO_PROXY": "*"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise CommandFailed(f"{program}: {done.stderr}{done.stdout}")
    return done.stdout


def render(values=None, *flags):
    """The chart's objects, rendered without a cluster."""
    command = [
        "template",
        "nccl-exporter",
        CHART,
        "--namespace=monitoring",
        "--kube-version=1.34.0",
    ]
    text = run("helm", *command, *flags, "--values=-", stdin=json.dumps(values or {}))
    return [item for item in yaml.safe_load_all(text) if item]


class Cluster:
    """Given the first `address` of a subnet, it serves there, on the port of its own Service.

    Pods then reach it with no kube-proxy. `kubelets` names the nodes that may join.
    """

    def __init__(self, directory, address=None, kubelets=()):
        self.directory = directory
        self.address, self.port = (address, 443) if address else ("127.0.0.1", free_port())
        self._services = f"{address.removesuffix('.1') if address else '198.51.100'}.0/28"
        self.tokens = {name: secrets.token_hex(16) for name in ("admin", *kubelets)}
        self.ca_file = directory / "ca.crt"
        self.kubeconfig = directory / "kubeconfig"
        self._processes = []

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):
            process.kill()

    def kubectl(self, *args, stdin=""):
        cache = f"--cache-dir={self.directory / 'cache'}"
        return run("kubectl", cache, *args, stdin=stdin, kubeconfig=self.kubeconfig)

    def helm(self, *args, stdin=""):
        return run("helm", *args, stdin=stdin, kubeconfig=self.kubeconfig)

    def get(self, *args):
        """One object, or a list of them."""
        found = json.loads(self.kubectl("get", *args, "--output=json"))
        return found.get("items", found)

    def apply(self, *objects, flags=()):
        self.kubectl("apply", "--server-side", "-f-", *flags, stdin=yaml.safe_dump_all(objects))

    def install(self, namespace, values=None, *flags, chart=CHART):
        """Installs or upgrades the release `nccl-exporter`, and returns what helm printed."""
        return self.helm(
            *("upgrade", "--install", "nccl-exporter", chart, f"--namespace={namespace}"),
            *(*flags, "--values=-"),
            stdin=json.dumps(values or {}),
        )

    def add_node(self, name, labels=(), taints=(), memory="2Ti", **resources):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now}
        capacity = {"cpu": "96", "memory": memory, "pods": "110", **resources}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": dict(labels)},
            "spec": {"taints": list(taints)},
            "status": {"capacity": capacity, "allocatable": capacity, "conditions": [ready]},
        }
        self.kubectl("create", "-f-", stdin=json.dumps(node))

    def pods(self, namespace):
        """{node: pod} for the scheduled pods. Like a kubelet, it lets terminating ones go."""
        pods = {}
        for pod in self.get("pods", f"--namespace={namespace}"):
            if "deletionTimestamp" in pod["metadata"]:
                name = pod["metadata"]["name"]
                self.kubectl(
                    "delete", "pod", name, "-n", namespace, "--force", "--ignore-not-found"
                )
            elif node := pod["spec"].get("nodeName"):
                assert node not in pods, f"two pods on {node}"
                pods[node] = pod
        return pods

    def wait_for_pods(self, namespace, nodes):
        def placed():
            pods = self.pods(namespace)
            return pods if set(pods) == set(nodes) else None

        events = ("get", "events", f"--namespace={namespace}")
        return wait_for(placed, lambda: f"pods on {nodes}\n{self.kubectl(*events)}", every=0.3)

    def mount_account(self, pod, directory):
        """Fills `directory` as the kubelet does, with a token that is bound to the pod."""
        token = self.kubectl(
            *("create", "token", pod["spec"]["serviceAccountName"]),
            *(f"--namespace={pod['metadata']['namespace']}", "--bound-object-kind=Pod"),
            f"--bound-object-name={pod['metadata']['name']}",
        )
        directory.mkdir(exist_ok=True)
        (directory / "token").write_text(token.strip())
        (directory / "ca.crt").write_bytes(self.ca_file.read_bytes())
        return directory

    def _spawn(self, program, *flags):
        process = Process([need(program), *flags], self.directory / f"{program}.log")
        self._processes.append(process)
        return process

    def _start(self):
        self._write_credentials()
        here = self.directory
        etcd, etcd_peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._spawn(
            *("etcd", f"--data-dir={here / 'etcd'}", f"--initial-cluster=default={etcd_peer}"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={etcd_peer}", f"--initial-advertise-peer-urls={etcd_peer}"),
        )
        server = self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={here / 'server.pem'}",
            f"--tls-private-key-file={here / 'server.pem'}",
            f"--token-auth-file={here / 'tokens.csv'}",
            f"--kubelet-client-certificate={here / 'server.pem'}",
            f"--kubelet-client-key={here / 'server.pem'}",
            "--kubelet-preferred-address-types=InternalIP",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            f"--service-cluster-ip-range={self._services}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={here / 'accounts.key'}",
            f"--service-account-signing-key-file={here / 'accounts.key'}",
        )
        server.wait_until(lambda: self.allows("get", "--raw=/readyz"), "the API server was ready")
        client = (f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        self._spawn("kube-scheduler", *client)
        controllers = self._spawn(
            *("kube-controller-manager", *client, f"--root-ca-file={self.ca_file}"),
            # A node with no kubelet sends no heartbeats, and must not be given up on.
            "--node-monitor-grace-period=2h",
            "--node-monitor-period=500ms",
            f"--flex-volume-plugin-dir={here / 'plugins'}",
        )
        controllers.wait_until(lambda: self.allows("get", "sa/default"), "controllers were running")

    def allows(self, *args, stdin=""):
        """Whether a kubectl command succeeds."""
        try:
            self.kubectl(*args, stdin=stdin)
        except CommandFailed:
            return False
        return True

    def _write_credentials(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        server = authority.issue_cert(self.address, common_name="kube-apiserver")
        server.private_key_and_cert_chain_pem.write_to_path(self.directory / "server.pem")
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.directory / "accounts.key").write_bytes(key)
        users = [f"{self.tokens['admin']},admin,admin,system:masters\n"]
        users += [
            f"{token},system:node:{name},{name},system:nodes\n"
            for name, token in self.tokens.items()
            if name != "admin"
        ]
        (self.directory / "tokens.csv").write_text("".join(users))
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(self.kubeconfig_of("admin"))

    def kubeconfig_of(self, user):
        cluster = {
            "server": f"https://{self.address}:{self.port}",
            "certificate-authority-data": base64.b64encode(self.ca_file.read_bytes()).decode(),
        }
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self.tokens[user]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        return yaml.safe_dump(config)
