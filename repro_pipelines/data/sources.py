"""Each kind of source: what version it is at, and its rows at that version."""

import glob
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError
from polars.io.plugins import register_io_source

from repro_pipelines.data.csv_files import read_csv
from repro_pipelines.errors import DataError, summary
from repro_pipelines.pipeline import Csv, DeltaSource, FileSource, Source
from repro_pipelines.store.objects import sha256_of_file
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import SourceVersion

READ_ERRORS = (DeltaError, OSError, pl.exceptions.PolarsError)


def version(source: Source, root: Path) -> SourceVersion:
    """The source's state now. This reads no rows of a Delta table."""
    location = str(source.path)
    if isinstance(source, FileSource):
        files = {name: sha256_of_file(root / name) for name in _files(source, root)}
        return SourceVersion(
            name=source.name,
            connector="file",
            location=location,
            version=digest_of(list(files.values())),
            version_kind="content-digest",
            files=files,
            options=None if source.csv == Csv() else json.loads(json.dumps(asdict(source.csv))),
        )
    table = _delta_table(source, root)
    return SourceVersion(
        name=source.name,
        connector="delta",
        location=location,
        version=str(table.version()),
        version_kind="delta-version",
        table_id=table.metadata().id,
    )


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
        raise DataError(f"Source {source.name} was replaced while it was being read. Run again.")


def read_path(path: Path) -> pl.DataFrame:
    """The rows of a Delta table or a file."""
    source: Source = FileSource("input", path)
    if (path / "_delta_log").is_dir():
        source = DeltaSource("input", path)
    try:
        return scan(source, Path.cwd(), version(source, Path.cwd())).collect()
    except READ_ERRORS as error:
        raise DataError(f"{path} does not read: {summary(error)}") from error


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
