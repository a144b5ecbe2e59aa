"""Scoring a candidate against the production model, on rows that neither of them trained on."""

import logging
from collections.abc import Sequence

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.data.fingerprint import fingerprint
from repro_pipelines.data.rows import ids_with_folds, with_folds
from repro_pipelines.errors import DataError, TrainerError
from repro_pipelines.execution.outputs import Metrics
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.scoring import open_scorer
from repro_pipelines.pipeline import FOLD_COLUMN, GAP
from repro_pipelines.promotion.decision import NotComparableError
from repro_pipelines.promotion.features import PairedRows, paired_rows, require_same_labels
from repro_pipelines.registry import bundles, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.decisions import Candidate, Comparison
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.model import Fit
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)

_ENOUGH_ROWS = 30
_ENOUGH_SHARE = 0.1


def challenge(
    ledger: Ledger, runner: Runner, candidate: Candidate, production: str, actor: Actor
) -> None:
    """Sign a comparison of a candidate with production into the log, for the gate to read."""
    challenger = bundles.open_bundle(ledger, candidate.model)
    incumbent = bundles.open_bundle(ledger, production)
    try:
        unseen = unseen_rows(ledger, challenger, [incumbent])
        snapshots = incumbent.provenance.snapshot, challenger.provenance.snapshot
        paired = paired_rows(ledger.store, *snapshots, unseen)
        targets = incumbent.provenance.spec.target, challenger.provenance.spec.target
        require_same_labels(paired, *targets)
        rows = paired.for_b
        _require_enough(rows.height, challenger)
        log.info(
            "Scoring %s and production on %s rows that neither trained on.",
            short(challenger.id),
            f"{rows.height:,}",
        )
        production_metrics, metrics = _score_both(
            ledger.store, runner, incumbent, challenger, paired
        )
    except (DataError, TrainerError) as error:
        raise NotComparableError(
            f"It cannot be compared with production, model {short(production)}. {error} "
            f"A person can still promote it: `repro promote {short(challenger.id)} --reason ...`."
        ) from None
    reason = f"Scored against {short(production)} on {rows.height:,} rows that neither trained on."
    comparison = Comparison(
        model=challenger.id,
        production=production,
        rows=rows.height,
        fingerprint=fingerprint(rows),
        metrics=metrics,
        production_metrics=production_metrics,
        **actor.says(reason),
    )
    ledger.append(candidate.pipeline, comparison)


def _require_enough(row_count: int, challenger: Bundle) -> None:
    """Refuse to let a few rows decide, where the challenger holds out many more."""
    counts = challenger.provenance.folds.counts
    seen = seen_folds(challenger.provenance.spec.fits[-1])
    held_out = sum(count for fold, count in counts.items() if fold not in (*seen, GAP))
    if row_count < min(_ENOUGH_ROWS, held_out * _ENOUGH_SHARE):
        raise DataError(f"Only {row_count:,} of its {held_out:,} held-out rows serve for both.")


def _score_both(
    store: Store, runner: Runner, incumbent: Bundle, challenger: Bundle, rows: PairedRows
) -> list[Metrics]:
    """Return the incumbent's metrics on these rows, and then the challenger's.

    The challenger's `evaluate` judges both, so that a metric means the same for each.
    """
    with (
        open_scorer(store, runner, incumbent.provenance, incumbent.weight_files) as old_scorer,
        open_scorer(store, runner, challenger.provenance, challenger.weight_files) as new_scorer,
    ):
        predictions = [old_scorer.predict(rows.for_a), new_scorer.predict(rows.for_b)]
        (metrics,) = new_scorer.evaluate(rows.for_b, predictions)
    return metrics


def unseen_rows(ledger: Ledger, judged: Bundle, others: Sequence[Bundle]) -> pl.DataFrame:
    """Return the held-out rows of `judged` that none of the others or their ancestors has seen."""
    key = list(judged.provenance.snapshot.key)
    rows = with_folds(ledger.store, judged.provenance.folds_record)
    rows = rows.filter(~_was_seen_by(judged), pl.col(FOLD_COLUMN) != GAP).drop(FOLD_COLUMN)

    ancestors = [
        ancestor
        for other in others
        for ancestor in models.ancestors(ledger, other.provenance.spec)
        if _source_names(ancestor) & _source_names(judged)
    ]
    for other in (*others, *ancestors):
        if list(other.provenance.snapshot.key) != key:
            raise DataError(
                f"Model {short(other.id)} has another key, "
                "so what it trained on cannot be told apart."
            )
        seen_ids = ids_with_folds(ledger.store, other.provenance.folds).filter(_was_seen_by(other))
        rows = ids.without(rows, seen_ids, key)
    if rows.is_empty():
        raise DataError("There is no held-out row that none of the models trained on.")
    return rows


def seen_folds(fit: Fit) -> list[str]:
    """Return the folds that a fit has learned from.

    A trainer may tune on val, so val is held out only where nothing else is.
    """
    folds = list(fit.train)
    if fit.val and "test" in fit.scored:
        folds.append(fit.val)
    return folds


def _was_seen_by(bundle: Bundle) -> pl.Expr:
    """Return a filter for the rows that a model's shipped fit has learned from."""
    return pl.col(FOLD_COLUMN).is_in(seen_folds(bundle.provenance.spec.fits[-1]))


def _source_names(bundle: Bundle) -> set[str]:
    return {source.name for source in bundle.provenance.snapshot.sources}
