"""Reading Parquet, CSV and JSON Lines files as one table."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from repro_pipelines.data.sources.formats.csv_settings import Csv
from repro_pipelines.data.sources.formats.file import File
from repro_pipelines.data.sources.formats.union import union_by_name
from repro_pipelines.errors import DataError

__all__ = ["Csv", "is_csv", "is_parquet", "scan"]

_PARQUET_MAGIC = b"PAR1"
_FORMATS = {
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".csv": "CSV",
    ".tsv": "CSV",
    ".txt": "CSV",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
    ".json": "JSON Lines",
}


def scan(source: str, files: Mapping[str, Path], csv: Csv) -> pl.LazyFrame:
    """Return the rows of a source's files, in the order of the files.

    Args:
        source: The source's name, for messages.
        files: Where each file is on this machine, by its path below the source's folder.
        csv: What the source declares about CSV.
    """
    # The readers are slow to import, and a run in which nothing changed needs none.
    from repro_pipelines.data.sources.formats import partitions

    ordered = [File(name, path) for name, path in files.items()]
    try:
        parts = _scan_each(ordered, csv)
        return union_by_name(parts, partitions.constants(parts))
    except DataError as error:
        raise DataError(f"Source {source}: {error}") from error


def is_csv(name: str) -> bool:
    """Tell whether a file's name says that it is CSV."""
    return _FORMATS.get(File(name, Path(name)).suffix) == "CSV"


def is_parquet(name: str) -> bool:
    """Tell whether a file's name says that it is Parquet."""
    return _FORMATS.get(File(name, Path(name)).suffix) == "Parquet"


def _scan_each(files: list[File], csv: Csv) -> dict[File, pl.LazyFrame]:
    """Return the rows of each file that is not empty, in order.

    Text has no types of its own, so all the files of a text format are typed together.
    """
    from repro_pipelines.data.sources.formats import csv_files, json_lines, parquet_files

    by_format: dict[str, list[File]] = {name: [] for name in _FORMATS.values()}
    for file in files:
        by_format[_format_of(file)].append(file)
    parts = {file: parquet_files.scan(file) for file in by_format["Parquet"]}
    parts |= csv_files.scan(by_format["CSV"], csv, are_adjacent=by_format["CSV"] == files)
    parts |= json_lines.scan(by_format["JSON Lines"])
    if not parts:
        raise DataError("expected a header or a row, but its files are empty.")
    return {file: parts[file] for file in files if file in parts}


def _format_of(file: File) -> str:
    """Return the format that a file's name states. Hive gives its Parquet files no suffix."""
    if file.suffix in _FORMATS:
        return _FORMATS[file.suffix]
    if file.starts_with(_PARQUET_MAGIC):
        return "Parquet"
    raise DataError(
        f"{file} must be a Parquet or CSV file, or JSON Lines, with a name that ends in .parquet, "
        ".csv, .tsv or .jsonl. After that, a text file's name may have .gz, .zst or .bz2."
    )
