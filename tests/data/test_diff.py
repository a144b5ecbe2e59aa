from collections import Counter
from datetime import date, timedelta

import polars as pl
import pytest
from projects import Project

from repro_pipelines import Split, TimeSplit
from repro_pipelines.data import spill
from repro_pipelines.data.diff import diff, fold_moves
from repro_pipelines.data.rows import ids_with_folds
from repro_pipelines.errors import DataError
from repro_pipelines.store.records.data import Table

some_rows = Project.some_rows


def diff_of(warehouse, before, after, **fields):
    old = warehouse.snapshot_of(before, **fields)
    new = warehouse.snapshot_of(after, **fields)
    return diff(warehouse.store, old, new)


@pytest.mark.parametrize("rows_per_partition", [100, spill.ROWS_PER_PARTITION])
def test_a_diff_counts_rows_by_column_and_shows_a_few(warehouse, monkeypatch, rows_per_partition):
    monkeypatch.setattr(spill, "ROWS_PER_PARTITION", rows_per_partition)
    after = some_rows(range(2, 110)).with_columns(
        x=pl.when(id=9).then(float("nan")).otherwise("x"),
        y=pl.when(pl.col("id").is_in([7, 9])).then(None).otherwise("y"),
    )
    changes = diff_of(warehouse, some_rows(), after)

    assert repr(changes) == "Diff(added=10, removed=2, changed=2)"
    assert changes.columns == {"y": 2, "x": 1}
    assert changes.schema == []
    assert len(changes.samples["added"]) == 5
    assert sorted(row["id"] for row in changes.samples["removed"]) == [0, 1]
    assert {"key": "7", "values": {"y": [some_rows()["y"][7], None]}} in changes.samples["changed"]


def test_a_change_of_schema_changes_no_row(warehouse):
    after = some_rows().cast({"id": pl.Int32}).drop("x").with_columns(extra=pl.lit("a"))
    changes = diff_of(warehouse, some_rows(), after)
    assert (changes.added, changes.removed, changes.changed) == (0, 0, 0)
    assert changes.schema == [
        {"column": "id", "before": "Int64", "after": "Int32"},
        {"column": "x", "before": "Float64", "after": None},
        {"column": "extra", "before": None, "after": "String"},
    ]


def test_values_are_compared_across_a_change_of_type(warehouse):
    before = pl.DataFrame({"shop": ["a", "a"], "day": [1, 2], "n": [1, 2]})
    after = before.with_columns(n=pl.Series([1, 3], dtype=pl.Int8))
    changes = diff_of(warehouse, before, after, key=["shop", "day"])
    assert changes.samples["changed"] == [{"key": "a/2", "values": {"n": [2, 3]}}]


def test_snapshots_with_different_keys_are_not_compared(warehouse):
    old = warehouse.snapshot()
    by_name = warehouse.snapshot(key="x")
    by_type = warehouse.snapshot_of(some_rows().cast({"id": pl.String}))
    for new in (by_name, by_type):
        with pytest.raises(DataError, match="the keys differ in name or type"):
            diff(warehouse.store, old, new)


def test_files_that_both_snapshots_share_are_not_read(warehouse):
    old = warehouse.snapshot_of(some_rows())
    new = warehouse.snapshot_of(some_rows(range(103)))
    for file in Table.load(warehouse.store, old.table).references():
        warehouse.store.delete(file.path)
    assert diff(warehouse.store, old, new).added == 3


def test_no_id_changes_fold_when_others_come_and_go(warehouse):
    old = warehouse.folds_of(some_rows())
    new = warehouse.folds_of(some_rows(range(50, 200)))
    assert fold_moves(warehouse.store, old, new) == []


def test_fold_moves_count_only_the_ids_that_both_snapshots_have(warehouse):
    store = warehouse.store
    warehouse.folds_of(some_rows())
    old = warehouse.folds_of(some_rows(range(60)))
    new = warehouse.folds_of(some_rows(), split=Split(train=0.5, test=0.5, lineage=2))

    new_folds = dict(ids_with_folds(store, new).iter_rows())
    pairs = Counter((fold, new_folds[id]) for id, fold in ids_with_folds(store, old).iter_rows())
    expected = [
        {"from": before, "to": after, "rows": count}
        for (before, after), count in sorted(pairs.items())
        if before != after
    ]
    assert expected
    assert fold_moves(store, old, new) == expected


def test_a_rolling_window_shows_as_moves_towards_train(warehouse):
    split = TimeSplit(time="day", test=timedelta(days=3))
    rows = some_rows().with_columns(day=pl.lit(date(2026, 1, 1)) + pl.duration(days="id"))
    old = warehouse.folds_of(rows.head(10), split=split)
    new = warehouse.folds_of(rows.head(12), split=split)
    assert fold_moves(warehouse.store, old, new) == [{"from": "test", "to": "train", "rows": 2}]


def test_odd_names_and_dates_beyond_pythons_calendar_are_compared(warehouse):
    far = pl.Series([2**31 - 1, 3_000_000, 0], dtype=pl.Int32).cast(pl.Date)
    before = pl.DataFrame({"id": [1, 2, 3], "^a.*$": 1, "*": 2, "ab": 3, "until": far})
    after = pl.DataFrame({"id": [1, 3], "^a.*$": 1, "*": 2, "ab": 3, "until": date(1970, 1, 1)})
    changes = diff(warehouse.store, warehouse.snapshot_of(before), warehouse.snapshot_of(after))
    assert (changes.removed, changes.changed, dict(changes.columns)) == (1, 1, {"until": 1})
