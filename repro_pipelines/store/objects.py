"""The store as paths and bytes, and the numbered sequences that concurrent writers agree on."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, ObjectStore, S3Store

from repro_pipelines.errors import IntegrityError, TransientError, summary

_DRAFT = re.compile(r"(.+)#\d+")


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
        return isinstance(self.location, Path) and path.resolve().is_relative_to(self.location.resolve())

    def get(self, path: str) -> bytes:
        with self._explained("read", path):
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
        return sorted(path for path in paths if not (draft := _DRAFT.fullmatch(path)) or draft[1] not in paths)

    def sizes(self, folder: str) -> dict[str, int]:
        with self._explained("list", folder):
            return {item["path"]: item["size"] for item in self._objects.list(folder or None).collect()}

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
            if action == "read" and isinstance(error, FileNotFoundError):
                raise IntegrityError(f"{path} is missing from the store. Restore it from a backup.") from None
            raise TransientError(f"Cannot {action} {self.url(path)}: {summary(error)}") from error


def numbered(folder: str, number: int) -> str:
    return f"{folder}/{number:08d}.json"


def numbers(store: Store, folder: str) -> list[int]:
    """The numbers taken in a sequence, in order. A writer takes the next one with `Store.create`."""
    stems = (name.removesuffix(".json") for name in store.children(folder))
    return [int(stem) for stem in stems if stem.isascii() and stem.isdigit()]
