"""Pipelines work beside a project's own assets, and when declared as Components."""

import subprocess
import sys
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

pytestmark = pytest.mark.slow

OWN_ASSETS = """
import dagster as dg
import polars as pl

@dg.asset(deps=["points"])
def staged(): ...

@dg.asset(key_prefix="marts", deps=[staged], code_version="v3")
def cleaned():
    pl.read_delta("warehouse/points").write_delta("warehouse/cleaned", mode="overwrite")
"""
CLEANED = {
    "sources": '[DeltaSource("cleaned", "warehouse/cleaned", upstream="marts/cleaned")]',
    "query": '"SELECT * FROM cleaned"',
}
COMPONENT = """
type: repro_pipelines.PipelineComponent
attributes:
  name: {name}
  sources:
    - {{type: delta, name: points, path: warehouse/points}}
  query: SELECT * FROM points
  key: id
  target: y
  split: {{train: 0.8, test: 0.2}}
  trainer: assets.toy.trainer
  params: {{ridge: 1}}
  gate:
    at_most: {{test_mae: 2}}
  schedule: {{cron: "0 3 * * *", timezone: Europe/Paris}}
"""


def affected_models(project, source):
    models = project.repro("impact", source)["models"]
    return {entry["model"]: entry["affected"] for entry in models}


def build_cleaned(project):
    """Materialize the project's own asset, and return the id of that run."""
    with project.dagster() as (definitions, instance):
        job = definitions.resolve_implicit_global_asset_job_def()
        cleaned = dg.AssetKey(["marts", "cleaned"])
        return job.execute_in_process(instance=instance, asset_selection=[cleaned]).run_id


def test_provenance_impact_and_recall_follow_the_projects_own_assets(trained):
    trained.write("assets/defs/own.py", OWN_ASSETS)
    trained.declare("later", **CLEANED)
    run_id = build_cleaned(trained)
    model = trained.repro("run", "later")["model"]

    upstream = trained.repro("show", model)["provenance"]["snapshot"]["sources"][0]["upstream"]
    assert upstream["asset"] == "marts/cleaned"
    assert upstream["run"] == run_id
    assert upstream["code_version"] == "v3"
    assert affected_models(trained, "marts/cleaned") == {model: "yes"}
    assert affected_models(trained, "staged") == {model: "possibly"}
    assert affected_models(trained, "points") == {model: "possibly", trained.production(): "yes"}

    # Rebuilding the derived table helps only once the source itself is right.
    trained.repro("recall", "points", "--yes")
    build_cleaned(trained)
    assert trained.repro("recall", "cleaned", "--corrected", "--yes")["retrain"] == []
    trained.write_source(trained.some_rows().with_columns(pl.col("y") + 1))
    halfway = trained.repro("recall", "points", "--corrected", "--yes")
    assert (halfway["retrain"], halfway["waiting_for"]) == (["toy"], ["cleaned"])
    build_cleaned(trained)
    assert trained.repro("recall", "points", "--yes")["waiting_for"] == ["cleaned"]
    assert trained.repro("recall", "points", "--corrected", "--yes")["retrain"] == ["later", "toy"]
    assert trained.production("later") != model


def test_a_derived_table_waits_for_all_that_it_is_made_from_and_for_a_rewrite(project):
    def rebuild(name, rows, mode="overwrite"):
        project.write_source(rows, mode, name=name)

    def confirm():
        return project.repro("recall", "points", "--corrected", "--yes")["waiting_for"]

    wrong = project.some_rows().with_columns(pl.col("y") - 1)
    project.write("assets/defs/own.py", OWN_ASSETS)
    project.declare("later", **CLEANED)
    staged = '[DeltaSource("stage", "warehouse/stage", upstream="staged")]'
    project.declare("middle", sources=staged, query='"FROM stage"')
    for name in ("points", "stage", "cleaned"):
        rebuild(name, wrong)
    for name in ("middle", "later"):
        project.repro("snapshot", name)
    project.repro("recall", "points", "--where", "y < 0", "--yes")

    rebuild("points", project.some_rows())
    rebuild("stage", project.some_rows([100]), "append")
    rebuild("cleaned", wrong)
    assert confirm() == ["cleaned", "stage"]
    rebuild("stage", project.some_rows())
    assert confirm() == ["cleaned"]
    rebuild("cleaned", project.some_rows())
    assert confirm() == []

    for name in ("points", "stage", "cleaned"):
        rebuild(name, wrong.head(90))
    project.repro("run", "later").failed(1, "recalled", "has been undone")


def test_impact_follows_the_graph_from_a_sources_upstream(project):
    project.write("assets/defs/own.py", OWN_ASSETS)
    project.declare(sources='[DeltaSource("points", "warehouse/points", upstream="staged")]')
    project.declare("later", **CLEANED)
    build_cleaned(project)
    direct = project.repro("run", "toy")["model"]
    derived = project.repro("run", "later")["model"]
    assert affected_models(project, "points") == {direct: "yes", derived: "possibly"}


def test_components_share_a_source_with_each_other_and_with_python_and_pass_dg_check(project):
    for name in ("first", "second"):
        project.write(f"assets/defs/{name}/defs.yaml", COMPONENT.format(name=name))
    project.commit()
    checked = subprocess.run(
        [Path(sys.executable).with_name("dg"), "check", "defs"],
        cwd=project.root,
        capture_output=True,
    )
    assert checked.returncode == 0, checked
    assert project.repro("run", "second")["promoted"]

    file = "assets/defs/second/defs.yaml"
    committed = COMPONENT.format(name="second")
    project.write(file, committed.replace("ridge: 1", "ridge: 2"))
    project.repro("run", "second").failed(2, "uncommitted", file)
    project.write(file, committed.replace("at_most", "utmost"))
    project.repro("run", "second").failed(2, file, "attributes.gate.utmost")
