"""How the metrics of several fits are named, and which of them a gate reads."""

import pytest

from repro_pipelines.store.records.metrics import (
    held_out_metrics,
    named_metrics,
    other_fits_metrics,
    shipped_metrics,
)

FIT = {"fit": {"val_mae": 1.0, "test_mae": 2.0}}
REFIT_TRAINVAL = {"refit_trainval": {"test_mae": 3.0}}
REFIT_FULL = {"refit_full": {}}
K_FOLDS = {"fold1": {"val_mae": 1.0}, "fold2": {"val_mae": 3.0}, "fold3": {"val_mae": 5.0}}


@pytest.mark.parametrize(
    ("by_fit", "shipped", "others"),
    [
        (FIT, {"val_mae": 1, "test_mae": 2}, {}),
        (FIT | REFIT_TRAINVAL, {"test_mae": 3}, {"fit:val_mae": 1, "fit:test_mae": 2}),
        (
            FIT | REFIT_TRAINVAL | REFIT_FULL,
            {},
            {"fit:val_mae": 1, "fit:test_mae": 2, "refit_trainval:test_mae": 3},
        ),
    ],
)
def test_only_the_last_fits_metrics_have_plain_names(by_fit, shipped, others):
    metrics = named_metrics(by_fit)
    assert metrics == shipped | others
    assert list(metrics) == sorted(metrics)
    assert shipped_metrics(metrics) == shipped
    assert other_fits_metrics(metrics) == others


def test_k_folds_are_reported_each_and_by_their_mean_and_spread():
    metrics = named_metrics(K_FOLDS | REFIT_TRAINVAL)
    assert other_fits_metrics(metrics) == {
        "fold1:val_mae": 1,
        "fold2:val_mae": 3,
        "fold3:val_mae": 5,
        "cv:val_mae": 3,
        "cv:val_mae_std": 2,
    }


def test_a_metric_that_one_fold_lacks_has_no_mean():
    metrics = named_metrics(K_FOLDS | {"fold1": {"val_mae": 1.0, "val_auc": 0.5}} | REFIT_FULL)
    assert "fold1:val_auc" in metrics
    assert "cv:val_auc" not in metrics


def test_a_colon_in_a_trainers_own_metric_does_not_make_it_another_fits():
    metrics = {"val_f1:macro": 1.0, "folder:size": 2.0, "fit": 3.0}
    assert shipped_metrics(metrics) == metrics


@pytest.mark.parametrize(
    ("by_fit", "val_mae", "test_mae"),
    [
        (FIT, 1, 2),
        (FIT | REFIT_FULL, 1, 2),
        (FIT | REFIT_TRAINVAL, 1, 3),
        (FIT | REFIT_TRAINVAL | REFIT_FULL, 1, 3),
        (K_FOLDS | REFIT_TRAINVAL, 3, 3),
        (K_FOLDS | REFIT_FULL, 3, None),
    ],
)
def test_a_gate_reads_the_last_fit_that_held_the_fold_out(by_fit, val_mae, test_mae):
    held_out = held_out_metrics(named_metrics(by_fit))
    assert (held_out["val_mae"], held_out.get("test_mae")) == (val_mae, test_mae)


def test_the_k_folds_of_a_trial_all_count_and_none_passes_for_the_shipped_fit():
    metrics = named_metrics({"fold1": {"val_mae": 1.0}, "fold2": {"val_mae": 3.0}})
    assert "val_mae" not in metrics
    assert held_out_metrics(metrics)["val_mae"] == 2
