"""The time to find a local caller's user among many sockets, beside one read of /proc/net/tcp.

The sockets are on loopback, and held by child processes, as one may open only so many files.
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import socket
import statistics
import struct
import timeit
from pathlib import Path

from benchmarks.markdown import header, row
from nccl_exporter.outputs.web.caller import uid_of_peer

SOCKETS_A_CHILD = 2000


def connect(server):
    caller = socket.create_connection(server.getsockname())
    # A reset at the end leaves nothing in TIME_WAIT.
    caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return caller, server.accept()[0]


def hold(ready, done):
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * SOCKETS_A_CHILD,) * 2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        held = [connect(server) for _ in range(SOCKETS_A_CHILD // 2)]
        ready.release()
        done.wait(600)
        for caller, _ in held:
            caller.close()


def median_ms(call, times):
    return f"{statistics.median(timeit.repeat(call, number=1, repeat=times)) * 1e3:.3f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sockets", type=int, default=100_000)
    most = parser.parse_args().sockets // SOCKETS_A_CHILD
    ready, done = multiprocessing.Semaphore(0), multiprocessing.Event()
    table = Path("/proc/net/tcp")
    header("sockets", "look-up, median of 1,000", "/proc/net/tcp, median of 5")
    with socket.create_server(("127.0.0.1", 0)) as server, contextlib.ExitStack() as cleanup:
        cleanup.callback(done.set)
        _, accepted = map(cleanup.enter_context, connect(server))
        for children in (0, most):
            for _ in range(children):
                multiprocessing.Process(target=hold, args=(ready, done)).start()
                assert ready.acquire(timeout=60)
            assert uid_of_peer(accepted) == os.geteuid()
            count = table.read_bytes().count(b"\n") - 1
            row(
                count,
                median_ms(lambda: uid_of_peer(accepted), 1000),
                median_ms(table.read_bytes, 5),
            )


if __name__ == "__main__":
    main()
