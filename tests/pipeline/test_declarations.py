"""Declarations refuse what cannot work at once, and document all that they take."""

import doctest
import inspect
import re
from dataclasses import fields, is_dataclass, replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

import repro_pipelines
from repro_pipelines import (
    Command,
    Compute,
    Csv,
    DatabaseSource,
    DeltaSource,
    FileSource,
    Gate,
    Pipeline,
    Predictions,
    ReproError,
    Schedule,
    Split,
    Stochastic,
    TimeSplit,
    Tolerance,
)
from repro_pipelines.pipeline import Source, nearest_project

COMMAND = Command(["python", "train.py"])
COMPARING_GATE = Gate(max_drop={"auc": 0})
METRIC_TOLERANCE = Tolerance(metrics={"auc": 0.01})
STOCHASTIC = Stochastic(seeds=range(5), margins={"auc": 0.01})
THREE_FOLDS = Split(train=0.6, val=0.2, test=0.2)
PUBLIC_NAMES = {name: getattr(repro_pipelines, name) for name in repro_pipelines.__all__}
PUBLIC_CLASSES = [value for value in PUBLIC_NAMES.values() if is_dataclass(value)]


def pipeline(name="p", **changes):
    arguments = {
        "sources": [DeltaSource("t", "t")],
        "query": "",
        "key": "id",
        "trainer": "t",
        "split": Split(train=0.5, test=0.5),
    }
    return Pipeline(name, **arguments | changes)


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: pipeline("../up"), "pipeline name"),
        (lambda: pipeline("class"), "Python keyword"),
        (lambda: pipeline(sources=[]), "list of sources"),
        (lambda: Predictions(query=None, to="scores"), "SQL or a function"),
        (lambda: Predictions(query="", to=DeltaSource("t", "t")), "a path or a URL"),
        (lambda: Predictions(query="", to="scores", sources=["t"]), "list of sources"),
        (
            lambda: pipeline(sources=[DeltaSource("t", "a"), DeltaSource("t", "b")]),
            "repeats in sources",
        ),
        (lambda: pipeline(key=["id", "id"]), "repeats in key"),
        (lambda: pipeline(target="id"), "target is part of the key"),
        (lambda: pipeline(trainer="assets/p/trainer.py"), "module's name"),
        (lambda: pipeline(params={"weights": {0: 1}}), "JSON"),
        (lambda: pipeline(params={"rate": float("nan")}), "JSON"),
        (lambda: pipeline(params={"rate": np.float32("inf")}), "JSON"),
        (lambda: pipeline(params={"window": np.timedelta64(1, "ns")}), "JSON"),
        (lambda: pipeline(params={"sizes": np.array([1])}), "JSON"),
        (lambda: pipeline(seed=-1), "seed"),
        (lambda: pipeline(seed=2**32), "seed"),
        (lambda: pipeline(code="assets"), "list of paths"),
        (lambda: pipeline(inputs={"a/b": "weights"}), "pipeline input name"),
        (lambda: Split(train=1), "val or test"),
        (lambda: Split(train=0.5, test=0.4), "add up to 1"),
        (lambda: Split(k=1), "counts from 2"),
        (lambda: Split(k=5, val=0.1), "only a test share"),
        (lambda: Split(k=5, new_ids="train"), "new_ids is one of"),
        (lambda: Split(k=5, lineage=0), "lineage counts from 1"),
        (lambda: Split(k=5, group=["a", "b"]), "each column as text"),
        (lambda: Split(k=5, start_from="folds.csv"), "is a source"),
        (lambda: TimeSplit(time="day"), "needs val or test"),
        (lambda: TimeSplit(time="day", val=date(2026, 1, 1), test=timedelta(1)), "as dates or"),
        (lambda: TimeSplit(time="day", test=timedelta(1), gap=7), "gap is a timedelta"),
        (lambda: Gate(at_least={"auc": float("nan")}), "finite"),
        (lambda: Csv(nulls=[-999]), "list of text"),
        (lambda: Csv(text=None), "list of text"),
        (lambda: Csv(skip_rows=-1), "counts from 0"),
        (lambda: Csv(decimal=";"), "decimal"),
        (lambda: Compute(threads=0), "count from 1"),
        (lambda: Compute(memory_gb=0), "above 0"),
        (lambda: Command("python train.py"), "list of strings"),
        (lambda: Schedule("0 3 * * *", "Paris"), "not a time zone"),
        (lambda: Tolerance(), "needs metrics or predictions"),
        (lambda: Tolerance(predictions=-1), "at least 0"),
        (lambda: replace(STOCHASTIC, seeds=[1, 2, 3, 4, 4]), "five or more distinct"),
        (lambda: replace(STOCHASTIC, margins={"auc": 0}), "above 0"),
        (lambda: DeltaSource("t", "s3://user:password@bucket/t"), "credentials"),
        (lambda: FileSource("t", "s3://bucket/t.csv?signature=1"), "credentials"),
        (lambda: DatabaseSource("t", "SELECT 1", "sqlite:///shop"), "not the URL itself"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused_at_once(declare, cause):
    with pytest.raises(ReproError, match=cause):
        declare()


@pytest.mark.parametrize(
    "name",
    ["query", "key", "split", "replay", "warm_start", "pin", "schema", "gate", "schedule"],
)
def test_a_field_of_the_wrong_type_is_named_with_its_value(name):
    with pytest.raises(ReproError, match=rf"^Pipeline p: {name} must be .+; found 7\.$"):
        pipeline(**{name: 7})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"trainer": COMMAND, "gate": COMPARING_GATE}, "has no predict"),
        ({"trainer": COMMAND, "replay": METRIC_TOLERANCE}, "has no predict"),
        ({"trainer": COMMAND, "refit_full": True}, "has no predict"),
        ({"trainer": COMMAND, "refit_trainval": True, "split": THREE_FOLDS}, "has no predict"),
        ({"trainer": COMMAND, "split": Split(k=3, test=0.1)}, "has no predict"),
        ({"trainer": COMMAND, "predictions": Predictions(query="", to="t")}, "has no predict"),
        ({"gate": COMPARING_GATE, "refit_full": True}, "trains on all"),
        ({"gate": COMPARING_GATE, "split": Split(k=3)}, "trains on all"),
        ({"refit_trainval": True}, "needs a val and a test fold"),
        ({"refit_trainval": True, "split": Split(train=0.5, val=0.5)}, "a val and a test fold"),
        ({"replay": METRIC_TOLERANCE, "refit_full": True}, "has no metrics"),
        ({"replay": STOCHASTIC, "split": Split(k=3)}, "has no metrics"),
        ({"pin": "reference", "sources": [FileSource("t", "t.csv")]}, "needs history"),
        ({"pin": "reference", "query": lambda t: t}, "needs a SQL query"),
    ],
)
def test_fields_that_cannot_work_together_are_refused(changes, cause):
    with pytest.raises(ReproError, match=cause):
        pipeline(**changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"trainer": COMMAND, "gate": Gate(at_least={"test_auc": 0.7})},
        {"gate": COMPARING_GATE, "split": Split(k=3, test=0.1)},
        {"gate": COMPARING_GATE, "refit_trainval": True, "split": THREE_FOLDS},
        {"refit_trainval": True, "split": Split(k=2)},
        {"replay": Tolerance(predictions=0), "refit_full": True},
        {"pin": "reference"},
    ],
)
def test_the_nearest_combinations_that_can_work_are_accepted(changes):
    assert changes.items() <= vars(pipeline(**changes)).items()


@pytest.mark.parametrize(
    ("changes", "follows"),
    [
        ({}, True),
        ({"schedule": "0 3 * * *"}, False),
        ({"automation_condition": object()}, False),
        ({"schedule": "0 3 * * *", "retrain_on_change": True}, True),
        ({"retrain_on_change": False}, False),
    ],
)
def test_a_changed_source_starts_a_run_unless_something_else_does(changes, follows):
    assert pipeline(**changes).follows_sources is follows


def test_csv_takes_one_word_for_a_list_of_one():
    assert Csv(nulls="NA", text="code") == Csv(nulls=["NA"], text=("code",))


def test_a_pipeline_knows_the_file_that_declares_it():
    assert pipeline().declared_in == Path(__file__).resolve()
    assert replace(pipeline(), seed=1).declared_in == Path(__file__).resolve()


def test_a_pyproject_marks_the_root_before_a_nearer_lock_does(tmp_path):
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "requirements.txt").touch()
    (tmp_path / "pyproject.toml").touch()
    assert nearest_project(inner) == tmp_path


@pytest.mark.parametrize("declaration", PUBLIC_CLASSES)
def test_every_field_is_documented(declaration):
    documented = re.findall(r"^ {4}(\w+): ", inspect.getdoc(declaration), re.MULTILINE)
    assert set(documented) == {field.name for field in fields(declaration) if field.init}


@pytest.mark.parametrize("declaration", [each for each in PUBLIC_CLASSES if each is not Source])
def test_every_declaration_has_an_example_that_runs(declaration):
    names = PUBLIC_NAMES | {"date": date, "timedelta": timedelta}
    examples = doctest.DocTestParser().get_examples(declaration.__doc__)
    for example in examples:
        exec(example.source, names)
    assert any(isinstance(value, declaration) for value in names.values())


def test_numpy_numbers_in_params_become_the_python_ones_that_equal_them():
    params = {"depth": np.int64(4), "grid": [{"rate": np.float32(0.1)}, (np.True_, np.float64(1))]}
    plain = {"depth": 4, "grid": [{"rate": 0.10000000149011612}, (True, 1.0)]}
    assert repr(pipeline(params=params).params) == repr(plain)
