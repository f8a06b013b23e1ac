"""Runs a Pod of the real API server in runc, doing the part of the kubelet that the chart needs.

The user, capabilities, read-only root, memory limit, mounts, file modes, arguments and environment
are the Pod's. Its seccomp profile is not applied.
"""

import base64
import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.lab_network import Network
from tests.support.processes import Process, answers
from tests.support.tools import need

API_PORT = 6443
MBIT = 200


def _bind(source, target, read_only=False):
    options = ["rbind", "ro" if read_only else "rw"]
    return {"destination": str(target), "type": "bind", "source": str(source), "options": options}


def _special(kind, target, *options):
    return {"destination": target, "type": kind, "source": kind, "options": list(options)}


class Container(Daemon):
    """The image's entry point under runc, in a host's network namespace, asked like any daemon."""

    def __init__(self, tmp_path, image, network, host, port=9746):
        super().__init__(tmp_path, {}, host=network.address(host), port=port)
        uid, gid = map(int, image.config["User"].split(":"))
        self.image = image
        self.args = []
        self.env = dict(item.split("=", 1) for item in image.config["Env"])
        self.user = {"uid": uid, "gid": gid}
        self.capabilities = []
        self.read_only = True
        self.resources = {}
        self.mounts = []
        (self.directory / "hosts").write_text(f"127.0.0.1 localhost\n{self.host} pod\n")
        self.mount(self.directory / "hosts", "/etc/hosts", read_only=True)
        self.namespace = f"/run/netns/{network.namespace(host)}"
        self._runc = [need("runc"), f"--root={self.directory / 'runc'}"]
        self._name = f"nccl-test-{self.directory.name}"

    def start(self, wait=True):
        (self.directory / "config.json").write_text(json.dumps(self._spec()))
        argv = [*self._runc, "run", f"--bundle={self.directory}", self._name]
        self.process = Process(argv, self.log_file)
        if wait:
            self.wait_ready()
        return self

    def close(self):
        subprocess.run([*self._runc, "delete", "--force", self._name], capture_output=True)
        super().close()

    def stop(self, sig=signal.SIGTERM):
        """Signals PID 1, as a container runtime does, and returns its exit status."""
        subprocess.run([*self._runc, "kill", self._name, str(int(sig))], check=True)
        return self.process.popen.wait(60)

    def exec(self, *argv):
        command = [*self._runc, "exec", self._name, *argv]
        return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    def _spec(self):
        granted = [f"CAP_{name}" for name in self.capabilities]
        own = [{"type": kind} for kind in ("pid", "ipc", "uts", "mount")]
        return {
            "ociVersion": "1.0.2",
            "hostname": "pod",
            "root": {"path": str(self.image.rootfs), "readonly": self.read_only},
            "process": {
                "args": [*self.image.config["Entrypoint"], *self.args],
                "env": [f"{name}={value}" for name, value in self.env.items()],
                "cwd": "/",
                "user": self.user,
                "noNewPrivileges": True,
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), granted),
            },
            "mounts": [
                _special("proc", "/proc"),
                _special("tmpfs", "/dev", "mode=755"),
                _special("devpts", "/dev/pts", "newinstance"),
                _special("sysfs", "/sys", "ro"),
                *self.mounts,
            ],
            "linux": {
                "namespaces": [*own, {"type": "network", "path": self.namespace}],
                "resources": self.resources,
            },
        }

    def mount(self, source, target, read_only=False):
        self.mounts.append(_bind(source, target, read_only))

    def scratch(self, mode):
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        directory.chmod(mode)
        return directory

    def mount_image_volumes(self):
        """What `docker run` adds: the image's volumes with their owners and modes, and /dev/shm."""
        self.mounts.append(_special("tmpfs", "/dev/shm", "mode=1777", "size=64m"))
        for target in self.image.config["Volumes"]:
            original = (self.image.rootfs / target.lstrip("/")).stat()
            volume = self.scratch(original.st_mode)
            os.chown(volume, original.st_uid, original.st_gid)
            self.mount(volume, target)


class Nodes(contextlib.ExitStack):
    """Machines for a cluster's Nodes, on a network of their own, where no DNS answers."""

    def __init__(self, tmp_path, cluster, image, names):
        super().__init__()
        self.directory = tmp_path
        self.cluster = cluster
        self.image = image
        self.hosts = {name: number for number, name in enumerate(names, 1)}
        #: {path on a node: directory here}, for what exists before any pod does.
        self.host_paths = {}

    def __enter__(self):
        super().__enter__()
        self.network = Network(len(self.hosts), 1, MBIT, 2 * MBIT)
        self.callback(self.network.close)
        for host in self.hosts.values():
            self.enter_context(_forward(self.network.namespace(host), self.cluster.port))
        return self

    def container(self, pod):
        """The Pod's container, not yet started."""
        spec = pod["spec"]
        [described] = spec["containers"]
        ports = {port["name"]: port["containerPort"] for port in described["ports"]}
        host = self.hosts[spec["nodeName"]]
        container = Container(self.directory, self.image, self.network, host, ports["metrics"])
        security = {**spec["securityContext"], **described["securityContext"]}
        assert security["capabilities"]["drop"] == ["ALL"]
        container.user = {"uid": security["runAsUser"], "gid": security["runAsGroup"]}
        container.capabilities = security["capabilities"].get("add", [])
        container.read_only = security["readOnlyRootFilesystem"]
        gibibytes = int(described["resources"]["limits"]["memory"].removesuffix("Gi"))
        container.resources = {"memory": {"limit": gibibytes << 30}}
        container.args = described["args"]
        container.env |= {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(API_PORT),
            **{item["name"]: _value(item, pod) for item in described["env"]},
        }
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in described["volumeMounts"]:
            source = self._volume(pod, volumes[mount["name"]], container)
            container.mount(source, mount["mountPath"], mount.get("readOnly", False))
        resolver = container.directory / "resolv.conf"
        resolver.write_text(
            f"search {pod['metadata']['namespace']}.svc.cluster.local svc.cluster.local "
            f"cluster.local\nnameserver {self.network.nameserver}\noptions ndots:5\n"
        )
        container.mount(resolver, "/etc/resolv.conf", read_only=True)
        return container

    def _volume(self, pod, volume, container):
        if "emptyDir" in volume:
            return container.scratch(0o777)
        if "projected" in volume:
            return self.cluster.mount_account(pod, container.scratch(0o755))
        if wanted := volume.get("hostPath"):
            if wanted["type"] == "Directory":
                return self.host_paths[wanted["path"]]
            made = self.directory / pod["spec"]["nodeName"] / wanted["path"].lstrip("/")
            made.mkdir(mode=0o755, parents=True, exist_ok=True)
            return made
        where = f"--namespace={pod['metadata']['namespace']}"
        if source := volume.get("secret"):
            data = self.cluster.get("secret", source["secretName"], where)["data"]
            data = {key: base64.b64decode(value) for key, value in data.items()}
        else:
            source = volume["configMap"]
            data = self.cluster.get("configmap", source["name"], where)["data"]
            data = {key: value.encode() for key, value in data.items()}
        directory = container.scratch(0o755)
        for item in source.get("items") or [{"key": key, "path": key} for key in data]:
            (directory / item["path"]).write_bytes(data[item["key"]])
            (directory / item["path"]).chmod(source["defaultMode"])
        return directory


def probes_pass(pod, container):
    [described] = pod["spec"]["containers"]
    probes = [described[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness")]
    return all(answers(container.url + probe["httpGet"]["path"]) for probe in probes)


def _value(variable, pod):
    if "value" in variable:
        return variable["value"]
    section, field = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
    return pod[section][field]


@contextlib.contextmanager
def _forward(namespace, port):
    """Makes the API server, which is on this machine's loopback, appear on a namespace's."""

    def listen():
        with open(f"/run/netns/{namespace}") as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")
        return socket.create_server(("127.0.0.1", API_PORT))

    def relay(near):
        with (
            contextlib.suppress(OSError),
            near,
            socket.create_connection(("127.0.0.1", port)) as far,
        ):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if source is near else near).sendall(data)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    # setns moves only the calling thread, and this one ends here.
    with ThreadPoolExecutor(1) as thread:
        listener = thread.submit(listen).result()
    with listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
