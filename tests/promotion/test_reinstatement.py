"""A recalled model whose twin is trained after an upgrade of this package."""

import pytest
from projects import flip_a_byte

from repro_pipelines import Gate
from repro_pipelines.promotion.gate import decide
from repro_pipelines.registry import candidates
from repro_pipelines.store import layout
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.decisions import Actor, Recall
from repro_pipelines.store.records.model import Run
from repro_pipelines.store.records.references import blob, save_blob
from repro_pipelines.training import specs

ACTOR = Actor("tester", "run")


@pytest.fixture
def upgrade(monkeypatch):
    """Return a function that stands in for an upgrade, by adding a comment to the worker."""
    build_spec = specs.build_spec

    def with_new_worker(store, *arguments):
        spec = build_spec(store, *arguments)
        worker = save_blob(store, blob(spec.worker).read(store) + b"# Upgraded.\n")
        return spec.model_copy(update={"worker": worker})

    return lambda: monkeypatch.setattr(specs, "build_spec", with_new_worker)


def recall(project, model, name="toy"):
    project.ledger.append(name, Recall(incident="0" * 64, models=(model,), **ACTOR.says("Wrong")))


def recalled_after_gate(project, name="toy", *, later=True):
    """Put the newest candidate through the gate, as of a new run or its own."""
    candidate = candidates.newest(project.ledger, name)
    if later:
        candidate = candidate.model_copy(update={"run": Run(id="later", began=now())})
    decision = decide(project.ledger, candidate, Gate(), ACTOR, compare_with=pytest.fail)
    assert decision.outcome == "unchanged"
    return set(project.log(name).recalled)


def test_only_a_run_from_after_the_recall_reinstates_a_twin_and_only_a_sound_one(trained, upgrade):
    old = trained.production()
    (passed,) = trained.verdicts()
    upgrade()
    assert trained.repro("run", "toy")["model"] != old
    recall(trained, old)
    assert recalled_after_gate(trained, later=False) == {old}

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
    recall(trained, old_parent)
    recall(trained, old_kid, "kid")

    assert recalled_after_gate(trained, "kid") == {old_kid}
    assert recalled_after_gate(trained) == set()
    assert recalled_after_gate(trained, "kid") == set()


@pytest.mark.slow
def test_no_rollback_returns_to_a_model_whose_parent_is_recalled(trained):
    trained.declare("kid", warm_start='"toy@production"')
    first = trained.repro("run", "kid")["model"]
    trained.declare("kid", seed="8")
    second = trained.repro("run", "kid")["model"]
    recall(trained, trained.production())
    trained.repro("rollback", "kid", "--to", first).failed(1, "ancestor", "recalled")
    assert trained.production("kid") == second
