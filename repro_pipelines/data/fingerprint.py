"""The fingerprint: one SHA-256 over a table's rows, whatever their order or container.

docs/formats.md defines it; tests/reference_fingerprint.py is the same definition in plain Python.
"""

import binascii
import hashlib
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl
import polars_hash

from repro_pipelines.data import parallel, types
from repro_pipelines.errors import DataError, summary
from repro_pipelines.store.records.base import canonical

Digests = npt.NDArray[np.void]
"""One 32-byte SHA-256 per row."""

_VERSION = b"repro-pipelines fingerprint 1\n"
_DIGEST = np.dtype("V32")
_ROWS_AT_ONCE = 16_384


def fingerprint(frame: Any) -> str:
    """64 hex digits for a Polars, Arrow or pandas table.

    They depend on every value, column name and duplicate row, and not on row order, column order,
    chunking, integer width or dictionary encoding.
    """
    rows = _as_polars(frame)
    return combine(rows.schema, row_digests(rows))


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not hasattr(frame, "__arrow_c_stream__"):
        raise DataError(f"Expected a Polars, Arrow or pandas table; found a {type(frame).__name__}.")
    try:
        if hasattr(frame, "reset_index"):
            # A named pandas index is data; an unnamed one only numbers the rows.
            named = [name for name in frame.index.names if name is not None]
            return pl.from_pandas(frame.reset_index(named) if named else frame)
        return pl.DataFrame(frame)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise DataError(f"The table does not convert to Polars: {summary(error)}") from error


def row_digests(rows: pl.DataFrame) -> Digests:
    """The digest of each row, in the order of the rows."""
    types.describe(rows.schema)  # Refuses the types that have no encoding.
    if not rows.width:
        raise DataError("The table has no columns.")
    columns = sorted(enumerate(rows.schema.items()), key=lambda column: column[1][0])
    values = [pl.nth(index).cast(types.plain(dtype)) for index, (_, dtype) in columns]
    hashed = polars_hash.hash_rows(values, version=1).chash.sha2_256()
    digests = np.empty(rows.height, _DIGEST)

    def fill(start: int) -> None:
        text = rows.slice(start, _ROWS_AT_ONCE).select(hashed).to_series().to_arrow()
        # The hex digits of all rows lie end to end in Arrow's buffer, and decode in one call.
        decoded = binascii.unhexlify(text.buffers()[2][: 64 * len(text)])
        digests[start : start + len(text)] = np.frombuffer(decoded, _DIGEST)

    parallel.each(fill, range(0, rows.height, _ROWS_AT_ONCE))
    return digests


def combine(schema: pl.Schema, digests: Digests) -> str:
    """The fingerprint of a table with these row digests."""
    first_bytes = np.ascontiguousarray(digests.view(np.uint8)[::32])
    order = np.argsort(first_bytes, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(first_bytes, minlength=256))[:-1])
    names = canonical([[name, _field_names(schema[name])] for name in sorted(schema)])
    parts = parallel.each(lambda group: digest_of_set(digests.take(group)), groups)
    return hashlib.sha256(_VERSION + hashlib.sha256(names).digest() + b"".join(parts)).hexdigest()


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
