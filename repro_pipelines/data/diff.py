"""What changed between two snapshots, row by row. Files that both share are not read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from repro_pipelines.data import ids, rows, spill, tables, types
from repro_pipelines.data.fingerprint import row_digests
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import FOLD_COLUMN
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table

SAMPLES = 5


@dataclass
class Diff:
    """`changed` and `columns` count rows, over the columns that both snapshots have."""

    schema: list[dict[str, str | None]]
    added: int = 0
    removed: int = 0
    changed: int = 0
    columns: Counter[str] = field(default_factory=Counter)
    samples: dict[str, list[dict[str, Any]]] = field(
        default_factory=lambda: {"added": [], "removed": [], "changed": []}
    )

    fold_moves: list[dict[str, Any]] | None = None

    def sample(self, kind: str, found: Iterable[dict[str, Any]]) -> None:
        self.samples[kind] = [*self.samples[kind], *found][:SAMPLES]


def diff(store: Store, old: Snapshot, new: Snapshot) -> Diff:
    schemas, key = [types.schema_of(side.columns) for side in (old, new)], new.key
    empties = [pl.DataFrame(schema=schema) for schema in schemas]
    if old.key != key or ids.working(empties[0], key).schema != ids.working(empties[1], key).schema:
        raise DataError(
            f"Rows are matched by key, and the keys differ in name or type: {old.key} and {key}."
        )
    result = Diff(
        [
            {
                "column": name,
                "before": str(then) if then else None,
                "after": str(now) if now else None,
            }
            for name in {**schemas[0], **schemas[1]}
            if (then := schemas[0].get(name)) != (now := schemas[1].get(name))
        ]
    )
    if old.identity == new.identity:
        return result
    streams, size = _unshared(store, old, new)
    count = spill.partition_count(size * 3)
    parts = (
        spill.partitions(s, e, count, lambda part: ids.hashes(part, key))
        for s, e in zip(streams, empties, strict=True)
    )
    for before, after in zip(*parts, strict=True):
        _compare(result, before, after, key)
    return result


def _unshared(
    store: Store, old: Snapshot, new: Snapshot
) -> tuple[list[Iterable[pl.DataFrame]], int]:
    if not (old.table and new.table and old.columns == new.columns):
        return [rows.batches(store, old), rows.batches(store, new)], max(old.rows, new.rows)
    return _unshared_files(store, old.table, new.table)


def _unshared_files(store: Store, *versions: str) -> tuple[list[Iterable[pl.DataFrame]], int]:
    """For each of two table versions, the rows of the files that the other lacks; and the larger count."""
    one, other = (Table.load(store, id) for id in versions)
    shared = {file.sha256 for file in one.files} & {file.sha256 for file in other.files}
    own = [[file for file in table.files if file.sha256 not in shared] for table in (one, other)]
    streams = [
        tables.batches(store, table, files=files)
        for table, files in zip((one, other), own, strict=True)
    ]
    return [*streams], max(sum(file.rows for file in files) for files in own)


def _compare(result: Diff, before: pl.DataFrame, after: pl.DataFrame, key: tuple[str, ...]) -> None:
    old_ids, new_ids = ids.working(before, key), ids.working(after, key)
    pairs = old_ids.with_row_index("old").join(
        new_ids.with_row_index("new"), on=new_ids.columns, how="full", coalesce=True
    )
    pairs = pairs.sort(new_ids.columns)
    added, removed = (
        pairs.filter(pl.col(gone).is_null())[kept]
        for gone, kept in (("old", "new"), ("new", "old"))
    )
    result.added += len(added)
    result.removed += len(removed)
    result.sample("added", after[added.head(SAMPLES)].to_dicts())
    result.sample("removed", before[removed.head(SAMPLES)].to_dicts())

    both = pairs.drop_nulls(["old", "new"])
    before, after = before[both["old"]], after[both["new"]]
    common = [name for name in after.columns if name in before.columns and name not in key]
    differs = pl.DataFrame([_differs(before[name], after[name]).alias(name) for name in common])
    if differs.is_empty():
        return
    changed = differs.select(pl.any_horizontal(pl.all())).to_series().arg_true()
    result.changed += len(changed)
    result.columns += Counter({column.name: int(column.sum()) for column in differs})
    for row in changed.head(SAMPLES):
        values = {
            name: [before[name][row], after[name][row]] for name in common if differs[name][row]
        }
        result.sample("changed", [{"key": ids.text(after[list(key)].row(row)), "values": values}])


def _differs(before: pl.Series, after: pl.Series) -> pl.Series:
    if before.dtype == after.dtype:
        return types.storage(before).ne_missing(types.storage(after))
    # As the fingerprint sees them: 1 is the same value in any integer type.
    return pl.Series(
        row_digests(before.to_frame()) != row_digests(after.to_frame()), dtype=pl.Boolean
    )


def fold_moves(store: Store, old: Folds, new: Folds) -> list[dict[str, Any]]:
    """How many of the ids in both went from each fold to each other one."""
    key = Snapshot.load(store, new.snapshot).key

    def moves(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
        then, now = (
            ids.working(side, key).with_columns(fold=side[FOLD_COLUMN]) for side in (before, after)
        )
        both = then.rename({"fold": "from"}).join(now.rename({"fold": "to"}), on=now.columns[:-1])
        return (
            both.filter(pl.col("from") != pl.col("to"))
            .group_by("from", "to")
            .len("rows")
            .sort("from", "to")
        )

    # The tables also remember ids that have left, but need no snapshot read. Usually they show that none moved.
    unshared = [list(stream) for stream in _unshared_files(store, old.table, new.table)[0]]
    if not all(unshared) or moves(*map(pl.concat, unshared)).is_empty():
        return []
    return moves(rows.ids_with_folds(store, old), rows.ids_with_folds(store, new)).to_dicts()
