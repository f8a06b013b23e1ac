"""`install-plugin`, from a checkout and from a wheel."""

import os
import stat
import subprocess
import sys
import zipfile

from nccl_exporter.jobs.build import LIBRARY
from tests.plugin.caller import Caller
from tests.support.tools import EXPORTER, ROOT


def install(directory, command=(EXPORTER,), **env):
    argv = [*command, "install-plugin", directory]
    return subprocess.run(argv, env=os.environ | env, capture_output=True, text=True, umask=0o077)


def test_it_replaces_a_library_that_a_job_has_loaded(tmp_path):
    target = tmp_path / "new/lib" / LIBRARY
    assert install(target.parent).stdout == f"NCCL_PROFILER_PLUGIN={target}\n"
    assert all(path.stat().st_mode & stat.S_IROTH for path in (target, *target.parents[:2]))
    with Caller(tmp_path, library=target) as job:
        context, loaded = job.init(), target.stat().st_ino
        assert install(target.parent).returncode == 0
        assert [file.stat().st_ino for file in target.parent.iterdir()] == [loaded]

        assert install(target.parent, CC="gcc -g").returncode == 0
        [kept] = set(target.parent.iterdir()) - {target}
        assert kept.stat().st_ino == loaded != target.stat().st_ino
        job.call("collective", context)
        assert job.snapshot().communicators[0].collectives == 1


def test_it_says_what_it_lacks_and_leaves_nothing(tmp_path):
    no_compiler = install(tmp_path, PATH=str(tmp_path), CC="")
    assert (no_compiler.returncode, "needs a C compiler" in no_compiler.stderr) == (1, True)
    no_headers = install(tmp_path, CC="gcc -nostdinc")
    assert (no_headers.returncode, "stdint.h" in no_headers.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []
    assert "cannot install in /dev/null/lib: Not a directory" in install("/dev/null/lib").stderr
    assert install("").returncode == 2


def test_a_wheel_is_built_without_a_compiler_and_holds_the_source(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, env={"PATH": str(tmp_path)}, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    # -S hides the checkout's package.
    command = (sys.executable, "-S", "-m", "nccl_exporter")
    done = install(tmp_path / "lib", command, PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
    with Caller(tmp_path, library=tmp_path / "lib" / LIBRARY) as job:
        assert job.init()
