"""The pure functions behind the gate and rollbacks."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro_pipelines import Gate
from repro_pipelines.promotion.bounds import missed_bounds, missed_margins
from repro_pipelines.promotion.challenge import seen_folds
from repro_pipelines.promotion.precedence import is_overtaken, removal_by_person
from repro_pipelines.promotion.rollback import rollback_target, succession
from repro_pipelines.store.records.decisions import Candidate, Comparison, Promotion
from repro_pipelines.store.records.model import Fit, Run

A, B, C, D = MODELS = [letter * 64 for letter in "abcd"]
NUMBERS = st.floats(-1e6, 1e6)


def on_day(day):
    return datetime(2025, 1, day, tzinfo=UTC)


def authorship(day=1):
    return {"by": "tester", "run": "run", "at": on_day(day), "reason": ""}


def candidate(model, day):
    run = Run(id="run", began=on_day(day))
    return Candidate(pipeline="toy", model=model, folds=model, run=run, experiment=False)


def by_person(model, replaces=None, kind="promotion", day=1):
    return Promotion(
        kind=kind,
        model=model,
        manifest=model,
        replaces=replaces,
        candidate=None,
        gate=None,
        **authorship(day),
    )


def automatic(model, replaces=None, run_day=1, day=1):
    name = candidate(model, run_day).name
    return by_person(model, replaces, day=day).model_copy(update={"candidate": name})


def comparison(metrics, production_metrics):
    return Comparison(
        model=B,
        production=A,
        rows=1200,
        fingerprint=C,
        metrics=metrics,
        production_metrics=production_metrics,
        **authorship(),
    )


@given(value=NUMBERS, low=NUMBERS, high=NUMBERS)
def test_a_metric_meets_the_gate_exactly_if_it_is_within_its_bounds(value, low, high):
    gate = Gate(at_least={"auc": low}, at_most={"auc": high})
    assert (not missed_bounds(gate, {"auc": value})) == (low <= value <= high)


def test_a_metric_on_its_bound_meets_it():
    assert not missed_bounds(Gate(at_least={"auc": 0.7}, at_most={"auc": 0.7}), {"auc": 0.7})


def test_every_missed_bound_is_named():
    gate = Gate(at_least={"auc": 0.7, "f1": 0}, at_most={"loss": 0.25, "mae": 9})
    assert missed_bounds(gate, {"auc": 0.6, "loss": 0.5}) == [
        "auc is 0.6, and must be at least 0.7",
        "metric f1 is missing (the model has auc, loss)",
        "loss is 0.5, and must be at most 0.25",
        "metric mae is missing (the model has auc, loss)",
    ]


@pytest.mark.parametrize(
    ("value", "missed"),
    [
        (0.5, "score is 0.5, and must be at least 0.75"),
        (0.75, None),
        (1.5, None),
        (1.75, "score is 1.75, and must be at most 1.5"),
    ],
)
def test_margins_are_measured_from_productions_metric(value, missed):
    gate = Gate(max_drop={"score": 0.25}, max_rise={"score": 0.5})
    expected = [f"beside production on 1,200 unseen rows, {missed}"] if missed else []
    assert missed_margins(gate, comparison({"score": value}, {"score": 1})) == expected


@pytest.mark.parametrize("gate", [Gate(max_drop={"auc": 9}), Gate(max_rise={"auc": 9})])
@pytest.mark.parametrize(("metrics", "production"), [({"auc": 1}, {}), ({}, {"auc": 1})])
def test_a_metric_that_either_model_lacks_misses_its_margin(gate, metrics, production):
    (missed,) = missed_margins(gate, comparison(metrics, production))
    assert "metric auc is missing" in missed


@given(st.lists(st.tuples(st.sampled_from(["promotion", "rollback"]), st.sampled_from(MODELS))))
def test_the_succession_is_a_stack_that_promotions_push_and_rollbacks_pop(history):
    stack = []
    for kind, model in history:
        while kind == "rollback" and model in stack:
            stack.pop()
        stack = [other for other in stack if other != model] + [model]
    assert succession(by_person(model, kind=kind) for kind, model in history) == stack


@given(st.permutations(MODELS))
def test_rollbacks_retrace_the_promotions_and_then_stop(models):
    log = [by_person(model) for model in models]
    for expected in reversed(models[:-1]):
        assert rollback_target(succession(log), lambda model: True) == expected
        log.append(by_person(expected, kind="rollback"))
    assert rollback_target(succession(log), lambda model: True) is None


@pytest.mark.parametrize(
    ("models", "usable", "target"),
    [([], {A}, None), ([A], {A}, None), ([A, B, C, D], {A, B, D}, B), ([A, B, C], {C}, B)],
)
def test_a_rollback_passes_over_unusable_models_while_there_is_another(models, usable, target):
    assert rollback_target(models, lambda model: model in usable) == target


@pytest.mark.parametrize(
    ("later_entries", "is_removed"),
    [
        ([], False),
        ([automatic(B, replaces=A)], False),
        ([by_person(B, replaces=A)], True),
        ([by_person(B, replaces=A, kind="rollback")], True),
        ([by_person(B, replaces=A), automatic(C, replaces=B)], True),
        ([automatic(B, replaces=A), by_person(C, replaces=B)], False),
        ([by_person(B, replaces=A), by_person(A, replaces=B), automatic(C, replaces=A)], False),
    ],
)
def test_a_model_stays_out_if_a_person_was_the_last_to_take_it_out(later_entries, is_removed):
    assert bool(removal_by_person([automatic(A), *later_entries], {A})) == is_removed


def test_entries_of_a_revoked_key_do_not_put_a_model_back():
    rollback = by_person(B, replaces=A, kind="rollback")
    void = [by_person(A, replaces=B), automatic(C, replaces=A)]
    assert removal_by_person([automatic(A), rollback, *void], {A}, void) == rollback


def test_a_rollback_of_a_revoked_key_drops_its_model_from_the_succession_and_adds_none():
    void = [by_person(C, replaces=B, kind="rollback")]
    assert succession([automatic(A), automatic(B), *void, automatic(D)], void) == [A, D]


def test_a_model_stays_out_if_a_person_took_out_its_twin():
    log = [automatic(A), by_person(B, replaces=A)]
    assert removal_by_person(log, {C, A}) == log[-1]
    assert removal_by_person(log, {C}) is None


@pytest.mark.parametrize(
    ("production", "newest_for_production", "overtaken"),
    [
        (automatic(A, run_day=4, day=9), None, False),
        (automatic(A, run_day=6, day=9), None, True),
        (by_person(A, day=4), None, False),
        (by_person(A, day=6), None, True),
        (automatic(A, run_day=1), candidate(A, 4), False),
        (automatic(A, run_day=1), candidate(A, 6), True),
    ],
)
def test_in_format_1_a_later_run_or_decision_overtakes(
    production, newest_for_production, overtaken
):
    assert is_overtaken(candidate(B, 5), production, newest_for_production) == overtaken


@given(number=st.integers(1, 200), other=st.integers(0, 200), day=st.integers(1, 9))
def test_numbers_decide_what_overtakes_and_format_1_comes_before_them(number, other, day):
    judged = candidate(B, 5).model_copy(update={"number": number})
    rival = candidate(A, day).model_copy(update={"number": other})
    promotion = automatic(A, day=day).model_copy(update={"candidate": rival.name})
    decision = by_person(A, day=day).model_copy(update={"last_run": other})
    assert is_overtaken(judged, promotion, None) == (other > number)
    assert is_overtaken(judged, automatic(A), rival) == (other > number)
    assert is_overtaken(judged, decision, None) == (other >= number)
    assert not is_overtaken(judged, by_person(A, day=day), None)
    assert is_overtaken(candidate(B, 5), decision, None)


@pytest.mark.parametrize(
    ("val", "scored", "seen"),
    [
        ("val", {"val": "val", "test": "test"}, ["train", "val"]),
        ("val", {"val": "val"}, ["train"]),
        (None, {"test": "test"}, ["train"]),
    ],
)
def test_val_is_held_out_only_where_there_is_no_test_fold(val, scored, seen):
    assert seen_folds(Fit(name="fit", train=("train",), val=val, scored=scored)) == seen
