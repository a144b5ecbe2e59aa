"""The fingerprint: one SHA-256 over a table's rows, whatever their order or container.

docs/formats.md defines it; tests/data/reference_fingerprint.py is the same definition in plain Python.
"""

import binascii
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl
import polars_hash

from repro_pipelines.data import parallel, types
from repro_pipelines.data.spill import Buckets, rebatched
from repro_pipelines.errors import DataError, summary
from repro_pipelines.store.records.base import canonical

Digests = npt.NDArray[np.void]
"""One 32-byte SHA-256 per row."""

_VERSION = b"repro-pipelines fingerprint 1\n"
DIGEST = np.dtype("V32")
_ROWS_AT_ONCE = 16_384


def fingerprint(frame: Any) -> str:
    """64 hex digits for a Polars, Arrow or pandas table.

    They depend on every value, column name and duplicate row, and not on row order, column order,
    chunking, integer width or dictionary encoding.
    """
    rows = as_polars(frame)
    whole = Fingerprint(rows.collect_schema())
    whole.add_all([rows] if isinstance(rows, pl.DataFrame) else rows.collect_batches())
    return whole.result()


def as_polars(frame: Any) -> pl.DataFrame | pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame
    if not hasattr(frame, "__arrow_c_stream__"):
        raise DataError(
            f"Expected a Polars, Arrow or pandas table; found a {type(frame).__name__}."
        )
    try:
        if hasattr(frame, "reset_index"):
            # A named pandas index is data; an unnamed one only numbers the rows.
            named = [name for name in frame.index.names if name is not None]
            return pl.from_pandas(frame.reset_index(named) if named else frame)
        return pl.DataFrame(frame)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise DataError(f"The table does not convert to Polars: {summary(error)}") from error


class Fingerprint:
    """A table's fingerprint, from its rows in any batches. Threads may add at once, and memory stays bounded."""

    def __init__(self, schema: pl.Schema) -> None:
        self._schema, self._hashed, self._groups = schema, _hashing(schema), Buckets(256, DIGEST)
        self.rows = 0

    def add(self, rows: pl.DataFrame) -> Digests:
        digests = _digests(rows, self._hashed)
        self._groups.add(digests.view(np.uint8)[::32], digests)
        return digests

    def add_all(self, frames: Iterable[pl.DataFrame]) -> None:
        self.rows += sum(
            parallel.streamed(lambda rows: len(self.add(rows)), rebatched(frames, 2**17, 2**26))
        )

    def result(self) -> str:
        names = canonical(
            [[name, _field_names(self._schema[name])] for name in sorted(self._schema)]
        )

        def hashed(first_bytes: range) -> bytes:
            return b"".join(digest_of_set(self._groups.get(byte)) for byte in first_bytes)

        groups = parallel.each(hashed, (range(start, start + 32) for start in range(0, 256, 32)))
        return hashlib.sha256(
            _VERSION + hashlib.sha256(names).digest() + b"".join(groups)
        ).hexdigest()


def row_digests(rows: pl.DataFrame) -> Digests:
    """The digest of each row, in the order of the rows."""
    return _digests(rows, _hashing(rows.schema))


def _hashing(schema: pl.Schema) -> pl.Expr:
    types.describe(schema)  # Refuses the types that have no encoding.
    if not schema:
        raise DataError("The table has no columns.")
    by_name = sorted(enumerate(schema.items()), key=lambda column: column[1][0])
    values = [
        types.as_type(position, dtype, types.plain(dtype)) for position, (_, dtype) in by_name
    ]
    return polars_hash.hash_rows(values, version=1).chash.sha2_256()


def _digests(rows: pl.DataFrame, hashed: pl.Expr) -> Digests:
    parts = []
    for start in range(0, rows.height, _ROWS_AT_ONCE):
        text = rows.slice(start, _ROWS_AT_ONCE).select(hashed).to_series().to_arrow()
        # The hex digits of all rows lie end to end in Arrow's buffer, and decode in one call.
        parts.append(binascii.unhexlify(text.buffers()[2][: 64 * len(text)]))
    return np.frombuffer(b"".join(parts), DIGEST)


def digest_of_set(digests: Digests) -> bytes:
    """The SHA-256 of the digests in ascending order."""
    return hashlib.sha256(digests.take(ascending(digests)).data).digest()


def ascending(digests: Digests) -> npt.NDArray[np.intp]:
    """The order that sorts the digests. Their first eight bytes nearly always decide it."""
    words = digests.view(">u8").reshape(-1, 4)
    prefixes = words[:, 0].astype(np.uint64)
    order = np.argsort(prefixes)
    ties = np.flatnonzero(np.diff(prefixes.take(order)) == 0)
    if (words[order[ties]] != words[order[ties + 1]]).any():
        return np.lexsort(words.T[::-1])
    return order


def _field_names(dtype: types.DataType) -> list[Any]:
    match types.plain(dtype):
        case pl.List(inner=inner):
            return _field_names(inner)
        case pl.Struct(fields=fields):
            return [[field.name, _field_names(field.dtype)] for field in fields]
    return []
