"""Taking away the network, and every Unix socket but the command's own.

Process pools talk over Unix sockets, but so do a local database and the Docker engine. Where
Landlock cannot tell them apart, the supervisor decides each connection.
"""

import errno
import socket
from functools import partial

from . import landlock, seccomp
from .orders import Orders
from .supervisor import Handler, HeldCall, as_int, is_inside, real_path

# linux/net.h and linux/un.h
SOCK_TYPE_MASK = 0xF
SOCKADDR_UN_SIZE = 110
SUN_PATH_OFFSET = 2

# A datagram socket can send to any address without connecting. CUDA listens for packets.
_CONNECTED_TYPES: tuple[int, ...] = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
_NO_NETWORK = seccomp.fail_with(errno.ENETUNREACH)


def rules(abi: int) -> seccomp.Rules:
    """Return the filter's rules for sockets, under this version of Landlock."""
    on_unix_socket = seccomp.ALLOW
    on_connect = seccomp.ALLOW
    if abi < landlock.ABI_WITH_UNIX_SOCKETS:
        connected_types = dict.fromkeys(_CONNECTED_TYPES, seccomp.ALLOW)
        on_unix_socket = seccomp.by_argument(1, connected_types, _NO_NETWORK, SOCK_TYPE_MASK)
        on_connect = seccomp.ASK_SUPERVISOR
    return {
        "socket": seccomp.by_argument(0, {socket.AF_UNIX: on_unix_socket}, _NO_NETWORK),
        "socketpair": on_unix_socket,
        "connect": on_connect,
    }


def handlers(orders: Orders) -> dict[str, Handler]:
    """Return the supervisor's part of those rules."""
    return {"connect": partial(_connect, orders)}


def _connect(orders: Orders, call: HeldCall) -> None:
    """Let a `connect` go on only if its socket is the command's own."""
    _, address, length, *_ = call.arguments
    name = call.read(address, SOCKADDR_UN_SIZE)[SUN_PATH_OFFSET : as_int(length)]
    if name.startswith(b"\0"):
        # It is no file. Later versions of Landlock let only the command's own through.
        may_go_on = orders.abi >= landlock.ABI_WITH_SCOPES
    else:
        path = real_path(call.path(name))
        # This raises if there is no such socket, which is how CUDA learns that it has no daemon.
        path.stat()
        may_go_on = is_inside(path, orders.writable)
    if not may_go_on:
        raise OSError(errno.EACCES, "The socket is not the command's own")
