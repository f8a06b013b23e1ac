"""Installed outside the checkout, the package runs its main job."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.daemon.test_serving import QUICK, successes
from tests.support.daemon import Daemon
from tests.support.tools import ROOT, need, wait_for


def as_wheel(source):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", source / "dist", source]
    subprocess.run(build, check=True, capture_output=True)
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    git = [need("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *words], check=True)
    return f"git+file://{source}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
@pytest.mark.long
def test_the_installed_daemon_measures(tmp_path, package):
    source, home = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT / "exporter", source / "exporter")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    venv.create(home)
    # Lends the dependencies, but not the checkout: a path's own .pth files are not followed.
    site = next(home.glob("lib/*/site-packages"))
    (site / "lent.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "bin/python"
    install = [python, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*install, "--no-deps", "--ignore-installed", package(source)], check=True)
    shutil.rmtree(source)

    where = [python, "-c", "import nccl_exporter; print(nccl_exporter.__file__)"]
    assert Path(subprocess.check_output(where, cwd=home, text=True)).is_relative_to(site)
    in_place = ["sh", "-c", 'shift; cd "$0" && exec bin/nccl-exporter "$@"', str(home)]
    with Daemon(tmp_path, QUICK, prefix=in_place) as daemon:
        wait_for(lambda: successes(daemon), "a round")
        assert "<title>" in daemon.get("/")
