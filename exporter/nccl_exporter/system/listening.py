"""Opens the daemon's ports."""

import errno
import os
import socket

from nccl_exporter.config.units import Address
from nccl_exporter.errors import UserError

#: The TCP payload that every IP network must carry in one piece.
_SMALL_SEGMENT = 536


def use_small_segments(listener: socket.socket) -> None:
    """Lets its connections get through a switch port that silently drops full-sized frames.

    The handshake tells the caller the limit, so it holds in both directions.
    """
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SMALL_SEGMENT)


def bind(address: Address, setting: str) -> list[socket.socket]:
    """Returns a socket for each of the host's addresses. Raises UserError, naming `setting`."""
    sockets: list[socket.socket] = []
    port = address.port
    try:
        found = socket.getaddrinfo(
            address.host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        for family, _, _, _, (host, _, *scope) in dict.fromkeys(found):
            try:
                sock = socket.create_server((host, port, *scope), family=family, backlog=1024)
            except OSError as error:
                lacks_family = error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
                if lacks_family and (sockets or family != found[-1][0]):
                    continue
                raise
            sock.setblocking(False)
            # Connections inherit it. aiohttp sets it too, but only after the TLS handshake.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sockets.append(sock)
            port = sock.getsockname()[1]
    except (OSError, UnicodeError) as error:
        for sock in sockets:
            sock.close()
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else getattr(error, "strerror", error)
        raise UserError(
            f"cannot listen on {address}: {cause}; choose another with {setting}"
        ) from None
    return sockets
