"""What a folder on disk and one in an object store have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from repro_pipelines.data.sources.listing.patterns import Pattern
from repro_pipelines.errors import TransientError

CHUNK_BYTES = 8 * 2**20


class File(NamedTuple):
    """A file, as a listing shows it."""

    path: str
    """From the folder that was listed, with forward slashes."""
    size: int
    modified: float
    """In seconds since 1970."""
    stamp: str
    """What a write changes: the size, mtime, ctime and inode, or the size and ETag."""
    is_settled: bool
    """Whether any later write is sure to change the stamp."""


@dataclass(frozen=True)
class Listing:
    """The files that match a pattern, and the path of each folder that was met on the way."""

    files: list[File]
    folders: set[str]


class Folder(ABC):
    """A folder, which need not exist. Paths start at it, and its `str` is its path or URL."""

    overlap: ClassVar[int]
    """How many reads are worth having under way at once."""

    @abstractmethod
    def at(self, path: str) -> Self:
        """Return the folder at a path."""

    @property
    @abstractmethod
    def parent(self) -> Self:
        """Return the folder above this one. The top one is its own parent."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Return the last part of the folder's path."""

    @abstractmethod
    def exists(self) -> bool:
        """Tell whether there is such a folder."""

    @abstractmethod
    def file(self, path: str) -> File | None:
        """Return the file at a path, or None if there is none."""

    @abstractmethod
    def search(self, pattern: Pattern) -> Listing:
        """Return the files that match a pattern, in no particular order."""

    @abstractmethod
    def chunks(self, file: File) -> Iterator[bytes]:
        """Yield a file's content, and raise if the file is no longer as it was listed."""


def changed_error(location: object) -> TransientError:
    """Return the error for files that someone wrote to in the middle of a read."""
    return TransientError(f"{location} changed while it was being read. Run again.")
