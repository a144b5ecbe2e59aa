"""A builder that is made to lie: it trains honestly, and then signs something else about the training."""

import pytest

from repro_pipelines.data.splits import folds
from repro_pipelines.registry import bundles, publishing
from repro_pipelines.store.records.data import Folds

OTHER = "0" * 64


def changed(record, **fields):
    return record.model_copy(update=fields)


LIES = {
    "training key": lambda told: {"training_key": OTHER},
    "training spec": lambda told: {"spec": changed(told.spec, params={"ridge": 0.0, "fair": 1})},
    "weights": lambda told: {"weights": OTHER},
    "metrics": lambda told: {"metrics": told.metrics | {"test_mae": 0.0}},
    "snapshot": lambda told: {"snapshot": changed(told.snapshot, fingerprint=OTHER)},
    "folds": lambda told: {"folds": changed(told.folds, counts={"train": 1, "val": 1, "test": 98})},
}


@pytest.mark.parametrize("claim", LIES)
def test_a_provenance_that_misstates_its_training_never_passes(project, monkeypatch, claim):
    publish = publishing.publish

    def lying(ledger, draft, provenance):
        return publish(ledger, draft, changed(provenance, **LIES[claim](provenance)))

    monkeypatch.setattr(publishing, "publish", lying)
    monkeypatch.setattr(publishing, "published_model", lenient(publishing.published_model))
    assert project.repro("run", "toy").failed(1, f"misstates its {claim}")["verdict"] == "ERROR"
    project.repro("verify", "toy@latest").failed(1, f"misstates its {claim}")
    project.repro("audit").failed(1, f"misstates its {claim}")


def lenient(trained):
    """The builder's own check of what it has published is one that a dishonest builder would drop."""

    def without_the_check(ledger, spec):
        try:
            return trained(ledger, spec)
        except bundles.IntegrityError:
            return bundles.open_bundle(ledger, *publishing.claims(ledger.store))

    return without_the_check


@pytest.mark.parametrize(
    "lie", [{"fingerprint": OTHER}, {"counts": {"train": 10, "val": 20, "test": 70}}]
)
def test_a_record_that_misstates_its_rows_never_passes(project, monkeypatch, lie):
    assign = folds.assign_folds
    monkeypatch.setattr(
        folds,
        "assign_folds",
        lambda store, *given: changed(Folds.load(store, assign(store, *given)), **lie).save(store),
    )
    assert (
        project.repro("run", "toy").failed(1, "recorded fingerprints or counts")["verdict"]
        == "ERROR"
    )
