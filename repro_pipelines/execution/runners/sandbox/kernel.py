"""Calling Linux where Python has no function for it."""

import ctypes
import os
import sys
from typing import Any

# linux/audit.h
AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# asm/unistd.h. ARM lacks the oldest calls.
_SYSCALL_NUMBERS = {
    "socket": {"x86_64": 41, "aarch64": 198},
    "socketpair": {"x86_64": 53, "aarch64": 199},
    "connect": {"x86_64": 42, "aarch64": 203},
    "seccomp": {"x86_64": 317, "aarch64": 277},
    "setsid": {"x86_64": 112, "aarch64": 157},
    "setpgid": {"x86_64": 109, "aarch64": 154},
    "io_uring_setup": {"x86_64": 425, "aarch64": 425},
    "add_key": {"x86_64": 248, "aarch64": 217},
    "request_key": {"x86_64": 249, "aarch64": 218},
    "keyctl": {"x86_64": 250, "aarch64": 219},
    "shmget": {"x86_64": 29, "aarch64": 194},
    "shmat": {"x86_64": 30, "aarch64": 196},
    "msgget": {"x86_64": 68, "aarch64": 186},
    "semget": {"x86_64": 64, "aarch64": 190},
    "open": {"x86_64": 2},
    "openat": {"x86_64": 257, "aarch64": 56},
    "openat2": {"x86_64": 437, "aarch64": 437},
    "truncate": {"x86_64": 76, "aarch64": 45},
    "rename": {"x86_64": 82},
    "renameat": {"x86_64": 264, "aarch64": 38},
    "renameat2": {"x86_64": 316, "aarch64": 276},
    "link": {"x86_64": 86},
    "linkat": {"x86_64": 265, "aarch64": 37},
    "getdents64": {"x86_64": 217, "aarch64": 61},
    "landlock_create_ruleset": {"x86_64": 444, "aarch64": 444},
    "landlock_add_rule": {"x86_64": 445, "aarch64": 445},
    "landlock_restrict_self": {"x86_64": 446, "aarch64": 446},
}

MACHINE = os.uname().machine
IS_SUPPORTED = sys.platform == "linux" and MACHINE in AUDIT_ARCH
SYSCALLS = {
    name: numbers[MACHINE] for name, numbers in _SYSCALL_NUMBERS.items() if MACHINE in numbers
}
"""The number of each system call on this machine."""

libc = ctypes.CDLL(None, use_errno=True)


def call(function: Any, *arguments: Any) -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result = function(*words)
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, f"{function.__name__}: {os.strerror(error)}")
    return int(result)


def syscall(name: str, *arguments: Any) -> int:
    """Make a system call, and raise OSError if it fails."""
    return call(libc.syscall, SYSCALLS[name], *arguments)


def prctl(option: int, value: int) -> None:
    """Set one of this process's options."""
    call(libc.prctl, option, value, 0, 0, 0)
