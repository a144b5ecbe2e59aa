"""Planted cases: the model predicts the mean of its training labels plus a parameter, so every effect is known."""

import polars as pl
import pytest
from deltalake import DeltaTable

pytestmark = pytest.mark.slow

PLANTED = {
    "fit": "model['slope'] = rows['y'].mean() * run.params['scale'] + run.params['ridge']",
    "predict": "predictions = pl.Series([json.loads((model_dir / 'model.json').read_text())['slope']] * rows.height)",
    "evaluate": "metrics = {'level': predictions.mean(), 'mae': (rows['y'] - predictions).abs().mean()}",
}


def planted(project, level, scale=1, ridge=0, **declared):
    if level is not None:
        project.write_source(project.some_rows().with_columns(y=pl.lit(float(level))))
    project.declare(**PLANTED, params=repr({"scale": scale, "ridge": ridge}), **declared)
    assert project.materialize("snapshot", "folds", "model").success
    return project.repro("show", "toy@latest")["model"]


def command(last):
    script = "cd $TRAINING_OUTPUT; echo $2 > model/m; echo '{\"a\": 1}' > metrics.json"
    return f"Command(['sh', '-c', {script!r}, 'first', 'second', {last!r}])"


def parts(answer):
    return {cause: part["value"] for cause, part in answer["metrics"]["level"]["parts"].items()}


def test_a_confounded_gap_is_split_into_data_recipe_and_their_interaction(project):
    a, b = planted(project, 2), planted(project, 5, scale=3, ridge=1)
    plain = project.repro("compare", a, b)
    assert (
        plain["differences"].keys() == {"parameters", "data"} and "confounded" in plain["statement"]
    )
    assert (plain["rows"], plain["metrics"]["level"]["gap"]["value"], plain["same_weights"]) == (
        20,
        14,
        False,
    )

    assert parts(project.repro("compare", a, b, "--attribute")) == {
        "data": 3,
        "recipe": 5,
        "interaction": 6,
    }
    crossings = [model for model in project.repro("list")["models"] if model["model"] not in (a, b)]
    assert [model["experiment"] for model in crossings] == [True, True]
    assert (
        project.repro("replay", crossings[0]["model"])["verdict"] == "PASS"
        and project.repro("audit")["ok"]
    )


def test_a_changed_query_is_recipe_and_needs_the_recorded_source_versions(project):
    a, b = planted(project, 2), planted(project, 5, query='"SELECT id, x, y + 10 AS y FROM points"')
    answer = project.repro("compare", a, b, "--attribute")
    assert answer["differences"].keys() == {"query", "data"}
    assert parts(answer) == {"data": 3, "recipe": 10, "interaction": 0}
    assert project.repro("replay", project.models()[0])["verdict"] == "PASS"
    assert len(project.repro("impact", "points", "--to-version", 1)["models"]) == 2

    DeltaTable(project.root / "warehouse/points").vacuum(
        0, dry_run=False, enforce_retention_duration=False
    )
    project.repro("compare", a, b, "--attribute").failed(2, "versions are gone")


def test_one_difference_is_named_and_the_interval_is_paired(project):
    a, b = (project.repro("run", "toy", "--set", f"ridge={ridge}")["model"] for ridge in (0, 1))
    answer = project.repro("compare", a, b, "--attribute")
    gap = answer["metrics"]["mae"]["gap"]
    assert (answer["statement"], answer["confounded"], len(project.models())) == (
        "They differ only in parameters.",
        False,
        2,
    )
    # Each model's own error varies by about 0.2, so only the same resamples for both give an interval this narrow.
    assert gap["low"] < gap["value"] < gap["high"] < gap["low"] + 0.02
    assert answer["metrics"]["mae"]["parts"]["data"] == {"value": 0, "low": 0, "high": 0}


def test_models_with_no_unseen_rows_are_described_but_not_scored(project):
    answer = project.repro("compare", planted(project, 2), planted(project, None, refit_full=True))
    assert answer["metrics"] == {} and "no held-out row" in answer["not_scored"]


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (
            {"params": '{"ridge": 1}'},
            {"params": '{"ridge": 1.0}'},
            {"parameters": "ridge 1 -> 1.0"},
        ),
        (
            {"params": '{"ridge": 1}'},
            {"params": '{"ridge": 1, "cap": None}'},
            {"parameters": "cap absent -> null"},
        ),
        ({"trainer": command("a")}, {"trainer": command("b")}, {"code": "first second b"}),
    ],
)
def test_no_difference_in_the_recipe_goes_unnamed(project, one, other, expected):
    for declared in (one, other):
        project.declare(**declared)
        assert project.materialize("snapshot", "folds", "model").success
    b, a = project.models()
    ((factor, detail),) = project.repro("compare", a, b)["differences"].items()
    assert expected[factor] in detail


def test_a_groups_rows_are_resampled_together(project):
    query, split = (
        '"SELECT *, id - id % 5 AS shop FROM points"',
        'Split(train=0.6, test=0.4, group="shop")',
    )
    whole = "metrics = {'torn': float((rows['shop'].value_counts()['count'] % 5).sum()) * predictions.mean()}"
    project.declare(query=query, split=split, evaluate=whole)
    a, b = (project.repro("run", "toy", "--set", f"ridge={ridge}")["model"] for ridge in (0, 100))
    assert project.repro("compare", a, b)["metrics"]["torn"]["gap"] == {
        "value": 0,
        "low": 0,
        "high": 0,
    }


def test_an_evaluate_that_draws_at_random_draws_the_same_for_both_models(project):
    project.declare(evaluate="metrics['luck'] = random.random()")
    a, b = (project.repro("run", "toy", "--set", f"ridge={ridge}")["model"] for ridge in (0, 1))
    assert project.repro("compare", a, b)["metrics"]["luck"]["gap"] == {
        "value": 0,
        "low": 0,
        "high": 0,
    }
