"""Tells a daemon that `verify` is running on its node, which NVML cannot show on gloo.

The mark is a socket with an abstract name. It takes no file and no privilege, shows only within
its network namespace, and goes with its process, however that ends.
"""

import asyncio
import socket

from nccl_exporter.tenancy.claims import Claim
from nccl_exporter.tenancy.sources import Source

_NAME = "\0nccl-exporter-verify"
_RETRY_SECONDS = 0.1


async def hold() -> None:
    """Keeps the mark until cancelled. If another run has it, this one takes over when that ends."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as mark:
        while True:
            try:
                mark.bind(_NAME)
            except OSError:
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await asyncio.Future()


class VerifySource(Source):
    async def _read(self) -> list[Claim]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as look:
            held = look.connect_ex(_NAME) == 0
        return [Claim("verify", "nccl-exporter verify is running")] if held else []
