"""Listing every folder in the order of its names, whatever the file system and the program.

A file system lists a folder in an order of its own, which on ext4 differs from disk to disk. Every
program gets that order from one system call, so the supervisor answers that call itself.

The kernel keeps a position with each open folder. Here a position stands for the last name that was
listed, so a listing goes on rightly though the folder changes meanwhile.
"""

import ctypes
import errno
import os
import struct
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import kernel, seccomp
from .supervisor import HeldCall, as_int

RULES = {"getdents64": seccomp.ASK_SUPERVISOR}

# linux/dirent.h
DIRENT64 = struct.Struct("=QqHB")  # d_ino, d_off, d_reclen, d_type; then the name
D_OFF = slice(8, 16)

_READ_BYTES = 2**16
_KEPT_FOLDERS = 16

_Entry = tuple[bytes, bytes]
"""A name, and the kernel's record of it."""


class _OpenFile(NamedTuple):
    """What /proc says of a file descriptor."""

    position: int
    flags: int
    identity: tuple[bytes, bytes]


def note_unsorted(marker: str) -> None:
    """Tell the runner that a listing may have come in the file system's order."""
    with suppress(FileExistsError):
        Path(marker).mkdir()  # Unlike writing a file, this follows no link.


class SortedListings:
    """The supervisor's handler for `getdents64`."""

    def __init__(self, unsorted_marker: str) -> None:
        self._unsorted_marker = unsorted_marker
        self._names = [b""]
        self._positions = {b"": 0}
        self._entries_by_folder: dict[tuple[bytes, bytes], list[_Entry]] = {}

    def __call__(self, call: HeldCall) -> int | None:
        """Give the caller its folder's next entries, and return how many bytes they take."""
        descriptor = as_int(call.arguments[0])
        try:
            state = _describe(call.thread, descriptor)
            folder = os.open(f"/proc/{call.thread}/fd/{descriptor}", os.O_RDONLY | os.O_DIRECTORY)
            try:
                return self._list(call, state, folder)
            finally:
                os.close(folder)
        except (FileNotFoundError, NotADirectoryError):
            return None  # The kernel has the right error.
        except PermissionError:  # Some systems let no process look into another.
            note_unsorted(self._unsorted_marker)
            return None

    def _list(self, call: HeldCall, state: _OpenFile, folder: int) -> int:
        """Answer a call from the supervisor's own descriptor of the caller's folder."""
        descriptor, address, size = call.arguments[:3]
        # The supervisor may read any folder, so this must be the one that the caller may read.
        if state.flags & os.O_PATH or _describe("self", folder).identity != state.identity:
            raise OSError(errno.EBADF, "The folder is not open for reading")
        if state.position >= len(self._names):
            raise OSError(errno.EINVAL, "No listing has given this position")

        entries = self._entries(state, folder)
        last_name = self._names[state.position]
        start = bisect_right(entries, last_name, key=lambda entry: entry[0])
        if start == len(entries):
            return 0
        records, position = self._fill(entries, start, as_int(size))
        call.write(address, records)
        # The position of the caller's descriptor cannot be set from here, so it gets this one.
        os.lseek(folder, position, os.SEEK_SET)
        call.replace_descriptor(as_int(descriptor), folder, state.flags & os.O_CLOEXEC)
        return len(records)

    def _entries(self, state: _OpenFile, folder: int) -> list[_Entry]:
        """Return a folder's sorted entries, which are read anew when a listing starts."""
        entries = self._entries_by_folder.pop(state.identity, None)
        if entries is None or state.position == 0:
            entries = sorted(_read_entries(folder))
        self._entries_by_folder[state.identity] = entries
        if len(self._entries_by_folder) > _KEPT_FOLDERS:
            least_recent = next(iter(self._entries_by_folder))
            del self._entries_by_folder[least_recent]
        return entries

    def _fill(self, entries: list[_Entry], start: int, size: int) -> tuple[bytes, int]:
        """Return the records from `start` on that fit in `size` bytes, and the position after."""
        records = bytearray()
        position = 0
        for index in range(start, len(entries)):
            name, record = entries[index]
            if len(records) + len(record) > size:
                break
            position = self._position_after(name)
            records += record[: D_OFF.start] + struct.pack("q", position) + record[D_OFF.stop :]
        if not records:
            raise OSError(errno.EINVAL, "The buffer is too small")
        return bytes(records), position

    def _position_after(self, name: bytes) -> int:
        if name not in self._positions:
            self._positions[name] = len(self._names)
            self._names.append(name)
        return self._positions[name]


def _describe(thread: int | str, descriptor: int) -> _OpenFile:
    """Return the state of one of a thread's file descriptors."""
    lines = Path(f"/proc/{thread}/fdinfo/{descriptor}").read_bytes().splitlines()
    fields = dict(line.partition(b":")[::2] for line in lines)
    identity = (fields[b"mnt_id"], fields[b"ino"])
    return _OpenFile(int(fields[b"pos"]), int(fields[b"flags"], 8), identity)


def _read_entries(folder: int) -> list[_Entry]:
    """Return all of an open folder's entries, in the file system's order."""
    entries = []
    buffer = ctypes.create_string_buffer(_READ_BYTES)
    while length := kernel.syscall("getdents64", folder, buffer, _READ_BYTES):
        records = ctypes.string_at(buffer, length)
        start = 0
        while start < length:
            _, _, record_size, _ = DIRENT64.unpack_from(records, start)
            record = records[start : start + record_size]
            name, _, _ = record[DIRENT64.size :].partition(b"\0")
            entries.append((name, record))
            start += record_size
    return entries
