"""Closing files to a process with Landlock."""

import os
import struct
from pathlib import Path

from . import kernel

# linux/landlock.h
LANDLOCK_CREATE_RULESET_VERSION = 1 << 0
LANDLOCK_RULE_PATH_BENEATH = 1
LANDLOCK_ACCESS_FS_EXECUTE = 1 << 0
LANDLOCK_ACCESS_FS_WRITE_FILE = 1 << 1
LANDLOCK_ACCESS_FS_READ_FILE = 1 << 2
LANDLOCK_ACCESS_FS_READ_DIR = 1 << 3
LANDLOCK_ACCESS_FS_TRUNCATE = 1 << 14
LANDLOCK_ACCESS_FS_IOCTL_DEV = 1 << 15
LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1 << 0
LANDLOCK_SCOPE_SIGNAL = 1 << 1
LANDLOCK_RULESET_ATTR = struct.Struct("QQQ")  # handled_access_fs, handled_access_net, scoped
LANDLOCK_PATH_BENEATH_ATTR = struct.Struct("=Qi")  # allowed_access, parent_fd

ABI_WITH_MOVES = 2
ABI_WITH_TRUNCATION = 3
ABI_WITH_SCOPES = 6
ABI_WITH_UNIX_SOCKETS = 9

# How many file rights Landlock has from each version on. New ones are added at the high end.
_RIGHT_COUNT_SINCE_ABI = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}
_READ_RIGHTS = (
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR
)
# Landlock refuses a rule that gives a single file any other right.
_SINGLE_FILE_RIGHTS = (
    LANDLOCK_ACCESS_FS_EXECUTE
    | LANDLOCK_ACCESS_FS_WRITE_FILE
    | LANDLOCK_ACCESS_FS_READ_FILE
    | LANDLOCK_ACCESS_FS_TRUNCATE
    | LANDLOCK_ACCESS_FS_IOCTL_DEV
)


def landlock_abi() -> int:
    """Return the version of Landlock that this machine has, or 0 if it cannot confine."""
    if not kernel.IS_SUPPORTED:
        return 0
    try:
        return kernel.syscall("landlock_create_ruleset", None, 0, LANDLOCK_CREATE_RULESET_VERSION)
    except OSError:
        return 0


def restrict_files(abi: int, readable: list[str], writable: list[str]) -> None:
    """Close every path but these to this process and its children."""
    right_count = max(count for since, count in _RIGHT_COUNT_SINCE_ABI.items() if since <= abi)
    all_rights = (1 << right_count) - 1
    scopes = 0
    if abi >= ABI_WITH_SCOPES:
        scopes = LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | LANDLOCK_SCOPE_SIGNAL
    attributes = LANDLOCK_RULESET_ATTR.pack(all_rights, 0, scopes)
    ruleset = kernel.syscall("landlock_create_ruleset", attributes, len(attributes), 0)
    for path in readable:
        _grant(ruleset, Path(path), _READ_RIGHTS)
    for path in writable:
        _grant(ruleset, Path(path), all_rights)
    kernel.syscall("landlock_restrict_self", ruleset, 0)


def _grant(ruleset: int, path: Path, rights: int) -> None:
    """Give these rights at and under the path, if it exists."""
    if not path.exists():
        return
    if not path.is_dir():
        rights &= _SINGLE_FILE_RIGHTS
    rule = LANDLOCK_PATH_BENEATH_ATTR.pack(rights, os.open(path, os.O_PATH))
    kernel.syscall("landlock_add_rule", ruleset, LANDLOCK_RULE_PATH_BENEATH, rule, 0)
