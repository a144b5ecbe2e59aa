"""Making up for what early versions of Landlock lack.

Before version 3 it does not guard truncation, and version 1 refuses every move or link from one
folder to another. So the supervisor makes these calls itself, inside the command's own folders. It
opens what a call names, checks where that is, and acts on what it has open: a link that the command
changes meanwhile cannot lead it elsewhere.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from . import kernel, landlock, seccomp
from .orders import Orders
from .supervisor import AT_FDCWD, Handler, HeldCall, as_int, is_inside, real_path

# linux/fcntl.h
AT_SYMLINK_FOLLOW = 0x400

_MOVES = ("rename", "renameat", "renameat2", "link", "linkat")


def rules(abi: int) -> seccomp.Rules:
    """Return the filter's rules for files, under this version of Landlock."""
    by_name = {}
    if abi < landlock.ABI_WITH_TRUNCATION:
        by_name["truncate"] = seccomp.ASK_SUPERVISOR
        by_name["open"] = _truncate_only_to_write(flags_index=1)
        by_name["openat"] = _truncate_only_to_write(flags_index=2)
        # A filter cannot see its flags. Its callers fall back on openat.
        by_name["openat2"] = seccomp.NO_SUCH_CALL
    if abi < landlock.ABI_WITH_MOVES:
        by_name |= dict.fromkeys(_MOVES, seccomp.ASK_SUPERVISOR)
    return by_name


def handlers(orders: Orders) -> dict[str, Handler]:
    """Return the supervisor's part of those rules."""
    by_name: dict[str, Handler] = dict.fromkeys(_MOVES, partial(_move, orders.writable))
    by_name["truncate"] = partial(_truncate, orders.writable)
    return by_name


def _truncate_only_to_write(flags_index: int) -> bytes:
    """Return a rule that refuses O_TRUNC in the modes that need no right to write."""
    refuse = seccomp.fail_with(errno.EACCES)
    cases = {os.O_TRUNC | os.O_RDONLY: refuse, os.O_TRUNC | os.O_ACCMODE: refuse}
    return seccomp.by_argument(flags_index, cases, seccomp.ALLOW, os.O_TRUNC | os.O_ACCMODE)


def _truncate(writable: list[str], call: HeldCall) -> int:
    """Set the length of one of the command's own files."""
    address, length, *_ = call.arguments
    with _opened(call.read_path(address)) as file:
        if not _is_own(file, writable):
            raise OSError(errno.EACCES, "The file is not the command's own")
        os.truncate(_path_to(file), length)
    return 0


def _move(writable: list[str], call: HeldCall) -> int | None:
    """Rename or link a file between the command's own folders. Landlock decides any other case."""
    source, target, flags = _move_arguments(call)
    is_link = call.name.startswith("link")
    if is_link and flags == AT_SYMLINK_FOLLOW:
        source = real_path(source)
    elif is_link and flags:
        return None
    with _opened(source.parent) as source_folder, _opened(target.parent) as target_folder:
        if not (_is_own(source_folder, writable) and _is_own(target_folder, writable)):
            return None
        names = (source_folder, os.fsencode(source.name), target_folder, os.fsencode(target.name))
        if is_link:
            return kernel.syscall("linkat", *names, 0)
        return kernel.syscall("renameat2", *names, flags)


def _move_arguments(call: HeldCall) -> tuple[Path, Path, int]:
    """Return the source, the target and the flags of any form of `rename` or `link`."""
    if call.name in ("rename", "link"):
        source, target, *_ = call.arguments
        source_folder = target_folder = AT_FDCWD
    else:
        source_folder, source, target_folder, target, *_ = call.arguments
    flags = as_int(call.arguments[4]) if call.name in ("renameat2", "linkat") else 0
    return call.read_path(source, source_folder), call.read_path(target, target_folder), flags


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    """Yield a file descriptor that only points at a path.

    The path is resolved first, as the command may have mounts of its own, and nothing moves
    between two mounts.
    """
    descriptor = os.open(real_path(path), os.O_PATH)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _path_to(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}")


def _is_own(descriptor: int, writable: list[str]) -> bool:
    return is_inside(_path_to(descriptor).readlink(), writable)
