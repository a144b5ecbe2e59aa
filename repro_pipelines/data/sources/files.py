"""Files that hold rows, on disk or in an object store."""

import hashlib
import json
import posixpath
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import polars as pl
from polars.io.plugins import register_io_source

from repro_pipelines.data import parallel
from repro_pipelines.data.sources import formats, listing
from repro_pipelines.data.sources.built_in import PathSource
from repro_pipelines.data.sources.formats import Csv
from repro_pipelines.data.sources.listing import DiskFolder, File, Selection
from repro_pipelines.data.sources.listing.patterns import Pattern
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import Changes, Version
from repro_pipelines.pipeline.checks import require
from repro_pipelines.store.records.base import digest_of


@dataclass(frozen=True)
class FileSource(PathSource):
    """A FileSource reads files such as Parquet or CSV as one table. Its version is their SHA-256.

    Args:
        name: The table's name in queries. Pipelines share a source by giving it the same name.
        path: A file, a glob, or a folder as Spark and Hive write it. It may be an s3://, gs:// or
            az:// URL. A relative path starts at the project root.
        upstream: The key of your own Dagster asset that writes the files, such as "marts/orders".
        csv: How to read a CSV file that can be read in more than one way.

    Example:
        >>> prices = FileSource("prices", "exports/prices-*.csv", csv=Csv(decimal=","))
        >>> visits = FileSource("visits", "s3://lake/visits")
    """

    connector = "file"

    csv: Csv = field(default_factory=Csv, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            isinstance(self.csv, Csv), f"Source {self.name}: csv must be a Csv; found {self.csv!r}."
        )

    @property
    def options(self) -> dict[str, Any] | None:
        return None if self.csv == Csv() else json.loads(json.dumps(asdict(self.csv)))

    @classmethod
    def from_record(cls, name: str, location: str, options: Mapping[str, Any]) -> Self:
        return cls(name, location, csv=Csv(**options))

    def version(self, root: Path) -> Version:
        selection = self._select(root)
        digests = listing.digests_of(selection, root)
        return Version(
            digest=_digest_of_files(digests),
            changed_at=selection.modified,
            details={"files": {selection.prefix + path: digests[path] for path in digests}},
        )

    def rows(self, root: Path, version: Version) -> pl.LazyFrame:
        selection = self._select(root)
        digests = listing.digests_of(selection, root)
        if _digest_of_files(digests) != version.digest:
            raise listing.changed_error(f"Source {self.name}")
        if isinstance(selection.folder, DiskFolder):
            return self._scan_in_place(selection, selection.folder, digests, root)
        return self._scan_copies(selection, digests)

    def changes(self, root: Path, earlier: Version, later: Version) -> Changes | None:
        earlier_contents = Counter(_contents(earlier.details["files"]))
        later_contents = Counter(_contents(later.details["files"]))
        # A file with other bytes may have gained a line, or have been saved again.
        return Changes(only_added=True) if earlier_contents <= later_contents else None

    def _select(self, root: Path) -> Selection:
        """List the files that hold the source's rows now."""
        selection = listing.select(self.location, root, is_hidden_from_spark)
        if selection.kind != "file":
            listing.require_no_table(self.name, selection)
        if selection.kind == "glob":
            _require_no_matching_folder(self.name, selection)
        if selection.kind == "folder":  # Hive leaves an empty file for a task without rows.
            selection = replace(selection, files=[file for file in selection.files if file.size])
        if not selection.files:
            raise DataError(
                f"Source {self.name} is missing: no file matches {self.resolved(root)}."
            )
        return selection

    def _scan_in_place(
        self, selection: Selection, folder: DiskFolder, digests: Mapping[str, str], root: Path
    ) -> pl.LazyFrame:
        """Return the rows of files on disk, followed by an error if one was written meanwhile."""

        def require_untouched() -> None:
            # Digests alone would miss an export that was half rewritten, with the same bytes.
            for file in selection.files:
                present = folder.file(file.path)
                if present is None or present.stamp != file.stamp:
                    raise listing.changed_error(folder.at(file.path))
            if listing.digests_of(selection, root) != digests:
                raise listing.changed_error(f"Source {self.name}")

        paths = {path: folder.path / path for path in digests}
        return _followed_by(formats.scan(self.name, paths, self.csv), require_untouched)

    def _scan_copies(self, selection: Selection, digests: Mapping[str, str]) -> pl.LazyFrame:
        """Return the rows of objects, from copies that are deleted when the frame is."""
        scratch = _Scratch()

        def download(file: File) -> Path:
            copy = Path(tempfile.mkdtemp(dir=scratch.path), posixpath.basename(file.path))
            hasher = hashlib.sha256()
            with copy.open("wb") as stream:
                for chunk in selection.folder.chunks(file):
                    hasher.update(chunk)
                    stream.write(chunk)
            if hasher.hexdigest() != digests[file.path]:
                raise listing.changed_error(selection.folder.at(file.path))
            return copy

        copies = parallel.each(download, selection.files, selection.folder.overlap)
        rows = formats.scan(self.name, dict(zip(digests, copies, strict=True)), self.csv)
        # The plan holds this function, which in turn keeps the copies.
        return _followed_by(rows, lambda: scratch)


class _Scratch:
    """A temporary folder that is deleted with the last reference to it, or at exit."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="repro-")
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def is_hidden_from_spark(name: str) -> bool:
    """Tell whether Spark passes over a name, as it does `_SUCCESS`, `_temporary` and `.x.crc`."""
    is_bookkeeping = name.startswith("_") and "=" not in name
    return is_bookkeeping or name.startswith(".") or name.endswith("._COPYING_")


def _require_no_matching_folder(source: str, selection: Selection) -> None:
    """Refuse to pass over a folder such as Spark's `feb.parquet/`, which `*.parquet` matches."""
    parts = tuple(selection.glob.split("/"))
    if "." not in parts[-1]:
        return
    pattern = Pattern(parts, is_hidden_from_spark)
    for folder in sorted(filter(pattern.matches, selection.folders)):
        if not any(file.path.startswith(f"{folder}/") for file in selection.files):
            raise DataError(
                f"Source {source}: its glob matches the folder {selection.prefix}{folder}, but "
                f"none of the files in it. To read those too, write **/{parts[-1]}."
            )


def _contents(digests: Mapping[str, str]) -> list[str]:
    """Return a digest of what decides each file's rows: its bytes, and any Hive partition."""
    contents = []
    for path, digest in digests.items():
        partition = [folder for folder in path.split("/")[:-1] if "=" in folder]
        contents.append(digest_of(partition, digest) if partition else digest)
    return contents


def _digest_of_files(digests: Mapping[str, str]) -> str:
    return digest_of(_contents(digests))


def _followed_by(rows: pl.LazyFrame, after_reading: Callable[[], object]) -> pl.LazyFrame:
    """Return the same rows as a frame that calls a function each time it has been read."""

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = rows if limit is None else rows.head(limit)
        if predicate is not None:
            wanted = wanted.filter(predicate)
        if columns:  # By position, since a name might read as a pattern.
            wanted = wanted.select(pl.nth([names.index(column) for column in columns]))
        # The last batch is held back, as a reader that has enough rows asks for no more.
        held = None
        for batch in wanted.collect_batches():
            if held is not None:
                yield held
            held = batch
        after_reading()
        if held is not None:
            yield held

    schema = rows.collect_schema()
    names = schema.names()
    return register_io_source(batches, schema=schema)
