"""Asks the kernel which user owns the other end of a TCP connection within this machine.

It looks up that one socket with sock_diag(7). /proc/net/tcp would list them all, which takes long
on a busy node.
"""

import socket
import struct
from pathlib import Path

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
#: struct nlmsghdr: length, type, flags, sequence number and port.
_HEADER = struct.Struct("=IHHII")
#: struct inet_diag_req_v2: family, protocol, the ports and addresses, interface and cookie.
_REQUEST = struct.Struct("=BB6x36sI8s")
_NO_COOKIE = b"\xff" * 8
#: Of struct inet_diag_msg: the state, the UID and the inode.
_REPLY = struct.Struct("=xB62xII")
#: ESTABLISHED, and the two states of a caller that has only stopped sending.
_CONNECTED = (1, 4, 5)
_ALL_UIDS = ["0", "0", "4294967295"]


class UnknownUserError(Exception):
    """The message says why the kernel names no user."""


def uid_of_peer(connection: socket.socket) -> int:
    """Returns the UID, as this process's user namespace sees it. Raises UnknownUserError."""
    try:
        reply = _look_up(connection)
        # Had the caller reset the connection, that might have been a later socket on its port.
        connection.getpeername()
        if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
            raise UnknownUserError("the kernel does not find its socket, or lacks tcp_diag")
        state, uid, inode = _REPLY.unpack_from(reply, _HEADER.size)
        # A closed socket has no inode, and shows UID 0. One that is gone gives way to a listener.
        if state not in _CONNECTED or not inode:
            raise UnknownUserError("it has closed its socket")
        if _stands_for_strangers(uid):
            raise UnknownUserError("it has no UID in the daemon's user namespace")
    except OSError as error:
        raise UnknownUserError(f"its socket cannot be looked up: {error.strerror}") from None
    return int(uid)


def _look_up(connection: socket.socket) -> bytes:
    family, theirs, ours = connection.family, connection.getpeername(), connection.getsockname()
    addresses = (socket.inet_pton(family, end[0].partition("%")[0]) for end in (theirs, ours))
    ends = struct.pack("!HH16s16s", theirs[1], ours[1], *addresses)
    interface = theirs[3] if family == socket.AF_INET6 else 0
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, ends, interface, _NO_COOKIE)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.connect((0, 0))
        kernel.send(header + request)
        # The kernel has answered by the time that `send` returns.
        return kernel.recv(8192, socket.MSG_DONTWAIT)


def _stands_for_strangers(uid: int) -> bool:
    """In a user namespace, every user that is not mapped shows as one UID, usually nobody's."""
    if uid != int(Path("/proc/sys/kernel/overflowuid").read_text()):
        return False
    return Path("/proc/self/uid_map").read_text().split() != _ALL_UIDS
