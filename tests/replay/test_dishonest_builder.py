"""A builder that is made to lie: it trains honestly, and then signs something else about that."""

from dataclasses import replace

import pytest

from repro_pipelines.data.splits import folds
from repro_pipelines.errors import IntegrityError
from repro_pipelines.registry import bundles, publishing, verify
from repro_pipelines.store.records.data import Folds

OTHER = "0" * 64


def changed(record, **fields):
    return record.model_copy(update=fields)


LIES = {
    "training key": lambda truth: {"training_key": OTHER},
    "training spec": lambda truth: {"spec": changed(truth.spec, params={"ridge": 0.0, "fair": 1})},
    "weights": lambda truth: {"weights": OTHER},
    "metrics": lambda truth: {"metrics": truth.metrics | {"test_mae": 0.0}},
    "snapshot": lambda truth: {"snapshot": changed(truth.snapshot, fingerprint=OTHER)},
    "folds": lambda truth: {
        "folds": changed(truth.folds, counts={"train": 1, "val": 1, "test": 98})
    },
}


def without_own_check(published_model):
    """Drop the builder's check of what it has published, as a dishonest builder would."""

    def unchecked(ledger, spec):
        try:
            return published_model(ledger, spec)
        except IntegrityError:
            return bundles.open_bundle(ledger, *publishing.claims(ledger.store))

    return unchecked


@pytest.mark.parametrize("claim", LIES)
def test_a_provenance_that_misstates_its_training_is_noticed(trained, claim):
    bundle = bundles.open_bundle(trained.ledger, trained.production())
    lie = changed(bundle.provenance, **LIES[claim](bundle.provenance))
    problems = verify.damage(trained.store, replace(bundle, provenance=lie))
    assert f"misstates its {claim}" in " ".join(problems)


@pytest.mark.parametrize(
    "claim",
    [pytest.param(claim, marks=() if claim == "metrics" else pytest.mark.slow) for claim in LIES],
)
def test_a_provenance_that_misstates_its_training_never_passes(project, monkeypatch, claim):
    publish = publishing.publish

    def publish_a_lie(ledger, draft, provenance):
        return publish(ledger, draft, changed(provenance, **LIES[claim](provenance)))

    monkeypatch.setattr(publishing, "publish", publish_a_lie)
    monkeypatch.setattr(
        publishing, "published_model", without_own_check(publishing.published_model)
    )
    assert project.repro("run", "toy").failed(1, f"misstates its {claim}")["verdict"] == "ERROR"
    project.repro("verify", "toy@latest").failed(1, f"misstates its {claim}")
    project.repro("audit").failed(1, f"misstates its {claim}")


@pytest.mark.parametrize(
    "lie", [{"fingerprint": OTHER}, {"counts": {"train": 10, "val": 20, "test": 70}}]
)
def test_a_record_that_misstates_its_rows_never_passes(project, monkeypatch, lie):
    assign_folds = folds.assign_folds

    def record_a_lie(store, *arguments):
        truth = Folds.load(store, assign_folds(store, *arguments))
        return changed(truth, **lie).save(store)

    monkeypatch.setattr(folds, "assign_folds", record_a_lie)
    answer = project.repro("run", "toy").failed(1, "recorded fingerprints or counts")
    assert answer["verdict"] == "ERROR"
