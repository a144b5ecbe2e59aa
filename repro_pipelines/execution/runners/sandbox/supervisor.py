"""Answering, from outside the sandbox, the system calls that the filter holds back."""

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import kernel

# linux/seccomp.h
SECCOMP_IOCTL_NOTIF_RECV = 0xC0502100
SECCOMP_IOCTL_NOTIF_SEND = 0xC0182101
SECCOMP_IOCTL_NOTIF_ADDFD = 0x40182103
SECCOMP_ADDFD_FLAG_SETFD = 1 << 0
SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1 << 0
SECCOMP_NOTIF = struct.Struct("QI4xi12x6q")  # id, pid, data.nr, data.args
SECCOMP_NOTIF_RESP = struct.Struct("QqiI")  # id, val, error, flags
SECCOMP_NOTIF_ADDFD = struct.Struct("QIIII")  # id, flags, srcfd, newfd, newfd_flags

# linux/fcntl.h and linux/limits.h
AT_FDCWD = -100
PATH_MAX = 4096

_NAMES = {number: name for name, number in kernel.SYSCALLS.items()}


class HeldCall(NamedTuple):
    """A system call whose thread waits for the supervisor's answer."""

    listener: int
    id: int
    thread: int
    name: str
    arguments: list[int]

    def read(self, address: int, length: int) -> bytes:
        """Return the caller's memory at an address, or as much of it as is mapped."""
        with Path(f"/proc/{self.thread}/mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), length, address)

    def write(self, address: int, data: bytes) -> None:
        """Write to the caller's memory."""
        with Path(f"/proc/{self.thread}/mem").open("r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)

    def replace_descriptor(self, theirs: int, ours: int, flags: int) -> None:
        """Make one of the caller's file descriptors a copy of one of the supervisor's."""
        request = SECCOMP_NOTIF_ADDFD.pack(self.id, SECCOMP_ADDFD_FLAG_SETFD, ours, theirs, flags)
        fcntl.ioctl(self.listener, SECCOMP_IOCTL_NOTIF_ADDFD, request)

    def read_path(self, address: int, folder: int = AT_FDCWD) -> Path:
        """Return the path at an address, which is relative to one of the caller's open folders."""
        return self.path(self.read(address, PATH_MAX), folder)

    def path(self, name: bytes, folder: int = AT_FDCWD) -> Path:
        """Return a path by which the supervisor finds what the caller means by a C string."""
        folder = as_int(folder)
        start = "cwd" if folder == AT_FDCWD else f"fd/{folder}"
        return Path(f"/proc/{self.thread}/{start}", os.fsdecode(name.partition(b"\0")[0]))


Handler = Callable[[HeldCall], int | None]
"""Returns a call's result, raises its error, or returns None to let the kernel carry it out."""


def as_int(argument: int) -> int:
    """Return an argument of C's type int, whose register may have any upper half."""
    return ctypes.c_int(argument).value


def real_path(path: Path) -> Path:
    """Return a path with its links followed, as far as they lead."""
    return Path(os.path.realpath(path))


def is_inside(path: Path, folders: list[str]) -> bool:
    """Return whether a path that has no links is at or under one of these folders."""
    return any(path.is_relative_to(folder) for folder in folders)


def serve(channel: socket.socket, handlers: dict[str, Handler]) -> None:
    """Answer the command's held calls until it ends, if it sends a listener over the channel."""
    _, listeners, _, _ = socket.recv_fds(channel, bufsize=1, maxfds=1)
    for listener in listeners:
        events = select.poll()
        events.register(listener, select.POLLIN)
        while not any(event & select.POLLHUP for _, event in events.poll()):
            with suppress(OSError):  # The caller has been interrupted, or has ended.
                call = _receive(listener)
                response = _response(call, handlers[call.name])
                fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, response)


def _receive(listener: int) -> HeldCall:
    notification = fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, bytes(SECCOMP_NOTIF.size))
    call_id, thread, number, *arguments = SECCOMP_NOTIF.unpack(notification)
    return HeldCall(listener, call_id, thread, _NAMES[number], arguments)


def _response(call: HeldCall, handler: Handler) -> bytes:
    try:
        result = handler(call)
    except OSError as error:
        return SECCOMP_NOTIF_RESP.pack(call.id, 0, -(error.errno or errno.EIO), 0)
    if result is None:
        return SECCOMP_NOTIF_RESP.pack(call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE)
    return SECCOMP_NOTIF_RESP.pack(call.id, result, 0, 0)
