def test_a_try_takes_uncommitted_edits_holds_the_rows_still_and_stores_nothing(trained):
    shown = trained.repro("show", "toy@production")
    trained.write_source(trained.some_rows(range(500)))
    before, trainer = trained.stored("**/*"), trained.root / "assets/toy/trainer.py"
    assert trained.repro("try", "toy")["metrics"] == {"val_mae": shown["metrics"]["val_mae"]}

    trained.write("assets/toy/new.py", "FACTOR = 2")
    edit = "from assets.toy.new import FACTOR; model = {'slope': slope * FACTOR}"
    edit += "; assert not Path('../data/test.parquet').exists()"
    trainer.write_text(trainer.read_text().replace('model = {"slope": slope}', edit))
    found = trained.repro("try", "toy")
    assert (found["fingerprint"], found["production"], found["same_rows"]) == (
        shown["fingerprint"],
        shown["model"],
        True,
    )
    assert found["metrics"]["val_mae"] > found["production_metrics"][
        "val_mae"
    ] and "test_" not in str(found)

    declaration = trained.root / "assets/toy/pipeline.py"
    declaration.write_text(
        declaration.read_text().replace("SELECT * FROM", "SELECT id, x * 2 AS x, y FROM")
    )
    requeried = trained.repro("try", "toy")
    assert requeried["fingerprint"] != shown["fingerprint"] and requeried["same_rows"]
    assert trained.stored("**/*") == before


def test_a_first_try_takes_a_snapshot_and_one_without_a_val_fold_is_refused(project):
    assert (
        project.repro("try", "toy", "--set", "ridge=2")["production"] is None
        and project.models() == []
    )
    project.declare(split="Split(train=0.8, test=0.2)")
    project.repro("try", "toy").failed(2, "no val fold")
