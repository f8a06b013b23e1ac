"""What the plugin's source and its library may call."""

import subprocess

import pytest

from nccl_exporter.jobs.build import COMPILE, SOURCE
from tests.plugin.support import WARNINGS, plugin
from tests.support.tools import need


def undefined_symbols(*nm_arguments):
    listing = subprocess.check_output(["nm", "--undefined-only", *nm_arguments], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


def test_the_data_path_calls_nothing_that_could_lock_allocate_or_block(tmp_path):
    compile_only = [need("gcc"), *COMPILE, "-fno-stack-protector", "-c", SOURCE / "events.c"]
    subprocess.run(compile_only, cwd=tmp_path, check=True)
    tables = {"communicators", "links", "links_taken", "missed_events", "sample_clock"}
    used = undefined_symbols(tmp_path / "events.o") - tables
    # The linker's own names, and the atomic instructions of Arm.
    called = {name for name in used if not name.startswith(("_GLOBAL_", "__aarch64_"))}
    assert called == {"clock_gettime", "current_device", "pthread_self"}


def test_the_library_asks_for_no_version_of_glibc_and_opens_no_socket():
    names = undefined_symbols("--dynamic", plugin())
    assert "pthread_create" in names
    assert [name for name in names if "@" in name or name in ("socket", "malloc", "mmap")] == []


@pytest.mark.system
def test_it_passes_clang_tidy():
    command = [need("clang-tidy"), "--quiet", *SOURCE.glob("*.c"), "--", *COMPILE, *WARNINGS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
