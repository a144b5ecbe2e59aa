"""Ids: comparing them, hashing them, and refusing those that are null or repeat.

A key is the names of some columns, and an id is one row's values in them.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import numpy.typing as npt
import polars as pl

from repro_pipelines.data import conversion, parallel, types
from repro_pipelines.data.spill import Buckets
from repro_pipelines.errors import DataError, listed

Hashes = npt.NDArray[np.uint64]
"""One 64-bit hash per id."""

_NARROW_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)
_BUCKETS = 16
_MOST_EXAMPLES = 5


def comparable(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Return the key columns, in their widest types.

    So an id stays the same id when its column gets wider or is dictionary-encoded.
    """
    columns = (types.storage(rows[name]) for name in key)
    return pl.DataFrame([column.cast(_widest(column.dtype)) for column in columns])


def _widest(dtype: types.DataType) -> types.DataType:
    if dtype in _NARROW_INTEGERS:
        return pl.Int64
    if dtype in (pl.Enum, pl.Categorical):
        return pl.String
    return dtype


def working_frame(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Return the comparable key columns as key0, key1, ..., so that no added column can clash."""
    ids = comparable(rows, key)
    ids.columns = [f"key{position}" for position in range(len(key))]
    return ids


def converted(ids: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return the same ids in the types of `schema`, or raise if any would not stay the same.

    The error's message is a clause that starts with the ids' present types.
    """
    if ids.schema == schema:
        return ids
    change = f"{listed(ids.dtypes)} and is now {listed(schema.dtypes())}"
    if not all(map(conversion.is_possible, ids.dtypes, schema.dtypes())):
        raise DataError(change)
    result = pl.DataFrame([conversion.exactly(ids[name], schema[name]) for name in schema])
    lost = ids.filter(result.select(pl.any_horizontal(pl.all().is_null())).to_series())
    if lost.height:
        raise DataError(f"{change}, in which {examples(lost)} would not stay the same")
    return result


def hashes(rows: pl.DataFrame, key: Sequence[str]) -> pl.Series:
    """Return a fast hash of each id.

    It is stable only within this process, so nothing that is stored may depend on it.
    """
    return comparable(rows, key).hash_rows()


def sort_order(rows: pl.DataFrame, key: Sequence[str]) -> pl.Series:
    """Return the positions that sort the rows by key."""
    ids = working_frame(rows, key)
    return ids.select(pl.arg_sort_by(ids.columns)).to_series()


def without(rows: pl.DataFrame, others: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Return the rows whose ids are not among `others`, in key order."""
    return _filter_by_id(rows, others, key, "anti")


def among(rows: pl.DataFrame, others: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Return the rows whose ids are among `others`, in key order."""
    return _filter_by_id(rows, others, key, "semi")


def for_matching(ids: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return ids in the types of those that they are to be matched with, or say why not."""
    try:
        return converted(ids, schema)
    except DataError as error:
        raise DataError(f"The ids cannot be matched: the key was {error}.") from None


def _filter_by_id(
    rows: pl.DataFrame, others: pl.DataFrame, key: Sequence[str], join: Literal["anti", "semi"]
) -> pl.DataFrame:
    ids = working_frame(rows, key)
    other_ids = for_matching(working_frame(others, key), ids.schema)
    kept = ids.with_row_index().join(other_ids, on=ids.columns, how=join).sort(ids.columns)
    return rows[kept["index"]]


def as_text(id: Sequence[object]) -> str:
    """Return an id as people are shown it."""
    return "/".join(map(str, id))


def examples(ids: pl.DataFrame) -> str:
    """Return the lowest few of these ids, for a message."""
    lowest = ids.unique().sort(pl.all()).head(_MOST_EXAMPLES)
    return listed(as_text(id) for id in lowest.iter_rows())


class KeyCheck:
    """Checks that a table has rows, and that each has an id of its own.

    It sees the table batch by batch, and keeps only a hash of each id. Threads may add at once.
    """

    def __init__(self, key: Sequence[str]) -> None:
        self._key = key
        self._hashes = Buckets(_BUCKETS, np.uint64)
        # These have one count per batch, since appending to a list needs no lock.
        self._row_counts: list[int] = []
        self._null_counts: list[int] = []

    def add(self, rows: pl.DataFrame) -> Hashes:
        """Add one batch, and return the hash of each of its ids."""
        ids = working_frame(rows, self._key)
        is_null = pl.any_horizontal(pl.all().is_null(), pl.selectors.float().is_nan())
        self._row_counts.append(ids.height)
        self._null_counts.append(ids.select(is_null.sum()).item())
        id_hashes = ids.hash_rows().to_numpy()
        self._hashes.add(id_hashes % _BUCKETS, id_hashes)
        return id_hashes

    def require_valid(self, same_rows: Iterable[pl.DataFrame]) -> None:
        """Raise if there were no rows, or if an id was null or repeated.

        `same_rows` yields the table again, and is read only if two hashes are equal.
        """
        key_name = ", ".join(self._key)
        row_count = sum(self._row_counts)
        null_count = sum(self._null_counts)
        if not row_count:
            raise DataError(
                "The query's result is empty: it returned no rows. Check its filters and joins."
            )
        if null_count:
            raise DataError(
                f"Key {key_name} is null in {null_count:,} of {row_count:,} rows. "
                "Every row needs an id."
            )

        repeated = np.concatenate(parallel.each(self._repeated_hashes, range(_BUCKETS)))
        if not repeated.size:
            return
        suspect_hashes = pl.Series(repeated).unique().implode()
        suspects = pl.concat(
            working_frame(rows, self._key).filter(hashes(rows, self._key).is_in(suspect_hashes))
            for rows in same_rows
        )
        duplicates = suspects.filter(suspects.is_duplicated()).unique()
        if duplicates.height:
            raise DataError(
                f"Key {key_name} must be unique, but has {duplicates.height:,} duplicate value(s), "
                f"such as {examples(duplicates)}. Look for a join that matches more than one row."
            )

    def _repeated_hashes(self, bucket: int) -> Hashes:
        ascending = np.sort(self._hashes.get(bucket))
        return np.extract(ascending[1:] == ascending[:-1], ascending[1:])
