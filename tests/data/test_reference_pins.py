import io
import shutil

import numpy as np
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal
from projects import Project

from repro_pipelines import FileSource, ReproError, fingerprint
from repro_pipelines.data import rows
from repro_pipelines.errors import IntegrityError

some_rows = Project.some_rows


def test_a_reference_stores_no_rows_and_reads_them_from_the_sources_history(warehouse):
    snapshot = warehouse.snapshot(pin="reference")
    assert (snapshot.fingerprint, snapshot.rows) == (fingerprint(some_rows()), 100)
    assert warehouse.store.paths("tables") == []

    warehouse.write_source(some_rows(range(5)))
    assert_frame_equal(rows.of_snapshot(warehouse.store, snapshot), some_rows())


@pytest.mark.slow
def test_a_model_replays_from_a_reference_until_its_source_is_recreated(project):
    project.declare(pin='"reference"')
    answer = project.repro("run", "toy")
    assert answer["promoted"]
    assert answer["fingerprint"] == fingerprint(some_rows())
    assert project.stored("tables/toy/snapshots") == []

    project.write_source(some_rows(range(5)))
    assert project.repro("replay", "toy@latest")["verdict"] == "PASS"
    assert_frame_equal(project.rows_of("toy@latest").drop("fold"), some_rows())

    shutil.rmtree(project.root / "warehouse/points")
    project.write_source(some_rows())
    assert project.repro("replay", "toy@latest").failed(1, "recreated")["verdict"] == "ERROR"
    project.repro("verify", "toy@latest").failed(1, "recreated")


def vacuum(warehouse):
    warehouse.write_source(some_rows(range(5)))
    DeltaTable(warehouse.points).vacuum(0, dry_run=False, enforce_retention_duration=False)


def recreate(warehouse):
    shutil.rmtree(warehouse.points)
    warehouse.write_source(some_rows())


def edit_in_place(warehouse):
    """Change a file's rows and keep its size, so that Delta does not notice."""
    (file,) = warehouse.points.glob("*.parquet")
    for padding in range(file.stat().st_size, 0, -1):
        edited = io.BytesIO()
        other_rows = some_rows().head(3)
        other_rows.write_parquet(edited, metadata={"padding": " " * padding})
        if edited.tell() == file.stat().st_size:
            break
    file.write_bytes(edited.getvalue())


@pytest.mark.parametrize(
    ("harm", "cause"), [(vacuum, "VACUUM"), (recreate, "recreated"), (edit_in_place, "differ")]
)
def test_rows_that_are_not_to_be_had_again_are_an_error_with_the_cause(warehouse, harm, cause):
    snapshot = warehouse.snapshot(pin="reference")
    harm(warehouse)
    with pytest.raises(IntegrityError, match=f"only a reference to points at version 0.*{cause}"):
        rows.of_snapshot(warehouse.store, snapshot)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sources": [FileSource("points", "points.csv")]}, "needs history"),
        ({"query": lambda points: points}, "needs a SQL query"),
        ({"query": "SELECT *, NOW() AS at FROM points"}, "reads the clock"),
        ({"query": "SELECT * FROM points LIMIT 50"}, "not stable"),
        ({"query": "SELECT id % 20 AS id, AVG(x) AS x FROM points GROUP BY 1"}, "not stable"),
        ({"query": "SELECT id % 20 AS id FROM points"}, "must be unique"),
    ],
)
def test_what_could_not_be_had_again_is_refused(warehouse, change, cause):
    of_every_magnitude = np.random.default_rng(0).lognormal(0, 9, 20_000)
    warehouse.write_source(some_rows(range(20_000)).with_columns(x=of_every_magnitude))
    with pytest.raises(ReproError, match=cause) as refusal:
        warehouse.snapshot(pin="reference", **change)
    assert refusal.value.exit_code == 2


def test_ties_between_files_are_found_too(warehouse):
    warehouse.write_source(some_rows().with_columns(x=0.0), mode="append")
    query = "SELECT * FROM points QUALIFY row_number() OVER (PARTITION BY id) = 1"
    with pytest.raises(ReproError, match="depends on the order"):
        warehouse.snapshot(query=query, pin="reference")


def test_a_compacted_version_is_read_in_its_own_order_while_its_files_last(warehouse):
    for start in range(100, 105):
        warehouse.write_source(some_rows([start]), mode="append")
    query = "SELECT id, row_number() OVER () AS n FROM points"
    first = warehouse.snapshot(query=query)
    DeltaTable(warehouse.points).optimize.z_order(["y"])

    assert warehouse.snapshot(query=query).sources == first.sources
    as_reference = first.model_copy(update={"table": None})
    assert fingerprint(rows.of_snapshot(warehouse.store, as_reference)) == first.fingerprint


def test_a_new_reference_is_to_the_version_that_a_compaction_made(warehouse):
    warehouse.write_source(some_rows([100]), mode="append")
    first = warehouse.snapshot(pin="reference")
    DeltaTable(warehouse.points).optimize.compact()
    second = warehouse.snapshot(pin="reference")
    assert (second.identity, second.sources[0].version) == (first.identity, "2")
