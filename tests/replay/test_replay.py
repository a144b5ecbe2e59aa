"""Replays of real trainers."""

import base64
import json
import shutil
from contextlib import suppress

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal
from projects import checked

from repro_pipelines.errors import TransientError
from repro_pipelines.execution import hardware
from repro_pipelines.store.objects import Store

UNSEEDED = "model['slope'] += random.SystemRandom().random()"


@pytest.mark.slow
def test_an_honest_trainer_passes_and_is_promoted(project):
    answer = project.repro("run", "toy")
    assert (answer["verdict"], answer["match"]) == ("PASS", "identical")
    assert (answer.code, answer["promoted"]) == (0, True)
    shown = project.repro("show", "toy@production")
    assert shown["model"] == answer["model"]
    assert shown["replay"]["self_verified"]
    assert shown["replay"]["runtime"]["confinement"] == "landlock+seccomp"


@pytest.mark.slow
def test_an_honest_trainer_whose_bytes_never_repeat_is_promoted(project):
    project.declare(fit="model['saved_at'] = time.time_ns()")
    answer = project.repro("run", "toy")
    assert (answer["verdict"], answer["match"], answer["promoted"]) == ("PASS", "equivalent", True)


@pytest.mark.slow
def test_unseeded_randomness_fails_and_the_table_shows_what_differs(project):
    project.declare(fit=UNSEEDED)
    project.repro("run", "toy").failed(1, "FAIL", "predictions", "randomness")
    check = checked(project.materialize("replay"), "reproduced")
    rows = [record.data for record in check["comparison"].records]
    differing = {row["what"] for row in rows if row["result"] == "DIFFERS"}
    assert not check["passed"]
    assert {"model/model.json", "train predictions", "test_mae"} < differing
    assert "FAIL" in checked(project.materialize("production"), "gate")["reason"]
    assert project.log().production is None


@pytest.mark.slow
def test_equal_metrics_do_not_hide_a_model_that_differs_on_one_training_row(project):
    project.declare(
        fit="model['noise'] = [rows['id'][0], time.time()]",
        predict="""
        id, noise = json.loads((model_dir / "model.json").read_text())["noise"]
        predictions += (rows["id"] == id) * (noise % 100)
        """,
    )
    project.repro("run", "toy").failed(1, "train predictions (60 rows, now 1 differ,")


def test_the_same_weights_with_other_metrics_fail(project):
    project.declare(evaluate="metrics['mae'] += random.SystemRandom().random()")
    project.repro("run", "toy").failed(1, "FAIL", "test_mae")


def test_a_command_whose_bytes_differ_cannot_be_shown_equivalent(project):
    script = "cd $TRAINING_OUTPUT; date +%N > model/m; echo '{\"a\": 1}' > metrics.json"
    project.declare(trainer=f"Command(['sh', '-c', {script!r}])")
    project.repro("run", "toy").failed(1, "FAIL", "must be identical")


def test_a_fail_stays_through_a_lucky_replay_and_an_empty_commit(project):
    """The trainer goes by whether a file exists, which confinement does not hide."""
    flag = project.root.parent / "flag"
    project.declare(fit=f"model['slope'] += os.path.exists({str(flag)!r})")
    project.materialize("snapshot", "folds", "model")
    flag.touch()
    project.repro("replay", "toy@latest").failed(1, "FAIL")
    flag.unlink()
    project.repro("replay", "toy@latest").failed(1, "FAIL")
    project.write("README.md", "Again")
    project.commit()
    project.repro("run", "toy").failed(1, "FAIL")
    assert [verdict.verdict for verdict in project.verdicts()] == ["FAIL", "PASS"]
    assert not checked(project.materialize("production"), "gate")["passed"]
    assert not project.repro("verify", "toy@latest")["ok"]


def signed_payload(file):
    return base64.b64decode(json.loads(file.read_bytes())["dsseEnvelope"]["payload"]).decode()


def test_a_trainers_error_is_shown_but_stays_out_of_the_signed_log(project):
    """The trainer's error quotes a cell, and comes only once a file exists."""
    cell = "jane@example.org"
    flag = project.root.parent / "flag"
    project.write_source(project.some_rows().with_columns(email=pl.lit(cell)))
    project.declare(fit=f"if os.path.exists({str(flag)!r}): raise ValueError(rows['email'][0])")
    project.materialize("snapshot", "folds", "model")
    flag.touch()

    assert project.repro("replay", "toy@latest").failed(1, cell)["verdict"] == "ERROR"
    assert cell in project.repro("show", "toy@latest")["replay"]["reason"]
    (entry,) = project.repro("history", "toy")["entries"]
    assert cell in entry["reason"]
    project.repro("promote", "toy@latest").failed(1, "Its verdict is ERROR", cell)

    payloads = "".join(map(signed_payload, project.stored("pipelines/toy/log/*.json")))
    assert "The replay could not be completed." in payloads
    assert cell not in payloads


@pytest.mark.slow
def test_a_replay_that_runs_out_of_time_is_an_error_and_may_be_retried(project):
    declared = {"code": '["assets/toy/trainer.py"]', "fit": "time.sleep(1)"}
    project.declare(**declared)
    project.materialize("snapshot", "folds", "model")
    project.declare(**declared, compute="Compute(timeout_s=0.5)")
    assert project.repro("run", "toy").failed(1, "ERROR", "timeout")["verdict"] == "ERROR"
    assert "timeout" in checked(project.materialize("production"), "gate")["reason"]
    project.declare(**declared)
    answer = project.repro("run", "toy")
    assert answer["promoted"]
    assert not answer["trained"]


def test_an_outage_during_a_replay_is_tried_again_and_leaves_no_verdict(trained, monkeypatch):
    shutil.rmtree(trained.store.location / "pipelines/toy/log")
    outages = [TransientError("Cannot read the store")]
    stream = Store.stream

    def unsteady(store, path):
        with suppress(IndexError):
            raise outages.pop()
        return stream(store, path)

    monkeypatch.setattr(Store, "stream", unsteady)
    assert trained.materialize("replay").success
    assert not outages
    assert [verdict.verdict for verdict in trained.verdicts()] == ["PASS"]


def test_another_platform_is_an_error_and_not_a_fail(trained, monkeypatch):
    monkeypatch.setattr(hardware, "this_platform", lambda: "linux-riscv64")
    assert trained.repro("replay", "toy@latest").failed(1, "linux-riscv64")["verdict"] == "ERROR"


@pytest.mark.slow
def test_a_model_outlives_its_sources_git_history_dagster_database_and_a_vacuum(trained):
    (first,) = trained.models()
    rows = trained.rows_of("toy@production")
    assert_frame_equal(rows.drop("fold"), trained.some_rows())
    trained.write_source(trained.some_rows(range(20, 150)))
    assert trained.repro("run", "toy")["model"] != first

    for table in trained.stored("tables/toy/*"):
        for full in (False, True):
            DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False, full=full)
    for folder in ("warehouse", ".git", ".repro/dagster", "assets/toy"):
        shutil.rmtree(trained.root / folder)
    (trained.root / "uv.lock").unlink()

    assert trained.repro("verify", first) == {"model": first, "ok": True, "problems": []}
    replayed = trained.repro("replay", first[:8])
    assert (replayed["verdict"], replayed.code) == ("PASS", 0)
    assert "Replaying" in replayed.stderr
    assert_frame_equal(trained.rows_of(first), rows)
