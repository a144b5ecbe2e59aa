"""Ids: comparing them, hashing them, and refusing those that are null or repeat."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import numpy.typing as npt
import polars as pl

from repro_pipelines.data import parallel, types
from repro_pipelines.data.spill import Buckets
from repro_pipelines.errors import DataError, listed

Hashes = npt.NDArray[np.uint64]

_BUCKETS = 16


def comparable(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """The key columns. An id stays the same id when its column gets wider or is dictionary-encoded."""

    def widest(dtype: types.DataType) -> types.DataType:
        if dtype in (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32):
            return pl.Int64
        return pl.String if dtype in (pl.Enum, pl.Categorical) else dtype

    columns = (types.storage(rows[name]) for name in key)
    return pl.DataFrame([column.cast(widest(column.dtype)) for column in columns])


def working(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """`comparable`, under names of our own, so that working columns beside them cannot clash."""
    ids = comparable(rows, key)
    ids.columns = [f"key{position}" for position in range(len(key))]
    return ids


def hashes(rows: pl.DataFrame, key: Sequence[str]) -> pl.Series:
    """Fast, and stable only within this process. Nothing stored depends on them."""
    return comparable(rows, key).hash_rows()


def order(rows: pl.DataFrame, key: Sequence[str]) -> pl.Series:
    ids = working(rows, key)
    return ids.select(pl.arg_sort_by(ids.columns)).to_series()


def without(rows: pl.DataFrame, others: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """The rows whose ids are not among `others`, in key order."""
    return _matched(rows, others, key, "anti")


def among(rows: pl.DataFrame, others: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    return _matched(rows, others, key, "semi")


def _matched(
    rows: pl.DataFrame, others: pl.DataFrame, key: Sequence[str], how: Literal["anti", "semi"]
) -> pl.DataFrame:
    mine, theirs = working(rows, key), working(others, key)
    if mine.schema != theirs.schema:
        raise DataError(
            f"Ids of type {listed(mine.dtypes)} cannot be matched with ids of type {listed(theirs.dtypes)}."
        )
    return rows[
        mine.with_row_index().join(theirs, on=mine.columns, how=how).sort(mine.columns)["index"]
    ]


def text(id: Sequence[object]) -> str:
    return "/".join(map(str, id))


def examples(ids: pl.DataFrame) -> str:
    return listed(text(id) for id in ids.unique().sort(pl.all()).head(5).iter_rows())


class KeyCheck:
    """Sees a table batch by batch, and keeps only a hash of each id."""

    def __init__(self, key: Sequence[str]) -> None:
        self._key, self._hashes = key, Buckets(_BUCKETS, np.uint64)
        self._counts: list[tuple[int, int]] = []

    def add(self, rows: pl.DataFrame) -> Hashes:
        ids = working(rows, self._key)
        missing = pl.any_horizontal(pl.all().is_null(), pl.selectors.float().is_nan())
        self._counts.append((ids.height, ids.select(missing.sum()).item()))
        found = ids.hash_rows().to_numpy()
        self._hashes.add(found % _BUCKETS, found)
        return found

    def require_valid(self, again: Iterable[pl.DataFrame]) -> None:
        """`again` yields the same rows, and is read only if two hashes are equal."""
        name, total, missing = (
            ", ".join(self._key),
            sum(n for n, _ in self._counts),
            sum(n for _, n in self._counts),
        )
        if not total:
            raise DataError(
                "The query's result is empty: it returned no rows. Check its filters and joins."
            )
        if missing:
            raise DataError(
                f"Key {name} is null in {missing:,} of {total:,} rows. Every row needs an id."
            )

        def repeated(bucket: int) -> Hashes:
            values = np.sort(self._hashes.get(bucket))
            return np.extract(values[1:] == values[:-1], values[1:])

        suspects = (
            pl.Series(np.concatenate(parallel.each(repeated, range(_BUCKETS)))).unique().implode()
        )
        if not suspects.list.len().item():
            return
        ids = pl.concat(
            working(rows, self._key).filter(hashes(rows, self._key).is_in(suspects))
            for rows in again
        )
        if (duplicates := ids.filter(ids.is_duplicated()).unique()).height:
            raise DataError(
                f"Key {name} must be unique, but has {duplicates.height:,} duplicate value(s), such as "
                f"{examples(duplicates)}. Look for a join that matches more than one row."
            )
