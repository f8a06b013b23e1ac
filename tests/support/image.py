"""Builds the Dockerfile's CPU variant with buildah, from this machine's own package sources."""

import ast
import fcntl
import hashlib
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.tools import ROOT, missing, need, need_root

BASE = ROOT / ".tools/base.tar"
#: Layers stay here between runs, so a rerun builds only what changed.
STORE = ROOT / ".tools/images"
PIP_SETTINGS = "cert client-cert extra-index-url find-links index-url no-index proxy trusted-host"
NAME = "localhost/nccl-exporter:cpu"


@dataclass
class Image:
    rootfs: Path
    #: The image's OCI config: Entrypoint, Env, User and so on.
    config: dict


def _driver():
    """Overlay shares layers where vfs copies them, but it works on few file systems."""
    kind = subprocess.check_output(["stat", "-fc", "%T", STORE], text=True).strip()
    return "overlay" if kind in ("ext2/ext3", "xfs", "btrfs") else "vfs"


def buildah(*args):
    driver = _driver()
    storage = ["--root", STORE / driver, "--runroot", STORE / "run", "--storage-driver", driver]
    if driver == "overlay":
        storage.append("--storage-opt=overlay.skip_mount_home=true")
    done = subprocess.run([need("buildah"), *storage, *args], capture_output=True, text=True)
    assert done.returncode == 0, f"buildah {args[0]}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout.strip()


def _pip(*args):
    command = [sys.executable, "-m", "pip", *args]
    return subprocess.run(command, capture_output=True, text=True).stdout


def _package_sources():
    """Flags that give the build this machine's indexes, wheel folders, proxies and certificates."""
    lines = [line.split("=", 1) for line in _pip("config", "list").splitlines()]
    lines.sort(key=lambda line: line[0].startswith(":env:"))
    settings = {key.rsplit(".", 1)[1]: ast.literal_eval(value) for key, value in lines}
    settings = {
        key: " ".join(settings[key].split()) for key in PIP_SETTINGS.split() if key in settings
    }
    mounts = {"/etc/pip.conf": STORE / "pip.conf", "/etc/apt/apt.conf": STORE / "apt.conf"}
    for key in ("cert", "client-cert"):
        # Not at its own path: the build installs ca-certificates, which rewrites the system's.
        if key in settings:
            mounts[f"/run/{key}.pem"], settings[key] = settings[key], f"/run/{key}.pem"
    for key in ("extra-index-url", "find-links", "index-url"):
        for word in settings.get(key, "").split():
            scheme, _, path, *_ = urlsplit(word)
            if scheme in ("", "file") and os.path.exists(path):
                # A local index's pages point at files beside it.
                folder = Path(path).parent if key.endswith("index-url") else Path(path)
                mounts[folder] = folder
    (STORE / "pip.conf").write_text(
        "[global]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())
    )
    proxies = subprocess.check_output(
        ["apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy"], text=True
    )
    (STORE / "apt.conf").write_text(proxies)
    return [f"--volume={source}:{target}:ro" for target, source in mounts.items()]


def default(argument):
    """The default of one of the Dockerfile's build arguments."""
    return re.search(rf"^ARG {argument}=(.*)", (ROOT / "Dockerfile").read_text(), re.M)[1]


def _torch():
    """Takes the Dockerfile's release by way of pip's settings, where those offer it."""
    offered = f"{default('TORCH_VERSION')}+cpu" in _pip("index", "versions", "torch")
    return ["--build-arg=TORCH_INDEX_URL="] if offered else []


def _base():
    """Named after what the torch layer is made from; a new name sweeps out the old gigabytes."""
    inputs = [BASE.stat().st_mtime_ns, (ROOT / "Dockerfile").read_text()]
    name = f"localhost/base:{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    if name not in buildah("images", "--format={{.Name}}:{{.Tag}}").split():
        buildah("rmi", "--all", "--force")
        container = buildah("from", "scratch")
        buildah("add", container, BASE, "/")
        buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        buildah("commit", "--rm", container, name)
    return name


@contextmanager
def built_image():
    need_root("run the image")
    if not BASE.exists():
        missing(f"{BASE} is not there; .ci/tools makes it")
    STORE.mkdir(exist_ok=True)
    with (STORE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        buildah("rm", "--all")
        buildah(
            *("build", "--isolation=chroot", "--pull-never", f"--tag={NAME}"),
            # With vfs, each layer kept would be another copy of torch.
            f"--layers={_driver() == 'overlay'}",
            *(f"--build-arg=BASE_IMAGE={_base()}", "--build-arg=VARIANT=cpu"),
            *_torch(),
            *_package_sources(),
            ROOT,
        )
        container = buildah("from", "--pull-never", NAME)
        try:
            config = json.loads(buildah("inspect", "--type=image", NAME))["OCIv1"]["config"]
            yield Image(Path(buildah("mount", container)).resolve(), config)
        finally:
            buildah("rm", container)
