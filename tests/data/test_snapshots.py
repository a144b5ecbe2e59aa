import shutil

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal
from projects import checked, failure, made

from repro_pipelines import fingerprint

SCHEMA = """
import pandera.polars as pa

class Rows(pa.DataFrameModel):
    x: float = pa.Field(ge=0)
"""


def test_a_snapshot_is_a_delta_version_that_outlives_changes_to_its_source(project):
    first = project.repro("snapshot", "toy")
    project.write_source(project.some_rows(range(100, 110)), mode="append")
    second = project.repro("snapshot", "toy")

    for answer, rows in ((first, project.some_rows()), (second, project.some_rows(range(110)))):
        assert (answer["fingerprint"], answer["rows"]) == (fingerprint(rows), rows.height)
        stored = pl.read_delta(answer["table"], version=answer["version"])
        assert_frame_equal(stored, rows, check_row_order=False)


def test_unchanged_sources_are_not_read_again(project):
    first = project.repro("snapshot", "toy")
    for file in (project.root / "warehouse/points").glob("*.parquet"):
        file.unlink()
    assert project.repro("snapshot", "toy") == first


def test_a_recreated_table_is_read_again_though_its_version_is_the_same(project):
    project.repro("snapshot", "toy")
    shutil.rmtree(project.root / "warehouse/points")
    project.write_source(project.some_rows(range(50)))
    assert project.repro("snapshot", "toy")["rows"] == 50


def test_a_new_source_version_with_the_same_rows_is_recorded_and_stores_no_rows(project):
    first = project.repro("snapshot", "toy")
    project.write_source(project.some_rows().reverse())
    second = project.repro("snapshot", "toy")
    assert second["snapshot"] != first["snapshot"]
    assert (second["fingerprint"], second["version"]) == (first["fingerprint"], first["version"])


@pytest.mark.parametrize(
    "query",
    ['"SELECT *, NOW() AS at FROM points"', "lambda points: points.with_columns(at=time())"],
)
def test_a_query_that_can_read_the_clock_always_runs(project, query):
    project.declare(query=query, above="from time import time")
    assert (
        project.repro("snapshot", "toy")["fingerprint"]
        != project.repro("snapshot", "toy")["fingerprint"]
    )


def test_a_file_source_is_read_again_when_its_bytes_change(project):
    project.declare(sources='[FileSource("points", "warehouse/*.csv")]')
    for count in (30, 40):
        project.some_rows(range(count)).write_csv(project.root / "warehouse/points.csv")
        assert project.repro("snapshot", "toy")["fingerprint"] == fingerprint(
            project.some_rows(range(count))
        )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"query": '"SELECT id % 98 AS id, x, y FROM points"'},
            ["must be unique", "2 duplicate", "0, 1"],
        ),
        (
            {"query": '"SELECT NULLIF(id, 5) AS id, x, y FROM points"'},
            ["Key id is null in 1 of 100"],
        ),
        ({"query": '"SELECT * FROM points WHERE id < 0"'}, ["empty"]),
        ({"query": '"SELEKT 1"'}, ["The query", "SELEKT"]),
        ({"query": '"SELECT id, nope FROM points"'}, ["The query", "nope"]),
        ({"query": '"SELECT * FROM other"'}, ["other", "points"]),
        ({"query": '"SELECT id, x FROM points"'}, ["no target column 'y'"]),
        ({"query": '"SELECT *, 1 AS fold FROM points"'}, ["'fold'", "Rename"]),
        ({"query": '"SELECT *, 1 AS X FROM points"'}, ["x, X clash"]),
        ({"query": "\"SELECT * FROM read_csv('x.csv')\""}, ["FileSource"]),
        ({"query": "lambda points: 1 / 0"}, ["assets/toy/pipeline.py, line", "division by zero"]),
        ({"query": "lambda points: None"}, ["must return a Polars frame"]),
        (
            {"sources": '[DeltaSource("points", "warehouse/gone")]'},
            ["Source points is missing", "gone"],
        ),
        (
            {"sources": '[FileSource("points", "gone.csv")]'},
            ["Source points is missing", "gone.csv"],
        ),
    ],
)
def test_rows_that_cannot_be_trained_on_give_one_clear_error_and_change_nothing(
    trained, change, words
):
    before = trained.stored("**/*")
    trained.declare(**change)
    answer = trained.repro("run", "toy").failed(2, *words)
    assert answer.stderr.count("Error") == 1
    assert trained.stored("**/*") == before


def test_a_snapshot_that_failed_its_schema_shows_its_rows_and_is_never_trained_on(project):
    project.declare(schema="Rows", above=SCHEMA)
    project.write_source(project.some_rows([-7]), mode="append")

    result = project.materialize("snapshot", "folds", "model")
    check = checked(result, "schema")
    assert not check["passed"] and not made(result, "folds")
    assert [row.data for row in check["failing_rows"].records] == [
        {
            "key": "-7",
            "column": "x",
            "check": "greater_than_or_equal_to(0)",
            "value": str(project.some_rows([-7])["x"][0]),
        }
    ]

    assert "never be trained on" in failure(project.materialize("folds", "model"))
    assert "needs toy/folds" in failure(project.materialize("model"))
    project.repro("run", "toy").failed(1, "row -7: x fails")
    project.declare()
    project.repro("run", "toy", "--snapshot", made(result, "snapshot")["fingerprint"][:12]).failed(
        1, "row -7"
    )
    assert project.models() == []


def test_a_stricter_schema_is_held_against_unchanged_rows(project, monkeypatch):
    project.declare(schema="Rows", above=SCHEMA)
    assert project.materialize("snapshot", "folds").success
    project.declare(schema="Rows", above=SCHEMA.replace("ge=0", "ge=1"))
    assert "changed its schema" in failure(project.materialize("model"))
    project.repro("snapshot", "toy").failed(1, "10 time(s)")


def test_a_check_written_as_a_function_is_run_every_time(project):
    check = "\n    @pa.check('x')\n    def small(cls, data):\n        return data.lazyframe.select(pl.col('x') < {})\n"
    project.declare(schema="Rows", above=SCHEMA + check.format(100))
    assert project.repro("snapshot", "toy").code == 0
    project.declare(schema="Rows", above=SCHEMA + check.format(5))
    project.repro("snapshot", "toy").failed(1, "fails small")


def test_a_schema_of_built_in_checks_lets_the_snapshot_be_reused(project):
    project.declare(schema="Rows", above=SCHEMA)
    project.repro("snapshot", "toy")
    assert "No source has changed" in project.repro("snapshot", "toy").stderr


def test_a_schema_that_would_hide_bad_rows_by_dropping_them_is_refused(project):
    project.declare(
        schema="Rows", above=SCHEMA + "    class Config:\n        drop_invalid_rows = True\n"
    )
    project.repro("snapshot", "toy").failed(2, "drop_invalid_rows")


def test_a_snapshot_after_someone_compacts_the_table_holds_exactly_its_rows(project):
    project.write_source(project.some_rows(range(20_000)))
    table = project.repro("snapshot", "toy")["table"]
    DeltaTable(table).optimize.compact()
    project.write_source(project.some_rows([20_000]), mode="append")
    answer = project.repro("snapshot", "toy")
    assert fingerprint(pl.read_delta(table, version=answer["version"])) == answer["fingerprint"]
