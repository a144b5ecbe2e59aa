"""The manual's example of a user's own kind of source, in whole runs."""

import os

import polars as pl
import pytest
import yaml
from projects import Project, examples, made

some_rows = Project.some_rows
DAY_S = 86_400
MARCH_1_S = 1_772_323_200


def export(project, day, rows):
    file = project.root / f"warehouse/exports/202603{day:02}.parquet"
    rows.write_parquet(file, mkdir=True)
    os.utime(file, (MARCH_1_S + (day - 1) * DAY_S,) * 2)


@pytest.fixture
def nightly(project):
    project.write("assets/exports.py", *examples("sources", "python"))
    project.declare(
        above="from assets.exports import NightlyExports",
        sources='[NightlyExports("points", "warehouse/exports")]',
    )
    export(project, 1, some_rows())
    return project


def test_it_is_sensed_traced_and_recalled(nightly):
    good = nightly.repro("run", "toy")["model"]
    assert nightly.triggered(2) == []
    export(nightly, 2, some_rows().with_columns(y=pl.col("y").replace(0.0, -1.0)))
    assert nightly.triggered(2) == ["toy"]
    bad = nightly.repro("run", "toy")["model"]

    for scope in (("--where", "y < 0"), ("--from-version", 20260302)):
        reached = nightly.repro("impact", "points", *scope)["models"]
        assert [(entry["model"], entry["affected"]) for entry in reached] == [(bad, "yes")]

    recall = ("recall", "points", "--where", "y < 0", "--yes")
    assert nightly.repro(*recall)["waiting_for"] == ["points"]
    nightly.repro("run", "toy").failed(1, "recalled")
    export(nightly, 3, some_rows(range(110)))
    assert nightly.repro(*recall)["waiting_for"] == []
    assert nightly.production() not in (good, bad)


@pytest.mark.slow
def test_its_earlier_versions_serve_an_earlier_time_and_a_comparison(nightly):
    first = nightly.repro("run", "toy")["model"]
    export(nightly, 2, some_rows(range(120)))
    assert nightly.repro("run", "toy", "--as-of", "2026-03-01 12:00")["model"] == first

    declaration = nightly.root / "assets/toy/pipeline.py"
    declaration.write_text(declaration.read_text().replace("SELECT *", "SELECT id, x * 2 AS x, y"))
    nightly.commit()
    second = nightly.repro("run", "toy")["model"]
    assert nightly.repro("compare", first, second, "--attribute").code == 0

    export(nightly, 1, some_rows(range(5)))
    nightly.repro("compare", first, second, "--attribute").failed(2, "overwritten")


def test_an_uncommitted_edit_of_it_is_refused(nightly):
    with (nightly.root / "assets/exports.py").open("a") as file:
        file.write("# An edit.\n")
    nightly.repro("run", "toy").failed(2, "assets/exports.py")


def test_a_component_names_its_class(nightly):
    component = yaml.safe_load(examples("dagster", "yaml")[1])
    component["attributes"] |= yaml.safe_load(*examples("sources", "yaml"))
    component["attributes"] |= {"query": "SELECT * FROM points", "target": "y"}
    nightly.write("assets/defs/churn/defs.yaml", yaml.safe_dump(component))
    nightly.write("assets/churn/trainer.py", "")
    nightly.commit()
    snapshot = made(nightly.materialize("snapshot", name="churn"), "snapshot")
    assert snapshot["dagster/row_count"] == 100

    component["attributes"]["sources"][0]["type"] = "assets.exports.Version"
    nightly.write("assets/defs/churn/defs.yaml", yaml.safe_dump(component))
    nightly.repro("snapshot", "churn").failed(2, "sources[0].type", "must be a Source")


def test_rows_that_its_earlier_code_read_are_never_cleared_by_the_new_code(nightly):
    file = nightly.root / "assets/exports.py"
    right = file.read_text()
    file.write_text(right.rstrip() + '.with_columns(pl.col("x") * 1000)\n')
    nightly.commit()
    wrong = nightly.repro("run", "toy")["model"]
    file.write_text(right)
    nightly.commit()
    reached = nightly.repro("impact", "points", "--where", "x > 100")["models"]
    assert [(entry["model"], entry["affected"]) for entry in reached] == [(wrong, "possibly")]


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("    @property\n", "", "must be a property"),
        ("st_mtime, UTC)", "st_mtime, UTC).replace(tzinfo=None); time = written", "time zone"),
        ("return Version(", "return dict(", "must give a Version"),
        ("read_parquet(content)", "read_parquet(content).to_arrow()", "Polars frame"),
    ],
)
def test_a_mistake_in_it_is_named_and_shows_no_field(nightly, right, wrong, cause):
    file = nightly.root / "assets/exports.py"
    with_token = file.read_text().replace("folder: str", 'folder: str\n    token: str = "s3cret"')
    file.write_text(with_token.replace(right, wrong))
    assert "s3cret" not in repr(nightly.repro("snapshot", "toy").failed(2, cause))
