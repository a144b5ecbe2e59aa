"""Comparing two models.

A planted model predicts the mean of its training labels times `scale`, plus `ridge`, so that every
effect is known.
"""

import polars as pl
import pytest
from deltalake import DeltaTable
from hypothesis import given
from hypothesis import strategies as st

from repro_pipelines.promotion.compare import Estimate, ModelComparison, gaps

PLANTED = {
    "fit": "model['slope'] = rows['y'].mean() * run.params['scale'] + run.params['ridge']",
    "predict": """
        level = json.loads((model_dir / 'model.json').read_text())['slope']
        predictions = pl.Series([level] * rows.height)
    """,
    "evaluate": "metrics['level'] = predictions.mean()",
}
NO_GAP = {"value": 0, "low": 0, "high": 0}


def planted(project, level, scale=1, ridge=0, **declared):
    """Train a planted model, on labels of this level if one is given, and return its id."""
    if level is not None:
        project.write_source(project.some_rows().with_columns(y=pl.lit(float(level))))
    project.declare(**PLANTED, params=repr({"scale": scale, "ridge": ridge}), **declared)
    assert project.materialize("snapshot", "folds", "model").success
    return project.repro("show", "toy@latest")["model"]


def with_ridge(project, ridge):
    return project.repro("run", "toy", "--set", f"ridge={ridge}")["model"]


def command(last_argument):
    script = "cd $TRAINING_OUTPUT; echo $2 > model/m; echo '{\"a\": 1}' > metrics.json"
    return f"Command(['sh', '-c', {script!r}, 'first', 'second', {last_argument!r}])"


def parts(answer):
    return {cause: part["value"] for cause, part in answer["metrics"]["level"]["parts"].items()}


def draw(*values):
    return [{"mae": value} for value in values]


@given(st.lists(st.tuples(*[st.floats(-1e3, 1e3)] * 4), min_size=1, max_size=5))
def test_the_parts_of_a_gap_add_up_to_it(values):
    gap = gaps([draw(*of_four_models) for of_four_models in values])["mae"]
    assert gap.gap.value == gap.b - gap.a
    total = sum(part.value for part in gap.parts.values())
    assert total == pytest.approx(gap.gap.value, abs=1e-9)


def test_an_interval_is_the_middle_95_percent_of_the_paired_gaps():
    resamples = [draw(1000 * gap, 1001 * gap) for gap in range(201)]
    gap = gaps([draw(1, 4), *resamples])["mae"]
    assert gap.gap == Estimate(3, 5, 195)
    assert gap.parts is None


def test_a_metric_or_a_resample_that_one_model_lacks_is_left_out():
    on_the_rows = [{"mae": 1, "auc": 1}, {"mae": 2}]
    gap_by_metric = gaps([on_the_rows, [{"mae": 9}, {}], [{}, {"mae": 9}], draw(0, 7)])
    assert gap_by_metric.keys() == {"mae"}
    assert gap_by_metric["mae"].gap == Estimate(1, 1, 1)


def test_a_comparison_shows_on_one_line():
    metrics = gaps([draw(0.5, 0.75)])
    comparison = ModelComparison("a" * 64, "b" * 64, {}, False, False, "Alike.", 20, metrics)
    assert repr(comparison) == (
        "ModelComparison(a='aaaaaaaaaaaa', b='bbbbbbbbbbbb', statement='Alike.', rows=20)"
    )
    assert repr(metrics["mae"]) == (
        "Gap(a=0.5, b=0.75, gap=Estimate(value=0.25, low=0.25, high=0.25))"
    )


def test_a_confounded_gap_is_split_into_data_recipe_and_their_interaction(project):
    a = planted(project, 2)
    b = planted(project, 5, scale=3, ridge=1)
    answer = project.repro("compare", a, b, "--attribute")
    assert answer["differences"].keys() == {"parameters", "data"}
    assert "confounded" in answer["statement"]
    assert (answer["rows"], answer["same_weights"]) == (20, False)
    assert answer["metrics"]["level"]["gap"]["value"] == 14
    assert parts(answer) == {"data": 3, "recipe": 5, "interaction": 6}

    crossed = [model for model in project.repro("list")["models"] if model["model"] not in (a, b)]
    assert [model["experiment"] for model in crossed] == [True, True]
    assert project.repro("replay", crossed[0]["model"])["verdict"] == "PASS"
    assert project.repro("audit")["ok"]


@pytest.mark.slow
def test_a_changed_query_is_recipe_and_needs_the_recorded_source_versions(project):
    a = planted(project, 2)
    b = planted(project, 5, query='"SELECT id, x, y + 10 AS y FROM points"')
    assert project.repro("compare", a, b)["metrics"]["level"]["gap"]["value"] == 13
    answer = project.repro("compare", a, b, "--attribute")
    assert answer["differences"].keys() == {"query", "data"}
    assert parts(answer) == {"data": 3, "recipe": 10, "interaction": 0}
    assert project.repro("replay", project.models()[0])["verdict"] == "PASS"
    assert len(project.repro("impact", "points", "--to-version", 1)["models"]) == 2

    source = DeltaTable(project.root / "warehouse/points")
    source.vacuum(0, dry_run=False, enforce_retention_duration=False)
    project.repro("compare", a, b, "--attribute").failed(2, "cannot be run", "is gone")


@pytest.mark.slow
def test_one_difference_is_named_and_the_interval_is_paired(project):
    answer = project.repro("compare", with_ridge(project, 0), with_ridge(project, 1), "--attribute")
    assert answer["statement"] == "They differ only in parameters."
    assert not answer["confounded"]
    assert len(project.models()) == 2
    # Each model's own error varies by about 0.2, so only paired resamples give so narrow a range.
    gap = answer["metrics"]["mae"]["gap"]
    assert gap["low"] < gap["value"] < gap["high"] < gap["low"] + 0.02
    assert answer["metrics"]["mae"]["parts"]["data"] == NO_GAP


@pytest.mark.slow
def test_models_with_no_unseen_rows_are_described_but_not_scored(project):
    answer = project.repro("compare", planted(project, 2), planted(project, None, refit_full=True))
    assert answer["metrics"] == {}
    assert "no held-out row" in answer["not_scored"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "one", "other", "factor", "detail"),
    [
        ("params", '{"ridge": 1}', '{"ridge": 1.0}', "parameters", "ridge 1 -> 1.0"),
        ("params", '{"ridge": 1}', '{"ridge": 1, "cap": None}', "parameters", "cap absent -> null"),
        ("trainer", command("a"), command("b"), "code", "first second b"),
    ],
)
def test_no_difference_in_the_recipe_goes_unnamed(project, field, one, other, factor, detail):
    for value in (one, other):
        project.declare(**{field: value})
        assert project.materialize("snapshot", "folds", "model").success
    b, a = project.models()
    differences = project.repro("compare", a, b)["differences"]
    assert differences.keys() == {factor}
    assert detail in differences[factor]


@pytest.mark.slow
def test_a_groups_rows_are_resampled_together(project):
    project.declare(
        query='"SELECT *, id - id % 5 AS shop FROM points"',
        split='Split(train=0.6, test=0.4, group="shop")',
        evaluate="""
        torn_off = (rows['shop'].value_counts()['count'] % 5).sum()
        metrics = {'torn': float(torn_off) * predictions.mean()}
        """,
    )
    answer = project.repro("compare", with_ridge(project, 0), with_ridge(project, 100))
    assert answer["metrics"]["torn"]["gap"] == NO_GAP


@pytest.mark.slow
def test_an_evaluate_that_draws_at_random_draws_the_same_for_both_models(project):
    project.declare(evaluate="metrics['luck'] = random.random()")
    answer = project.repro("compare", with_ridge(project, 0), with_ridge(project, 1))
    assert answer["metrics"]["luck"]["gap"] == NO_GAP
