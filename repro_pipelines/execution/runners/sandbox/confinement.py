"""Taking from a process all that its orders do not give it."""

import os
import struct
from contextlib import suppress
from pathlib import Path

from . import files, kernel, landlock, listings, seccomp, sockets
from .orders import Orders

# linux/prctl.h and linux/sched.h
PR_SET_NO_NEW_PRIVS = 38
CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000

# linux/capability.h
LINUX_CAPABILITY_VERSION_3 = 0x20080522
CAP_USER_HEADER = struct.Struct("Ii")  # version, pid
CAP_USER_DATA_SIZE = 24

_PROCESS_GROUP_SYSCALLS = ("setsid", "setpgid")
_SHARED_STATE_SYSCALLS = (
    "io_uring_setup",
    "add_key",
    "request_key",
    "keyctl",
    "shmget",
    "shmat",
    "msgget",
    "semget",
)


def confine(orders: Orders) -> int | None:
    """Confine this process for good, and return the filter's listener if it has one."""
    rules = {}
    if orders.abi:
        _restrict_access(orders)
        rules = _rules(orders.abi)
    if orders.unsorted_marker:
        if kernel.IS_SUPPORTED:
            with suppress(OSError):  # The kernel is too old, or we have a supervisor already.
                kernel.prctl(PR_SET_NO_NEW_PRIVS, 1)
                return seccomp.install(rules | listings.RULES, uninterrupted=True)
        listings.note_unsorted(orders.unsorted_marker)
    return seccomp.install(rules) if rules else None


def _restrict_access(orders: Orders) -> None:
    """Give up every capability, and every file that the orders do not name."""
    writable = list(orders.writable)
    # Process pools keep their semaphores in /dev/shm.
    if orders.shared_memory:
        writable.append("/dev/shm")
    if orders.shared_memory == "private":
        mount_private_shared_memory(orders.memory)
    kernel.prctl(PR_SET_NO_NEW_PRIVS, 1)
    landlock.restrict_files(orders.abi, orders.readable, writable)
    _drop_capabilities()


def _rules(abi: int) -> seccomp.Rules:
    rules = sockets.rules(abi) | files.rules(abi)
    # These report success and do nothing, so one signal to the process group ends everything.
    rules |= dict.fromkeys(_PROCESS_GROUP_SYSCALLS, seccomp.fail_with(0))
    rules |= dict.fromkeys(_SHARED_STATE_SYSCALLS, seccomp.NO_SUCH_CALL)
    return rules


def mount_private_shared_memory(size: int) -> None:
    """Mount an empty /dev/shm, in namespaces where the user and group stay who they are."""
    user = os.getuid()
    group = os.getgid()
    kernel.call(kernel.libc.unshare, CLONE_NEWUSER | CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    kernel.call(kernel.libc.mount, b"tmpfs", b"/dev/shm", b"tmpfs", 0, f"size={size}".encode())


def _drop_capabilities() -> None:
    header = CAP_USER_HEADER.pack(LINUX_CAPABILITY_VERSION_3, 0)
    kernel.call(kernel.libc.capset, header, bytes(CAP_USER_DATA_SIZE))
