"""Promotions and rollbacks in whole runs."""

import polars as pl
import pytest
from projects import checked, made

from repro_pipelines.store.records.decisions import Comparison


def run_on(project, row_count):
    project.write_source(project.some_rows(range(row_count)))
    return project.repro("run", "toy")


@pytest.mark.slow
def test_rollbacks_go_further_back_and_nothing_automatic_undoes_them(trained, monkeypatch):
    first = trained.production()
    second = run_on(trained, 110)["model"]
    third = run_on(trained, 120)["model"]
    trained.write_source(trained.some_rows(range(130)))
    late = made(trained.materialize("snapshot", "folds", "model", "replay"), "model")["model"]

    monkeypatch.setenv("REPRO_USER", "on-call")
    assert trained.repro("rollback", "toy", "--reason", "Alerts fired")["model"] == second
    assert checked(trained.materialize("production"), "gate")["outcome"] == "superseded"
    again = run_on(trained, 120)
    assert (again["model"], again["promoted"], again.code) == (third, False, 0)
    assert "Alerts fired" in again["reason"]
    assert trained.repro("rollback", "toy")["model"] == trained.production() == first
    trained.repro("rollback", "toy").failed(2, "no earlier production model")
    trained.repro("rollback", "toy", "--to", late).failed(1, "never been in production")

    assert trained.repro("promote", third, "--reason", "False alarm")["promoted"]
    history = trained.repro("history", "toy")["entries"]
    decisions = [entry for entry in history if entry["kind"] != "verdict"]
    assert [(e["kind"], e["model"], e["by"], e["reason"]) for e in decisions[3:]] == [
        ("rollback", second, "on-call", "Alerts fired"),
        ("rollback", first, "on-call", "Rolled back by hand."),
        ("promotion", third, "on-call", "False alarm"),
    ]
    times = [entry["at"] for entry in decisions]
    assert times == sorted(times)


@pytest.mark.slow
def test_a_gate_that_needs_approval_waits_for_a_person(project):
    project.declare(gate="Gate(approval=True)")
    answer = project.repro("run", "toy")
    assert (answer.code, answer["promoted"]) == (0, False)
    assert "repro promote" in answer["reason"]
    assert checked(project.materialize("production"), "gate")["outcome"] == "awaiting approval"
    assert project.repro("promote", "toy@latest")["promoted"]
    assert project.production() == answer["model"]


@pytest.mark.slow
def test_a_model_that_misses_a_threshold_leaves_production_as_it_was(trained):
    (first,) = trained.models()
    trained.declare(gate='Gate(at_most={"test_mae": 0.01})')
    assert trained.repro("run", "toy").failed(1, "must be at most 0.01")["verdict"] == "PASS"
    assert trained.production() == first


@pytest.mark.slow
def test_an_experiment_is_recorded_and_replayed_but_never_promoted(trained):
    (first,) = trained.models()
    first_rows = trained.repro("snapshot", "toy")["fingerprint"]
    tuned = trained.repro("run", "toy", "--set", "ridge=50")
    assert (tuned.code, tuned["verdict"], tuned["promoted"]) == (0, "PASS", False)
    assert "experiment" in tuned["reason"]
    assert trained.repro("show", tuned["model"])["provenance"]["spec"]["params"] == {"ridge": 50}

    result = trained.materialize("production", config={"production": {"model": tuned["model"]}})
    check = checked(result, "gate")
    assert "experiment" in check["reason"]
    assert not check["passed"]
    assert not made(result, "production")
    assert trained.repro("show", "toy@latest")["model"] == first

    second = run_on(trained, 120)["model"]
    pinned = trained.repro("run", "toy", "--snapshot", first_rows[:12])
    assert (pinned["model"], pinned["rows"], pinned["promoted"]) == (first, 100, False)
    result = trained.materialize("model", "replay", "production")
    assert made(result, "production")["model"] == second


@pytest.mark.slow
def test_a_person_may_promote_an_experiment_but_only_through_the_gate(project):
    project.declare(gate='Gate(at_most={"test_mae": 2})')
    good = project.repro("run", "toy", "--set", "ridge=1")["model"]
    bad = project.repro("run", "toy", "--set", "ridge=5000")["model"]
    project.repro("promote", bad).failed(1, "must be at most 2")
    assert project.repro("promote", good)["promoted"]


def test_a_mistyped_override_is_refused(trained):
    trained.repro("run", "toy", "--set", "rigde=1").failed(2, "no parameter rigde", "ridge")
    trained.repro("run", "toy", "--snapshot", "ffff").failed(2, "Expected one snapshot")


@pytest.mark.slow
def test_data_that_changes_back_brings_its_model_back_without_training(trained):
    (first,) = trained.models()
    run_on(trained, 120)
    answer = run_on(trained, 100)
    assert (answer["model"], answer["trained"], answer["promoted"]) == (first, False, True)


def test_a_candidate_must_be_no_worse_than_production_on_rows_that_neither_trained_on(trained):
    first = trained.production()
    gate = 'Gate(max_rise={"mae": 0.1})'
    # New folds put many of production's training rows into the candidate's test fold.
    split = "Split(train=0.4, val=0.1, test=0.5, lineage=2)"
    trained.declare(gate=gate, split=split, params='{"ridge": 500}')
    worse = trained.repro("run", "toy").failed(1, "beside production", "mae is")

    old_rows = trained.rows_of(first)
    new_rows = trained.rows_of(worse["model"])
    unseen = new_rows.filter(fold="test").join(old_rows.filter(fold="test"), on="id", how="semi")
    train = old_rows.filter(fold="train")
    slope = (train["x"] * train["y"]).sum() / (train["x"] ** 2).sum()
    production_mae = (unseen["y"] - unseen["x"] * slope).abs().mean()

    (comparison,) = trained.log().of(Comparison)
    assert 0 < comparison.rows == unseen.height < 20
    assert comparison.production_metrics["mae"] == pytest.approx(production_mae)
    assert checked(trained.materialize("production"), "gate")["unseen_rows"] == unseen.height

    trained.declare(gate=gate, split=split)
    assert trained.repro("run", "toy")["promoted"]


def test_production_is_scored_on_the_features_of_its_own_query(trained):
    trained.write_source(trained.some_rows(range(100, 200)))
    gate = 'Gate(max_rise={"mae": 0})'
    rescaled = '"SELECT id, x * 100 AS x, y FROM points"'
    trained.declare(gate=gate, query=rescaled, predict="predictions += 5")
    trained.repro("run", "toy").failed(1, "misses the gate")
    (comparison,) = trained.log().of(Comparison)
    assert comparison.rows == 20
    assert comparison.production_metrics["mae"] < 3


HELPER = """
UNITS = {{"x": {unit}}}

def scaled(name):
    return pl.col(name) * UNITS[name]

def features(points):
    return points.with_columns(scaled(name) for name in UNITS)
"""


def by_a_helper(project, unit):
    return {"above": HELPER.format(unit=unit), "query": "features"}


def by_another_table(project, unit):
    project.write_source(project.some_rows().with_columns(pl.col("x") * unit), name=f"in_{unit}")
    return {"sources": f'[DeltaSource("points", "warehouse/in_{unit}")]'}


@pytest.mark.slow
@pytest.mark.parametrize("in_unit", [by_a_helper, by_another_table])
def test_a_unit_that_changes_outside_the_querys_text_does_not_count_against_production(
    project, in_unit
):
    project.declare(**in_unit(project, 1))
    project.repro("run", "toy")
    project.declare(
        gate='Gate(max_rise={"mae": 0})', predict="predictions += 5", **in_unit(project, 100)
    )
    project.repro("run", "toy").failed(1, "misses the gate")


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"query": '"SELECT id, x, y * 100 AS y FROM points"'},
        {"query": '"SELECT *, y * 100 AS cents FROM points"', "target": '"cents"'},
    ],
)
def test_a_model_of_other_labels_waits_for_a_person(trained, change):
    trained.declare(gate='Gate(max_rise={"mae": 0})', **change)
    trained.repro("run", "toy").failed(1, "cannot be compared", "other labels", "repro promote")


@pytest.mark.slow
def test_a_source_that_changes_its_unit_under_a_corrected_query_does_not_count_either(trained):
    trained.write_source(trained.some_rows().with_columns(pl.col("x") * 100))
    corrected = '"SELECT id, x / 100 AS x, y FROM points"'
    trained.declare(gate='Gate(max_rise={"mae": 0})', query=corrected, predict="predictions += 5")
    trained.repro("run", "toy").failed(1, "misses the gate")


@pytest.mark.slow
def test_one_shared_row_does_not_decide(project):
    project.write_source(project.some_rows(range(400)))
    project.declare(query='"FROM points WHERE id < 100"')
    rows = project.rows_of(project.repro("run", "toy")["model"])
    shared = rows.filter(fold="test")["id"][0]
    query = f'"FROM points WHERE id >= 100 OR id = {shared}"'
    project.declare(gate='Gate(max_rise={"mae": 100})', query=query)
    project.repro("run", "toy").failed(1, "cannot be compared", "Only 1 of")


@pytest.mark.slow
def test_a_candidate_that_cannot_be_compared_waits_for_a_person(project):
    project.write_source(project.some_rows().with_columns(extra=pl.lit(1)))
    project.declare(predict="rows['extra']")
    project.repro("run", "toy")
    project.write_source(project.some_rows())
    project.declare(gate='Gate(max_rise={"mae": 0})')
    project.repro("run", "toy").failed(1, "cannot be compared", "extra", "repro promote")
    assert project.repro("promote", "toy@latest", "--reason", "The column is gone")["promoted"]


def test_a_command_cannot_have_a_gate_that_scores_rows(project):
    project.declare(gate='Gate(max_drop={"auc": 0})', trainer='Command(["true"])')
    project.repro("run", "toy").failed(2, "no predict")
