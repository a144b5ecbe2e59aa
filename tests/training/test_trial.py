"""`repro try`: one training of the working tree, which stores nothing."""

import pytest

from repro_pipelines.training.trial import Trial

EDITED_FIT = """from assets.toy.new import FACTOR
    assert not Path("../data/test.parquet").exists()
    model = {"slope": slope * FACTOR}"""


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def test_a_try_takes_uncommitted_edits_holds_the_rows_still_and_stores_nothing(trained):
    production = trained.repro("show", "toy@production")
    trained.write_source(trained.some_rows(range(500)))
    stored_before = trained.stored("**/*")
    assert trained.repro("try", "toy")["metrics"] == {"val_mae": production["metrics"]["val_mae"]}

    trained.write("assets/toy/new.py", "FACTOR = 2")
    edit(trained.root / "assets/toy/trainer.py", 'model = {"slope": slope}', EDITED_FIT)
    trial = trained.repro("try", "toy")
    assert trial["fingerprint"] == production["fingerprint"]
    assert trial["production"] == production["model"]
    assert trial["same_rows"]
    assert trial["metrics"]["val_mae"] > trial["production_metrics"]["val_mae"]
    assert "test_" not in str(trial)

    edit(trained.root / "assets/toy/pipeline.py", "SELECT *", "SELECT id, x * 2 AS x, y")
    requeried = trained.repro("try", "toy")
    assert requeried["fingerprint"] != production["fingerprint"]
    assert requeried["same_rows"]
    assert trained.stored("**/*") == stored_before


def test_a_first_try_stores_nothing_and_one_without_a_val_fold_is_refused(project):
    assert project.repro("try", "toy", "--set", "ridge=2")["production"] is None
    assert not project.store.location.exists()
    project.declare(split="Split(train=0.8, test=0.2)")
    project.repro("try", "toy").failed(2, "no val fold")


def test_a_trial_shows_as_one_line():
    trial = Trial("0" * 64, {"val_mae": 1 / 3}, "1" * 64, {"val_mae": 0.5}, same_rows=True)
    assert repr(trial) == (
        "Trial(metrics={'val_mae': 0.3333}, production_metrics={'val_mae': 0.5}, same_rows=True)"
    )


@pytest.mark.slow
def test_a_try_of_unchanged_code_on_k_folds_gives_productions_mean_and_spread(project):
    project.declare(split="Split(k=2, test=0.1)")
    metrics = project.repro("run", "toy")["metrics"]
    expected = {"val_mae": metrics["cv:val_mae"], "val_mae_std": metrics["cv:val_mae_std"]}
    answer = project.repro("try", "toy")
    assert answer["metrics"] == answer["production_metrics"] == expected
