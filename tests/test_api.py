"""Every use case from Python, as a notebook or a service would call it."""

import gc
import os
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from repro_pipelines import Project, ReproError, fingerprint, load_model
from repro_pipelines.errors import CheckError, DataError, NotFoundError


def shows_on_one_line(*results):
    return all(len(repr(result)) < 200 and "\n" not in repr(result) for result in results)


def test_a_second_run_sees_an_edited_pipeline_and_a_rollback_undoes_it(project):
    api = Project(project.root)
    first = api.run("toy")
    assert (first.verdict, first.promoted, first.trained, first.rows) == ("PASS", True, True, 100)
    assert first.fingerprint == fingerprint(project.some_rows())
    assert first.model == project.production() == first.replay.model

    project.declare(query='"SELECT * FROM points WHERE id < 80"', params='{"ridge": 2}')
    second = api.run("toy")
    assert (second.rows, second.snapshot.changes.removed, second.promoted) == (80, 20, True)
    assert api.show(second.model).bundle.provenance.spec.params == {"ridge": 2}

    back = api.rollback("toy", reason="Alerts fired")
    assert (back.model, back.outcome, back.promoted) == (first.model, "rolled back", True)
    assert api.promote(second.model).outcome == "promoted"
    status = api.show("toy@production")
    assert shows_on_one_line(api, first, first.snapshot, back, status, status.bundle)
    assert shows_on_one_line(*api.history("toy"), api.audit(), api.diff(first.model, second.model))


def test_an_answer_about_a_model_is_returned_and_a_mistake_is_raised(trained):
    api = Project(trained.root)
    trained.declare(gate='Gate(at_most={"test_mae": 0})')
    refused = api.run("toy")
    assert (refused.verdict, refused.promoted) == ("PASS", False)
    assert isinstance(refused.error, CheckError) and "at most 0" in refused.reason
    assert api.promote(refused.model).outcome == "refused"

    with pytest.raises(NotFoundError, match="no pipeline 'tyo'"):
        api.run("tyo")
    with pytest.raises(NotFoundError, match="tyo"):
        api.models("tyo")
    with pytest.raises(NotFoundError, match="a result's `model`"):
        api.show(refused)
    with pytest.raises(ReproError, match="JSON"):
        api.set_policy({"max_metric_tolerance": object()})
    with pytest.raises(ReproError, match="JSON"):
        api.run("toy", {"ridge": object()})
    trained.declare(query='"SELECT nothing FROM points"')
    with pytest.raises(DataError, match="nothing"):
        api.run("toy")
    assert isinstance(api.run("toy", raise_on_error=False).error, DataError)


def test_trying_replaying_pinning_scoring_and_collecting_from_another_folder(
    trained, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    api = Project(trained.root)
    model = trained.production()
    trial = api.try_("toy", {"ridge": np.int64(500)})
    assert trial.metrics["val_mae"] > trial.production_metrics["val_mae"]
    verdict = api.replay("toy@production")
    assert (verdict.model, verdict.verdict, verdict.match) == (model, "PASS", "identical")

    pin = api.pin("toy")
    assert pin.rows == 100 and (trained.root / "pins/toy.json").exists()
    api.unpin("toy")
    assert trained.git("status", "--porcelain") == ""

    trained.some_rows(range(3)).write_parquet("new.parquet")
    scoring = api.predict("toy@production", "new.parquet", "scores")
    assert (scoring.model, pl.read_delta(tmp_path / "scores").height) == (model, 3)
    assert api.scoring_of("scores") == scoring
    with pytest.raises(DataError, match="load_model"):
        api.predict(model, trained.some_rows(), "scores")

    collected = api.gc(delete=True, older_than_days=0)
    assert (collected.deleted, collected.models, collected.files) == (True, [], 0)
    assert shows_on_one_line(trial, verdict, pin, scoring, collected)


def test_a_recall_can_be_planned_and_carried_out(trained):
    api = Project(trained.root)
    model = trained.production()
    plan = api.recall("points", since=date(2020, 1, 1), where="id = 3", dry_run=True)
    assert (plan.applied, plan.incident, plan.models[0].model) == (False, None, model)
    assert not api.show(model).recalled

    done = api.recall("points", since=date(2020, 1, 1), where="id = 3")
    assert (done.applied, done.waiting_for) == (True, ["points"])
    assert api.show(model).recalled
    assert shows_on_one_line(done, *done.models)
    with pytest.raises(CheckError, match="recalled"):
        api.run("toy")


def test_a_project_that_lives_long_notices_a_revoked_key(trained, own_keys):
    api = Project(trained.root)
    assert api.verify("toy@latest") == []
    model = api.resolve("toy@latest")
    builder = next(key for key in trained.keys.public_keys if key.role == "builder")
    trained.repro("keys", "revoke", builder.id)
    assert "revoked" in api.verify(model)[0]


def test_a_models_folder_lasts_until_it_is_closed(trained):
    folder = load_model("toy@production", trained.root).folder
    gc.collect()
    assert (folder / "model.json").exists()

    with load_model("toy@production", trained.root) as model:
        assert (model.folder / "model.json").exists()
    assert not model.folder.exists()
    with pytest.raises(ReproError, match="closed"):
        model.predict(trained.some_rows())


def test_a_models_folder_goes_when_its_process_ends_and_not_when_a_fork_does(trained):
    script = """
import os, sys
from repro_pipelines import load_model
folder = load_model("toy@production").folder
if os.fork() == 0:
    sys.exit()
os.wait()
assert (folder / "model.json").exists()
print(folder, end="")
"""
    command = [sys.executable, "-c", script]
    folder = subprocess.run(command, cwd=trained.root, capture_output=True, check=True).stdout
    assert b"repro-" in folder and not Path(os.fsdecode(folder)).exists()
