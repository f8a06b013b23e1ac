"""Finding the programs that tests need, and waiting for conditions."""

import errno
import os
import secrets
import shutil
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXPORTER = str(Path(sys.executable).with_name("nccl-exporter"))
_CLAIMS_KEPT = 64
_claims = []
_EVERYWHERE = {"cp", "gcc", "git", "make", "openssl", "setpriv", "tar", "true"}
#: Whether the test that is running belongs to `make test`.
running = SimpleNamespace(plain=False)


def missing(reason):
    """Skips on a laptop; in CI everything but a GPU must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def system_only(what):
    """Keeps what needs root or a system package out of `make test`."""
    assert not running.plain, f"a test that needs {what} must be marked `system`"


def need_root(why):
    system_only("root")
    if os.geteuid():
        missing(f"only root can {why}")


def need(program):
    """The path of a program, from .tools/bin or the PATH."""
    if program not in _EVERYWHERE:
        system_only(program)
    search = os.pathsep.join([str(ROOT / ".tools/bin"), os.environ["PATH"], "/usr/sbin", "/sbin"])
    return shutil.which(program, path=search) or missing(f"{program} is not installed")


def wait_for(condition, what, timeout=90, every=0.1):
    """Returns the condition's first true value. `what` may be a function, called on failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(every)
    return value


def free_port():
    """A port that the kernel gives to nobody by itself, and that no other test process is given."""
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    ports = [*range(10000, first), *range(last + 1, 65536)] or range(first, last)
    while True:
        port, claim = secrets.choice(ports), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0nccl-exporter-test-port-{port}")
            with socket.socket() as sock:
                sock.bind(("127.0.0.1", port))
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _claims.append(claim)
            if len(_claims) > _CLAIMS_KEPT:
                _claims.pop(0).close()
            return port
