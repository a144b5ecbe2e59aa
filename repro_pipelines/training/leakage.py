"""Refusing a warm start whose ancestors trained on rows that are now held out."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.data.rows import ids_with_folds
from repro_pipelines.errors import CheckError
from repro_pipelines.pipeline import FOLD_COLUMN
from repro_pipelines.registry import models
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.model import TrainingSpec
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class FoldSelection:
    """Some folds of one training's rows, as far as records describe them."""

    pipeline: str
    sources: frozenset[str]
    """The name and the id of each source."""
    split: dict[str, Any]
    folds: frozenset[str]
    cutoffs: dict[str, datetime] = field(default_factory=dict)
    as_of: datetime | None = None

    @classmethod
    def of(cls, spec: TrainingSpec, snapshot: Snapshot, folds: Folds, names: Iterable[str]) -> Self:
        """Describe the folds with these names."""
        source_names = {source.name for source in snapshot.sources}
        source_ids = {source.source_id for source in snapshot.sources}
        sources = frozenset(source_names | source_ids)
        return cls(
            spec.pipeline, sources, folds.split, frozenset(names), folds.cutoffs, snapshot.as_of
        )


def may_overlap(trained_on: FoldSelection, held_out: FoldSelection) -> bool:
    """Tell whether an ancestor may have seen held-out rows, so that ids must be compared."""
    if trained_on.pipeline != held_out.pipeline:
        # The ids of a model from other tables say nothing about these rows.
        return not trained_on.sources.isdisjoint(held_out.sources)
    if (trained_on.split, trained_on.as_of) != (held_out.split, held_out.as_of):
        return True
    if any(start > held_out.cutoffs[fold] for fold, start in trained_on.cutoffs.items()):
        return True
    # Otherwise, within one lineage, what was trained on stays on the training side.
    return not trained_on.folds.isdisjoint(held_out.folds)


def require_unseen(ledger: Ledger, spec: TrainingSpec, snapshot: Snapshot, folds: Folds) -> None:
    """Refuse a training if any of its ancestors trained on rows that it is scored on."""
    scored_folds = [fold for fit in spec.fits for fold in fit.scored.values()]
    held_out = FoldSelection.of(spec, snapshot, folds, scored_folds)
    held_out_ids = None
    for ancestor in models.ancestors(ledger, spec):
        provenance = ancestor.provenance
        trained_on = FoldSelection.of(
            provenance.spec, provenance.snapshot, provenance.folds, provenance.spec.fits[-1].train
        )
        if not may_overlap(trained_on, held_out):
            continue
        if provenance.snapshot.key != snapshot.key:
            raise CheckError(
                f"Its ancestor {short(ancestor.id)} has another key, "
                "so it may have trained on held-out rows."
            )
        if held_out_ids is None:
            held_out_ids = _ids_in(ledger.store, folds, held_out.folds)
        trained_ids = _ids_in(ledger.store, provenance.folds, trained_on.folds)
        unseen_ids = ids.without(held_out_ids, trained_ids, snapshot.key)
        if leaked := held_out_ids.height - unseen_ids.height:
            raise CheckError(
                f"Its ancestor {short(ancestor.id)} trained on {leaked:,} rows that are now held "
                "out, so its metrics would mislead. Start cold, or keep the folds that the "
                "ancestor had."
            )


def _ids_in(store: Store, folds: Folds, names: frozenset[str]) -> pl.DataFrame:
    """Return the ids of the rows in the folds with these names."""
    return ids_with_folds(store, folds).filter(pl.col(FOLD_COLUMN).is_in(sorted(names)))
