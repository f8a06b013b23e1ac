"""One node's side of pair sessions, for running inside a lab's namespace. See sessions.LabPair.

Its only peer is the test that started it, over stdin and stdout.
"""

import asyncio
import pickle
import sys

from nccl_exporter.config.schema import Config
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.sessions.forkserver import Forkserver
from nccl_exporter.sessions.rendezvous import Rendezvous
from nccl_exporter.sessions.session import run_session


def answer(value):
    pickle.dump(value, sys.stdout.buffer)
    sys.stdout.flush()


async def main(node):
    forkserver = Forkserver({})
    await forkserver.start(300)
    answer(await read_inventory(Config()))
    while sys.stdin.buffer.peek():
        plan, inventory, forkserver.env, host, port, interfaces = pickle.load(sys.stdin.buffer)
        with Rendezvous.remote(host, port) if port else Rendezvous.listen(host) as rendezvous:
            answer(rendezvous.port)
            answer(
                await run_session(
                    forkserver, plan, node, inventory, rendezvous, interfaces=interfaces
                )
            )
    await forkserver.close()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
