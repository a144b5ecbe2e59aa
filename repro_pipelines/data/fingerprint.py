"""The fingerprint: one SHA-256 over a table's rows, whatever their order or container.

docs/formats.md defines it. tests/data/reference_fingerprint.py is that definition in plain Python.
"""

import binascii
import hashlib
from collections.abc import Iterable
from datetime import datetime, time
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl
import polars_hash
import pyarrow as pa

from repro_pipelines.data import arrow, parallel, types
from repro_pipelines.data.spill import Buckets, rebatched
from repro_pipelines.errors import DataError, summary
from repro_pipelines.store.records.base import canonical

Digests = npt.NDArray[np.void]
"""One 32-byte SHA-256 per row."""

DIGEST = np.dtype("V32")

_VERSION = b"repro-pipelines fingerprint 1\n"
_HEX_DIGITS = 2 * DIGEST.itemsize
_GROUPS = 256
"""Row digests are grouped by their first byte, and each group is sorted and hashed by itself."""
_GROUPS_PER_TASK = 32
_ROWS_PER_BATCH = 2**17
_BYTES_PER_BATCH = 64 * 2**20
_ROWS_HASHED_AT_ONCE = 16_384


def fingerprint(frame: Any) -> str:
    """Return the fingerprint of a table's rows, as 64 hex digits.

    It depends on every value, column name and duplicate row. It does not depend on row order,
    column order, chunking, integer width or dictionary encoding.

    Args:
        frame: A Polars, Arrow or pandas table. A named pandas index counts as a column.

    Example:
        >>> rows = pl.DataFrame({"id": [1, 2], "name": ["ada", "bo"]})
        >>> fingerprint(rows) == fingerprint(rows.reverse())
        True
    """
    rows = as_polars(frame)
    hasher = Fingerprinter(rows.collect_schema())
    hasher.add_all([rows] if isinstance(rows, pl.DataFrame) else rows.collect_batches())
    return hasher.result()


def as_polars(frame: Any) -> pl.DataFrame | pl.LazyFrame:
    """Return a Polars, Arrow or pandas table as a Polars frame."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame
    if not hasattr(frame, "__arrow_c_stream__"):
        raise DataError(
            f"Expected a Polars, Arrow or pandas table; found a {type(frame).__name__}."
        )
    is_pandas = hasattr(frame, "reset_index")
    try:
        return _from_pandas(frame) if is_pandas else arrow.to_polars(pa.table(frame))
    except (TypeError, ValueError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise DataError(f"The table does not convert to Polars: {summary(error)}") from error


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Convert a pandas frame. A named index is data, while an unnamed one only numbers the rows."""
    index_names = [
        name for name in frame.index.names if name is not None and not _is_also_column(frame, name)
    ]
    if index_names:
        frame = frame.reset_index(index_names)
    for name, dtype in frame.dtypes.items():
        if getattr(dtype, "tz", None) and not arrow.is_known_zone(
            pa.array(frame[name][:0]).type.tz
        ):
            frame = frame.copy(deep=False)
            frame[name] = frame[name].dt.tz_convert("UTC")
    rows: pl.DataFrame = pl.from_pandas(frame)
    for position, (name, dtype) in enumerate(rows.schema.items()):
        # A column of objects gets the type of its first value.
        if dtype == pl.Date and any(map(_has_time_of_day, frame.iloc[:, position].dropna())):
            raise DataError(f"Column {name!r} mixes dates and timestamps. Give it one type.")
    return rows


def _is_also_column(frame: Any, index_name: Any) -> bool:
    """Return whether a level of a pandas index repeats a column, as after `drop=False`."""
    level = frame.index.get_level_values(index_name)
    return index_name in frame.columns and bool(frame.set_index(index_name).index.equals(level))


def _has_time_of_day(value: object) -> bool:
    return isinstance(value, datetime) and value.time() != time()


class Fingerprinter:
    """Computes a table's fingerprint from its rows, which may come in any batches.

    Threads may add batches at once, and memory stays bounded.

    Attributes:
        rows: How many rows have come through `add_all`.
    """

    def __init__(self, schema: pl.Schema) -> None:
        self._schema = schema
        self._row_hash = _row_hash(schema)
        self._groups = Buckets(_GROUPS, DIGEST)
        self.rows = 0

    def add(self, rows: pl.DataFrame) -> Digests:
        """Add one batch, and return the digest of each of its rows."""
        digests = _evaluate(self._row_hash, rows)
        first_bytes = digests.view(np.uint8)[:: DIGEST.itemsize]
        self._groups.add(first_bytes, digests)
        return digests

    def add_all(self, frames: Iterable[pl.DataFrame]) -> None:
        """Add a stream of batches, on every core."""
        batches = rebatched(frames, _ROWS_PER_BATCH, _BYTES_PER_BATCH)
        self.rows += sum(parallel.streamed(lambda rows: len(self.add(rows)), batches))

    def result(self) -> str:
        """Return the fingerprint of all the rows that were added."""
        names = [[name, _field_names(self._schema[name])] for name in sorted(self._schema)]
        names_digest = hashlib.sha256(canonical(names)).digest()
        group_digests = parallel.each(self._hash_groups, range(0, _GROUPS, _GROUPS_PER_TASK))
        return hashlib.sha256(_VERSION + names_digest + b"".join(group_digests)).hexdigest()

    def _hash_groups(self, first: int) -> bytes:
        """Return the digests of one task's groups, end to end."""
        groups = range(first, first + _GROUPS_PER_TASK)
        return b"".join(digest_of_set(self._groups.get(group)) for group in groups)


def row_digests(rows: pl.DataFrame) -> Digests:
    """Return the digest of each row, in the order of the rows."""
    return _evaluate(_row_hash(rows.schema), rows)


def _row_hash(schema: pl.Schema) -> pl.Expr:
    """Return the expression for a row's SHA-256 in hex, over its columns in order of name."""
    types.describe(schema)  # It refuses the types that have no encoding.
    if not schema:
        raise DataError("The table has no columns.")
    columns = {
        name: types.as_type(position, dtype, types.as_lists_and_structs(dtype))
        for position, (name, dtype) in enumerate(schema.items())
    }
    by_name = [columns[name] for name in sorted(columns)]
    return polars_hash.hash_rows(by_name, version=1).chash.sha2_256()


def _evaluate(row_hash: pl.Expr, rows: pl.DataFrame) -> Digests:
    """Return the digests that `row_hash` gives these rows, as bytes."""
    parts = []
    for start in range(0, rows.height, _ROWS_HASHED_AT_ONCE):
        in_hex = rows.slice(start, _ROWS_HASHED_AT_ONCE).select(row_hash).to_series().to_arrow()
        # The hex digits of all rows lie end to end in Arrow's buffer, and decode in one call.
        _validity, _offsets, characters = in_hex.buffers()
        parts.append(binascii.unhexlify(characters[: _HEX_DIGITS * len(in_hex)]))
    return np.frombuffer(b"".join(parts), DIGEST)


def digest_of_set(digests: Digests) -> bytes:
    """Return the SHA-256 of the digests in ascending order."""
    return hashlib.sha256(digests.take(ascending(digests)).data).digest()


def ascending(digests: Digests) -> npt.NDArray[np.intp]:
    """Return the order that sorts the digests. Their first eight bytes nearly always decide it."""
    words = digests.view(">u8").reshape(-1, 4)
    prefixes = words[:, 0].astype(np.uint64)
    order = np.argsort(prefixes)
    ties = np.flatnonzero(np.diff(prefixes.take(order)) == 0)
    tied_digests_differ = (words[order[ties]] != words[order[ties + 1]]).any()
    if tied_digests_differ:
        return np.lexsort(words.T[::-1])
    return order


def _field_names(dtype: types.DataType) -> list[Any]:
    """Return the names of the struct fields within a type, as [[name, fields], ...]."""
    match types.as_lists_and_structs(dtype):
        case pl.List(inner=inner):
            return _field_names(inner)
        case pl.Struct(fields=fields):
            return [[field.name, _field_names(field.dtype)] for field in fields]
    return []
