"""The worker, run as a process in a real job folder: what a trainer gets, and what it must give."""

import json
import os
import shutil
import subprocess
import sys
from textwrap import dedent

import polars as pl
import pytest

from repro_pipelines.execution import job_folder
from repro_pipelines.execution.workspace import WORKER_SOURCE
from repro_pipelines.store.records.model import TrainingSpec

ROWS = pl.DataFrame({"x": range(6), "y": [0, 0, 0, 0, 0, 1], "shop": list("aabbbc")})

# It has only the fields that a job's folder and variables are made from.
SPEC = TrainingSpec.model_construct(
    module="trainer", params={}, inputs={}, seed=7, threads=1, workers=1, gpu=False, parent=None
)

TRAINER = """
import random

import numpy

def fit(rows, run):
    pass

def predict(rows, model_dir):
    return rows["x"]

def evaluate(rows, predictions):
    return {"total": predictions.sum()}
"""


class WorkerFailed(Exception):
    """The worker exited with an error. This holds what it printed."""


@pytest.fixture
def run_worker(tmp_path):
    """Run one step of TRAINER, with more source after it, and return the output folder."""
    shutil.copy(WORKER_SOURCE, tmp_path / job_folder.WORKER)
    (tmp_path / "model").mkdir()

    def run(source, step, *arguments, **data):
        files = {label: tmp_path / f"{label}.parquet" for label in data}
        for label, rows in data.items():
            rows.write_parquet(files[label])
        job = job_folder.create(tmp_path, SPEC, files, tmp_path / "model")
        (job / "code").mkdir()
        (job / "code/trainer.py").write_text(TRAINER + dedent(source))
        _, *command = job_folder.worker_command(step, "trainer", "y", *arguments)
        process = subprocess.run(
            [sys.executable, *command],
            cwd=job / "code",
            env=os.environ | job_folder.variables(SPEC, has_model=True),
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise WorkerFailed(process.stderr)
        return job / "output"

    return run


@pytest.fixture
def evaluations(run_worker):
    """Return the metrics of two models, of which the second predicts twice the first, by draw."""

    def evaluate(source, draws, group=None):
        predictions = ROWS.select(first="x", second=pl.col("x") * 2)
        arguments = (json.dumps(draws), json.dumps(group))
        output = run_worker(source, "evaluate", *arguments, rows=ROWS, predictions=predictions)
        return json.loads((output / "evaluations.json").read_text())

    return evaluate


def test_every_set_is_predicted_without_its_target_and_only_some_are_evaluated(run_worker):
    source = """
    def predict(rows, model_dir):
        assert rows.columns == ["x", "shop"]
        return [random.random() for _ in range(len(rows))]

    def evaluate(rows, predictions):
        return {"positives": numpy.float32(rows["y"].sum()), "odd": {1}}
    """
    output = run_worker(source, "score", "val", train=ROWS, val=ROWS)
    train = pl.read_parquet(output / "train.parquet")
    assert train.schema == {"prediction": pl.Float64}
    assert train.equals(pl.read_parquet(output / "val.parquet")), "Each set is seeded anew."
    metrics = json.loads((output / "metrics.json").read_text())
    assert metrics == {"val_positives": 1.0, "val_odd": "{1}"}


@pytest.mark.parametrize(
    ("parameters", "is_given"),
    [
        ("rows, model_dir, inputs", "inputs == {}"),
        ("rows, model_dir, scale=1, *, inputs=None", "inputs == {}"),
        ("*arguments, inputs", "inputs == {}"),
        ("inputs, model_dir", "inputs.height == 6"),
        ("*inputs", "len(inputs) == 2"),
        ("rows, model_dir, **inputs", "'inputs' not in inputs"),
    ],
)
def test_predict_gets_inputs_only_if_it_asks_for_them(run_worker, parameters, is_given):
    output = run_worker(f"def predict({parameters}): return [{is_given}] * 6", "score", val=ROWS)
    assert pl.read_parquet(output / "val.parquet")["prediction"].all()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("del fit, evaluate", "must define fit, predict and evaluate; it has no fit or evaluate"),
        ("predict = lambda *_: None", "one prediction for each row; it returned None"),
        ("predict = lambda *_: [1, 2, 3]", "one prediction for each of 6 rows; it returned 3"),
        ("evaluate = lambda *_: None", "evaluate must return a dict .* it gave None"),
        ("evaluate = lambda *_: {}", "evaluate must return a dict of metrics that is not empty"),
    ],
)
def test_a_trainer_that_breaks_its_contract_is_told_how(run_worker, source, message):
    with pytest.raises(WorkerFailed, match=message):
        run_worker(source, "score", "val", val=ROWS)


def test_a_traceback_has_only_the_trainers_frames(run_worker):
    with pytest.raises(WorkerFailed, match="ZeroDivisionError") as failure:
        run_worker("1 / 0", "fit", train=ROWS)
    frames = [line for line in str(failure.value).splitlines() if line.startswith("  File")]
    assert [frame.split(",")[0] for frame in frames] == ['  File "trainer.py"']


def test_every_model_is_evaluated_on_the_same_resample_with_the_same_random_numbers(evaluations):
    source = """
    def evaluate(rows, predictions):
        return {"rows": len(rows), "total": predictions.sum(), "draw": random.random()}
    """
    whole, *resamples = evaluations(source, [None, *range(10), 0])
    assert whole[0]["total"] == ROWS["x"].sum()
    for first, second in (whole, *resamples):
        assert second == {"rows": 6, "total": 2 * first["total"], "draw": first["draw"]}
    assert len({first["total"] for first, _ in resamples}) > 1
    assert resamples[0] == resamples[-1]


def test_a_groups_rows_are_drawn_together(evaluations):
    source = """
    def evaluate(rows, predictions):
        return {str(x): rows["x"].to_list().count(x) for x in range(6)}
    """
    resamples = evaluations(source, list(range(10)), group="shop")
    counts = {tuple(first.values()) for first, _ in resamples}
    assert len(counts) > 1
    for a1, a2, b1, b2, b3, c in counts:
        assert a1 == a2
        assert b1 == b2 == b3
        assert a1 + b1 + c == 3


def test_a_resample_on_which_a_metric_is_undefined_has_no_metrics(evaluations):
    source = "evaluate = lambda rows, predictions: {'ratio': 1 / rows['y'].sum()}"
    resamples = evaluations(source, list(range(20)))
    assert [{}, {}] in resamples
    assert [{"ratio": 1}, {"ratio": 1}] in resamples


def test_an_error_on_the_rows_as_they_are_is_not_passed_over(evaluations):
    with pytest.raises(WorkerFailed, match="ZeroDivisionError"):
        evaluations("evaluate = lambda *_: 1 / 0", [None])
