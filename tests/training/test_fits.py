"""Which fits a split and the refit flags give, and whole runs that ship the last of them."""

from statistics import fmean, stdev

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import saved

from repro_pipelines import Split
from repro_pipelines.store.records.model import Fit
from repro_pipelines.training import fits

THREE_WAY = Split(train=0.6, val=0.2, test=0.2)
NO_VAL = Split(train=0.8, test=0.2)
NO_TEST = Split(train=0.8, val=0.2)
K_FOLDS = Split(k=2)
K_FOLDS_AND_TEST = Split(k=2, test=0.1)

SAVING_IDS = "model['ids'] = rows['id'].to_list()"


def plan(split, refit_trainval=False, refit_full=False):
    return fits.plan(split.folds, refit_trainval=refit_trainval, refit_full=refit_full)


@pytest.mark.parametrize(
    ("split", "flags", "names"),
    [
        (THREE_WAY, {}, ["fit"]),
        (THREE_WAY, {"refit_trainval": True}, ["fit", "refit_trainval"]),
        (THREE_WAY, {"refit_full": True}, ["fit", "refit_full"]),
        (NO_VAL, {}, ["fit"]),
        (NO_TEST, {}, ["fit"]),
        (K_FOLDS, {}, ["fold1", "fold2", "refit_full"]),
        (K_FOLDS_AND_TEST, {}, ["fold1", "fold2", "refit_trainval"]),
        (
            K_FOLDS_AND_TEST,
            {"refit_full": True},
            ["fold1", "fold2", "refit_trainval", "refit_full"],
        ),
    ],
)
def test_a_split_and_the_refit_flags_give_these_fits(split, flags, names):
    assert [fit.name for fit in plan(split, **flags)] == names


def test_each_refit_takes_in_one_more_fold_and_is_scored_on_the_rest():
    assert plan(THREE_WAY, refit_trainval=True, refit_full=True) == (
        Fit(name="fit", train=("train",), val="val", scored={"val": "val", "test": "test"}),
        Fit(name="refit_trainval", train=("train", "val"), val=None, scored={"test": "test"}),
        Fit(name="refit_full", train=("train", "val", "test"), val=None, scored={}),
    )


def test_one_of_k_fits_is_scored_on_a_fold_that_it_is_not_shown():
    _, second, *_ = plan(Split(k=3, test=0.1))
    assert second == Fit(name="fold2", train=("fold1", "fold3"), val=None, scored={"val": "fold2"})


@given(
    split=st.sampled_from([THREE_WAY, NO_VAL, NO_TEST, K_FOLDS, K_FOLDS_AND_TEST, Split(k=10)]),
    refit_trainval=st.booleans(),
    refit_full=st.booleans(),
)
def test_no_fit_is_scored_on_rows_that_it_trains_on_and_the_last_has_the_most(
    split, refit_trainval, refit_full
):
    planned = plan(split, refit_trainval, refit_full)
    for fit in planned:
        assert set(fit.train).isdisjoint(fit.scored.values())
        assert set(fit.train) <= set(planned[-1].train)
        assert fit.val != "test"


@pytest.mark.parametrize(
    ("is_command", "scored"), [(False, {"val": "val"}), (True, {"val": "val", "test": "val"})]
)
def test_a_trial_runs_no_refit_and_never_reads_the_test_fold(is_command, scored):
    planned = plan(THREE_WAY, refit_trainval=True, refit_full=True)
    (fit,) = fits.validation_only(planned, is_command=is_command)
    assert (fit.name, fit.scored) == ("fit", scored)


def test_a_split_without_a_val_fold_has_no_fit_for_a_trial():
    assert fits.validation_only(plan(NO_VAL), is_command=False) == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "mode", "row_count", "shipped", "others"),
    [
        ({}, "fit", 60, {"val_mae", "test_mae"}, set()),
        (
            {"refit_trainval": True},
            "refit_trainval",
            80,
            {"test_mae"},
            {"fit:val_mae", "fit:test_mae"},
        ),
        (
            {"refit_trainval": True, "refit_full": True},
            "refit_full",
            100,
            set(),
            {"fit:val_mae", "fit:test_mae", "refit_trainval:test_mae"},
        ),
    ],
)
def test_the_fit_with_the_most_data_is_shipped_and_only_its_metrics_have_plain_names(
    project, flags, mode, row_count, shipped, others
):
    project.declare(fit=SAVING_IDS, gate='Gate(at_most={"test_mae": 2, "val_mae": 2})', **flags)
    assert project.repro("run", "toy")["promoted"]
    shown = project.repro("show", "toy@production")
    assert shown["provenance"]["fit_mode"] == mode
    assert shown["metrics"].keys() == shipped | others
    ids = saved(project)["ids"]
    assert len(ids) == row_count
    assert ids == sorted(ids)


@pytest.mark.slow
def test_the_gate_uses_the_last_fit_that_held_the_fold_out(project):
    project.declare(
        refit_trainval=True,
        refit_full=True,
        fit="model['slope'] = len(rows)",
        evaluate="metrics = {'size': round((predictions / rows['x']).drop_nans().mean())}",
        gate='Gate(at_most={"test_size": 70})',
    )
    project.repro("run", "toy").failed(1, "test_size is 80")


@pytest.mark.slow
def test_a_replay_covers_the_fits_that_are_not_shipped(project):
    project.declare(
        refit_full=True, fit="model['slope'] += random.SystemRandom().random() * (len(rows) < 100)"
    )
    project.repro("run", "toy").failed(1, "FAIL", "fit:test_mae")


@pytest.mark.slow
def test_k_folds_report_each_fold_with_their_mean_and_spread(project):
    project.declare(
        split="Split(k=3, test=0.1)", fit=SAVING_IDS, gate='Gate(at_most={"val_mae": 2})'
    )
    answer = project.repro("run", "toy")
    assert answer["promoted"]
    assert len(saved(project)["ids"]) == 90
    metrics = answer["metrics"]
    by_fold = [metrics[f"fold{number}:val_mae"] for number in (1, 2, 3)]
    assert len(set(by_fold)) == 3
    assert metrics["cv:val_mae"] == fmean(by_fold)
    assert metrics["cv:val_mae_std"] == stdev(by_fold)
