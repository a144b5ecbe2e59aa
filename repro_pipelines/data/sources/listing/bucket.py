"""Folders in an object store, each of which is a prefix of keys."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Self

from obstore.exceptions import BaseError, PermissionDeniedError
from obstore.store import ObjectStore

from repro_pipelines.data.sources.listing.folders import (
    CHUNK_BYTES,
    File,
    Folder,
    Listing,
    changed_error,
)
from repro_pipelines.data.sources.listing.patterns import Pattern
from repro_pipelines.errors import DataError, TransientError, listed, summary
from repro_pipelines.store import buckets

if TYPE_CHECKING:
    from obstore import ObjectMeta


@dataclass(frozen=True)
class BucketFolder(Folder):
    """The objects under a prefix. Keys are taken as they are written, with no percent-decoding."""

    overlap = buckets.REQUESTS_AT_ONCE

    bucket_url: str
    objects: ObjectStore
    prefix: str = ""

    @classmethod
    def top(cls, bucket_url: str, root: Path) -> Self:
        """Return a whole bucket, reached with the variables of the project at `root`."""
        if not buckets.is_object_store(bucket_url):
            raise DataError(
                f"Expected a path, or a URL that starts with {listed(buckets.USUAL_SCHEMES)}; "
                f"found {bucket_url}."
            )
        return cls(
            bucket_url, buckets.connect(bucket_url, buckets.storage_options(bucket_url, root))
        )

    def __str__(self) -> str:
        return f"{self.bucket_url}/{self.prefix}".removesuffix("/")

    def at(self, path: str) -> Self:
        return replace(self, prefix=self._key(path))

    @property
    def parent(self) -> Self:
        return replace(self, prefix=posixpath.dirname(self.prefix))

    @property
    def name(self) -> str:
        return posixpath.basename(self.prefix)

    def exists(self) -> bool:
        with self._explained():
            return bool(next(iter(self.objects.list(self.prefix or None, chunk_size=1)), None))

    def file(self, path: str) -> File | None:
        # A policy that allows only `visits/*` denies the key `visits`, though there is no such key.
        with self._explained(), suppress(PermissionDeniedError):
            file = self._head(path)
            if file and (file.size or not self.at(path).exists()):
                return file
        return None

    def search(self, pattern: Pattern) -> Listing:
        with self._explained():
            if pattern.is_shallow:
                children = self.objects.list_with_delimiter(self.prefix or None)
                objects = children["objects"]
                folders = set(map(self._path, children["common_prefixes"]))
            else:
                objects = self.objects.list(self.prefix or None).collect()
                folders = set()
        files = [_as_file(self._path(meta["path"]), meta) for meta in objects]
        for parent in {posixpath.dirname(file.path) for file in files} - {""}:
            folders.update([parent, *map(str, PurePosixPath(parent).parents[:-1])])
        matching = [file for file in files if file.path and pattern.matches(file.path)]
        return Listing([file for file in matching if not self._is_marker(file, folders)], folders)

    def _is_marker(self, file: File, folders: set[str]) -> bool:
        """Tell whether a listed object only stands for a folder.

        Tools write an empty object for one, as `name` or as `name/`. obstore lists both as `name`.
        """
        if file.size:
            return False
        with self._explained():
            return file.path in folders or self._head(file.path) is None

    def _head(self, path: str) -> File | None:
        try:
            return _as_file(path, self.objects.head(self._key(path)))
        except FileNotFoundError:
            return None

    def chunks(self, file: File) -> Iterator[bytes]:
        with self._explained():
            try:
                response = self.objects.get(self._key(file.path))
            except FileNotFoundError:
                raise changed_error(self.at(file.path)) from None
            if _as_file(file.path, response.meta).stamp != file.stamp:
                raise changed_error(self.at(file.path))
            for chunk in response.stream(CHUNK_BYTES):
                yield bytes(chunk)

    def _key(self, path: str) -> str:
        return f"{self.prefix}/{path}".strip("/")

    def _path(self, key: str) -> str:
        return key.removeprefix(self.prefix).removeprefix("/")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn obstore's errors into ours."""
        try:
            yield
        except (BaseError, OSError) as error:
            if cause := buckets.lasting_cause(error):
                raise DataError(f"Cannot read {self}: {cause}") from None
            raise TransientError(f"Cannot read {self}: {summary(error)}") from error


def _as_file(path: str, meta: "ObjectMeta") -> File:
    # Azure quotes an ETag in a header, and not in a listing.
    etag = (meta["e_tag"] or "").strip('"')
    modified = meta["last_modified"].timestamp()
    return File(path, meta["size"], modified, f"{meta['size']} {etag}", is_settled=bool(etag))
