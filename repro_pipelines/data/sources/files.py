"""Parquet and CSV files. Their version is the digest of their bytes."""

import glob
import json
import time
from dataclasses import asdict
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import polars as pl

from repro_pipelines.data.sources.csv_files import read_csv
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import Csv, FileSource
from repro_pipelines.store.objects import sha256_of_file
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import SourceVersion


def version(source: FileSource, root: Path) -> SourceVersion:
    files = {name: _digest(root / name) for name in _files(source, root)}
    digest = digest_of(list(files.values()))
    return SourceVersion(
        name=source.name,
        connector="file",
        location=source.location,
        version=digest,
        version_kind="content-digest",
        changed_in=digest,
        changed_at=datetime.fromtimestamp(
            max((root / name).stat().st_mtime for name in files), UTC
        ),
        files=files,
        options=None if source.csv == Csv() else json.loads(json.dumps(asdict(source.csv))),
    )


def scan(source: FileSource, root: Path, seen: SourceVersion) -> pl.LazyFrame:
    return _joined(source, [_scan_file(root / name, source.csv) for name in seen.files or ()])


def _digest(file: Path) -> str:
    """Sensors ask every few seconds.

    A file's times cannot show a write in the instant after the last one.
    """
    found = file.stat()
    if time.time() - found.st_ctime < 2:
        return sha256_of_file(file)
    return _remembered_digest(
        file, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    )


@lru_cache(maxsize=2**16)
def _remembered_digest(file: Path, *_: int) -> str:
    return sha256_of_file(file)


def _files(source: FileSource, root: Path) -> list[str]:
    pattern = str(Path(source.path).expanduser())
    if (root / pattern).is_dir():
        raise DataError(
            f"Source {source.name}: {source.path} is a folder. Name a file, or a glob "
            "such as *.csv."
        )
    names = (
        [pattern]
        if (root / pattern).exists()
        else glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
    )
    if files := sorted(name for name in names if (root / name).is_file()):
        return files
    raise DataError(f"Source {source.name} is missing: no file matches {root / pattern}.")


def _scan_file(file: Path, options: Csv) -> pl.LazyFrame:
    match file.suffix.lower():
        case ".parquet" | ".pq":
            return pl.scan_parquet(file, glob=False)
        case ".csv" | ".tsv" | ".txt":
            return read_csv(file, options).lazy()
    raise DataError(
        f"{file} must be a Parquet or CSV file, with a name that ends in .parquet, .csv or .tsv."
    )


def _joined(source: FileSource, parts: list[pl.LazyFrame]) -> pl.LazyFrame:
    """One table from several files.

    Numbers may widen, but never turn into text because one file has text.
    """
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
