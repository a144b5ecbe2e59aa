"""The columns that Hive and Spark keep in folder names, as in country=de/part-0.parquet."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from urllib.parse import unquote

import polars as pl

from repro_pipelines.data.sources.formats import parsers
from repro_pipelines.data.sources.formats.file import File
from repro_pipelines.errors import DataError, listed

_NULL = "__HIVE_DEFAULT_PARTITION__"


def constants(parts: Mapping[File, pl.LazyFrame]) -> dict[File, list[pl.Series]]:
    """Return, for each file, the value of each partition column that is not inside it."""
    partitions = {file: _partition_of(file) for file in parts}
    first = next(iter(partitions))
    for file, partition in partitions.items():
        if partition.keys() != partitions[first].keys():
            raise DataError(
                f"its files need the same partition columns, but {first} has "
                f"{listed(partitions[first])} and {file} has {listed(partition)}. Move one of "
                "them, or use a glob that leaves it out."
            )

    by_file: dict[File, list[pl.Series]] = {file: [] for file in parts}
    for name in partitions[first]:
        texts = pl.Series([partition[name] for partition in partitions.values()], dtype=pl.String)
        values = _typed(texts).alias(name)
        for position, (file, rows) in enumerate(parts.items()):
            if name in rows.collect_schema():
                _require_agreement(file, rows, name, texts[position])
            else:
                by_file[file].append(values.slice(position, 1))
    return by_file


def _partition_of(file: File) -> dict[str, str | None]:
    """Return the text of each name=value folder that a file is in."""
    partition: dict[str, str | None] = {}
    for folder in PurePosixPath(file.name).parent.parts:
        escaped_name, equals, escaped_value = folder.partition("=")
        if not (escaped_name and equals):
            continue
        try:
            name = unquote(escaped_name, errors="strict")
            value = unquote(escaped_value, errors="strict")
        except UnicodeDecodeError:
            raise DataError(f"the escapes in {file} are not UTF-8. Rename {folder}.") from None
        if name in partition:
            raise DataError(f"{file} is in two folders for the column {name!r}. Rename one.")
        partition[name] = None if value == _NULL else value
    return partition


def _typed(texts: pl.Series) -> pl.Series:
    """Return a partition column as numbers, dates or timestamps, if that loses nothing."""
    values = texts.drop_nulls()
    if values.is_empty():
        return pl.Series(texts.name, dtype=pl.Null).clear(len(texts))
    is_like_a_version = values.str.contains(r"^\d+\.\d+0$").any()  # 1.10 is not 1.1.
    for parser in parsers.for_partitions():
        if not is_like_a_version and parser.reads(values):
            typed = parser.convert(texts)
            return typed if typed.n_unique() == texts.n_unique() else texts
    return texts


def _require_agreement(file: File, rows: pl.LazyFrame, name: str, text: str | None) -> None:
    """Refuse a file whose own copy of a partition column differs from its folder's name."""
    position = rows.collect_schema().names().index(name)
    distinct = rows.select(value=pl.nth(position).unique())
    inside = distinct.collect(engine="streaming").to_series()
    agrees = _is_named_by(inside, text)
    if not agrees.all():
        raise DataError(
            f"{file} has the column {name!r} both in its path and inside it, where it holds "
            f"{inside.filter(~agrees).sort()[0]!r}. Make the two agree, or rename one."
        )


def _is_named_by(values: pl.Series, text: str | None) -> pl.Series:
    """Return which values a folder's text stands for. Writers spell one value in many ways."""
    spellings = values.cast(pl.String).fill_null("")
    if text is None:  # Spark puts empty text in the folder of nulls.
        return spellings == ""
    if values.dtype == pl.Boolean:
        return spellings == text.lower()
    if values.dtype.is_numeric():
        return values.eq_missing(pl.Series([text]).cast(values.dtype, strict=False)) & (
            spellings != ""
        )
    moment = _typed(pl.Series([text]))
    if values.dtype.is_temporal() and moment.dtype.is_temporal():
        return values.cast(moment.dtype, strict=False).eq_missing(moment)
    return spellings == text
