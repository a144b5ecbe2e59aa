"""Reading Parquet.

Polars reads a file unless it would misread it or panic on it. Arrow reads the rest, more slowly.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import parquet

from repro_pipelines.data import arrow
from repro_pipelines.data.sources.batches import lazy_frame
from repro_pipelines.data.sources.formats.file import File
from repro_pipelines.errors import DataError, listed, summary

_INTERVAL = np.dtype([("months", "<u4"), ("days", "<u4"), ("milliseconds", "<u4")])
_UNITS_PER_DAY = {
    "milliseconds": 86_400 * 10**3,
    "microseconds": 86_400 * 10**6,
    "nanoseconds": 86_400 * 10**9,
}
_MOST_MICROSECONDS = 2**63 // 1000 - 1
"""The furthest from 1970 that a count of nanoseconds reaches: to the years 1677 and 2262."""


def scan(file: File) -> pl.LazyFrame:
    """Return a file's rows."""
    try:
        return _scan(file)
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise DataError(f"{file} does not read as Parquet: {summary(error)}") from error


def _scan(file: File) -> pl.LazyFrame:
    try:
        with _ArrowReader(file).open() as opened:
            footer = opened.metadata
            schema = opened.schema_arrow
    except pa.ArrowNotImplementedError:  # Arrow lacks the 128-bit integers that Polars writes.
        return _scan_with_polars(file)
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    row_count = sum(group.num_rows for group in groups)
    leaves = list(footer.schema)
    _require_times_within_a_day(file, leaves, groups)

    intervals = [leaf.path for leaf in leaves if leaf.converted_type == "INTERVAL"]
    needs_arrow = (
        intervals or row_count != footer.num_rows or arrow.readable_schema(schema) != schema
    )
    int96 = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
    # Where Arrow wrote the file, Polars finds each timestamp's unit and zone in the footer.
    states_units = b"ARROW:schema" in (footer.metadata or {})
    unit = _int96_unit(file, int96) if int96 and (needs_arrow or not states_units) else "ns"
    if needs_arrow or unit != "ns":
        rows = _scan_with_arrow(_ArrowReader(file, unit), intervals)
    else:
        rows = _scan_with_polars(file)
    return _with_pandas_index(file, rows, schema, row_count)


def _scan_with_polars(file: File) -> pl.LazyFrame:
    rows = pl.scan_parquet(file.path, glob=False, hive_partitioning=False)
    rows.collect_schema()  # It reads the footer, whose errors are to name the file.
    return rows


@dataclass(frozen=True)
class _ArrowReader:
    """Reads a file with Arrow, and its INT96 timestamps in the given unit."""

    file: File
    int96_unit: str = "ns"

    def open(self) -> parquet.ParquetFile:
        return parquet.ParquetFile(
            self.file.path,
            coerce_int96_timestamp_unit=self.int96_unit,
            arrow_extensions_enabled=False,
            pre_buffer=False,
        )

    def batches(self, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        with self.open() as opened:
            yield from opened.iter_batches(columns=columns)

    def timestamps(self, paths: list[str]) -> Iterator[np.ndarray]:
        """Yield the timestamps at these paths as integers, a batch of one column at a time."""
        with self.open() as opened:
            names = opened.schema_arrow.names
        # Arrow cannot read a map's values without its keys.
        columns = [
            name for name in names if any(f"{path}.".startswith(f"{name}.") for path in paths)
        ]
        for batch in self.batches(columns):
            for leaf in arrow.leaves(batch.to_struct_array()):
                if leaf.type == pa.timestamp(self.int96_unit):
                    yield leaf.drop_null().cast(pa.int64()).to_numpy()


def _int96_unit(file: File, paths: list[str]) -> str:
    """Return the finest unit that holds a file's INT96 timestamps, the kind that Spark writes.

    They have no statistics, so they are read.
    """
    in_microseconds = _ArrowReader(file, "us")
    batches = in_microseconds.timestamps(paths)
    if not any((abs(batch) > _MOST_MICROSECONDS).any() for batch in batches):
        return "ns"
    in_both = zip(
        in_microseconds.timestamps(paths), _ArrowReader(file).timestamps(paths), strict=True
    )
    # Both sides overflow alike.
    if any((coarse * 1000 != fine).any() for coarse, fine in in_both):
        raise DataError(
            f"{file} has both nanoseconds and years outside 1677 to 2262 in {listed(paths)}, and "
            "no type of timestamp holds both. Write them in microseconds."
        )
    return "us"


def _scan_with_arrow(reader: _ArrowReader, intervals: list[str]) -> pl.LazyFrame:
    with reader.open() as opened:
        no_rows = opened.schema_arrow.empty_table()
    if nested := [path for path in intervals if path not in no_rows.column_names]:
        raise DataError(
            f"{reader.file} has an INTERVAL inside a list or a struct, at {listed(nested)}, which "
            "cannot be read. Write it as a column of its own, or as a number of seconds."
        )
    with_months = {
        name
        for batch in (reader.batches(intervals) if intervals else ())
        for name in intervals
        if _interval_parts(batch[name])["months"].any()
    }

    def converted(table: pa.Table) -> pl.DataFrame:
        for name in intervals:
            values = _intervals(table[name].combine_chunks(), has_months=name in with_months)
            table = table.set_column(table.column_names.index(name), name, values)
        return arrow.to_polars(table)

    return lazy_frame(
        converted(no_rows).schema,
        lambda _columns: (converted(pa.table(batch)) for batch in reader.batches()),
    )


def _interval_parts(values: pa.Array) -> np.ndarray:
    """Return the months, days and milliseconds of Parquet's intervals, with zeros for a null."""
    content = b"".join(values.fill_null(bytes(_INTERVAL.itemsize)).to_pylist())
    return np.frombuffer(content, _INTERVAL)


def _intervals(values: pa.Array, *, has_months: bool) -> pa.Array:
    """Return intervals as durations, or else as structs, since a month has no one length."""
    parts = _interval_parts(values)
    fields = {name: parts[name].astype(np.int64) for name in _INTERVAL.names or ()}
    if has_months:
        return pa.StructArray.from_arrays(fields.values(), list(fields), mask=values.is_null())
    milliseconds = fields["days"] * _UNITS_PER_DAY["milliseconds"] + fields["milliseconds"]
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    return pa.array(milliseconds, pa.duration("ms"), mask=is_null)


def _require_times_within_a_day(
    file: File, leaves: list[parquet.ColumnSchema], groups: list[parquet.RowGroupMetaData]
) -> None:
    """Refuse the time 24:00, which databases write and Polars reads as null."""
    for position, leaf in enumerate(leaves):
        if leaf.logical_type.type != "TIME":
            continue
        day = _UNITS_PER_DAY[json.loads(leaf.logical_type.to_json())["timeUnit"]]
        statistics = [group.column(position).statistics for group in groups]
        if any(each and each.has_min_max and each.max_raw >= day for each in statistics):
            raise DataError(
                f"{file}: column {leaf.path!r} holds the time 24:00, but times end before that. "
                "Write it as text or as a duration."
            )


def _with_pandas_index(
    file: File, rows: pl.LazyFrame, schema: pa.Schema, row_count: int
) -> pl.LazyFrame:
    """Add a named index of evenly spaced integers, of which pandas writes only the range."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if not isinstance(index, dict) or index.get("name") is None:
            continue
        name = str(index["name"])
        if name in schema.names:
            continue
        values = range(index["start"], index["stop"], index["step"])
        if len(values) != row_count:
            raise DataError(
                f"{file} has {row_count:,} rows, but its pandas index {name!r} has {len(values):,} "
                "values, so these are lost. Call reset_index() before writing the file."
            )
        position = pl.nth(0).cast(pl.Int64)
        rows = rows.with_row_index(name).select(
            pl.nth(range(1, len(schema) + 1)), position * values.step + values.start
        )
    return rows
