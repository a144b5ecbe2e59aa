"""A project and a store as release 0.1.0 left them. make_format_1.py says what is in them."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable
from projects import Project as Workspace
from projects import failure
from recalls import may_train

from repro_pipelines import Project, ReproError
from repro_pipelines.execution.environments.virtualenv import interpreter_for
from repro_pipelines.execution.hardware import this_platform
from repro_pipelines.replay import clock
from repro_pipelines.store.records.incidents import Incident
from repro_pipelines.store.records.model import Tree

GOLDEN = json.loads(Path(__file__).with_name("format-1.json").read_text())
NAMED = GOLDEN["named"]


@pytest.fixture
def old(tmp_path, monkeypatch):
    """The project with the public keys alone."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path)
    monkeypatch.setenv("REPRO_KEYS", str(tmp_path / "keys"))
    monkeypatch.setenv("SHOP_URL", f"sqlite:///{tmp_path}/project/warehouse/shop.db")
    return Workspace(tmp_path / "project")


@pytest.fixture
def upgraded(old):
    """The same project with its repository and with keys to sign, on a machine like its own."""
    environment = Project(old.root).bundle(NAMED["first"]).provenance.spec.environment
    find = [sys.executable, "-m", "uv", "python", "find", interpreter_for(environment)]
    has_python = subprocess.run(find, capture_output=True).returncode == 0
    if environment.platform != this_platform() or not has_python:
        pytest.skip(f"the models need Python {environment.python} on {environment.platform}")
    old.git("init")
    old.commit()
    for role in ("builder", "verifier"):
        old.keys.rotate(role)
    return old


def test_the_store_audits_whole(old):
    audit = Project(old.root).audit()
    assert (audit.problems, audit.orphans) == ([], [])
    assert (audit.models, audit.files) == (len(GOLDEN["models"]), GOLDEN["files"])


def test_every_id_recomputes_and_every_model_keeps_its_status_and_rows(old, tmp_path):
    project, found = Project(old.root), {}
    for status in project.models():
        provenance = status.bundle.provenance
        rows = project.rows(provenance.model).rows()
        found[provenance.model] = {
            "pipeline": provenance.spec.pipeline,
            "training_key": provenance.spec.key,
            "weights": provenance.weights,
            "manifest": status.bundle.manifest,
            "code": Tree(files=Tree.load(old.store, provenance.spec.code).files).save(old.store),
            "snapshot_identity": provenance.snapshot.identity,
            "fingerprint": provenance.snapshot.fingerprint,
            "folds_fingerprint": provenance.folds.fingerprint,
            "source_states": [source.data_version for source in provenance.snapshot.sources],
            "verdict": status.verdict and status.verdict.verdict,
            "promoted": status.promoted,
            "experiment": status.experiment,
            "recalled": status.recalled,
            "rows": hashlib.sha256(repr(rows).encode()).hexdigest(),
            "predictions": GOLDEN["models"][provenance.model]["predictions"],
        }
    assert found == GOLDEN["models"]
    incidents = old.ledger.shared_log.of(Incident)
    assert {incident.source: incident.id for incident in incidents} == GOLDEN["incidents"]


def test_the_logs_the_index_and_the_scores_answer_as_they_did(old):
    project = Project(old.root)
    for name, kinds in GOLDEN["logs"].items():
        assert [entry.kind for entry in old.log(name).entries] == kinds
    for source, models in GOLDEN["impact"].items():
        assert sorted(affected.model for affected in project.impact(source)) == models
    assert project.scoring_of(old.root / "warehouse/scores").model == NAMED["first"]
    assert project.diff(NAMED["first"], NAMED["rolled back"]).added == 10
    assert old.repro("policy")["max_metric_tolerance"] == 0.01


def test_every_model_verifies_unless_it_failed_or_is_recalled(old):
    project = Project(old.root)
    for model, golden in GOLDEN["models"].items():
        expected = ["recalled"] * golden["recalled"] + ["FAIL"] * (golden["verdict"] == "FAIL")
        problems = project.verify(model)
        assert len(problems) == len(expected), problems
        assert all(word in problem for word, problem in zip(expected, problems, strict=True))


def test_a_reference_keeps_the_meaning_of_its_sql(old):
    rows = Project(old.root).rows(NAMED["reference"])
    assert rows["x"].to_list() == [id // 8 for id in range(50)]


def replay_and_predict(project, model):
    golden = GOLDEN["models"][model]
    assert project.repro("replay", model)["verdict"] == (golden["verdict"] or "PASS")
    if not golden["predictions"]:
        return
    loaded = Project(project.root).load_model(model)
    rows = pl.DataFrame({"x": [1.0, 2.5]})
    if Project(project.root).rows(model)["x"].dtype.is_integer():
        # That release passed on a value that the column's training type does not hold.
        with pytest.raises(ReproError, match="Column 'x' is Float64"):
            loaded.predict(rows)
        rows = rows.head(1)
    assert loaded.predict(rows).to_list() == golden["predictions"][: rows.height]


def test_a_model_that_holds_all_its_trainer_saw_replays_identically(upgraded):
    replay_and_predict(upgraded, NAMED["first"])
    assert upgraded.log("main").entries[-1].match == "identical"


@pytest.mark.slow
def test_a_model_with_no_sample_still_scores_without_its_key_or_its_tables(upgraded):
    shutil.rmtree(upgraded.store.location / "tables")
    with Project(upgraded.root).load_model(NAMED["first"]) as model:
        scores = model.predict(pl.DataFrame({"x": [1.0, 2.5]}))
    assert scores.to_list() == GOLDEN["models"][NAMED["first"]]["predictions"]


@pytest.mark.slow
def test_an_audit_replays_the_models_in_production(upgraded):
    audit = Project(upgraded.root).audit(replay=True)
    assert audit.problems == []
    assert audit.replays["main"].verdict == "PASS"


def test_a_model_replays_at_the_real_time_and_in_the_file_systems_order(upgraded, monkeypatch):
    moved_jobs = []
    monkeypatch.setattr(clock, "install_hook", lambda folder, _: moved_jobs.append(folder) or {})
    assert upgraded.repro("replay", NAMED["first"])["verdict"] == "PASS"
    assert moved_jobs == []
    assert not upgraded.log("main").entries[-1].runtime.sorted_listings


@pytest.mark.slow
def test_every_model_replays_and_predicts_as_it_did(upgraded):
    for model in GOLDEN["models"]:
        replay_and_predict(upgraded, model)
    assert upgraded.repro("audit")["problems"] == []


def test_a_fail_stays_though_the_trainer_would_now_pass(upgraded):
    # Its parent is trained anew too, under another id. The pin keeps that one's rows as they were.
    assert upgraded.repro("pin", "reference").code == 0
    upgraded.commit()
    assert upgraded.repro("run", "reference")["promoted"]
    for name in ("unlucky", "unlucky_child"):
        assert upgraded.repro("run", name).failed(1)["verdict"] == "FAIL"
        upgraded.repro("promote", f"{name}@latest").failed(1, "FAIL")


def test_recalls_stay_in_force_and_the_open_one_can_end(upgraded):
    for label in ("recalled, closed", "recalled, open"):
        with pytest.raises(ReproError, match="recalled"):
            Project(upgraded.root).load_model(NAMED[label])
    upgraded.repro("rollback", "closed", "--to", NAMED["recalled, closed"]).failed(1, "recalled")
    upgraded.repro("run", "open").failed(1, "recalled", "Sensor fault")

    upgraded.write_source(upgraded.some_rows(range(30)), name="broken")
    scope = ("--from-version", 0, "--where", "y = -77.5")
    recall = upgraded.repro("recall", "broken", *scope, "--yes")
    assert (recall.code, recall["incident"]) == (0, GOLDEN["incidents"]["broken"])
    assert upgraded.production("open") != NAMED["recalled, open"]
    assert upgraded.log("open").recalled.keys() == {NAMED["recalled, open"]}


def test_restoring_the_wrong_version_undoes_an_old_correction(upgraded):
    upgraded.write_source(upgraded.some_rows([200]), mode="append", name="fixed")
    assert may_train(upgraded, "closed")
    table = DeltaTable(upgraded.root / "warehouse/fixed")
    table.restore(table.version() - 2)
    upgraded.write_source(upgraded.some_rows([201]), mode="append", name="fixed")
    assert not may_train(upgraded, "closed")


def test_a_recalled_model_is_reinstated_once_a_right_version_gives_its_rows(upgraded):
    arguments = ("recall", "broken", "--from-version", 0, "--where", "y = -77.5", "--yes")
    assert upgraded.repro(*arguments, "--corrected").code == 0
    assert upgraded.repro("run", "open")["promoted"]
    assert upgraded.production("open") != NAMED["recalled, open"]
    assert Project(upgraded.root).verify(NAMED["recalled, open"]) == []


def test_a_rollback_stays_and_new_rows_are_trained_compared_and_promoted(upgraded):
    assert "Alerts fired" in upgraded.repro("run", "main")["reason"]
    assert upgraded.production("main") == NAMED["first"]

    upgraded.write_source(upgraded.some_rows(range(50, 60)), mode="append")
    answer = upgraded.repro("run", "main")
    assert answer["promoted"], answer
    folds = upgraded.rows_of(answer["model"])["id", "fold"]
    assert folds.head(50).equals(upgraded.rows_of(NAMED["rolled back"])["id", "fold"])
    assert upgraded.repro("gc", "--delete").code == 0
    assert upgraded.repro("audit")["problems"] == []


def test_rows_that_failed_their_schema_are_still_named(upgraded):
    upgraded.repro("run", "checked").failed(1, "row 4: y fails", "-77.5")


@pytest.mark.slow
def test_every_pipeline_takes_a_new_run(upgraded):
    healthy = ("warm", "kfold", "refit", "command", "tolerant", "stochastic", "closed", "spared")
    for name in healthy:
        answer = upgraded.repro("run", name)
        assert answer["promoted"], answer
    assert upgraded.production("warm") == NAMED["warm start"]
    assert upgraded.repro("gc", "--delete", "--older-than", 0, "--promoted-too").code == 0
    assert upgraded.repro("audit")["problems"] == []


def test_a_model_of_format_1_is_scored_on_the_sql_that_it_learnt_from(upgraded):
    declaration = upgraded.root / "assets/main/pipeline.py"
    truncating = "SELECT id, CAST(x + 0.6 AS INTEGER) AS x FROM"
    declaration.write_text(declaration.read_text().replace("SELECT id, x FROM", truncating))
    upgraded.commit()

    def scores():
        assert upgraded.materialize("predictions", name="main").success
        return pl.read_delta(upgraded.root / "warehouse/scores").sort("id")["prediction"]

    assert scores()[0] == 0
    upgraded.write_source(upgraded.some_rows(range(50, 60)), mode="append")
    assert upgraded.repro("run", "main")["promoted"]
    assert scores()[0] > 0

    declaration.write_text(declaration.read_text().replace("SELECT * FROM", "SELECT  * FROM"))
    upgraded.commit()
    old_model = {"predictions": {"model": NAMED["first"]}}
    assert "Polars" in failure(upgraded.materialize("predictions", name="main", config=old_model))
