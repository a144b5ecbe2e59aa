"""Telling whether a function's rows differ from a snapshot's only in how floats were rounded.

Polars adds up a group's floats in another order on each run. Without this, a function query would
train a new model on every run, from sources that have not changed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from repro_pipelines.data import ids, query, spill, tables, types
from repro_pipelines.errors import IntegrityError
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Table

# Each is a share of the largest magnitude in a column. A Float32 has only seven digits.
_TOLERANCES: dict[type, float] = {pl.Float64: 1e-12, pl.Float32: 1e-5}


def is_only_difference(store: Store, table: Table, result: query.Result) -> bool:
    """Tell whether a result has a table's columns, ids and values, but for rounding."""
    if types.describe(result.schema) != table.columns:
        return False

    def in_key_order(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        empty = pl.DataFrame(schema=result.schema)
        count = spill.partition_count(table.rows)
        for rows in spill.partitions(
            frames, empty, count, lambda rows: ids.hashes(rows, table.key)
        ):
            yield types.to_delta(rows[ids.sort_order(rows, table.key)])

    comparison = _Comparison()
    pairs = zip(
        in_key_order(tables.batches(store, table)), in_key_order(result.batches()), strict=True
    )
    try:
        return (
            all(comparison.add(old, new, table.key) for old, new in pairs)
            and comparison.is_within_tolerance()
        )
    except IntegrityError:  # The stored rows are freed or damaged, and so must be stored anew.
        return False


class _Comparison:
    """Compares two tables part by part. A float's tolerance is known only after the last part."""

    def __init__(self) -> None:
        self._largest_gaps: dict[tuple[str, int], float] = defaultdict(float)
        self._tolerances: dict[tuple[str, int], float] = defaultdict(float)

    def add(self, old: pl.DataFrame, new: pl.DataFrame, key: tuple[str, ...]) -> bool:
        """Take in the same part of both tables, and tell whether all but its floats is equal."""
        for name in old.columns:
            leaves = zip(_leaves(old[name]), _leaves(new[name]), strict=True)
            for number, (before, after) in enumerate(leaves):
                if before.dtype.is_float() and name not in key:
                    agrees = self._add_floats((name, number), before, after)
                else:
                    agrees = before.equals(after)
                if not agrees:
                    return False
        return True

    def _add_floats(self, leaf: tuple[str, int], before: pl.Series, after: pl.Series) -> bool:
        """Note how far apart floats are, and tell whether nulls, NaNs and infinities agree."""
        is_finite = before.is_finite().fill_null(False)
        if not is_finite.equals(after.is_finite().fill_null(False)):
            return False
        old_values = before.filter(is_finite).cast(pl.Float64).to_numpy()
        new_values = after.filter(is_finite).cast(pl.Float64).to_numpy()
        gap = np.abs(old_values - new_values).max(initial=0)
        tolerance = np.abs(old_values).max(initial=0) * _TOLERANCES[type(before.dtype)]
        self._largest_gaps[leaf] = max(self._largest_gaps[leaf], gap)
        self._tolerances[leaf] = max(self._tolerances[leaf], tolerance)
        return before.filter(~is_finite).equals(after.filter(~is_finite))

    def is_within_tolerance(self) -> bool:
        """Tell whether every float so far is within its column's tolerance."""
        return all(gap <= self._tolerances[leaf] for leaf, gap in self._largest_gaps.items())


def _leaves(column: pl.Series) -> Iterator[pl.Series]:
    """Yield flat columns that together hold all of a column: its shape, and then its values."""
    if isinstance(column.dtype, pl.List):
        yield column.list.len()
        yield from _leaves(column.explode())
    elif isinstance(column.dtype, pl.Struct):
        yield column.is_null()
        for field in column.struct.unnest():
            yield from _leaves(field)
    else:
        yield column
