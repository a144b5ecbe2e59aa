"""Folders on disk."""

import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from repro_pipelines.data.sources.listing.folders import (
    CHUNK_BYTES,
    File,
    Folder,
    Listing,
    changed_error,
)
from repro_pipelines.data.sources.listing.patterns import Pattern
from repro_pipelines.errors import DataError

SETTLED_AFTER_S = 3.0
"""Two writes within one tick of a file system's clock leave the same times. FAT's tick is 2 s."""


@dataclass(frozen=True)
class DiskFolder(Folder):
    """A folder on disk. Links are followed, and what cannot be read is never passed over."""

    overlap = 1

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def at(self, path: str) -> Self:
        return type(self)(self.path / path)

    @property
    def parent(self) -> Self:
        return type(self)(self.path.parent)

    @property
    def name(self) -> str:
        return self.path.name

    def exists(self) -> bool:
        return self.path.is_dir()

    def file(self, path: str) -> File | None:
        return self._listed(path) if (self.path / path).is_file() else None

    def search(self, pattern: Pattern) -> Listing:
        listing = Listing([], set())
        if self.exists():
            self._search_below("", pattern, listing, above=frozenset())
        return listing

    def _search_below(
        self, prefix: str, pattern: Pattern, listing: Listing, above: frozenset[Path]
    ) -> None:
        """Add what is in one folder to a listing. `above` has the folders that lead to it."""
        folder = self.path / prefix
        target = folder.resolve()
        if target in above:
            raise DataError(f"{folder} is a link to a folder that holds it. Remove the link.")
        with os.scandir(folder) as scan:
            entries = list(scan)
        for entry in entries:
            path = prefix + entry.name
            if entry.is_dir():
                listing.folders.add(path)
                if pattern.may_match_below(path):
                    self._search_below(f"{path}/", pattern, listing, above | {target})
            elif pattern.matches(path):
                listing.files.append(self._listed(path))

    def _listed(self, path: str) -> File:
        """Return the file at a path, or raise if it cannot be a source's."""
        location = f"{self.path}/{path}"
        try:
            path.encode()
        except UnicodeEncodeError:
            raise DataError(
                f"The name of {os.fsencode(location)!r} is not UTF-8. Rename the file."
            ) from None
        now = time.time()
        try:
            status = os.stat(location)  # noqa: PTH116 (a Path for each file would take longer)
        except FileNotFoundError:
            if Path(location).is_symlink():
                raise DataError(
                    f"{location} is a link to nothing. Restore its target, or remove the link."
                ) from None
            raise changed_error(location) from None
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{location} is a pipe, a socket or a device. Move it elsewhere.")
        # An mtime can be set to anything, so one far ahead says nothing about the last write.
        age = min(now - status.st_ctime, abs(now - status.st_mtime))
        return File(path, status.st_size, status.st_mtime, _stamp(status), age > SETTLED_AFTER_S)

    def chunks(self, file: File) -> Iterator[bytes]:
        location = f"{self.path}/{file.path}"
        try:
            descriptor = os.open(location, os.O_RDONLY)
        except FileNotFoundError:
            raise changed_error(location) from None
        try:
            while chunk := os.read(descriptor, min(file.size + 1, CHUNK_BYTES)):
                yield chunk
            if _stamp(os.fstat(descriptor)) != file.stamp:
                raise changed_error(location)
        finally:
            os.close(descriptor)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
