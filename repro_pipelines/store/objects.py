"""The store as paths and bytes, on disk or in an object store."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, ObjectStore

from repro_pipelines.errors import (
    IntegrityError,
    NotFoundError,
    SetupError,
    TransientError,
    summary,
)
from repro_pipelines.store import buckets, layout

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def sha256(data: bytes | memoryview) -> str:
    """Return the SHA-256 of some bytes, in hex."""
    return hashlib.sha256(data).hexdigest()


def sha256_of_file(file: Path) -> str:
    """Return the SHA-256 of a file, in hex."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class MissingObjectError(IntegrityError):
    """The store has no object at a path."""


class StoreAccessError(SetupError):
    """The object store refuses the credentials or has no such bucket, so a retry will not help."""


class Store:
    """Objects by path. Each write is atomic, and only a write creates the store's folder.

    Attributes:
        location: The store's folder, or its URL.
        project: Where the relative paths of sources start, for snapshots that only refer to them.
        storage_options: What deltalake needs to reach the store's tables.
        overlap: How many requests are worth having under way at once.
    """

    def __init__(self, location: Path | str, project: Path | None = None) -> None:
        is_remote = "://" in str(location)
        self.location = str(location).rstrip("/") if is_remote else Path(location)
        self.project = project or Path.cwd()
        self.storage_options = buckets.storage_options(location, self.project)
        self.overlap = buckets.REQUESTS_AT_ONCE if is_remote else 1
        if isinstance(self.location, str):
            self._objects = buckets.connect(self.location, self.storage_options)

    @cached_property
    def _objects(self) -> ObjectStore:
        """The client of a store on disk, which cannot be made before the folder is there."""
        return LocalStore(self.location, mkdir=True, automatic_cleanup=True)

    @property
    def _has_no_folder(self) -> bool:
        return isinstance(self.location, Path) and not self.location.is_dir()

    def require_present(self) -> None:
        """Refuse a location that nothing was ever stored at, as with a typo or a missing mount."""
        if layout.TOP_FOLDERS.isdisjoint(self.children("")):
            raise NotFoundError(
                f"There is no store at {self.location}. Check REPRO_STORE, and that its disk is "
                "mounted. A new store is made by the first `repro run`."
            )

    def url(self, path: str) -> str:
        """Return a path of the store as other programs take it."""
        return f"{self.location}/{path}"

    def contains(self, path: Path) -> bool:
        """Tell whether a path on this machine is inside the store."""
        if not isinstance(self.location, Path):
            return False
        return path.resolve().is_relative_to(self.location.resolve())

    def require_outside(self, target: Path | str) -> None:
        """Refuse to let a command write into the store at a path that a person chose."""
        if "://" in str(target):
            is_inside = f"{target}/".startswith(self.url(""))
        else:
            is_inside = self.contains(Path(target))
        if is_inside:
            raise SetupError(f"{target} is inside the store. Write it somewhere else.")

    def each(
        self, work: Callable[[_Item], _Result], items: Iterable[_Item], at_least: int = 1
    ) -> list[_Result]:
        """Do some work that makes requests for each item, on `at_least` so many threads.

        Over a network there are more threads, so that the waits overlap.
        """
        threads = max(self.overlap, at_least)
        if threads == 1:
            return [work(item) for item in items]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, items))

    def get(self, path: str) -> bytes:
        """Return an object's content."""
        with self._explained("read", path):
            # For a small file, obstore's trips through its threads take five times as long.
            if isinstance(self.location, Path) and ".." not in path.split("/"):
                return Path(f"{self.location}/{path}").read_bytes()
            return self._reader().get(path).bytes().to_bytes()

    def get_if_present(self, path: str) -> bytes | None:
        """Return an object's content, or None if there is no such object."""
        try:
            return self.get(path)
        except MissingObjectError:
            return None

    def stream(self, path: str) -> Iterator[bytes]:
        """Yield an object's content in chunks."""
        with self._explained("read", path):
            for chunk in self._reader().get(path).stream():
                yield bytes(chunk)

    def exists(self, path: str) -> bool:
        """Tell whether there is an object at a path."""
        with self._explained("read", path), suppress(FileNotFoundError):
            self._reader().head(path)
            return True
        return False

    def paths(self, folder: str) -> list[str]:
        """Return the path of every object under a folder, sorted."""
        if not isinstance(self.location, Path):
            return sorted(self.sizes(folder))
        # On disk, obstore's listing hides broken links, and every name that ends as its drafts do.
        paths: set[str] = set()
        start = len(str(self.location)) + 1
        for parent, folders, files in os.walk(self.location / folder):
            links = [name for name in folders if Path(parent, name).is_symlink()]
            paths.update(f"{parent[start:]}/{name}".lstrip("/") for name in files + links)
        return sorted(path for path in paths if layout.draft_target(path) not in paths)

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size of every object under a folder, by its path."""
        if self._has_no_folder:
            return {}
        with self._explained("list", folder):
            listing = self._objects.list(folder or None).collect()
        return {item["path"]: item["size"] for item in listing}

    def children(self, folder: str) -> list[str]:
        """Return the names of the objects and folders directly in a folder, sorted."""
        if self._has_no_folder:
            return []
        with self._explained("list", folder):
            listing = self._objects.list_with_delimiter(folder or None)
        paths = [*listing["common_prefixes"], *(item["path"] for item in listing["objects"])]
        return sorted(path.rpartition("/")[2] for path in paths)

    def put(self, path: str, content: bytes | Path) -> None:
        """Write an object, in place of any that is there."""
        with self._explained("write", path):
            self._objects.put(path, content)

    def create(self, path: str, content: bytes) -> bool:
        """Write an object if there is none. False means that another writer was first."""
        with self._explained("write", path), suppress(AlreadyExistsError):
            self._objects.put(path, content, mode="create")
            return True
        return False

    def delete(self, path: str) -> None:
        """Delete an object, if it is there."""
        with self._explained("delete", path), suppress(FileNotFoundError):
            self._reader().delete(path)

    def _reader(self) -> ObjectStore:
        """Return the client for a request that must not create the store's folder."""
        if self._has_no_folder:
            raise FileNotFoundError(self.location)
        return self._objects

    @contextmanager
    def _explained(self, action: str, path: str) -> Iterator[None]:
        """Turn the errors of obstore and of the file system into ours."""
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            if isinstance(self.location, str) and (cause := buckets.lasting_cause(error)):
                raise StoreAccessError(f"Cannot {action} {self.url(path)}: {cause}") from None
            is_missing = isinstance(
                error, FileNotFoundError | IsADirectoryError | NotADirectoryError
            )
            if action == "read" and is_missing:
                message = f"{path} is missing from the store. Restore it from a backup."
                raise MissingObjectError(message) from None
            raise TransientError(f"Cannot {action} {self.url(path)}: {summary(error)}") from error
