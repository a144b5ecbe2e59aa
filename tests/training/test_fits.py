from statistics import fmean, stdev

import pytest
from projects import saved

pytestmark = pytest.mark.slow

COUNTING = "model['ids'] = rows['id'].to_list()"


@pytest.mark.parametrize(
    ("enabled", "mode", "rows", "shipped", "others"),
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
    project, enabled, mode, rows, shipped, others
):
    project.declare(fit=COUNTING, gate='Gate(at_most={"test_mae": 2, "val_mae": 2})', **enabled)
    assert project.repro("run", "toy")["promoted"]
    shown, ids = project.repro("show", "toy@production"), saved(project)["ids"]
    assert (shown["provenance"]["fit_mode"], shown["metrics"].keys()) == (mode, shipped | others)
    assert len(ids) == rows and ids == sorted(ids)


def test_the_gate_uses_the_last_fit_that_held_the_fold_out(project):
    project.declare(
        refit_trainval=True,
        refit_full=True,
        fit="model['slope'] = len(rows)",
        evaluate="metrics = {'size': round((predictions / rows['x']).drop_nans().mean())}",
        gate='Gate(at_most={"test_size": 70})',
    )
    project.repro("run", "toy").failed(1, "test_size is 80")


def test_a_replay_covers_the_fits_that_are_not_shipped(project):
    project.declare(
        refit_full=True, fit="model['slope'] += random.SystemRandom().random() * (len(rows) < 100)"
    )
    project.repro("run", "toy").failed(1, "FAIL", "fit:test_mae")


def test_k_folds_report_each_fold_with_their_mean_and_spread(project):
    project.declare(split="Split(k=3, test=0.1)", fit=COUNTING, gate='Gate(at_most={"val_mae": 2})')
    answer = project.repro("run", "toy")
    each = [answer["metrics"][f"fold{number}:val_mae"] for number in (1, 2, 3)]
    assert answer["promoted"] and len(set(each)) == 3 and len(saved(project)["ids"]) == 90
    assert (answer["metrics"]["cv:val_mae"], answer["metrics"]["cv:val_mae_std"]) == (
        fmean(each),
        stdev(each),
    )
