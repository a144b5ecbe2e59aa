"""Folders of images, audio or documents, in which each file is a row."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from repro_pipelines.data import parallel
from repro_pipelines.data.sources import listing
from repro_pipelines.data.sources.built_in import PathSource
from repro_pipelines.data.sources.listing import File, Folder, Selection
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import Version
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import Snapshot

_SCHEMA = pl.Schema({"path": pl.String(), "size": pl.Int64(), "content": pl.Binary()})
_FILES_PER_BATCH = 16_384
_WINDOWS_FILES = frozenset({"thumbs.db", "desktop.ini"})


class FolderSource(PathSource):
    """A FolderSource has one row for each file: its `path`, `size` and `content`.

    Rows are in the order of their paths. Names that start with a dot are left out, and so are
    Thumbs.db and desktop.ini. The version is one digest of all the paths and contents.

    Args:
        name: The table's name in queries. Pipelines share a source by giving it the same name.
        path: A folder, a glob or one file. It may be an s3://, gs:// or az:// URL. A relative path
            starts at the project root.
        upstream: The key of your own Dagster asset that writes the files, such as "raw/photos".

    Example:
        >>> photos = FolderSource("photos", "warehouse/photos")
        >>> calls = FolderSource("calls", "s3://lake/calls/**/*.wav")
    """

    connector = "folder"
    checks_its_rows = True

    def version(self, root: Path) -> Version:
        selection = self._select(root)
        # Paths may be personal data, and a record can never be erased.
        return Version(
            digest=digest_of(listing.digests_of(selection, root)),
            changed_at=selection.modified,
        )

    def rows(self, root: Path, version: Version) -> pl.LazyFrame:
        selection = self._select(root)
        digests = listing.digests_of(selection, root)
        if digest_of(digests) != version.digest:
            raise listing.changed_error(f"Source {self.name}")
        return _scan(selection, digests)

    def _select(self, root: Path) -> Selection:
        """List the files that are the source's rows now."""
        selection = listing.select(self.location, root, _is_hidden)
        if not selection.files:
            raise DataError(
                f"Source {self.name} is missing: there is no file at {self.resolved(root)}."
            )
        return selection


def has_file_content(snapshot: Snapshot) -> bool:
    """Tell whether a snapshot's rows have the content of a folder's files, under its own name."""
    reads_a_folder = any(source.connector == FolderSource.connector for source in snapshot.sources)
    return reads_a_folder and any(column.name == "content" for column in snapshot.columns)


def _is_hidden(name: str) -> bool:
    """Tell whether a name is one that systems and tools leave among people's files."""
    return name.startswith(".") or name.lower() in _WINDOWS_FILES


def _scan(selection: Selection, digests: Mapping[str, str]) -> pl.LazyFrame:
    """Return the files as rows. A file is read only if the query needs its content."""

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        names = columns or _SCHEMA.names()
        files = selection.files[:limit]
        if predicate is not None and "content" not in predicate.meta.root_names():
            wanted = set(_paths_and_sizes(files).filter(predicate)["path"])
            files = [file for file in files if file.path in wanted]
        if "content" not in names:
            parts: Iterator[pl.DataFrame] = iter([_paths_and_sizes(files)])
        else:
            parts = (
                _with_content(selection.folder, batch, digests)
                for batch in listing.in_batches(files, _FILES_PER_BATCH)
            )
        for rows in parts:
            matching = rows if predicate is None else rows.filter(predicate)
            yield matching.select(names)

    return register_io_source(batches, schema=_SCHEMA)


def _paths_and_sizes(files: Sequence[File]) -> pl.DataFrame:
    columns = {"path": [file.path for file in files], "size": [file.size for file in files]}
    return pl.DataFrame(columns, schema={name: _SCHEMA[name] for name in columns})


def _with_content(
    folder: Folder, files: Sequence[File], digests: Mapping[str, str]
) -> pl.DataFrame:
    """Return the rows of some files, each of which must have the digest that it was listed with."""

    def read(file: File) -> bytes:
        content = b"".join(folder.chunks(file))
        if sha256(content) != digests[file.path]:
            raise listing.changed_error(folder.at(file.path))
        return content

    is_remote = folder.overlap > 1
    contents = parallel.each(read, files, folder.overlap) if is_remote else list(map(read, files))
    return _paths_and_sizes(files).with_columns(pl.Series("content", contents, pl.Binary))
