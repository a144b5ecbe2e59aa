"""A refusal is in the log, and shows until a newer candidate is judged."""

import shutil

import dagster as dg
import polars as pl
import pytest
from projects import checked, flip_a_byte, made

from repro_pipelines import Gate, Project
from repro_pipelines.promotion.gate import decide
from repro_pipelines.promotion.refusals import held_back
from repro_pipelines.registry import candidates
from repro_pipelines.store.records.decisions import Refusal
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.references import Erasable

STRICT = Gate(at_most={"test_mae": 0.01})
BOUNDED = 'Gate(at_most={"test_mae": 2})'


def judge(project, gate):
    candidate = candidates.newest(project.ledger, "toy")
    return decide(project.ledger, candidate, gate, Actor("tester", "run"), compare_with=pytest.fail)


def kinds(project):
    return [entry.kind for entry in project.log().entries]


def gate_again(project, model):
    """Replay a model and put it through the gate, as the daemon does after `repro replay`."""
    replay = project.materialize("replay", config={"replay": {"model": model}})
    return replay, project.materialize("production", config={"production": {"model": model}})


def test_a_refusal_is_logged_once_for_each_cause_and_shows_everywhere(trained):
    reason = judge(trained, STRICT).reason
    judge(trained, STRICT)
    assert kinds(trained) == ["verdict", "promotion", "refusal"]

    entry = trained.repro("history", "toy")["entries"][-1]
    assert (entry["model"], entry["reason"]) == (trained.production(), reason)
    (listed,) = trained.repro("list")["models"]
    assert (listed["refused"], listed["refusal"]) == (True, reason)
    assert "production, refused" in trained.printed("list")
    assert reason in trained.printed("show", "toy@latest")
    assert Project(trained.root).show("toy@latest").refusal.reason == reason

    judge(trained, Gate(at_most={"test_mae": 0.02}))
    assert kinds(trained).count("refusal") == 2
    assert trained.repro("audit")["problems"] == []


def test_a_refusal_of_production_ends_when_its_cause_goes(trained):
    refused = judge(trained, STRICT)
    assert held_back(trained.ledger, "toy") == refused
    assert [judge(trained, Gate()).outcome for _ in range(2)] == ["unchanged"] * 2
    assert kinds(trained)[2:] == ["refusal", "acceptance"]
    assert held_back(trained.ledger, "toy") is None
    assert not trained.repro("show", "toy@latest")["refused"]


def test_a_cause_that_quotes_a_row_is_only_in_erasable_texts(trained):
    (verdict,) = trained.verdicts()
    shutil.rmtree(trained.store.location / "pipelines/toy/log")
    error = {"verdict": "ERROR", "error": Erasable.of("Bad row: Ada Lovelace")}
    trained.ledger.append("toy", verdict.model_copy(update=error))
    assert "Lovelace" in judge(trained, Gate()).reason
    (refusal,) = trained.log().of(Refusal)
    assert "Lovelace" not in str(refusal.as_json())
    assert "Lovelace" in refusal.explained(trained.store).reason

    (trained.store.location / "erasable" / refusal.cause.sha256).unlink()
    assert held_back(trained.ledger, "toy").reason == "The gate refused it."


@pytest.mark.usefixtures("own_keys")
@pytest.mark.parametrize("missing", [["verifier.key"], ["verifier.key", "verifier.pub"]])
def test_a_gate_without_the_key_still_refuses_and_makes_no_key(trained, missing, caplog):
    shutil.rmtree(trained.store.location / "pipelines/toy/log")
    for name in missing:
        (trained.keys.folder / name).unlink()
    assert "no verdict" in judge(trained, Gate()).reason
    assert "could not be logged" in caplog.text
    assert (kinds(trained), trained.keys.can_sign_as("verifier")) == ([], False)


def test_a_gate_with_a_damaged_log_refuses_and_writes_nothing(trained):
    flip_a_byte(trained.stored("pipelines/toy/log/0*")[-1])
    before = trained.store.paths("")
    assert judge(trained, Gate()).outcome == "refused"
    assert trained.store.paths("") == before


@pytest.mark.slow
def test_a_refusal_stays_until_a_newer_candidate_is_judged(trained):
    production = trained.production()
    trained.declare(gate=BOUNDED, params='{"ridge": 5000}')
    bad = trained.repro("run", "toy").failed(1, "at most 2")["model"]
    trained.repro("run", "toy").failed(1, "at most 2")
    assert kinds(trained).count("refusal") == 1

    replay, result = gate_again(trained, production)
    check = checked(result, "gate")
    assert (check["passed"], check["model"], check["outcome"]) == (False, bad, "refused")
    assert not made(result, "production")
    (event,) = replay.get_asset_materialization_events()
    with trained.dagster() as (_, instance):
        key = dg.AssetKey(["toy", "production"])
        promoted = instance.get_latest_materialization_event(key).asset_materialization
    replayed_version = event.materialization.tags["dagster/data_version"]
    assert promoted.tags["dagster/input_data_version/toy/replay"] != replayed_version
    assert trained.repro("promote", production)["outcome"] == "unchanged"

    trained.declare()
    assert trained.repro("run", "toy")["model"] == production
    _, result = gate_again(trained, production)
    assert checked(result, "gate")["passed"]
    assert made(result, "production")


@pytest.mark.slow
def test_a_refused_older_model_or_experiment_does_not_stand_and_can_be_promoted_later(project):
    project.declare(gate=BOUNDED, params='{"ridge": 5000}')
    bad = project.repro("run", "toy").failed(1)["model"]
    project.declare(gate=BOUNDED)
    good = project.repro("run", "toy")["model"]
    experiment = project.repro("run", "toy", "--set", "ridge=6000")["model"]
    for model in (bad, experiment):
        project.repro("promote", model).failed(1, "at most 2")
        assert project.repro("show", model)["refused"]
    assert checked(gate_again(project, good)[1], "gate")["passed"]

    project.declare()
    assert project.repro("promote", bad)["promoted"]
    assert not project.repro("show", bad)["refused"]


@pytest.mark.slow
def test_a_wait_for_approval_stays_too(trained):
    production = trained.production()
    trained.declare(gate="Gate(approval=True)", params='{"ridge": 1}')
    waiting = trained.repro("run", "toy")["model"]
    check = checked(gate_again(trained, production)[1], "gate")
    assert (check["passed"], check["model"]) == (False, waiting)
    assert trained.repro("promote", waiting)["promoted"]
    assert held_back(trained.ledger, "toy") is None


@pytest.mark.slow
def test_a_trainers_error_that_repeats_is_one_refusal(project):
    project.write_source(project.some_rows().with_columns(extra=pl.lit(1)))
    project.declare(predict="rows['extra']")
    project.repro("run", "toy")
    project.write_source(project.some_rows())
    project.declare(gate='Gate(max_rise={"mae": 0})')
    for _ in range(2):
        project.repro("run", "toy").failed(1, "cannot be compared")
    assert kinds(project).count("refusal") == 1
