import json

import polars as pl
import pytest
from projects import saved

pytestmark = pytest.mark.slow

CONTINUING = {
    "warm_start": '"production"',
    "fit": """
    parent = json.loads((run.warm_start / "model.json").read_text()) if run.warm_start else {}
    model["steps"] = 1 + parent.get("steps", 0)
    """,
}


def grown(project, rows):
    project.write_source(rows if isinstance(rows, pl.DataFrame) else project.some_rows(range(rows)))
    answer = project.repro("run", "toy")
    assert answer["promoted"], answer
    return answer["model"]


def test_a_line_of_warm_starts_replays_stays_small_and_is_kept_and_recalled_whole(project):
    project.declare(**CONTINUING)
    first = grown(project, 100)
    wrong = grown(project, project.some_rows(range(101)).with_columns(pl.col("y").replace(0, -1)))
    third, fourth = grown(project, 102), grown(project, 103)
    assert saved(project)["steps"] == 4 and project.repro("run", "toy")["model"] == fourth

    told = {model: project.repro("show", model)["provenance"] for model in (wrong, third, fourth)}
    assert told[fourth]["parent"] == told[third] | {
        "parent": {"model": wrong, "weights": told[wrong]["weights"]}
    }
    assert abs(len(json.dumps(told[fourth])) - len(json.dumps(told[wrong]))) < 500 + len(
        json.dumps(told[wrong]["spec"]["parent"])
    )
    assert project.repro("gc", "--older-than", 0, "--promoted-too")["models"] == []

    recalled = project.repro("recall", "points", "--where", "y < 0", "--yes")
    assert {entry["model"] for entry in recalled["models"]} == {wrong, third, fourth}
    replacement = project.repro("show", "toy@production")
    assert (
        replacement["provenance"]["parent"]["model"],
        saved(project)["steps"],
        replacement["recalled"],
    ) == (
        first,
        2,
        False,
    )
    assert project.repro("audit")["ok"]


def test_a_parent_without_provenance_is_a_stub_with_its_digest(project):
    project.write("warehouse/legacy/model.json", '{"steps": 41}')
    project.declare(
        **CONTINUING | {"warm_start": 'Path("warehouse/legacy")'}, above="from pathlib import Path"
    )
    provenance = project.repro("show", grown(project, 100))["provenance"]
    assert saved(project)["steps"] == 42
    assert provenance["parent"] == {
        "model": None,
        "weights": provenance["spec"]["parent"]["weights"],
    }


def test_a_parent_that_trained_on_rows_now_held_out_is_refused(trained):
    redrawn = "Split(train=0.6, val=0.2, test=0.2, lineage=2)"
    trained.declare(**CONTINUING | {"warm_start": repr(trained.production()[:12])}, split=redrawn)
    trained.repro("run", "toy").failed(1, "rows that are now held out")
