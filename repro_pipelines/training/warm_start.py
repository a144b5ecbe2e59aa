"""Choosing the weights that a warm start begins from."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from repro_pipelines.errors import CheckError
from repro_pipelines.execution.code import trees
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry import bundles, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import OUTSIDE_WEIGHTS
from repro_pipelines.store.records.decisions import Promotion
from repro_pipelines.store.records.model import Parent, TrainingSpec, Tree
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)


def with_parent(ledger: Ledger, pipeline: Pipeline, spec: TrainingSpec) -> TrainingSpec:
    """Return the spec to train, given the one for a cold start and the pipeline's `warm_start`."""
    warm_start = pipeline.warm_start
    if warm_start is None:
        return spec
    if warm_start == "production":
        promoted = _promoted_models(ledger, pipeline.name)
        recalled = Recalled(ledger)
        return from_production(spec, promoted, lambda model: bool(recalled.causes(model)))
    if isinstance(warm_start, Path):
        parent = _save_outside_weights(ledger.store, pipeline.root / warm_start)
    else:
        parent = _as_parent(_require_unrecalled(ledger, warm_start))
    return spec.model_copy(update={"parent": parent})


def from_production(
    spec: TrainingSpec, promoted: Iterable[Bundle], is_recalled: Callable[[Bundle], bool]
) -> TrainingSpec:
    """Return the spec that starts from the first of the promoted models that is not recalled.

    If that parent is all that would be new, this returns the parent's own spec, so the parent is
    reused. Otherwise every run would train once more.
    """
    parent = next((model for model in promoted if not is_recalled(model)), None)
    if parent is None:
        log.info("There is no production model to start from, so this one starts cold.")
        return spec
    parent_spec = parent.provenance.spec
    if parent_spec.model_copy(update={"parent": None}).declared_key == spec.declared_key:
        return parent_spec
    return spec.model_copy(update={"parent": _as_parent(parent)})


def _promoted_models(ledger: Ledger, pipeline: str) -> Iterator[Bundle]:
    """Yield the models that have been in production and are still stored, newest first."""
    pipeline_log = ledger.log(pipeline)
    if pipeline_log.production is None:  # Also after a rollback whose key was revoked.
        return
    for promotion in reversed(pipeline_log.of(Promotion)):
        if bundles.has_manifest(ledger.store, promotion.model):
            yield bundles.open_bundle(ledger, promotion.model)


def _require_unrecalled(ledger: Ledger, name: str) -> Bundle:
    """Return the model that a name stands for, unless it is recalled."""
    bundle = bundles.open_bundle(ledger, models.resolve(ledger, name))
    if reason := Recalled(ledger).why(bundle):
        raise CheckError(f"It cannot start from model {short(bundle.id)}. {reason}")
    return bundle


def _as_parent(bundle: Bundle) -> Parent:
    return Parent(
        model=bundle.id,
        weights=bundle.provenance.weights,
        files=bundle.weights,
        declared_model=bundle.declared_id,
    )


def _save_outside_weights(store: Store, path: Path) -> Parent:
    """Store a file or folder of weights that no model in the store has, and return its record."""
    saved = trees.save_input(store, OUTSIDE_WEIGHTS, path)
    files = {
        file.path.removeprefix(f"{saved.entry}/"): file.sha256
        for file in Tree.load(store, saved.tree).files
    }
    return Parent(model=None, weights=bundles.digest_of_files(files), files=files)
