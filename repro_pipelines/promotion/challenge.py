"""Scoring a candidate against the production model, on rows that neither of them trained on."""

import logging
from collections.abc import Sequence

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.data.fingerprint import fingerprint
from repro_pipelines.data.rows import ids_with_folds, with_folds
from repro_pipelines.errors import CheckError, DataError, TrainerError
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.scoring import open_scorer
from repro_pipelines.pipeline import FOLD_COLUMN, GAP
from repro_pipelines.registry import bundles, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Actor, Candidate, Comparison
from repro_pipelines.store.records.model import Fit
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)


def seen_folds(fit: Fit) -> list[str]:
    """`fit` may tune on val, so val is held out only where nothing else is."""
    return [*fit.train, *([fit.val] if fit.val and "test" in fit.scored else [])]


def unseen_rows(ledger: Ledger, judged: Bundle, others: Sequence[Bundle]) -> pl.DataFrame:
    """The held-out rows of `judged` that no model or ancestor has seen."""

    def seen(bundle: Bundle) -> pl.Expr:
        return pl.col(FOLD_COLUMN).is_in(seen_folds(bundle.provenance.spec.fits[-1]))

    key = list(judged.provenance.snapshot.key)
    rows = with_folds(ledger.store, judged.provenance.folds_record)
    rows = rows.filter(~seen(judged), pl.col(FOLD_COLUMN) != GAP).drop(FOLD_COLUMN)
    names = {seen.name for seen in judged.provenance.snapshot.sources}
    ancestors = (
        ancestor for other in others for ancestor in models.ancestors(ledger, other.provenance.spec)
    )
    for other in (
        *others,
        *(a for a in ancestors if names & {seen.name for seen in a.provenance.snapshot.sources}),
    ):
        if list(other.provenance.snapshot.key) != key:
            raise DataError(
                f"Model {short(other.id)} has another key, so what it trained on cannot be told apart."
            )
        rows = ids.without(
            rows, ids_with_folds(ledger.store, other.provenance.folds).filter(seen(other)), key
        )
    if rows.is_empty():
        raise DataError("There is no held-out row that none of the models trained on.")
    return rows


def challenge(
    ledger: Ledger, runner: Runner, candidate: Candidate, production: str, actor: Actor
) -> None:
    """Sign a comparison into the log, for the gate to read."""
    new, old = (bundles.open_bundle(ledger, model) for model in (candidate.model, production))
    try:
        rows = unseen_rows(ledger, new, [old])
        log.info(
            "Scoring %s and production on %s rows that neither trained on.",
            short(new.id),
            f"{rows.height:,}",
        )
        with (
            open_scorer(ledger.store, runner, old.provenance, old.weight_files) as incumbent,
            open_scorer(ledger.store, runner, new.provenance, new.weight_files) as challenger,
        ):
            # One `evaluate` judges both, so a metric means the same for each.
            [[theirs, ours]] = challenger.evaluate(
                rows, [incumbent.predict(rows), challenger.predict(rows)]
            )
    except (DataError, TrainerError) as error:
        raise CheckError(
            f"It cannot be compared with production, model {short(production)}. {error}"
        ) from None
    comparison = Comparison(
        model=new.id,
        production=production,
        rows=rows.height,
        fingerprint=fingerprint(rows),
        metrics=ours,
        production_metrics=theirs,
        **actor.says(
            f"Scored against {short(production)} on {rows.height:,} rows that neither trained on."
        ),
    )
    ledger.append(candidate.pipeline, comparison)
