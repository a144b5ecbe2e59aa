"""Each kind of source: what version it is at, and its rows at that version."""

import glob
import json
import time
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError
from polars.io.plugins import register_io_source

from repro_pipelines.data import delta_commits
from repro_pipelines.data.csv_files import read_csv
from repro_pipelines.errors import DataError, TransientError, summary
from repro_pipelines.pipeline import Csv, DeltaSource, FileSource, Source
from repro_pipelines.store.objects import sha256_of_file
from repro_pipelines.store.records.base import digest_of, short
from repro_pipelines.store.records.data import SourceVersion

READ_ERRORS = (DeltaError, OSError, pl.exceptions.PolarsError)


def version(source: Source, root: Path) -> SourceVersion:
    """The source's state now. This reads no rows of a Delta table."""
    location = str(source.path)
    if isinstance(source, FileSource):
        files = {name: _digest(root / name) for name in _files(source, root)}
        digest = digest_of(list(files.values()))
        return SourceVersion(
            name=source.name,
            connector="file",
            location=location,
            version=digest,
            changed_in=digest,
            changed_at=datetime.fromtimestamp(max((root / name).stat().st_mtime for name in files), UTC),
            version_kind="content-digest",
            files=files,
            options=None if source.csv == Csv() else json.loads(json.dumps(asdict(source.csv))),
        )
    table = _delta_table(source, root)
    change = delta_commits.last_change(table)
    return SourceVersion(
        changed_in=str(change.version),
        changed_at=change.at,
        name=source.name,
        connector="delta",
        location=location,
        version=str(table.version()),
        version_kind="delta-version",
        table_id=table.metadata().id,
    )


def declared(seen: SourceVersion) -> Source:
    """The source that this version is of, for when its pipeline is not at hand."""
    if seen.connector == "file":
        return FileSource(seen.name, seen.location, csv=Csv(**seen.options or {}))
    return DeltaSource(seen.name, seen.location)


def rows_at(seen: SourceVersion, root: Path, condition: pl.Expr) -> pl.DataFrame:
    """The rows that met the condition at a version from the past, if the source can still show it."""
    source = declared(seen)
    now = version(source, root)
    if now.state != seen.state and (seen.connector != "delta" or now.place != seen.place):
        raise DataError(f"{seen.name} has been replaced since version {short(seen.version)}.")
    try:
        return scan(source, root, now if now.state == seen.state else seen).filter(condition).collect()
    except READ_ERRORS as error:
        raise DataError(f"Version {short(seen.version)} of {seen.name} does not read: {summary(error)}") from error


def was_rewritten(then: SourceVersion, now: SourceVersion, root: Path) -> bool:
    """Whether rows may have changed or gone between two versions, rather than only been added."""
    if then.place != now.place or then.files is not None:
        return then.place != now.place or not set((then.files or {}).values()) <= set((now.files or {}).values())
    table = _delta_table(declared(now), root)
    return delta_commits.removes_rows(table, range(int(then.version) + 1, int(now.version) + 1))


def scan(source: Source, root: Path, seen: SourceVersion) -> pl.LazyFrame:
    """The rows at the version that was seen. Call `confirm` once they have been read."""
    try:
        if isinstance(source, FileSource):
            parts = [_scan_file(root / name, source.csv) for name in seen.files or ()]
            return _joined(source, parts)
        return _scan_delta(_delta_table(source, root, int(seen.version)))
    except READ_ERRORS as error:
        raise DataError(f"Source {source.name} at {source.path} does not read: {summary(error)}") from error


def confirm(source: Source, root: Path, seen: SourceVersion) -> None:
    """Files have no history, and a table can be recreated: rows read meanwhile would be misattributed."""
    now = version(source, root)
    if (now.table_id, now.files) != (seen.table_id, seen.files):
        raise TransientError(f"Source {source.name} was replaced while it was being read. Run again.")


def read_path(path: Path) -> pl.DataFrame:
    """The rows of a Delta table or a file."""
    source: Source = FileSource("input", path)
    if (path / "_delta_log").is_dir():
        source = DeltaSource("input", path)
    try:
        return scan(source, Path.cwd(), version(source, Path.cwd())).collect()
    except READ_ERRORS as error:
        raise DataError(f"{path} does not read: {summary(error)}") from error


def _digest(file: Path) -> str:
    """Sensors ask every few seconds. A file's times cannot show a write in the instant after the last one."""
    found = file.stat()
    if time.time() - found.st_ctime < 2:
        return sha256_of_file(file)
    return _remembered_digest(file, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


@lru_cache(maxsize=2**16)
def _remembered_digest(file: Path, *_: int) -> str:
    return sha256_of_file(file)


def _files(source: FileSource, root: Path) -> list[str]:
    pattern = str(Path(source.path).expanduser())
    if (root / pattern).is_dir():
        raise DataError(f"Source {source.name}: {source.path} is a folder. Name a file, or a glob such as *.csv.")
    names = [pattern] if (root / pattern).exists() else glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
    if files := sorted(name for name in names if (root / name).is_file()):
        return files
    raise DataError(f"Source {source.name} is missing: no file matches {root / pattern}.")


def _scan_file(file: Path, options: Csv) -> pl.LazyFrame:
    match file.suffix.lower():
        case ".parquet" | ".pq":
            return pl.scan_parquet(file, glob=False)
        case ".csv" | ".tsv" | ".txt":
            return read_csv(file, options).lazy()
    raise DataError(f"{file} must be a Parquet or CSV file, with a name that ends in .parquet, .csv or .tsv.")


def _joined(source: FileSource, parts: list[pl.LazyFrame]) -> pl.LazyFrame:
    """One table from several files. Numbers may widen, but never turn into text because one file has text."""
    schemas = [part.collect_schema() for part in parts]
    for name in {name for schema in schemas for name in schema}:
        found = [schema.get(name) for schema in schemas]
        known = {dtype for dtype in found if dtype is not None and dtype != pl.Null}
        if None in found or (len(known) > 1 and not all(dtype.is_numeric() for dtype in known)):
            raise DataError(
                f"Source {source.name}: its files disagree on column {name!r}, which is "
                f"{' or '.join(sorted({str(dtype or 'missing') for dtype in found}))}."
            )
    return pl.concat(parts, how="diagonal_relaxed")


def _delta_table(source: Source, root: Path, version: int | None = None) -> DeltaTable:
    location = str(source.path) if "://" in str(source.path) else root / Path(source.path).expanduser()
    missing = DataError(f"Source {source.name} is missing: there is no Delta table at {location}.")
    if isinstance(location, Path) and not location.exists():
        raise missing
    try:
        return DeltaTable(location, version=version)
    except TableNotFoundError:
        raise missing from None
    except READ_ERRORS as error:
        raise DataError(f"Source {source.name} at {location} does not open: {summary(error)}") from error


def _scan_delta(table: DeltaTable) -> pl.LazyFrame:
    """Through deltalake's own engine: Polars' reader lacks column mapping and v2 checkpoints."""
    schema = pl.DataFrame(table.scan(predicate="false")).schema

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        rows = pl.DataFrame(table.scan(columns=columns or None))
        rows = rows if limit is None else rows.head(limit)
        yield rows if predicate is None else rows.filter(predicate)

    return register_io_source(batches, schema=schema)
