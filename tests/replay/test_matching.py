"""Comparing files, metrics and predictions, and diagnosing how they differ."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro_pipelines import Tolerance
from repro_pipelines.replay import matching
from repro_pipelines.replay.diagnosis import ScoredModel, find_cause

NAN = math.nan
INF = math.inf
FLOATS = st.none() | st.floats(-1e6, 1e6) | st.sampled_from([0.0, 1e-10, NAN, INF, -INF])
FLOAT_LISTS = st.none() | st.lists(FLOATS, max_size=2)


def distance(old, new):
    """Return the distance between two predictions, worked out one value at a time."""
    if old is None or new is None:
        return 0 if old is new else INF
    if isinstance(old, list):
        return max(map(distance, old, new), default=0) if len(old) == len(new) else INF
    if math.isnan(old) or math.isnan(new):
        return 0 if math.isnan(old) and math.isnan(new) else INF
    return 0 if math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-9) else abs(old - new)


@pytest.mark.parametrize(
    ("values", "dtype"), [(FLOATS, pl.Float64), (FLOAT_LISTS, pl.List(pl.Float64))]
)
@given(data=st.data())
def test_distances_are_those_of_each_row_by_itself(values, dtype, data):
    pairs = data.draw(st.lists(st.tuples(values, values), min_size=1, max_size=5))
    old, new = (pl.Series(side, dtype=dtype) for side in zip(*pairs, strict=True))
    assert matching.distances(old, new).to_list() == [distance(*pair) for pair in pairs]
    assert matching.distances(old, old).to_list() == [0] * len(pairs)


@pytest.mark.parametrize(
    ("shipped", "retrained", "differing"),
    [
        ([1.0, NAN, None, INF], [1 + 1e-12, NAN, None, INF], 0),
        ([1.0, 2.0, None, 0.0], [1 + 1e-7, NAN, 1.0, None], 4),
        (["a", "b"], ["a", "c"], 1),
        ([1, 2], [1.0, 2.0], 2),
        ([1.0, 2.0], [1.0], 2),
        ([[0.5, 0.5], [], None], [[0.5 + 1e-12, 0.5], [], None], 0),
        ([[0.5, 0.5], [1.0], [], [2.0]], [[0.5, 0.6], [1.0, 1.0], None, [2.0]], 3),
        (
            [{"p": 0.5, "label": "a"}] * 2,
            [{"p": 0.5 + 1e-12, "label": "a"}, {"p": 0.5, "label": "b"}],
            1,
        ),
    ],
)
def test_predictions_of_any_shape_are_compared_row_by_row(shipped, retrained, differing):
    (row,) = matching.compare_predictions(
        {"test": pl.Series(shipped)}, {"test": pl.Series(retrained)}
    )
    assert row.replayed.partition(",")[0] == f"{differing} differ"
    assert row.same == (differing == 0)


@pytest.mark.parametrize(
    ("tolerance", "share", "same"), [(0.5, 0.25, True), (0.4, 0.25, False), (0.5, 0.2, False)]
)
def test_only_a_share_of_rows_may_be_beyond_the_tolerance(tolerance, share, same):
    shipped = {"test": pl.Series([0.0, 0.0, 0.0, 0.0])}
    retrained = {"test": pl.Series([0.0, 0.0, 0.5, 9.0])}
    (row,) = matching.compare_predictions(shipped, retrained, tolerance, share)
    assert row.same == same


def test_each_file_that_differs_or_is_missing_has_a_row():
    rows = matching.compare_files({"a": "1", "b": "2", "c": "3"}, {"a": "1", "b": "9", "d": "4"})
    assert [(row.what, row.recorded, row.replayed, row.same) for row in rows] == [
        ("model/b", "2", "9", False),
        ("model/c", "3", "missing", False),
        ("model/d", "missing", "4", False),
    ]


@pytest.mark.parametrize(
    ("metric", "bound"),
    [
        ("fit:test_auc", 1),
        ("fold0:test_auc", 2),
        ("val_auc", 3),
        ("cv:val_auc_std", 3),
        ("test_mae", 0),
    ],
)
def test_a_metric_takes_the_bound_with_the_closest_name(metric, bound):
    assert matching.bound_of(metric, {"fit:test_auc": 1, "test_auc": 2, "auc": 3}) == bound


def test_no_tolerance_covers_a_metric_that_one_side_lacks():
    rows = matching.compare_metrics({"val_a": 1}, {"val_b": 1}, {"a": 9, "b": 9})
    assert [row.same for row in rows] == [False, False]


def trainings(*values):
    return [{"val_auc": value} for value in values]


@pytest.mark.parametrize(
    ("replayed", "shipped", "results"),
    [
        (trainings(1, 2, 1, 2, 1), 1, [True, True]),
        (trainings(1.1, 1.9, 1, 2.1, 1), 1, [True, True]),
        (trainings(2, 3, 2, 3, 2), 2, [False, True]),
        (trainings(1, 2, 1, 2, 1), 9, [True, False]),
        (trainings(1, 2, 1, 2), 1, [False]),
        ([*trainings(1, 2, 1, 2), {}], 1, [False]),
    ],
)
def test_means_must_be_equivalent_and_the_shipped_model_typical(replayed, shipped, results):
    rows = matching.compare_samples(
        trainings(1, 2, 1, 2, 1), replayed, {"val_auc": shipped}, {"auc": 1}
    )
    assert [row.same for row in rows] == results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offset", "least", "most"), [(0, 0.98, 1), (1, 0.02, 0.08), (2, 0, 0.002)]
)
def test_the_equivalence_test_passes_honest_trainers_and_not_those_that_are_off(
    offset, least, most
):
    """Ten seeds, a spread of half the margin, and a builder that is off by `offset` margins."""
    random = np.random.default_rng(0)
    passes = 0
    for _ in range(500):
        recorded = trainings(*random.normal(offset, 0.5, 10))
        replayed = trainings(*random.normal(0, 0.5, 10))
        passes += all(
            row.same
            for row in matching.compare_samples(recorded, replayed, recorded[0], {"auc": 1})
        )
    assert least <= passes / 500 <= most


def scored(slope, file="", predicts=True):
    predictions = pl.Series([0.0, slope]) if predicts else None
    return ScoredModel({"model": f"{slope}{file}"}, {"test_mae": slope / 2}, predictions)


def test_models_that_differ_only_in_their_bytes_need_no_tolerance():
    diagnosis = find_cause(scored(1.0), scored(1.0, "x"), scored(1.0, "y"), [])
    assert repr(diagnosis) == "Diagnosis(cause='none', proposal=None)"


def test_trainings_that_differ_in_one_place_blame_the_trainer_and_give_a_tolerance():
    diagnosis = find_cause(scored(1.0), scored(1.0), scored(1.01), ["CPU"])
    assert diagnosis.cause == "trainer"
    assert diagnosis.proposal == Tolerance(metrics={"mae": 0.02}, predictions=0.04)


@pytest.mark.parametrize(
    ("machine", "words"), [(["CPU"], "It differs in CPU."), ([], "No recorded package")]
)
def test_trainings_that_agree_only_with_each_other_blame_the_environment(machine, words):
    diagnosis = find_cause(scored(1.0), scored(2.0), scored(2.0), machine)
    assert diagnosis.cause == "environment"
    assert words in diagnosis.explanation


def test_a_command_whose_bytes_differ_gets_no_tolerance():
    diagnosis = find_cause(*(scored(1.0, file, predicts=False) for file in "xyz"), [])
    assert (diagnosis.cause, diagnosis.proposal) == ("trainer", None)
