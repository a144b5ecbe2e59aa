"""Naming a snapshot, to compare it with another or to pin it."""

import polars as pl
import pytest
from projects import failure, made

from repro_pipelines.data import spill


def changed(project):
    rows = project.some_rows(range(2, 105)).with_columns(
        y=pl.when(pl.col("id").is_in([7, 9])).then(None).otherwise("y")
    )
    return rows.with_columns(pl.col("x").replace(rows.filter(id=9)["x"].item(), float("nan")))


def test_diff_counts_rows_by_column_and_each_snapshot_shows_the_counts(trained, monkeypatch):
    monkeypatch.setattr(spill, "ROWS_PER_PARTITION", 100)
    trained.write_source(changed(trained))
    shown = made(trained.materialize("snapshot"), "snapshot")
    found = trained.repro("diff", "toy@production", shown["fingerprint"][:12])

    assert (found["added"], found["removed"], found["changed"]) == (5, 2, 2)
    assert (shown["rows_added"], shown["rows_removed"], shown["rows_changed"]) == (5, 2, 2)
    assert found["columns"] == {"y": 2, "x": 1} and found["schema"] == []
    assert {"key": "7", "values": {"y": [trained.some_rows()["y"][7], None]}} in found["samples"][
        "changed"
    ]
    assert sorted(row["id"] for row in found["samples"]["removed"]) == [0, 1]


@pytest.mark.slow
def test_diff_shows_schema_changes_and_fold_moves(trained):
    first = trained.production()
    query = '"SELECT CAST(id AS INT) AS id, x, y, 1 AS extra FROM points"'
    trained.declare(query=query, split="Split(train=0.6, val=0.2, test=0.2, lineage=2)")
    trained.materialize("snapshot", "folds", "model")
    found = trained.repro("diff", first[:10], "toy@latest")

    assert (found["added"], found["removed"], found["changed"]) == (0, 0, 0)
    assert [list(change.values()) for change in found["schema"]] == [
        ["id", "Int64", "Int32"],
        ["extra", None, "Int32"],
    ]
    moved = (trained.rows_of(first)["fold"] != trained.rows_of("toy@latest")["fold"]).sum()
    assert sum(move["rows"] for move in found["fold_moves"]) == moved > 0


def test_a_commit_with_a_pin_trains_on_that_snapshot(trained):
    first = trained.repro("pin", "toy")["fingerprint"]
    trained.write_source(trained.some_rows(range(120)))
    trained.repro("run", "toy").failed(2, "uncommitted", "pins/toy.json")

    trained.declare(params='{"ridge": 1}')
    pinned = trained.repro("run", "toy")
    assert (pinned["fingerprint"], pinned["trained"], pinned["promoted"]) == (first, True, True)

    trained.repro("pin", "toy", "--remove")
    trained.commit()
    assert "pin file" in failure(trained.materialize("model"))
    assert trained.repro("run", "toy")["rows"] == 120
