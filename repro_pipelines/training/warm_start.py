"""Choosing a warm start's parent, and refusing one that has seen what is now held out."""

import logging
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.data.rows import ids_with_folds
from repro_pipelines.errors import CheckError
from repro_pipelines.execution.code import trees
from repro_pipelines.pipeline import FOLD_COLUMN, Pipeline
from repro_pipelines.registry import bundles, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.status import why_recalled
from repro_pipelines.reprs import short
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.decisions import Promotion
from repro_pipelines.store.records.model import Parent, TrainingSpec, Tree
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)


def with_parent(ledger: Ledger, pipeline: Pipeline, spec: TrainingSpec) -> TrainingSpec:
    wanted = pipeline.warm_start
    if wanted is None:
        return spec
    if isinstance(wanted, Path):
        stored = trees.save_input(ledger.store, "warm_start", pipeline.root / wanted)
        files = {
            f.path.removeprefix(f"{stored.entry}/"): f.sha256
            for f in Tree.load(ledger.store, stored.tree).files
        }
        return spec.model_copy(
            update={
                "parent": Parent(model=None, weights=bundles.digest_of_files(files), files=files)
            }
        )

    if wanted == "production":
        promoted = (entry.model for entry in reversed(ledger.log(pipeline.name).of(Promotion)))
        stored_ones = (
            bundles.open_bundle(ledger, id)
            for id in promoted
            if bundles.has_manifest(ledger.store, id)
        )
        parent = next((bundle for bundle in stored_ones if not why_recalled(ledger, bundle)), None)
        if parent is None:
            log.info("There is no production model to start from, so this one starts cold.")
            return spec
        # If only the parent is new, the parent is the answer. Otherwise every run would train once more.
        if (
            parent.provenance.spec.model_copy(update={"parent": None}).declared_key
            == spec.declared_key
        ):
            return parent.provenance.spec
    else:
        parent = bundles.open_bundle(ledger, models.resolve(ledger, wanted))
        if recalled := why_recalled(ledger, parent):
            raise CheckError(f"It cannot start from model {short(parent.id)}. {recalled}")
    link = Parent(
        model=parent.id,
        weights=parent.provenance.weights,
        files=parent.weights,
        declared_model=parent.declared_id,
    )
    return spec.model_copy(update={"parent": link})


def require_unseen(ledger: Ledger, spec: TrainingSpec, folds: Folds) -> None:
    snapshot, scored = (
        Snapshot.load(ledger.store, folds.snapshot),
        {fold for fit in spec.fits for fold in fit.scored.values()},
    )
    held_out = None
    for ancestor, trained_on in _who_saw_these_sources(ledger, spec, snapshot):
        then = ancestor.provenance
        # Within one lineage, what was trained on stays on the training side.
        if (then.spec.pipeline, then.folds.split) == (
            spec.pipeline,
            folds.split,
        ) and scored.isdisjoint(trained_on):
            continue
        if then.snapshot.key != snapshot.key:
            raise CheckError(
                f"Its ancestor {short(ancestor.id)} has another key, so it may have trained on held-out rows."
            )
        if held_out is None:
            held_out = ids_with_folds(ledger.store, folds).filter(pl.col(FOLD_COLUMN).is_in(scored))
        seen = ids_with_folds(ledger.store, then.folds).filter(
            pl.col(FOLD_COLUMN).is_in(trained_on)
        )
        if leaked := held_out.height - ids.without(held_out, seen, snapshot.key).height:
            raise CheckError(
                f"Its ancestor {short(ancestor.id)} trained on {leaked:,} rows that are now held out, so its "
                "metrics would mislead. Start cold, or keep the folds that the ancestor had."
            )


def _who_saw_these_sources(
    ledger: Ledger, spec: TrainingSpec, snapshot: Snapshot
) -> Iterator[tuple[Bundle, tuple[str, ...]]]:
    """The ids of a model from other tables say nothing about these rows."""
    marks = {mark for seen in snapshot.sources for mark in (seen.name, seen.source_id)}
    for ancestor in models.ancestors(ledger, spec):
        theirs = {
            mark
            for seen in ancestor.provenance.snapshot.sources
            for mark in (seen.name, seen.source_id)
        }
        if ancestor.provenance.spec.pipeline == spec.pipeline or marks & theirs:
            yield ancestor, ancestor.provenance.spec.fits[-1].train
