"""An Iceberg source in whole runs: reference pins, the sensor, impact, recall and the Component."""

import polars as pl
import pytest
from data.sources.lake import Lake
from polars.testing import assert_frame_equal
from projects import Project, examples, made
from recalls import Fault, Scope, may_train, recall

pytestmark = pytest.mark.slow

some_rows = Project.some_rows

SOURCES = '[IcebergSource("points", "shop.points", catalog="lake")]'


def lake_in(project, **options):
    lake = Lake(project.root, **options)
    lake.create(some_rows())
    lake.append(some_rows())
    return lake


def reached(project, *arguments):
    """Return the models that `impact` lists, each with whether that is certain."""
    entries = project.repro("impact", "points", *arguments)["models"]
    return {entry["model"]: entry["affected"] for entry in entries}


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_reference_replays_through_upkeep_until_its_snapshot_expires(project, place, request):
    options = {}
    if place == "s3":
        endpoint = request.getfixturevalue("s3").environment["AWS_ENDPOINT_URL"]
        options = {"warehouse": "s3://bucket/a", "s3.endpoint": endpoint, "s3.region": "us-east-1"}
    lake = lake_in(project, **options)
    project.declare(sources=SOURCES, pin='"reference"')
    answer = project.repro("run", "toy")
    assert answer["promoted"] and project.stored("tables/toy/snapshots") == []

    lake.table.update_schema().rename_column("x", "width").commit()
    lake.delete_positions({lake.data_files()[0]: [3]})
    assert project.repro("replay", "toy@latest")["verdict"] == "PASS"
    assert_frame_equal(project.rows_of("toy@latest").drop("fold"), some_rows())

    lake.table.update_schema().rename_column("width", "x").commit()
    lake.roll_back(lake.head.parent_snapshot_id)
    lake.compact()
    lake.expire()
    assert project.repro("audit")["ok"]

    lake.append(some_rows([100]))
    lake.expire()
    assert project.repro("replay", "toy@latest").failed(1, "expired")["verdict"] == "ERROR"
    project.repro("audit").failed(1, "points at version 1", "expired", answer["model"][:12])
    lake.create(some_rows())
    lake.append(some_rows())
    project.repro("verify", "toy@latest").failed(1, "recreated")
    project.repro("audit").failed(1, "recreated")

    # A catalog that cannot be reached proves nothing, so it does not pass either.
    (project.root / ".pyiceberg.yaml").unlink()
    project.repro("audit").failed(1, "could not be checked", "not configured")


def test_wrong_rows_are_sensed_traced_recalled_and_corrected_by_a_delete(project):
    lake = lake_in(project)
    project.declare(sources=SOURCES)
    good = project.repro("run", "toy")["model"]
    lake.compact()
    lake.expire()
    assert project.triggered(3) == []

    lake.append(some_rows([100, 101]).with_columns(y=pl.Series([-1.0, 20.0])))
    assert project.triggered(3) == ["toy"]
    bad = project.repro("run", "toy")["model"]
    assert reached(project, "--from-version", 3) == {bad: "yes"}
    assert reached(project, "--to-version", 2) == {good: "yes"}
    # The version that the good model read has expired, so its rows cannot clear it.
    assert reached(project, "--where", "y < 0") == {bad: "yes", good: "possibly"}

    arguments = ("recall", "points", "--where", "y < 0", "--reason", "Signs flipped", "--yes")
    assert project.repro(*arguments)["waiting_for"] == ["points"]
    lake.compact(lake.rows())
    lake.append(some_rows([102]))
    project.repro("run", "toy").failed(1, "recalled")
    assert project.repro(*arguments)["waiting_for"] == ["points"]

    lake.delete_positions({lake.data_files()[0]: [100]})
    assert project.repro(*arguments)["waiting_for"] == []
    replacement = project.repro("show", "toy@production")
    assert (replacement["rows"], replacement["recalled"]) == (102, False)


def test_a_range_ends_by_a_delete_and_a_rollback_past_that_opens_it_again(project):
    lake = lake_in(project)
    project.declare(sources=SOURCES)
    lake.append(some_rows([100]))
    wrong = lake.table.current_snapshot()
    lake.delete_positions({lake.data_files()[0]: [0]})
    lake.append(some_rows([103]))
    only = Scope(from_version=wrong.sequence_number, to_version=wrong.sequence_number)
    assert recall(project, Fault("points", only, None)).waiting_for == []
    lake.append(some_rows([101]))
    assert may_train(project)

    lake.roll_back(wrong.snapshot_id)
    lake.append(some_rows([102]))
    assert not may_train(project)


def test_the_manuals_source_and_component_read_the_manuals_catalog(project):
    lake = Lake(project.root)
    rows = some_rows().with_columns(churned=1)
    lake.catalog.create_table("shop.customers", rows.to_arrow().schema).append(rows.to_arrow())
    configuration, component = examples("iceberg", "yaml")
    project.write(".pyiceberg.yaml", configuration)
    names = {}
    exec(*examples("iceberg", "python"), names)
    assert names["customers"].version(project.root).number == 1

    project.write("assets/defs/churn/defs.yaml", component)
    project.write("assets/churn/trainer.py", "")
    project.commit()
    snapshot = made(project.materialize("snapshot", name="churn"), "snapshot")
    assert snapshot["dagster/row_count"] == 100
