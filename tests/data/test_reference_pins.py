import shutil

import numpy as np
import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

from repro_pipelines import fingerprint


@pytest.fixture
def referenced(project):
    project.declare(pin='"reference"')
    project.first = project.repro("run", "toy")
    return project


def test_a_reference_stores_no_rows_and_replays_from_the_sources_history(referenced):
    assert referenced.first["promoted"] and referenced.first["fingerprint"] == fingerprint(
        referenced.some_rows()
    )
    assert referenced.stored("tables/toy/snapshots") == []
    referenced.write_source(referenced.some_rows(range(5)))
    assert referenced.repro("replay", "toy@latest")["verdict"] == "PASS"
    assert_frame_equal(referenced.rows_of("toy@latest").drop("fold"), referenced.some_rows())


def vacuumed(project):
    project.write_source(project.some_rows(range(5)))
    DeltaTable(project.root / "warehouse/points").vacuum(
        0, dry_run=False, enforce_retention_duration=False
    )


def recreated(project):
    shutil.rmtree(project.root / "warehouse/points")
    project.write_source(project.some_rows())


def differ(project):
    """In place, and to the same size, so that Delta does not notice."""
    (file,) = (project.root / "warehouse/points").glob("*.parquet")
    log = project.root / "warehouse/points/_delta_log/00000000000000000000.json"
    before = file.stat().st_size
    project.some_rows().with_columns(pl.col("y") + 1).write_parquet(file)
    log.write_text(log.read_text().replace(f'"size":{before}', f'"size":{file.stat().st_size}'))


@pytest.mark.parametrize("harm", [vacuumed, recreated, differ])
def test_a_replay_whose_rows_are_not_to_be_had_is_an_error_with_the_cause(referenced, harm):
    harm(referenced)
    assert referenced.repro("replay", "toy@latest").failed(1, harm.__name__)["verdict"] == "ERROR"
    referenced.repro("verify", "toy@latest").failed(1, harm.__name__)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sources": '[FileSource("points", "points.csv")]'}, "needs history"),
        ({"query": "lambda points: points"}, "needs a SQL query"),
        ({"query": '"SELECT *, NOW() AS at FROM points"'}, "reads the clock"),
        ({"query": '"SELECT * FROM points LIMIT 50"'}, "not stable"),
        (
            {"query": '"SELECT id % 20 AS id, AVG(x) AS x, AVG(y) AS y FROM points GROUP BY 1"'},
            "not stable",
        ),
    ],
)
def test_what_could_not_be_had_again_is_refused(project, change, cause):
    project.write_source(
        project.some_rows(range(20_000)).with_columns(
            x=np.random.default_rng(0).lognormal(0, 9, 20_000)
        )
    )
    project.declare(pin='"reference"', **change)
    project.repro("snapshot", "toy").failed(2, cause)
