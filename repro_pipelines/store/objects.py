"""The store as paths and bytes, on disk or in S3."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, ObjectStore, S3Store

from repro_pipelines.errors import IntegrityError, SetupError, TransientError, summary

_DRAFT = re.compile(r"(.+)#\d+")
_REQUESTS_AT_ONCE = 32

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def sha256_of_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class Store:
    """Each write is atomic: a reader sees all of an object or none of it."""

    def __init__(self, location: Path | str, project: Path | None = None) -> None:
        self.location = str(location).rstrip("/") if "://" in str(location) else Path(location)
        self.project = project or Path.cwd()
        """Where the relative paths of sources start, for snapshots that only refer to them."""
        self.overlap = 1 if isinstance(self.location, Path) else _REQUESTS_AT_ONCE
        """How many requests are worth having under way at once."""
        with self._explained("open", ""):
            self._objects: ObjectStore = (
                LocalStore(self.location, mkdir=True, automatic_cleanup=True)
                if isinstance(self.location, Path)
                else S3Store.from_url(self.location, retry_config={"max_retries": 4})
            )

    def url(self, path: str) -> str:
        """The path as other programs take it."""
        return f"{self.location}/{path}"

    def contains(self, path: Path) -> bool:
        return isinstance(self.location, Path) and path.resolve().is_relative_to(
            self.location.resolve()
        )

    def require_outside(self, target: Path | str) -> None:
        """For what a command writes at a person's choice."""
        if f"{target}/".startswith(self.url("")) or (
            "://" not in str(target) and self.contains(Path(target))
        ):
            raise SetupError(f"{target} is inside the store. Write it somewhere else.")

    def each(
        self, work: Callable[[_In], _Out], items: Iterable[_In], at_least: int = 1
    ) -> list[_Out]:
        """Work that makes requests, for each item. Over a network, the waits overlap."""
        if (threads := max(self.overlap, at_least)) == 1:
            return list(map(work, items))
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, items))

    def get(self, path: str) -> bytes:
        with self._explained("read", path):
            # For a small file, obstore's trips through its threads take five times as long as the read.
            if isinstance(self.location, Path) and ".." not in path.split("/"):
                return Path(f"{self.location}/{path}").read_bytes()
            return self._objects.get(path).bytes().to_bytes()

    def stream(self, path: str) -> Iterator[bytes]:
        with self._explained("read", path):
            yield from map(bytes, self._objects.get(path).stream())

    def exists(self, path: str) -> bool:
        with self._explained("read", path), suppress(FileNotFoundError):
            self._objects.head(path)
            return True
        return False

    def paths(self, folder: str) -> list[str]:
        """Every object under `folder`, sorted."""
        if not isinstance(self.location, Path):
            return sorted(self.sizes(folder))
        # On disk, obstore's own listing hides broken links, and every name that ends as its drafts do.
        paths, start = set[str](), len(str(self.location)) + 1
        for parent, folders, files in os.walk(self.location / folder):
            links = [name for name in folders if Path(parent, name).is_symlink()]
            paths.update(f"{parent[start:]}/{name}".lstrip("/") for name in files + links)
        return sorted(
            path for path in paths if not (draft := _DRAFT.fullmatch(path)) or draft[1] not in paths
        )

    def sizes(self, folder: str) -> dict[str, int]:
        with self._explained("list", folder):
            return {
                item["path"]: item["size"] for item in self._objects.list(folder or None).collect()
            }

    def children(self, folder: str) -> list[str]:
        """The names of the objects and folders directly in `folder`, sorted."""
        with self._explained("list", folder):
            found = self._objects.list_with_delimiter(folder)
        paths = [*found["common_prefixes"], *(item["path"] for item in found["objects"])]
        return sorted(path.rpartition("/")[2] for path in paths)

    def put(self, path: str, content: bytes | Path) -> None:
        with self._explained("write", path):
            self._objects.put(path, content)

    def create(self, path: str, content: bytes) -> bool:
        """Put if absent. False means that another writer was first."""
        with self._explained("write", path), suppress(AlreadyExistsError):
            self._objects.put(path, content, mode="create")
            return True
        return False

    def delete(self, path: str) -> None:
        with self._explained("delete", path), suppress(FileNotFoundError):
            self._objects.delete(path)

    @contextmanager
    def _explained(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            if action == "read" and isinstance(
                error, FileNotFoundError | IsADirectoryError | NotADirectoryError
            ):
                raise IntegrityError(
                    f"{path} is missing from the store. Restore it from a backup."
                ) from None
            raise TransientError(f"Cannot {action} {self.url(path)}: {summary(error)}") from error
