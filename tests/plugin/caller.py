"""A process that calls the plugin as NCCL would, one call at a time.

with Caller(directory) as job:
    context = job.init()
    job.call("collective", context, 0)
    assert job.snapshot().communicators[0].collectives == 1
"""

import functools
import os
import subprocess
import time
from pathlib import Path

import pytest

from nccl_exporter.jobs import directory as reader
from nccl_exporter.jobs.build import SOURCE
from tests.plugin.support import WARNINGS, build_directory, plugin, sanitizer_flags
from tests.support.tools import need, wait_for

HERE = Path(__file__).parent
WAITS_FOR_GPU, ON_WIRE, STARTED, WAITS_FOR_RECEIVER = 8, 9, 19, 20
STEP_BYTES = 1 << 17
HASH = 0xFEDCBA9876543210
#: The sanitizers need libraries and system calls that not every machine allows.
ADDRESS = pytest.param("address,undefined", marks=pytest.mark.system)
THREAD = pytest.param("thread", marks=pytest.mark.system)


def gpu_uuid(device):
    """What fake_cuda.c calls a device."""
    return "GPU-" + "-".join(f"{device + 1:02x}" * length for length in (4, 2, 2, 2, 6))


@functools.cache
def program(sanitizer):
    gcc, driver = [need("gcc"), "-O2", *WARNINGS], build_directory() / "libcuda.so.1"
    if not driver.exists():
        library = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", HERE / "fake_cuda.c"]
        subprocess.run([*gcc, *library, "-o", driver], check=True)
    path = build_directory() / f"{sanitizer or 'plain'}-caller"
    sources = [HERE / "caller.c", HERE / "traffic.c", driver, f"-I{SOURCE}"]
    libraries = [f"-Wl,-rpath,{driver.parent}", "-ldl", "-pthread"]
    subprocess.run(
        [*gcc, *sanitizer_flags(sanitizer), *sources, *libraries, "-o", path], check=True
    )
    return path


class Caller:
    """At the block's end it must exit with status 0 and have printed nothing, unless killed."""

    def __init__(self, directory, sanitizer=None, prefix=(), library=None, env=None, **options):
        self.directory = Path(directory)
        # The thread sanitizer of gcc 13 and earlier cannot start with a wide address randomisation.
        fixed_addresses = ["setarch", "-R"] if sanitizer == "thread" else []
        self.process = subprocess.Popen(
            [*prefix, *fixed_addresses, program(sanitizer), library or plugin(sanitizer)],
            env={
                "PATH": os.environ["PATH"],
                "NCCL_EXPORTER_JOBS_DIR": str(directory),
                "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0",
                **(env or {}),
            },
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            text=True,
            **options,
        )
        self._killed = False

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            self.process.kill()
        output = self.process.communicate(timeout=60)
        assert kind or self._killed or (self.process.returncode, *output) == (0, "", "")

    def kill(self):
        self._killed = True
        self.process.kill()
        self.process.wait()

    def call(self, command, *numbers):
        """The commands, with their numbers:

        collective CONTEXT SEQUENCE FUNCTION; point_to_point CONTEXT PEER IS_SEND; finalize CONTEXT;
        operation CONTEXT RANK PEER IS_SEND; step OPERATION; record HANDLE STATE BYTES; stop HANDLE;
        fork CONTEXT STAYS; join; mask; reload; replace_descriptors; and those of `init` and `send`.
        """
        print(command, *map(int, numbers), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return int(answer)

    def init(self, hash_=HASH, nodes=2, ranks=4, rank=0, device=0):
        """Returns the communicator's context."""
        return self.call("init", hash_, nodes, ranks, rank, device)

    def start(self, context, rank=0, peer=1, is_send=True):
        """Returns the handle of an operation that has started."""
        handle = self.call("operation", context, rank, peer, is_send)
        self.call("record", handle, STARTED)
        return handle

    def step(self, operation, *states, size=STEP_BYTES):
        """Returns the handle of a new step that has gone through `states`."""
        handle = self.call("step", operation)
        for state in states:
            self.call("record", handle, state, size)
        return handle

    def send(self, context, operations=1, steps=8, **options):
        """Starts a proxy thread, which `join` waits for. Other commands take the same numbers."""
        numbers = {"device": 0, "rank": 0, "peer": 1, "operations": operations, "steps": steps}
        command = options.pop("command", "traffic")
        return self.call(
            command, context, *(numbers | {"in_flight": 4, "last": 0} | options).values()
        )

    def snapshot(self):
        """The first that the plugin takes from now on."""
        asked = time.time()

        def fresh():
            found = reader.read(self.directory).snapshots
            mine = [each for each in found if each.pid == self.process.pid]
            return mine and mine[0].written_at > asked and mine[0]

        return wait_for(fresh, "the plugin to write its file", timeout=30, every=0.05)
