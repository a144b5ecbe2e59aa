"""A recalled model whose rows turn out right, also if an upgrade of this package trains a twin."""

import pytest
from projects import flip_a_byte
from recalls import ACTOR, recall

from repro_pipelines import Gate, Project
from repro_pipelines.promotion.gate import decide
from repro_pipelines.registry import candidates
from repro_pipelines.store import layout
from repro_pipelines.store.records.references import blob, save_blob
from repro_pipelines.training import specs


@pytest.fixture
def upgrade(monkeypatch):
    """Return a function that stands in for an upgrade, by adding a comment to the worker."""
    build_spec = specs.build_spec

    def with_new_worker(store, *arguments):
        spec = build_spec(store, *arguments)
        worker = save_blob(store, blob(spec.worker).read(store) + b"# Upgraded.\n")
        return spec.model_copy(update={"worker": worker})

    return lambda: monkeypatch.setattr(specs, "build_spec", with_new_worker)


def recalled_after_gate(project, name="toy"):
    """Put the newest candidate through the gate, and return the models that are still recalled."""
    candidate = candidates.newest(project.ledger, name)
    decide(project.ledger, candidate, Gate(), ACTOR, compare_with=pytest.fail)
    return {status.model for status in Project(project.root).models(name) if status.recalled}


def test_only_the_version_that_ended_a_recall_reinstates_a_model(project):
    project.declare(query='"SELECT * FROM points WHERE id < 50"')
    model = project.repro("run", "toy")["model"]
    project.write_source(project.some_rows(range(99)))
    recall(project, corrected=True)
    project.write_source(project.some_rows([99]), mode="append")
    project.repro("run", "toy").failed(1, "the very rows", "points --corrected")
    project.repro("promote", model).failed(1, "recalled")

    recall(project, corrected=True)
    assert project.repro("run", "toy")["promoted"] and recalled_after_gate(project) == set()
    project.write_source(project.some_rows([100]), mode="append")
    project.declare(query='"SELECT * FROM points WHERE id < 50"', seed="8")
    assert project.repro("run", "toy")["promoted"]


def test_a_twin_is_reinstated_only_if_it_is_sound(trained, upgrade):
    old = trained.production()
    (passed,) = trained.verdicts()
    upgrade()
    assert trained.repro("run", "toy")["model"] != old
    recall(trained)
    assert len(recalled_after_gate(trained)) == 2

    recall(trained, corrected=True)
    trained.ledger.append("toy", passed.model_copy(update={"manifest": "0" * 64}))
    assert recalled_after_gate(trained) == {old}
    trained.ledger.append("toy", passed)

    weights = trained.store.location / layout.bundle_file(old, "model/model.json")
    flip_a_byte(weights)
    assert recalled_after_gate(trained) == {old}
    flip_a_byte(weights)
    assert recalled_after_gate(trained) == set()


@pytest.mark.slow
def test_a_twin_stays_recalled_for_as_long_as_its_parent_does(trained, upgrade):
    trained.declare("kid", warm_start='"toy@production"')
    old_parent = trained.production()
    old_kid = trained.repro("run", "kid")["model"]
    upgrade()
    assert trained.repro("run", "toy")["model"] != old_parent
    assert trained.repro("run", "kid")["model"] != old_kid
    recall(trained)
    recall(trained, corrected=True)

    assert old_kid in recalled_after_gate(trained, "kid")
    assert recalled_after_gate(trained) == set()
    assert recalled_after_gate(trained, "kid") == set()


@pytest.mark.slow
def test_no_rollback_returns_to_a_model_whose_parent_is_recalled(trained):
    trained.write_source(trained.some_rows(range(90)), name="other")
    other = {"sources": '[DeltaSource("other", "warehouse/other")]', "query": '"FROM other"'}
    trained.declare("kid", warm_start='"toy@production"', **other)
    first = trained.repro("run", "kid")["model"]
    trained.declare("kid", **other)
    second = trained.repro("run", "kid")["model"]
    recall(trained)
    trained.repro("rollback", "kid", "--to", first).failed(1, "started from", "recalled")
    assert trained.production("kid") == second
