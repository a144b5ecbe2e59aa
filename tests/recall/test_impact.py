import shutil
from datetime import UTC, datetime

import polars as pl
import pytest
from deltalake import DeltaTable


def reached(project, *arguments):
    answer = project.repro("impact", *arguments)
    assert answer.code == 0, answer
    return {entry["model"]: entry for entry in answer["models"]}


def train(project, name="toy"):
    assert project.materialize("snapshot", "folds", "model", name=name).success
    return project.repro("show", f"{name}@latest")["model"]


def test_impact_narrows_by_version_and_time_and_says_what_is_in_production(trained):
    first, between = trained.production(), datetime.now(UTC).isoformat()
    trained.write_source(trained.some_rows(range(100, 110)), mode="append")
    second = train(trained)

    found = reached(trained, "points")
    assert {model: (entry["pipeline"], entry["promoted"]) for model, entry in found.items()} == {
        first: ("toy", True),
        second: ("toy", False),
    }
    assert reached(trained, "points", "--from-version", 1).keys() == {second}
    assert reached(trained, "points", "--to-version", 0).keys() == {first}
    assert reached(trained, "points", "--since", between).keys() == {second}
    assert reached(trained, "points", "--until", between).keys() == {first}
    assert reached(trained, "points", "--until", between[:10]).keys() >= {first}
    assert reached(trained, "points", "--from-version", 2) == {}


def test_a_model_that_was_reused_is_found_by_the_later_version_too(trained):
    trained.write_source(trained.some_rows().reverse())
    trained.repro("snapshot", "toy")
    assert reached(trained, "points", "--from-version", 1).keys() == {trained.production()}


def test_a_read_after_optimize_counts_for_the_version_that_made_the_rows(project):
    project.write_source(project.some_rows([100]), mode="append")
    DeltaTable(project.root / "warehouse/points").optimize.compact()
    model = train(project)
    assert reached(project, "points", "--from-version", 1, "--to-version", 1)[model][
        "versions"
    ] == ["2"]


def test_where_is_judged_on_the_version_that_each_model_read_and_finds_the_folds(trained):
    first = trained.production()
    trained.write_source(
        trained.some_rows().with_columns(y=pl.when(pl.col("id") < 30).then(-1).otherwise("y"))
    )
    second = train(trained)
    trained.write_source(trained.some_rows(range(120)))
    train(trained)

    found = reached(trained, "points", "--where", "y < 0")
    expected = dict(trained.rows_of(second).filter(pl.col("y") < 0)["fold"].value_counts().rows())
    assert found.keys() == {second} and (found[second]["affected"], found[second]["folds"]) == (
        "yes",
        expected,
    )

    DeltaTable(trained.root / "warehouse/points").vacuum(
        0, dry_run=False, enforce_retention_duration=False
    )
    found = reached(trained, "points", "--where", "y < 0")
    assert {model: entry["affected"] for model, entry in found.items()} == {
        first: "possibly",
        second: "possibly",
    }


def test_where_reads_dates_and_times_as_a_query_does(project):
    start = pl.datetime(2026, 1, 1) + pl.duration(days="id")
    project.write_source(
        project.some_rows().with_columns(day=start.dt.date(), at=start.dt.replace_time_zone("UTC"))
    )
    model = train(project)
    for where in ("day < '2026-01-08'", "\"at\" BETWEEN '2026-01-02' AND '2026-01-08 09:00:00'"):
        assert sum(reached(project, "points", "--where", where)[model]["folds"].values()) == 7


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM points WHERE id <> 7",
        "SELECT id % 50 + 1000 AS id, MAX(x) AS x, MAX(y) AS y FROM points GROUP BY 1",
    ],
)
def test_rows_that_the_query_hides_make_a_model_possibly_affected(project, query):
    project.declare(query=repr(query))
    model = train(project)
    assert reached(project, "points", "--where", "id = 7")[model]["affected"] == "possibly"


def test_another_tables_id_is_not_taken_for_the_key(project):
    project.write_source(pl.DataFrame({"id": [0, 1], "rate": [1.0, 2.0]}), name="shops")
    project.declare(
        sources=(
            '[DeltaSource("points", "warehouse/points"), DeltaSource("shops", "warehouse/shops")]'
        ),
        query='"SELECT p.id, p.x * s.rate AS x, p.y FROM points p JOIN shops s ON p.id % 2 = s.id"',
    )
    model = train(project)
    entry = reached(project, "shops", "--where", "id = 1")
    assert (entry[model]["affected"], entry[model]["folds"]) == ("possibly", None)


def test_a_recreated_table_and_a_second_name_for_a_table_hide_no_model(trained):
    trained.declare(
        "twin", sources='[DeltaSource("dots", "warehouse/points")]', query='"SELECT * FROM dots"'
    )
    twin = train(trained, "twin")
    shutil.rmtree(trained.root / "warehouse/points")
    trained.write_source(trained.some_rows(range(5)))
    found = reached(trained, "points", "--where", "id = 50")
    assert {model: entry["affected"] for model, entry in found.items()} == dict.fromkeys(
        (trained.production(), twin), "possibly"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pints"], "They have read: points"),
        (["points", "--where", "y <"], "SQL condition"),
        (["points", "--where", "z < 0"], '"z"'),
        (["points", "--where", "y = 'low'"], "Could not convert"),
        (["points", "--where", "y < 0 LIMIT 0"], "SQL condition"),
        (["points", "--where", "id IN (SELECT id FROM read_csv('ids.csv'))"], "FileSource"),
        (["points", "--since", "1/2/2026"], "such as 2026-03-01"),
        (["points", "--from-version", 3, "--to-version", 1], "ends before"),
    ],
)
def test_a_question_that_cannot_be_answered_is_not_answered_with_no_models(
    trained, arguments, cause
):
    trained.repro("impact", *arguments).failed(2, cause)


def test_each_model_is_looked_up_with_the_settings_that_it_read_with(project):
    project.write("t.csv", "id;x;y\n" + "".join(f"{id};1.100;{id}\n" for id in range(50)))
    project.declare(sources='[FileSource("points", "t.csv")]')
    misread = project.repro("run", "toy")["model"]
    project.declare(sources='[FileSource("points", "t.csv", csv=Csv(decimal=",", thousands="."))]')
    project.repro("run", "toy")
    reached = project.repro("impact", "points", "--where", "x < 2")["models"]
    assert [(entry["model"], entry["affected"]) for entry in reached] == [(misread, "yes")]
