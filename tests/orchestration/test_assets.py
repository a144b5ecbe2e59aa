import os
import subprocess
from itertools import pairwise

import dagster as dg
import polars as pl
import pytest
from projects import checked, failure, finish, made

from repro_pipelines import DeltaSource, Pipeline, ReproError, Split, build_definitions, fingerprint

STAGES = ("snapshot", "folds", "model", "replay", "production")


def tick(project, cursor=None):
    """One tick of the promotion sensor, and the runs that it asks for."""
    data = project.tick("repro_promotion", cursor)
    configs = [
        request.run_config["ops"]["toy__production"]["config"] for request in data.run_requests
    ]
    return [
        project.materialize("production", config={"production": config}) for config in configs
    ], data.cursor


def test_the_graph_runs_from_sources_to_production_and_the_job_stops_before_the_gate(project):
    with project.dagster() as (definitions, _):
        graph = {
            spec.key.to_user_string(): [dep.asset_key.to_user_string() for dep in spec.deps]
            for spec in definitions.resolve_all_asset_specs()
        }
        in_job = definitions.resolve_job_def("toy").asset_layer.executable_asset_keys
    chain = ["points", *(f"toy/{stage}" for stage in STAGES)]
    assert graph == {key: chain[:position][-1:] for position, key in enumerate(chain)}
    assert {key.path[-1] for key in in_job} == set(STAGES[:-1])


def test_materializing_everything_promotes_and_records_fingerprints_as_data_versions(project):
    result = project.materialize(*STAGES)
    tags = {
        e.asset_key.path[-1]: e.materialization.tags
        for e in result.get_asset_materialization_events()
    }
    assert tags["snapshot"]["dagster/data_version"] == fingerprint(project.some_rows())
    assert tags["production"]["dagster/data_version"] == project.log().production.model
    for parent, child in pairwise(STAGES):
        assert (
            tags[child][f"dagster/input_data_version/toy/{parent}"]
            == tags[parent]["dagster/data_version"]
        )
    assert tick(project)[0] == []


def test_each_stage_can_be_materialized_in_a_run_of_its_own(project):
    assert "needs toy/model" in failure(project.materialize("replay"))
    results = [project.materialize(stage) for stage in STAGES]
    assert made(results[-1], "production")["fingerprint"] == fingerprint(project.some_rows())


def test_a_selection_that_skips_a_stage_does_not_train_on_old_rows(trained):
    trained.write_source(trained.some_rows(range(120)))
    assert "Select toy/folds too" in failure(trained.materialize("snapshot", "model"))


def test_a_model_is_not_trained_on_the_rows_of_an_earlier_query(trained):
    trained.declare(query='"SELECT * FROM points WHERE id > 5"')
    assert "changed its query" in failure(trained.materialize("model"))


def test_the_sensor_sends_every_verdict_to_the_gate_once_and_no_experiment(project):
    passes = []
    for count in (100, 110):
        project.write_source(project.some_rows(range(count)))
        passes.append(made(project.materialize(*STAGES[:-1]), "model")["model"])
    project.materialize("model", "replay", config={"model": {"params": {"ridge": 5}}})

    runs, cursor = tick(project)
    assert [made(run, "production")["model"] for run in runs] == passes
    assert tick(project, cursor) == ([], cursor)


def test_the_sensor_leaves_alone_what_the_command_line_has_gated(trained):
    assert tick(trained)[0] == []


@pytest.mark.slow
def test_an_older_candidate_that_finishes_late_does_not_displace_a_newer_one(project):
    older = made(project.materialize(*STAGES[:-1]), "model")["model"]
    project.write_source(project.some_rows(range(120)))
    newer = project.repro("run", "toy")["model"]
    late = project.materialize("production", config={"production": {"model": older}})
    assert checked(late, "gate")["outcome"] == "superseded"
    assert project.log().production.model == newer


@pytest.mark.slow
def test_two_overlapping_runs_never_mix_records(project):
    """The first run is held after its snapshot, while the second runs whole on other rows."""
    project.declare(
        above="""
        import os, sys

        if os.environ.get("HOLD"):
            from repro_pipelines.orchestration.context import StageContext
            upstream = StageContext.upstream

            def held(step, newest):
                if step.stage == "folds":
                    print("held", flush=True)
                    sys.stdin.readline()
                return upstream(step, newest)

            StageContext.upstream = held
        """
    )
    with project.start(
        "run", "toy", "--json", stdin=subprocess.PIPE, env={**os.environ, "HOLD": "1"}
    ) as process:
        assert "held\n" in process.stderr
        project.write_source(project.some_rows(range(30, 160)))
        second = project.repro("run", "toy")
        first = finish(process)

    rows = [project.rows_of(run["model"]) for run in (first, second)]
    assert [found["id"].to_list() for found in rows] == [list(range(100)), list(range(30, 160))]
    assert pl.concat(rows)["id", "fold"].n_unique() == 160
    assert (first["verdict"], first["promoted"], first.code) == ("PASS", False, 0)
    assert project.log().production.model == second["model"]


@pytest.mark.slow
def test_simultaneous_first_runs_adopt_one_model(project):
    project.declare(fit="time.sleep(3); model['saved_at'] = time.time_ns()")
    answers = [
        finish(process) for process in [project.start("run", "toy", "--json") for _ in range(2)]
    ]
    assert [answer["promoted"] for answer in answers] == [True, True]
    assert {answer["model"] for answer in answers} == set(project.models())
    assert len(project.stored("models/*/model/*")) == 1
    assert [entry.kind for entry in project.log().entries].count("promotion") == 1


def test_definitions_merge_with_a_projects_own_and_share_sources():
    def pipeline(name, path="warehouse/t"):
        split = Split(train=0.5, test=0.5)
        return Pipeline(
            name, sources=[DeltaSource("t", path)], query="", key="id", split=split, trainer="t"
        )

    own = dg.Definitions([dg.asset(name="report", deps=[["a", "production"]])(lambda: None)])
    merged = dg.Definitions.merge(build_definitions([pipeline("a"), pipeline("b")]), own)
    dg.Definitions.validate_loadable(merged)
    assert len(merged.resolve_all_asset_keys()) == 12

    with pytest.raises(ReproError, match="More than one pipeline is named a"):
        build_definitions([pipeline("a"), pipeline("a")])
    with pytest.raises(ReproError, match="Source t is declared both"):
        build_definitions([pipeline("a"), pipeline("b", "elsewhere")])
