"""A recall follows what a source is, through every way in which a model can be made from it."""

from pathlib import Path

import polars as pl
import pytest
from recalls import ACTOR, ALL, Fault, Scope, may_train, recall, snapshot

from repro_pipelines import Project, ReproError
from repro_pipelines.recall.declared import Declared
from repro_pipelines.recall.plans import Planner, carry_out
from repro_pipelines.registry import publishing
from repro_pipelines.registry.identity import identity_of, is_read_of
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import SourceVersion


def train(project, name="toy"):
    result = project.materialize("snapshot", "folds", "model", name=name)
    assert result.success
    return Project(project.root).show(f"{name}@latest").model


def reached(project, source, **scope):
    return {entry.model: entry for entry in Project(project.root).impact(source, **scope)}


def is_recalled(project, model):
    api = Project(project.root)
    recalled = api.show(model).recalled
    assert recalled == any("recalled" in problem for problem in api.verify(model))
    if recalled:
        with pytest.raises(ReproError, match="recalled"):
            api.load_model(model)
    return recalled


def read_at(location, file=None):
    return SourceVersion(
        name=location,
        connector="file",
        location=location,
        version=location,
        version_kind="content-digest",
        changed_in=location,
        changed_at=now(),
        files={file or location: (location.encode().hex()[::-1] + "0" * 64)[:64]},
    )


@pytest.mark.parametrize(
    ("file", "other", "other_file", "is_same"),
    [
        ("data/a.csv", "./data//a.csv", None, True),
        ("data/a.csv", "data/x/../a.csv", None, True),
        ("data/a.csv", "data/*.csv", "data/b.csv", True),
        ("data/a.csv", "**/a.c?v", "b/a.csv", True),
        ("data/a.csv", "data/", "data/b.csv", True),
        ("data/a[1].csv", "data", "data/b.csv", True),
        ("s3://lake/x/a.csv", "s3://lake/x/", "s3://lake/x/b.csv", True),
        ("data/a.csv", "data/b.csv", None, False),
        ("data/a.csv", "data/**/*.wav", "data/b.wav", False),
        ("data/a.csv", "data2", "data2/a.csv", False),
        ("data/a.csv", "data/a.csv.bak", None, False),
    ],
)
def test_two_paths_are_one_source_if_they_can_hold_the_same_file(file, other, other_file, is_same):
    one = read_at(file)
    two = read_at(other, other_file)
    assert is_read_of(identity_of([one]), two) == is_read_of(identity_of([two]), one) == is_same


def test_two_globs_in_one_folder_are_two_sources_if_no_name_fits_both():
    prices = identity_of([read_at("x/prices-*.csv", "x/prices-1.csv")])
    assert not is_read_of(prices, read_at("x/orders-*.csv", "x/orders-1.csv"))
    assert is_read_of(prices, read_at("x/*-2.csv", "x/orders-2.csv"))


def test_a_link_to_a_recalled_file_and_a_copy_of_it_are_covered(project):
    file = project.root / "warehouse/t.csv"
    project.some_rows().write_csv(file)
    project.declare(sources='[FileSource("points", "warehouse/t.csv")]')
    snapshot(project)
    recall(project)
    (project.root / "copy.csv").write_bytes(file.read_bytes())
    (project.root / "link.csv").symlink_to(file)
    project.some_rows(range(101)).write_csv(file)
    for path in ("copy.csv", "link.csv", file):
        project.declare(sources=f'[FileSource("t", "{path}")]', query='"FROM t LIMIT 50"')
        assert not may_train(project)


@pytest.mark.slow
@pytest.mark.parametrize("where", [None, "y < 0"])
def test_one_file_is_followed_by_name_by_a_glob_and_through_inputs(project, where):
    file = project.root / "warehouse/exports/a.csv"
    file.parent.mkdir()
    project.some_rows().with_columns(pl.col("y") - 1).write_csv(file)
    project.some_rows(range(100, 150)).write_csv(file.with_name("b.csv"))
    project.declare(sources='[FileSource("t", "warehouse/exports/a.csv")]', query='"FROM t"')
    globbed = '[FileSource("every", "warehouse/exports/*.csv")]'
    project.declare("globbed", sources=globbed, query='"FROM every"')
    project.declare("given", inputs='{"table": "warehouse/exports/a.csv"}')
    project.declare("apart", inputs='{"table": "warehouse/exports/b.csv"}')
    models = {name: train(project, name) for name in ("toy", "globbed", "given", "apart")}
    apart = models.pop("apart")
    found = reached(project, "t", where=where)
    assert {model: found[model].affected for model in found} == dict.fromkeys(
        models.values(), "yes"
    )

    fault = Fault("t", Scope(), where)
    recall(project, fault)
    assert all(is_recalled(project, model) for model in models.values())
    assert not is_recalled(project, apart)
    project.repro("run", "given").failed(1, "recalled")

    project.some_rows().write_csv(file)
    assert recall(project, fault, corrected=True).retrain == ["given", "globbed", "toy"]
    for name in models:
        assert project.repro("run", name)["promoted"]
    assert all(is_recalled(project, model) for model in models.values())

    if where:
        project.some_rows().with_columns(pl.col("y") - 2).write_csv(file)
        project.repro("run", "given").failed(1, "recalled", "has been undone")


@pytest.mark.slow
def test_an_input_and_outside_weights_can_be_recalled_by_their_own_names(project):
    project.write("warehouse/words.txt", "wrong")
    project.write("warehouse/start/model.json", "{}")
    project.declare(
        above="from pathlib import Path",
        inputs='{"words": "warehouse/words.txt"}',
        warm_start='Path("warehouse/start")',
    )
    model = train(project)
    assert reached(project, "words").keys() == reached(project, "warm_start").keys() == {model}
    project.write("warehouse/words.txt", "right")
    recall(project, Fault("words", Scope(), None), corrected=True)
    assert project.repro("run", "toy")["promoted"] and is_recalled(project, model)

    project.write("warehouse/words.txt", "wrong")
    project.repro("run", "toy").failed(1, "recalled")


@pytest.mark.slow
def test_an_imported_split_is_followed_and_its_model_reinstated_if_the_folds_stay(project):
    folds = pl.DataFrame({"id": [1, 2], "fold": ["test", "train"], "note": "wrong"})
    project.write_source(folds, name="folds")
    start_from = 'start_from=DeltaSource("old_folds", "warehouse/folds")'
    project.declare(split=f"Split(train=0.6, val=0.2, test=0.2, {start_from})")
    model = project.repro("run", "toy")["model"]
    fault = Fault("old_folds", Scope(), "note = 'wrong'")
    assert [entry.model for entry in recall(project, fault).models] == [model]
    project.repro("run", "toy").failed(1, "recalled")

    project.write_source(folds.with_columns(note=pl.lit("right")), name="folds")
    recall(project, fault)
    assert is_recalled(project, model)
    assert project.repro("run", "toy")["model"] == model and not is_recalled(project, model)


@pytest.mark.slow
def test_a_model_of_anothers_scores_is_recalled_with_it(trained):
    first = trained.production()
    api = Project(trained.root)
    api.predict(first, trained.root / "warehouse/points", out=trained.root / "warehouse/scores")
    trained.declare(
        "stacked",
        sources='[DeltaSource("scores", "warehouse/scores")]',
        query='"SELECT id, prediction AS x, id * 2.0 AS y FROM scores"',
    )
    stacked = train(trained, "stacked")
    found = reached(trained, "points")
    assert found.keys() == {first, stacked}
    assert [Path(scoring.table).name for scoring in found[first].scorings] == ["scores"]
    assert "warehouse/scores" in trained.printed("impact", "points")

    assert recall(trained).retrain == []
    assert is_recalled(trained, stacked)
    trained.repro("run", "stacked").failed(1, "scores of model", "Replace that model")

    trained.write_source(trained.some_rows(range(110)))
    recall(trained, corrected=True)
    trained.repro("run", "toy")
    api.predict(
        "toy@production", trained.root / "warehouse/points", out=trained.root / "warehouse/scores"
    )
    assert trained.repro("run", "stacked")["promoted"]

    scorer = trained.production()
    trained.write_source(trained.some_rows(range(120)))
    trained.repro("run", "toy")
    api.gc(older_than_days=0, promoted_too=True, delete=True)
    assert scorer in trained.models() and first not in trained.models()


def test_a_training_that_ends_after_the_recall_is_recalled(project, monkeypatch):
    publish = publishing.publish
    ledger = project.ledger

    def recall_and_publish(*arguments):
        plan = Planner(ledger, Declared(), ACTOR).recall(ALL, "Wrong")
        assert plan.models == [] and carry_out(ledger, plan, ACTOR)
        return publish(*arguments)

    monkeypatch.setattr(publishing, "publish", recall_and_publish)
    project.repro("run", "toy").failed(1, "recalled")
    assert is_recalled(project, "toy@latest")
    assert [model["recalled"] for model in project.repro("list")["models"]] == [True]
