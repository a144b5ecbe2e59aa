import json
import shutil
import subprocess
import sys

import polars as pl
import pytest
from projects import Project, flip_a_byte, made, saved

import repro_pipelines
from repro_pipelines import ReproError, fingerprint, load_model


def test_scores_go_to_delta_with_a_record_that_names_their_model(trained):
    rows = trained.some_rows(range(200, 210)).drop("y")
    rows.write_csv(trained.root / "warehouse/new.csv")
    trained.repro(
        "predict", "toy@production", "--input", "warehouse/new.csv", "--out", "warehouse/scores"
    )
    scores = pl.read_delta(trained.root / "warehouse/scores")
    assert scores["id"].equals(rows["id"]) and scores["prediction"].to_list() == pytest.approx(
        rows["x"] * saved(trained)["slope"]
    )

    shown = trained.repro("show", "warehouse/scores")
    assert (shown["model"], shown["scoring"]["input_fingerprint"]) == (
        trained.production(),
        fingerprint(rows),
    )
    assert shown["provenance"]["prediction_schema"] == [{"name": "prediction", "type": "Float64"}]
    assert trained.repro("audit")["ok"]
    scores.head(3).write_delta(trained.root / "warehouse/scores", mode="overwrite")
    trained.repro("show", "warehouse/scores").failed(2, "edited")
    trained.repro(
        "predict", "toy@production", "--input", "warehouse/new.csv", "--out", "warehouse/points"
    ).failed(2, "overwritten")


def test_the_predictions_asset_scores_its_query_with_production(project):
    project.declare(
        predictions=(
            'Predictions(query="SELECT id, x FROM points WHERE id < 7", to="warehouse/scores")'
        )
    )
    result = project.materialize(
        "snapshot", "folds", "model", "replay", "production", "predictions"
    )
    assert (made(result, "predictions")["model"], made(result, "predictions")["rows"]) == (
        project.production(),
        7,
    )


def test_load_model_predicts_without_dagster_or_the_training_rows(trained):
    shutil.rmtree(trained.store.location / "tables")
    script = """
import json, sys, pandas
from repro_pipelines import load_model
model = load_model("toy@production")
scores = [model.predict(pandas.DataFrame({"x": [x]})).item() for x in (1.0, 2.0)]
print(json.dumps([model.provenance.model, scores, "dagster" in sys.modules]))
"""
    output = subprocess.run(
        [sys.executable, "-c", script], cwd=trained.root, capture_output=True, check=True
    ).stdout
    assert json.loads(output) == [
        trained.production(),
        [saved(trained)["slope"] * x for x in (1, 2)],
        False,
    ]


def test_load_model_refuses_a_changed_byte_and_a_recalled_model(trained):
    code = next(file for file in trained.stored("blobs/*") if b"def predict" in file.read_bytes())
    for file in (
        code,
        *trained.stored("models/*/model/*"),
        *trained.stored("models/*.sigstore.json"),
    ):
        flip_a_byte(file)
        with pytest.raises(ReproError, match="was altered"):
            load_model("toy@production", trained.root)
        flip_a_byte(file)
    trained.repro("recall", "points", "--yes")
    with pytest.raises(ReproError, match="recalled"):
        load_model("toy@production", trained.root)


def test_a_notebook_can_ask_what_the_commands_answer(trained):
    project = repro_pipelines.Project(trained.root)
    (model,) = project.models("toy")
    assert model.promoted and project.show("toy@latest").verdict.verdict == "PASS"
    assert project.verify(model.bundle.id) == project.audit().problems == []
    assert (
        project.rows("toy@production").height == 100
        and project.diff("toy@latest", "toy@production").changed == 0
    )
    assert [entry.model for entry in project.impact("points", where="id = 1")] == [model.bundle.id]
    assert [entry.kind for entry in project.history("toy")] == ["verdict", "promotion"]


def test_a_copy_reads_with_no_store_and_repairs_only_what_is_damaged(trained, tmp_path):
    model, copy = trained.production(), tmp_path / "elsewhere/copy"
    trained.repro("export", model, copy)
    assert (
        Project(tmp_path).repro("show", copy)["provenance"]
        == trained.repro("show", model)["provenance"]
    )

    (weights,), (good,) = (
        trained.stored("models/*/model/*"),
        trained.stored("models/*/metrics.json"),
    )
    untouched = good.stat().st_ino
    for file in (weights, copy / "model/model.json"):
        flip_a_byte(file)
    trained.stored("models/*.sigstore.json")[0].unlink()
    trained.repro("restore", copy).failed(1, "Nothing was changed")
    flip_a_byte(copy / "model/model.json")
    assert len(trained.repro("restore", copy)["repaired"]) == 2
    assert trained.repro("verify", model)["ok"] and good.stat().st_ino == untouched


def test_unknown_fields_survive_a_copy_and_a_newer_format_says_so(project, tmp_path, monkeypatch):
    """The builder is made to write one more field, as a later release might."""
    from repro_pipelines.store.records.model import Provenance

    as_json = Provenance.as_json
    with monkeypatch.context() as patch:
        patch.setattr(Provenance, "as_json", lambda self: as_json(self) | {"added_later": [1.0]})
        assert project.repro("run", "toy")["promoted"]
    project.repro("export", "toy@production", tmp_path / "copy")
    copied = tmp_path / "copy/_provenance.json"
    assert (
        b"added_later"
        in copied.read_bytes()
        == project.stored("models/*/_provenance.json")[0].read_bytes()
    )

    copied.write_text(json.dumps(json.loads(copied.read_text()) | {"format": 3}))
    project.repro("show", tmp_path / "copy").failed(2, "newer format", "Upgrade")


def test_a_csv_file_to_score_needs_settings_if_the_training_rows_did(project):
    project.some_rows().write_csv(project.root / "t.csv", separator=";", decimal_comma=True)
    project.declare(sources='[FileSource("points", "t.csv", csv=Csv(decimal=",", nulls="-999"))]')
    project.repro("run", "toy")
    project.write("new.csv", "id,x\n1,-999\n2,5\n")
    predict = ("predict", "toy@latest", "--input", "new.csv", "--out", "scores")
    project.repro(*predict).failed(2, "nulls=('-999',)", "--csv")
    assert project.repro(*predict, "--csv", "nulls=-999").code == 0
    assert pl.read_delta(project.root / "scores")["prediction"].null_count() == 1


def test_rows_and_columns_in_any_order_get_the_same_scores(project):
    by_position = "predictions = rows.to_series(1) + rows.to_series(0).cum_sum() + rows.width"
    project.declare(predict=by_position)
    project.repro("run", "toy")
    rows = project.some_rows().drop("y")
    shuffled = rows.sample(fraction=1, shuffle=True, seed=1).select(pl.lit("a"), "x", "id")
    with load_model("toy@production", project.root) as model:
        expected = model.predict(rows)
        assert expected[2] == pytest.approx(0.2 + 3 + 2)
        assert model.predict(shuffled).equals(expected.gather(shuffled["id"]))
        with pytest.raises(ReproError, match="learnt from the columns id, x"):
            model.predict(rows.rename(str.upper))
