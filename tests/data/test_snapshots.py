import shutil
from time import time

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal
from projects import Project

from repro_pipelines import DeltaSource, FileSource, ReproError, fingerprint
from repro_pipelines.data import snapshots
from repro_pipelines.errors import NotFoundError, SetupError
from repro_pipelines.store.records.data import Table

some_rows = Project.some_rows


def test_a_snapshot_is_a_delta_version_that_outlives_changes_to_its_source(project):
    first = project.repro("snapshot", "toy")
    project.write_source(some_rows(range(100, 110)), mode="append")
    second = project.repro("snapshot", "toy")

    for answer, rows in ((first, some_rows()), (second, some_rows(range(110)))):
        assert (answer["fingerprint"], answer["rows"]) == (fingerprint(rows), rows.height)
        stored = pl.read_delta(answer["table"], version=answer["version"])
        assert_frame_equal(stored, rows, check_row_order=False)


def test_unchanged_sources_are_not_read_again(warehouse):
    first = warehouse.snapshot()
    for file in warehouse.points.glob("*.parquet"):
        file.unlink()
    assert warehouse.snapshot() == first


def test_a_recreated_table_is_read_again_though_its_version_is_the_same(warehouse):
    warehouse.snapshot()
    shutil.rmtree(warehouse.points)
    warehouse.write_source(some_rows(range(50)))
    assert warehouse.snapshot().rows == 50


def test_a_new_source_version_with_the_same_rows_is_recorded_and_stores_no_rows(warehouse):
    first = warehouse.snapshot()
    warehouse.write_source(some_rows().reverse())
    second = warehouse.snapshot()
    assert second.sources != first.sources
    assert (second.fingerprint, second.table) == (first.fingerprint, first.table)


@pytest.mark.parametrize(
    "query", ["SELECT *, NOW() AS at FROM points", lambda points: points.with_columns(at=time())]
)
def test_a_query_that_can_read_the_clock_always_runs(warehouse, query):
    first = warehouse.snapshot(query=query)
    assert warehouse.snapshot(query=query).fingerprint != first.fingerprint


def test_a_file_source_is_read_again_when_its_bytes_change(warehouse):
    source = FileSource("points", warehouse.folder / "*.csv")
    for count in (30, 40):
        rows = some_rows(range(count))
        rows.write_csv(warehouse.folder / "points.csv")
        assert warehouse.snapshot(sources=[source]).fingerprint == fingerprint(rows)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"query": "SELECT id % 98 AS id, x, y FROM points"},
            ["must be unique", "2 duplicate", "0, 1"],
        ),
        ({"query": "SELECT NULLIF(id, 5) AS id, x, y FROM points"}, ["Key id is null in 1 of 100"]),
        ({"query": "SELECT * FROM points WHERE id < 0"}, ["empty"]),
        ({"query": "SELEKT 1"}, ["The query", "SELEKT"]),
        ({"query": "SELECT id, nope FROM points"}, ["The query", "nope"]),
        ({"query": "SELECT * FROM other"}, ["other", "points"]),
        ({"query": "SELECT id, x FROM points"}, ["no target column 'y'"]),
        ({"query": "SELECT *, 1 AS fold FROM points"}, ["'fold'", "Rename"]),
        ({"query": "SELECT *, 1 AS X FROM points"}, ["x, X clash"]),
        ({"query": "SELECT * FROM read_csv('x.csv')"}, ["FileSource"]),
        ({"query": lambda points: None}, ["must return a Polars frame"]),
        ({"sources": [DeltaSource("points", "gone")]}, ["Source points is missing", "gone"]),
        ({"sources": [FileSource("points", "gone.csv")]}, ["Source points is missing", "gone.csv"]),
    ],
)
def test_rows_that_cannot_be_trained_on_are_refused_and_change_nothing(warehouse, change, words):
    warehouse.snapshot()
    before = warehouse.store.sizes("")
    with pytest.raises(ReproError) as refusal:
        warehouse.snapshot(target="y", **change)
    assert [word for word in words if word not in str(refusal.value)] == []
    assert refusal.value.exit_code == 2
    assert warehouse.store.sizes("") == before


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ('"SELECT id % 98 AS id, x, y FROM points"', ["must be unique"]),
        ("lambda points: 1 / 0", ["assets/toy/pipeline.py, line", "division by zero"]),
    ],
)
def test_a_run_whose_rows_are_refused_gives_one_clear_error_and_changes_nothing(
    project, query, words
):
    project.repro("snapshot", "toy")
    before = project.stored("**/*")
    project.declare(query=query)
    answer = project.repro("run", "toy").failed(2, *words)
    assert answer.stderr.count("Error") == 1
    assert project.stored("**/*") == before


def test_a_snapshot_after_someone_compacts_the_table_holds_exactly_its_rows(warehouse):
    warehouse.write_source(some_rows(range(20_000)))
    table = Table.load(warehouse.store, warehouse.snapshot().table)
    DeltaTable(warehouse.store.url(table.path)).optimize.compact()
    warehouse.write_source(some_rows([20_000]), mode="append")
    snapshot = warehouse.snapshot()
    assert fingerprint(warehouse.read_with_delta(snapshot)) == snapshot.fingerprint


def test_a_snapshot_is_found_by_the_start_of_its_fingerprint_or_id(warehouse):
    store = warehouse.store
    id = snapshots.take(store, warehouse.pipeline())
    warehouse.write_source(some_rows(range(5)))
    warehouse.snapshot()

    assert snapshots.find(store, id[:12]) == id
    assert snapshots.find(store, fingerprint(some_rows())[:12], "toy") == id
    for prefix, pipeline in (("", None), ("nope", None), (id, "other")):
        with pytest.raises(NotFoundError, match=r"Expected one snapshot.*found none"):
            snapshots.find(store, prefix, pipeline)


@pytest.mark.parametrize(
    "change",
    [
        {"query": "SELECT id, x FROM points"},
        {"key": "x"},
        {"pin": "reference"},
        {"sources": [DeltaSource("points", "elsewhere")]},
    ],
)
def test_a_snapshot_of_an_earlier_declaration_is_usable_only_in_an_experiment(warehouse, change):
    snapshot = warehouse.snapshot()
    pipeline = warehouse.pipeline(**change)
    (field,) = change
    with pytest.raises(SetupError, match=f"changed its {field}\\."):
        snapshots.require_usable(warehouse.store, snapshot, pipeline)
    experiment = snapshot.model_copy(update={"pinned_by": "run"})
    snapshots.require_usable(warehouse.store, experiment, pipeline)


def test_an_object_without_keys_is_refused_by_name(warehouse):
    file = warehouse.folder / "points.jsonl"
    file.write_text('{"id": 1, "extra": {}}')
    with pytest.raises(ReproError, match="'extra' has type"):
        warehouse.snapshot(sources=[FileSource("points", file)])
