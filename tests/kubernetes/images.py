"""The images that the nodes are given, since no node can pull."""

import subprocess
from pathlib import Path

from nccl_exporter import __version__
from tests.compatibility.released import RELEASE, released_env
from tests.kubernetes.node import SANDBOX
from tests.support.image import NAME, buildah, built_image
from tests.support.tools import need

REPOSITORY = "localhost/nccl-exporter"
PAUSE = """
#include <signal.h>
#include <unistd.h>
int main(void) { signal(SIGTERM, _exit); return pause(); }
"""


def write_images(directory):
    """Returns an OCI layout, and the image's Python, such as python3.11.

    It has today's image, the same with the released package in place of today's, and the sandbox.
    """
    layout = directory / "layout"

    def add(container, name):
        buildah("commit", "--rm", "--disable-compression", container, f"oci:{layout}:{name}")

    with built_image() as image:
        [found] = image.rootfs.glob("opt/nccl-exporter/lib/python3*/site-packages")
        packages = "/" / found.relative_to(image.rootfs)
        add(buildah("from", "--pull-never", NAME), f"{REPOSITORY}:{__version__}")

        released = buildah("from", "--pull-never", NAME)
        package = packages / "nccl_exporter"
        buildah("run", "--isolation=chroot", "--user=0", released, "rm", "-r", package)
        source = Path(released_env(directory)["PYTHONPATH"], "nccl_exporter")
        buildah("copy", released, source, package)
        add(released, f"{REPOSITORY}:{RELEASE}")

        compile_c = [need("gcc"), "-static", "-xc", "-", "-o", directory / "pause"]
        subprocess.run(compile_c, input=PAUSE, text=True, check=True)
        sandbox = buildah("from", "scratch")
        buildah("copy", sandbox, directory / "pause", "/pause")
        buildah("config", '--entrypoint=["/pause"]', sandbox)
        add(sandbox, SANDBOX)
    return layout, packages.parent.name
