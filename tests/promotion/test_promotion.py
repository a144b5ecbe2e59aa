import polars as pl
import pytest
from projects import checked, made

from repro_pipelines.store.records.decisions import Comparison


def grown(project, count):
    project.write_source(project.some_rows(range(count)))
    return project.repro("run", "toy")


def test_rollbacks_go_further_back_and_nothing_automatic_undoes_them(trained, monkeypatch):
    first, second, third = (
        trained.production(),
        grown(trained, 110)["model"],
        grown(trained, 120)["model"],
    )
    trained.write_source(trained.some_rows(range(130)))
    late = made(trained.materialize("snapshot", "folds", "model", "replay"), "model")["model"]

    monkeypatch.setenv("REPRO_USER", "on-call")
    assert trained.repro("rollback", "toy", "--reason", "Alerts fired")["model"] == second
    assert checked(trained.materialize("production"), "gate")["outcome"] == "superseded"
    again = grown(trained, 120)
    assert (again["model"], again["promoted"], again.code) == (
        third,
        False,
        0,
    ) and "Alerts fired" in again["reason"]
    assert trained.repro("rollback", "toy")["model"] == trained.production() == first
    trained.repro("rollback", "toy").failed(2, "no earlier production model")
    trained.repro("rollback", "toy", "--to", late).failed(1, "never been in production")

    assert trained.repro("promote", third, "--reason", "False alarm")["promoted"]
    entries = [
        entry for entry in trained.repro("history", "toy")["entries"] if entry["kind"] != "verdict"
    ]
    assert [
        (entry["kind"], entry["model"], entry["by"], entry["reason"]) for entry in entries[3:]
    ] == [
        ("rollback", second, "on-call", "Alerts fired"),
        ("rollback", first, "on-call", "Rolled back by hand."),
        ("promotion", third, "on-call", "False alarm"),
    ]
    assert [entry["at"] for entry in entries] == sorted(entry["at"] for entry in entries)


def test_a_gate_that_needs_approval_waits_for_a_person(project):
    project.declare(gate="Gate(approval=True)")
    answer = project.repro("run", "toy")
    assert (answer.code, answer["promoted"]) == (0, False) and "repro promote" in answer["reason"]
    assert checked(project.materialize("production"), "gate")["outcome"] == "awaiting approval"
    assert (
        project.repro("promote", "toy@latest")["promoted"]
        and project.production() == answer["model"]
    )


def test_a_person_may_promote_an_experiment_but_only_through_the_gate(project):
    project.declare(gate='Gate(at_most={"test_mae": 2})')
    good, bad = (
        project.repro("run", "toy", "--set", f"ridge={ridge}")["model"] for ridge in (1, 5000)
    )
    project.repro("promote", bad).failed(1, "must be at most 2")
    assert project.repro("promote", good)["promoted"]


def test_a_candidate_must_be_no_worse_than_production_on_rows_that_neither_trained_on(project):
    gate = 'Gate(max_rise={"mae": 0.1})'
    project.declare(gate=gate)
    first = project.repro("run", "toy")["model"]

    # New folds put many of production's training rows into the candidate's test fold.
    split = "Split(train=0.4, val=0.1, test=0.5, lineage=2)"
    project.declare(gate=gate, split=split, params='{"ridge": 500}')
    worse = project.repro("run", "toy").failed(1, "beside production", "mae is")
    old, new = project.rows_of(first), project.rows_of(worse["model"])
    unseen = new.filter(fold="test").join(old.filter(fold="test"), on="id", how="semi")
    train = old.filter(fold="train")
    slope = (train["x"] * train["y"]).sum() / (train["x"] ** 2).sum()

    (comparison,) = project.log().of(Comparison)
    assert 0 < comparison.rows == unseen.height < 20
    assert comparison.production_metrics["mae"] == pytest.approx(
        (unseen["y"] - unseen["x"] * slope).abs().mean()
    )
    assert checked(project.materialize("production"), "gate")["unseen_rows"] == unseen.height

    project.declare(gate=gate, split=split)
    assert project.repro("run", "toy")["promoted"]


def test_a_candidate_is_refused_if_production_cannot_score_its_rows(project):
    project.write_source(project.some_rows().with_columns(extra=pl.lit(1)))
    project.declare(predict="rows['extra']")
    project.repro("run", "toy")
    project.declare(gate='Gate(max_rise={"mae": 0})', query='"SELECT id, x, y FROM points"')
    project.repro("run", "toy").failed(1, "cannot be compared with production", "extra")


def test_a_command_cannot_have_a_gate_that_scores_rows(project):
    project.declare(gate='Gate(max_drop={"auc": 0})', trainer='Command(["true"])')
    project.repro("run", "toy").failed(2, "no predict")
