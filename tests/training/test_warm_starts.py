"""Which parent a warm start gets, and whole runs that start from one."""

import json
from dataclasses import replace

import polars as pl
import pytest
from projects import made, saved

from repro_pipelines.registry import bundles
from repro_pipelines.training.warm_start import from_production

COUNTING_STEPS = """
parent = json.loads((run.warm_start / "model.json").read_text()) if run.warm_start else {}
model["steps"] = 1 + parent.get("steps", 0)
"""


@pytest.fixture
def production(trained):
    return bundles.open_bundle(trained.ledger, trained.production())


@pytest.fixture
def new_spec(production):
    """A spec that differs from production's."""
    return production.provenance.spec.model_copy(update={"seed": 8})


def with_provenance(bundle, **fields):
    return replace(bundle, provenance=bundle.provenance.model_copy(update=fields))


def never(model):
    return False


def test_the_parent_is_the_newest_promoted_model_that_is_not_recalled(production, new_spec):
    newer = with_provenance(production, model="1" * 64)
    promoted = [newer, production]
    assert from_production(new_spec, promoted, is_recalled=never).parent.model == newer.id

    parent = from_production(new_spec, promoted, is_recalled=lambda model: model is newer).parent
    assert (parent.model, parent.files) == (production.id, production.weights)


def test_without_a_usable_production_model_a_training_starts_cold(production, new_spec):
    assert from_production(new_spec, [], is_recalled=never) == new_spec
    assert from_production(new_spec, [production], is_recalled=lambda _: True) == new_spec


@pytest.mark.parametrize("upgrade", [{}, {"worker": "0" * 64}], ids=["as it was", "a new worker"])
def test_production_is_reused_if_only_the_parent_would_be_new(production, new_spec, upgrade):
    warm_spec = from_production(new_spec, [production], is_recalled=never)
    child = with_provenance(production, model="1" * 64, spec=warm_spec)
    next_spec = new_spec.model_copy(update=upgrade)
    assert from_production(next_spec, [child, production], is_recalled=never) == warm_spec


def test_a_warm_start_continues_from_production_and_replays(trained):
    parent = trained.repro("show", "toy@production")
    trained.declare(
        warm_start='"production"',
        fit='model["parent"] = json.loads((run.warm_start / "model.json").read_text())',
    )
    answer = trained.repro("run", "toy")
    assert (answer["match"], answer["promoted"]) == ("identical", True)
    assert saved(trained)["parent"] == saved(trained, parent["model"])
    assert trained.repro("show", answer["model"])["provenance"]["parent"] == parent["provenance"]
    assert made(trained.materialize("model"), "model")["reused"]


def promote_on(project, rows):
    """Run the pipeline on these rows, and return the model that it promotes."""
    project.write_source(rows)
    answer = project.repro("run", "toy")
    assert answer["promoted"], answer
    return answer["model"]


def size(value):
    return len(json.dumps(value))


@pytest.mark.slow
def test_a_line_of_warm_starts_replays_stays_small_and_is_kept_and_recalled_whole(project):
    project.declare(warm_start='"production"', fit=COUNTING_STEPS)
    wrong_rows = project.some_rows(range(101)).with_columns(pl.col("y").replace(0, -1))
    first = promote_on(project, project.some_rows(range(100)))
    wrong = promote_on(project, wrong_rows)
    third = promote_on(project, project.some_rows(range(102)))
    fourth = promote_on(project, project.some_rows(range(103)))
    assert saved(project)["steps"] == 4
    assert project.repro("run", "toy")["model"] == fourth

    provenance = {id: project.repro("show", id)["provenance"] for id in (wrong, third, fourth)}
    stub = {"model": wrong, "weights": provenance[wrong]["weights"]}
    assert provenance[fourth]["parent"] == provenance[third] | {"parent": stub}
    growth = size(provenance[fourth]) - size(provenance[wrong])
    assert abs(growth) < 500 + size(provenance[wrong]["spec"]["parent"])
    assert project.repro("gc", "--older-than", 0, "--promoted-too")["models"] == []

    recall = project.repro("recall", "points", "--where", "y < 0", "--yes")
    assert {entry["model"] for entry in recall["models"]} == {wrong, third, fourth}
    replacement = project.repro("show", "toy@production")
    assert replacement["provenance"]["parent"]["model"] == first
    assert not replacement["recalled"]
    assert saved(project)["steps"] == 2
    assert project.repro("audit")["ok"]


@pytest.mark.slow
def test_a_parent_without_provenance_is_a_stub_with_its_digest(project):
    project.write("warehouse/legacy/model.json", '{"steps": 41}')
    project.declare(
        above="from pathlib import Path", warm_start='Path("warehouse/legacy")', fit=COUNTING_STEPS
    )
    provenance = project.repro("show", promote_on(project, project.some_rows()))["provenance"]
    assert saved(project)["steps"] == 42
    weights = provenance["spec"]["parent"]["weights"]
    assert provenance["parent"] == {"model": None, "weights": weights}


@pytest.mark.slow
def test_a_parent_that_trained_on_rows_now_held_out_is_refused(trained):
    trained.declare(
        warm_start=repr(trained.production()[:12]),
        fit=COUNTING_STEPS,
        split="Split(train=0.6, val=0.2, test=0.2, lineage=2)",
    )
    trained.repro("run", "toy").failed(1, "rows that are now held out")


@pytest.mark.slow
def test_an_older_snapshot_is_not_trained_from_a_parent_that_saw_its_held_out_rows(project):
    project.declare(
        above="from datetime import timedelta",
        query="\"SELECT *, DATE '2026-01-01' + id::INT AS day FROM points\"",
        split='TimeSplit(time="day", test=timedelta(days=20))',
        warm_start='"production"',
    )
    older = project.repro("run", "toy")["fingerprint"]
    project.write_source(project.some_rows(range(100, 200)), mode="append")
    assert project.repro("run", "toy")["promoted"]
    project.repro("pin", "toy", older)
    project.commit()
    project.repro("run", "toy").failed(1, "trained on 20 rows that are now held out")
