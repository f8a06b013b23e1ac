"""Where a session's ranks meet."""

import socket
from dataclasses import dataclass
from typing import Self

import psutil

from nccl_exporter.sessions.forkserver import SessionError
from nccl_exporter.system.listening import use_small_segments


@dataclass
class Rendezvous:
    """The address of rank 0's store. On rank 0's node it holds the listening socket."""

    host: str
    port: int
    listener: socket.socket | None = None

    @classmethod
    def listen(cls, host: str, port: int = 0) -> Self:
        """Binds that one address; left to itself, torch would listen on all of them."""
        host = _plain(host)
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            raise SessionError(f"cannot listen on {host}, port {port}: {error}", "") from error
        use_small_segments(listener)
        return cls(host, listener.getsockname()[1], listener)

    @classmethod
    def remote(cls, host: str, port: int) -> Self:
        return cls(_plain(host), port)

    def interface(self) -> str:
        """The local interface that faces the rendezvous."""
        try:
            family, *_, address = socket.getaddrinfo(self.host, self.port)[0]
            # Connecting a datagram socket looks up the route and sends nothing.
            with socket.socket(family, socket.SOCK_DGRAM) as route:
                route.connect(address)
                local = route.getsockname()[0].partition("%")[0]
        except OSError as error:
            raise SessionError(f"no route to {self.host}: {error}", "") from error
        for name, addresses in psutil.net_if_addrs().items():
            if any(entry.address.partition("%")[0] == local for entry in addresses):
                return name
        raise SessionError(f"no interface has {local}; set `interfaces`", "no_interface")

    def close(self) -> None:
        if self.listener:
            self.listener.close()
        self.listener = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _plain(host: str) -> str:
    """Turns ::ffff:a.b.c.d, which no interface has, into the IPv4 address."""
    return host.removeprefix("::ffff:") if "." in host else host
