"""Unchanged data gives the same snapshot, and so trains nothing."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from repro_pipelines.data import rows

ROWS = pl.DataFrame({"id": [1, 2, 3], "x": [1e6, 1.0, None], "name": ["a", "b", "c"]})


def test_sums_of_floats_are_the_same_after_a_comment_is_added(warehouse):
    values = np.random.default_rng(0).lognormal(0, 9, 300_000)
    source = pl.DataFrame({"x": values}).with_columns(id=pl.int_range(pl.len()) % 5000)
    warehouse.write_source(source.clear())
    for part in source.iter_slices(100_000):
        warehouse.write_source(part, mode="append")
    sql = "SELECT id, sum(x) AS total, stddev(x) AS spread FROM points GROUP BY id"
    snapshots = [warehouse.snapshot(query=f"{sql} -- {number}") for number in range(3)]
    assert len({snapshot.fingerprint for snapshot in snapshots}) == 1


def test_a_comment_or_a_text_is_no_obstacle_to_a_reference(warehouse):
    warehouse.write_source(ROWS)
    query = "SELECT * FROM points WHERE name <> 'random' -- for now"
    assert warehouse.snapshot(query=query, pin="reference").rows == 3


@pytest.mark.parametrize(
    ("change", "stands"),
    [
        (pl.col("x") + 1e-7, True),
        (pl.col("x") + 1e-5, False),
        (pl.col("x").fill_null(0), False),
        (pl.col("x").fill_null(float("nan")), False),
        (pl.col("x").cast(pl.Float32), False),
        (pl.col("id").replace(3, 4), False),
        (pl.col("name").str.to_uppercase(), False),
    ],
    ids=str,
)
def test_a_functions_snapshot_stands_if_only_rounding_differs(warehouse, change, stands):
    changes = []

    def query(points):
        return points.with_columns(changes).reverse()

    warehouse.write_source(ROWS)
    first = warehouse.snapshot(query=query)
    changes.append(change)
    second = warehouse.snapshot(query=query)
    assert (second.identity == first.identity) == stands
    stored = rows.of_snapshot(warehouse.store, second).sort("id")
    assert stored.equals(ROWS if stands else ROWS.with_columns(change))


def test_the_smallest_change_in_a_source_is_no_rounding(warehouse):
    def query(points):
        return points

    warehouse.write_source(ROWS)
    first = warehouse.snapshot(query=query)
    warehouse.write_source(ROWS.with_columns(pl.col("x") + 1e-9))
    assert warehouse.snapshot(query=query).fingerprint != first.fingerprint


def test_a_run_with_nothing_changed_does_not_import_duckdb(trained):
    script = (
        "import sys, repro_pipelines\n"
        "assert not repro_pipelines.Project().run('toy').trained\n"
        "assert 'duckdb' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=trained.root, check=True)
