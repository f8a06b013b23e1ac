"""A Kubernetes node: a real kubelet and containerd, in namespaces of their own.

The node's root is an unprivileged user of this machine, so it can change none of the machine's
sysctls or cgroups. It has no route but to its own subnet.
"""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import psutil

from tests.support.processes import Process
from tests.support.tools import missing, need

HERE = Path(__file__).parent
#: Who the node's root is on this machine. The next 65,535 IDs are the node's too.
ROOT_ID = 200000
SANDBOX = "localhost/pause:1"
CNI = Path("/usr/lib/cni")

CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{SANDBOX}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = {{bin_dir = "{CNI}", conf_dir = "/run/node/etc/cni"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = {{runtime_type = "io.containerd.runc.v2"}}
nvidia = {{runtime_type = "io.containerd.runc.v2", options.BinaryName = "/run/node/etc/nvidia"}}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"},
    # An image that was collected could not be pulled again.
    "imageGCHighThresholdPercent": 100,
    "authentication": {"x509": {"clientCAFile": "/run/node/etc/ca.crt"}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDomain": "cluster.local",
    "resolvConf": "",
}


class Node(contextlib.ExitStack):
    """`directory` becomes its disk, and must belong to `ROOT_ID` by the time it boots.

    Its pods share its subnet, so that nothing needs routing.
    """

    def __init__(self, name, directory, logs, address, pod_addresses):
        super().__init__()
        self.name, self.address = name, address
        self.disk, self._logs, self._pod_addresses = directory, logs, pod_addresses
        #: {directory here: where the node has it}
        self.mounts = {
            directory / "etc": "/run/node/etc",
            directory / "lib": "/var/lib",
            directory / "log": "/var/log",
            Path(need("kubelet")).resolve().parent: "/run/node/bin",
        }
        for part in ("etc/cni", "lib", "log"):
            (directory / part).mkdir(parents=True)
        self._write_settings()

    def boot(self, switch):
        """Makes the namespaces, and plugs into the bridge `mgmt` of the namespace `switch`."""
        if not (CNI / "bridge").exists():
            missing("containernetworking-plugins is not installed")
        # /run before /var, whose mounts may cover a source.
        pairs = [
            f"{source}:{self.mounts[source]}" for source in sorted(self.mounts, key=self.mounts.get)
        ]
        boot = self._spawn("boot", need("unshare"), "--mount", HERE / "boot.sh", *pairs)
        self._pid = boot.wait_until(lambda: _sleeper(boot), "the node's first process")
        for table in ("uid_map", "gid_map"):
            Path(f"/proc/{self._pid}/{table}").write_text(f"0 {ROOT_ID} 65536")
        plug = f"link add {self.name} up master mgmt type veth peer name eth0 netns {self._pid}"
        subprocess.run([need("ip"), "-n", switch, *plug.split()], check=True)
        # Left alone, a bridge changes its address as pods come and go.
        mac = f"02:00:00:00:01:{int(self.address.split('.')[3]):02x}"
        self.run(f"""
            hostname {self.name}
            mount --bind /run/node/etc/resolv.conf /etc/resolv.conf
            mount --make-rshared /
            ip link set lo up
            ip link add cni0 up address {mac} type bridge
            ip link set eth0 up master cni0
            ip address add {self.address}/24 dev cni0
        """)

    def load_images(self, layout):
        """Takes an OCI layout. This and `copy_images` come before `join`."""
        containerd = self._start_containerd()
        with subprocess.Popen([need("tar"), "-cC", layout, "."], stdout=subprocess.PIPE) as tar:
            self.run("ctr --namespace=k8s.io images import -", stdin=tar.stdout)
        containerd.kill()

    def copy_images(self, other):
        """Shares another node's files, of which containerd changes only the databases."""
        theirs, ours = other.disk / "lib/containerd", self.disk / "lib/containerd"
        subprocess.run([need("cp"), "--archive", "--link", theirs, ours], check=True)
        for database in theirs.glob("*/*.db"):
            copy = ours / database.relative_to(theirs)
            subprocess.run([need("cp"), "-a", "--remove-destination", database, copy], check=True)

    def join(self, cluster, nameserver, labels):
        """Starts containerd and the kubelet."""
        self._start_containerd()
        etc = self.disk / "etc"
        shutil.copy(cluster.ca_file, etc)
        (etc / "kubeconfig").write_text(cluster.kubeconfig_of(self.name))
        (etc / "kubelet.json").write_text(json.dumps({**KUBELET, "clusterDNS": [nameserver]}))
        self._start(
            *("kubelet", "/run/node/bin/kubelet", "--config=/run/node/etc/kubelet.json"),
            *("--kubeconfig=/run/node/etc/kubeconfig", f"--node-ip={self.address}"),
            "--node-labels=" + ",".join(f"{key}={value}" for key, value in labels.items()),
        )

    def run(self, script, stdin=subprocess.DEVNULL):
        """Runs shell commands as the node's root, and returns their output."""
        done = subprocess.run(
            self._inside("sh", "-ec", script), stdin=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{self.name}: {script}\n{done.stderr}"
        return done.stdout

    def processes(self, name):
        """Those of that name, in any of the node's containers."""
        found = psutil.Process(self._pid).children(recursive=True)
        return [process for process in found if _is_named(process, name)]

    def _inside(self, *argv):
        # With no proxy, nor any other setting of this machine's.
        path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        return ["env", "-i", path, need("nsenter"), "--all", f"--target={self._pid}", *argv]

    def _start_containerd(self):
        process = self._start("containerd", need("containerd"), "-c=/run/node/etc/containerd.toml")
        answers = self._inside("ctr", "version")
        process.wait_until(
            lambda: subprocess.run(answers, capture_output=True).returncode == 0,
            "containerd was up",
        )
        return process

    def _start(self, name, *argv):
        return self._spawn(name, *self._inside(*argv))

    def _spawn(self, name, *argv):
        process = Process(argv, self._logs / f"{self.name}-{name}.log")
        self.callback(process.kill)
        return process

    def _write_settings(self):
        etc = self.disk / "etc"
        first, last = self._pod_addresses
        subnet = f"{self.address.rpartition('.')[0]}.0/24"
        ranges = [[{"subnet": subnet, "rangeStart": first, "rangeEnd": last}]]
        bridge = {"type": "bridge", "ipam": {"type": "host-local", "ranges": ranges}}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        (etc / "cni/pods.conflist").write_text(json.dumps(network))
        (etc / "containerd.toml").write_text(CONTAINERD)
        (etc / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        shutil.copy(HERE / "nvidia-runtime.sh", etc / "nvidia")


def _is_named(process, name):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name() == name and process.status() != psutil.STATUS_ZOMBIE
    return False


def _sleeper(boot):
    return next((child.pid for child in boot.children() if _is_named(child, "sleep")), None)
