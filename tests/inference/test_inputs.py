"""A `predict` that asks for the model's inputs gets the stored ones, wherever it is called."""

import polars as pl
import pytest
from projects import saved

from repro_pipelines import load_model


def declare_with_offset(project, offset):
    """The fit's files never repeat, so that a replay has to call `predict` too."""
    project.write("warehouse/offset.txt", str(offset))
    project.declare(
        inputs='{"offset": "warehouse/offset.txt"}',
        gate='Gate(max_rise={"mae": 100})',
        predictions='Predictions(query="SELECT id, x FROM points", to="warehouse/scores")',
        fit="model |= {'inputs': repr(run.inputs), 'noise': os.urandom(8).hex()}",
        predict="""
        assert repr(inputs) == json.loads((model_dir / "model.json").read_text())["inputs"]
        predictions += float(inputs["offset"].read_text())
        """,
    )
    trainer = project.root / "assets/toy/trainer.py"
    trainer.write_text(trainer.read_text().replace("model_dir):", "model_dir, inputs):"))
    project.commit()


@pytest.mark.slow
def test_each_model_predicts_with_the_inputs_that_it_was_trained_with(project):
    declare_with_offset(project, 10)
    first = project.repro("run", "toy")
    assert (first["match"], first["promoted"]) == ("equivalent", True)
    declare_with_offset(project, 20)
    second = project.repro("run", "toy")
    assert second["promoted"]
    assert "comparison" in [entry.kind for entry in project.log().entries]
    (project.root / "warehouse/offset.txt").unlink()

    comparison = project.repro("compare", first["model"], second["model"])
    assert comparison["metrics"]["mae"]["gap"]["value"] == pytest.approx(10)
    with load_model(first["model"], project.root) as model:
        assert model.predict(pl.DataFrame({"id": [1], "x": [0.0]})).item() == 10
    assert project.materialize("predictions").success
    scores = pl.read_delta(project.root / "warehouse/scores").sort("id")["prediction"]
    assert scores.to_list() == pytest.approx(
        project.some_rows()["x"] * saved(project)["slope"] + 20
    )
