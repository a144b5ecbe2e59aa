"""What changed between two snapshots, row by row. Files that both share are not read."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict, cast

import polars as pl

from repro_pipelines.data import ids, rows, spill, tables, types
from repro_pipelines.data.fingerprint import row_digests
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import FOLD_COLUMN
from repro_pipelines.reprs import short_repr
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table

_MOST_SAMPLES = 5
_COPIES_IN_MEMORY = 3
"""A comparison holds a partition about this many times: both sides, and their aligned rows."""


class SchemaChange(TypedDict):
    """A column's type in each snapshot, or None in the one that lacks the column."""

    column: str
    before: str | None
    after: str | None


FoldMove = TypedDict("FoldMove", {"from": str, "to": str, "rows": int})
"""How many ids went from one fold to another."""


@dataclass
class Diff:
    """What changed from one snapshot to another. Rows are matched by key.

    Attributes:
        schema: The columns that were added, were removed or changed type. Each is a dict of
            `column`, `before` and `after`.
        added: How many ids only the new snapshot has.
        removed: How many ids only the old snapshot has.
        changed: How many rows differ in a column that both snapshots have.
        columns: How many rows differ in each such column. Columns with no change are left out.
        samples: Up to five rows each under "added", "removed" and "changed". A changed one is a
            dict of its `key`, and of `values`: the old and new value of each column that differs.
        fold_moves: How many ids changed fold, as dicts of `from`, `to` and `rows`. It is None
            unless both snapshots have folds.
    """

    schema: list[SchemaChange]
    added: int = 0
    removed: int = 0
    changed: int = 0
    columns: Counter[str] = field(default_factory=Counter)
    samples: dict[str, list[dict[str, Any]]] = field(
        default_factory=lambda: {"added": [], "removed": [], "changed": []}
    )
    fold_moves: list[FoldMove] | None = None

    def __repr__(self) -> str:
        return short_repr(self, "added", "removed", "changed")


@dataclass(frozen=True)
class _Candidates:
    """The rows of two versions that may differ, not yet read."""

    old: Iterator[pl.DataFrame]
    new: Iterator[pl.DataFrame]
    most_rows: int
    """How many rows the larger side has."""


def diff(store: Store, old: Snapshot, new: Snapshot) -> Diff:
    """Compare the rows of two snapshots, a partition at a time."""
    old_empty = pl.DataFrame(schema=types.schema_of(old.columns))
    new_empty = pl.DataFrame(schema=types.schema_of(new.columns))
    key = new.key
    if (
        old.key != key
        or ids.working_frame(old_empty, key).schema != ids.working_frame(new_empty, key).schema
    ):
        raise DataError(
            f"Rows are matched by key, and the keys differ in name or type: {old.key} and {key}."
        )
    changes = Diff(schema=_schema_changes(old_empty.schema, new_empty.schema))
    if old.identity == new.identity:
        return changes

    candidates = _candidates(store, old, new)
    count = spill.partition_count(candidates.most_rows * _COPIES_IN_MEMORY)
    hash_ids = partial(ids.hashes, key=key)
    old_partitions = spill.partitions(candidates.old, old_empty, count, hash_ids)
    new_partitions = spill.partitions(candidates.new, new_empty, count, hash_ids)
    for before, after in zip(old_partitions, new_partitions, strict=True):
        _add_partition(changes, before, after, key)
    return changes


def _schema_changes(old: pl.Schema, new: pl.Schema) -> list[SchemaChange]:
    def type_name(schema: pl.Schema, column: str) -> str | None:
        return str(schema[column]) if column in schema else None

    return [
        SchemaChange(column=column, before=type_name(old, column), after=type_name(new, column))
        for column in dict.fromkeys([*old, *new])
        if old.get(column) != new.get(column)
    ]


def _candidates(store: Store, old: Snapshot, new: Snapshot) -> _Candidates:
    """Return the rows to compare, which are all of them unless the snapshots can share files."""
    if old.table and new.table and old.columns == new.columns:
        return _in_unshared_files(store, old.table, new.table)
    return _Candidates(rows.batches(store, old), rows.batches(store, new), max(old.rows, new.rows))


def _in_unshared_files(store: Store, old_id: str, new_id: str) -> _Candidates:
    """Return, for each of two table versions, the rows of the files that the other lacks."""
    old = Table.load(store, old_id)
    new = Table.load(store, new_id)
    shared = {file.sha256 for file in old.files} & {file.sha256 for file in new.files}
    old_files = [file for file in old.files if file.sha256 not in shared]
    new_files = [file for file in new.files if file.sha256 not in shared]
    return _Candidates(
        old=tables.batches(store, old, files=old_files),
        new=tables.batches(store, new, files=new_files),
        most_rows=max(sum(file.rows for file in old_files), sum(file.rows for file in new_files)),
    )


def _add_partition(
    changes: Diff, before: pl.DataFrame, after: pl.DataFrame, key: tuple[str, ...]
) -> None:
    """Add the differences within one partition of the ids to `changes`."""
    old_ids = ids.working_frame(before, key)
    new_ids = ids.working_frame(after, key)
    positions = (
        old_ids.with_row_index("old")
        .join(new_ids.with_row_index("new"), on=new_ids.columns, how="full", coalesce=True)
        .sort(new_ids.columns)
    )

    added = positions.filter(pl.col("old").is_null())["new"]
    changes.added += len(added)
    _add_samples(changes, "added", _as_dicts(after[added.head(_MOST_SAMPLES)]))

    removed = positions.filter(pl.col("new").is_null())["old"]
    changes.removed += len(removed)
    _add_samples(changes, "removed", _as_dicts(before[removed.head(_MOST_SAMPLES)]))

    in_both = positions.drop_nulls(["old", "new"])
    _add_changed_rows(changes, before[in_both["old"]], after[in_both["new"]], key)


def _add_changed_rows(
    changes: Diff, before: pl.DataFrame, after: pl.DataFrame, key: tuple[str, ...]
) -> None:
    """Add the differences between two frames that have the same ids in the same order."""
    columns = [name for name in after.columns if name in before.columns and name not in key]
    differs = pl.DataFrame([_differs(before[name], after[name]).alias(name) for name in columns])
    if differs.is_empty():
        return
    changed = differs.select(changed=pl.any_horizontal(pl.all())).to_series().arg_true()
    changes.changed += len(changed)
    changes.columns += Counter({column.name: int(column.sum()) for column in differs})
    for row in changed.head(_MOST_SAMPLES):
        id = ids.as_text(after[list(key)].row(row))
        values = {
            name: [_value(before[name], row), _value(after[name], row)]
            for name in columns
            if differs[name][row]
        }
        _add_samples(changes, "changed", [{"key": id, "values": values}])


def _as_dicts(samples: pl.DataFrame) -> list[dict[str, Any]]:
    columns = samples.get_columns()
    return [{each.name: _value(each, row) for each in columns} for row in range(samples.height)]


def _value(column: pl.Series, row: int) -> Any:
    """Return a cell as a Python value. Python has none for a date such as DuckDB's infinity."""
    try:
        (value,) = column.slice(row, 1).to_list()
    except (ValueError, OverflowError, pl.exceptions.PanicException):
        return "outside the years 1 to 9999"
    return value


def _add_samples(changes: Diff, kind: str, samples: Iterable[dict[str, Any]]) -> None:
    changes.samples[kind] = [*changes.samples[kind], *samples][:_MOST_SAMPLES]


def _differs(before: pl.Series, after: pl.Series) -> pl.Series:
    """Tell, for each position, whether two columns differ there."""
    if before.dtype == after.dtype:
        # Without its name, which might read as a pattern.
        return types.storage(before.alias("")).ne_missing(types.storage(after.alias("")))
    # Values compare as the fingerprint sees them: 1 is the same value in any integer type.
    return pl.Series(
        row_digests(before.to_frame()) != row_digests(after.to_frame()), dtype=pl.Boolean
    )


def fold_moves(store: Store, old: Folds, new: Folds) -> list[FoldMove]:
    """Count the ids of both snapshots that went from each fold to each other one."""
    key = Snapshot.load(store, new.snapshot).key

    # The folds tables usually show that no id moved, and then no snapshot needs to be read. They
    # cannot give the counts, as they also remember the ids that have left.
    candidates = _in_unshared_files(store, old.table, new.table)
    old_batches = list(candidates.old)
    new_batches = list(candidates.new)
    if not old_batches or not new_batches:
        return []
    if not _count_moves(pl.concat(old_batches), pl.concat(new_batches), key):
        return []
    return _count_moves(rows.ids_with_folds(store, old), rows.ids_with_folds(store, new), key)


def _count_moves(before: pl.DataFrame, after: pl.DataFrame, key: tuple[str, ...]) -> list[FoldMove]:
    old_ids = ids.working_frame(before, key)
    old_folds = old_ids.with_columns(before[FOLD_COLUMN].alias("from"))
    new_folds = ids.working_frame(after, key).with_columns(after[FOLD_COLUMN].alias("to"))
    moves = (
        old_folds.join(new_folds, on=old_ids.columns)
        .filter(pl.col("from") != pl.col("to"))
        .group_by("from", "to")
        .len("rows")
        .sort("from", "to")
    )
    return cast(list[FoldMove], moves.to_dicts())
