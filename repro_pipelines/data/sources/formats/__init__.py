"""Reading files as one table."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from repro_pipelines.data.sources.formats.csv_files import read_csv
from repro_pipelines.data.sources.formats.csv_settings import Csv
from repro_pipelines.errors import DataError

__all__ = ["Csv", "scan"]


def scan(source: str, files: Mapping[str, Path], csv: Csv) -> pl.LazyFrame:
    """Return the rows of a source's files, in the order of the files.

    Args:
        source: The source's name, for messages.
        files: Where each file is on this machine, by its path below the source's folder.
        csv: What the source declares about CSV.
    """
    return _joined(source, [_scan_file(file, csv) for file in files.values()])


def _scan_file(file: Path, options: Csv) -> pl.LazyFrame:
    match file.suffix.lower():
        case ".parquet" | ".pq":
            return pl.scan_parquet(file, glob=False)
        case ".csv" | ".tsv" | ".txt":
            return read_csv(file, options).lazy()
    raise DataError(
        f"{file} must be a Parquet or CSV file, with a name that ends in .parquet, .csv or .tsv."
    )


def _joined(source: str, parts: list[pl.LazyFrame]) -> pl.LazyFrame:
    """One table from several files.

    Numbers may widen, but never turn into text because one file has text.
    """
    schemas = [part.collect_schema() for part in parts]
    for name in {name for schema in schemas for name in schema}:
        found = [schema.get(name) for schema in schemas]
        known = {dtype for dtype in found if dtype is not None and dtype != pl.Null}
        if None in found or (len(known) > 1 and not all(dtype.is_numeric() for dtype in known)):
            raise DataError(
                f"Source {source}: its files disagree on column {name!r}, which is "
                f"{' or '.join(sorted({str(dtype or 'missing') for dtype in found}))}."
            )
    return pl.concat(parts, how="diagonal_relaxed")
