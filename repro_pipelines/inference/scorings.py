"""Scoring rows with a verified model, into a Delta table whose record names the model."""

import logging
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from repro_pipelines.data import types
from repro_pipelines.data.fingerprint import fingerprint
from repro_pipelines.data.sources.delta.source import SCORES_TABLE_NAME
from repro_pipelines.errors import DataError, NotFoundError, SetupError, listed, summary
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.scoring import open_scorer
from repro_pipelines.registry import verify
from repro_pipelines.reprs import short
from repro_pipelines.store import buckets, index
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import SourceVersion
from repro_pipelines.store.records.model import Scoring
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)

PREDICTION = "prediction"


def predict(
    ledger: Ledger,
    runner: Runner,
    model: str,
    rows: pl.DataFrame,
    sources: Sequence[SourceVersion],
    out: str,
    run: str,
) -> Scoring:
    """Score rows with a model, write the scores to the table at `out`, and return their record.

    Each call is a new version of that table, with the model's key columns and its predictions.
    """
    store = ledger.store
    bundle = verify.usable_bundle(ledger, model)
    table = _ScoresTable(store, out)
    key = list(bundle.provenance.snapshot.key)
    _require_rows_with_key(rows, key)
    table.require_replaceable()

    log.info("Scoring %s rows with model %s.", f"{rows.height:,}", short(model))
    with open_scorer(store, runner, bundle.provenance, bundle.weight_files) as scorer:
        predictions = scorer.predict(rows)
    scores = types.to_delta(rows[key].with_columns(predictions.alias(PREDICTION)))
    scoring = Scoring(
        model=model,
        pipeline=bundle.pipeline,
        input_fingerprint=fingerprint(rows),
        sources=tuple(sources),
        fingerprint=fingerprint(scores),
        rows=rows.height,
        table=out,
        run=run,
        at=now(),
    )
    # The record comes first, so that there are never scores without one.
    scoring_id = scoring.save(store)
    index.add_scoring(store, scoring, scoring_id)
    table.replace(scores, commit_metadata={"model": model, "record": scoring_id})
    return scoring


def scoring_of(store: Store, scores: pl.DataFrame) -> Scoring:
    """Return the newest record of a scoring that gave exactly these scores.

    It goes by their fingerprint, so a copy is recognized and an edited table is not.
    """
    records = [Scoring.load(store, id) for id in index.scorings(store, fingerprint(scores))]
    if not records:
        raise NotFoundError(
            "No model in this store made exactly these scores. They may have been edited since."
        )
    return max(records, key=lambda record: record.at)


def _require_rows_with_key(rows: pl.DataFrame, key: Sequence[str]) -> None:
    if rows.is_empty() or not set(key) <= set(rows.columns):
        raise DataError(
            f"Scoring needs rows with the key {listed(key)}; "
            f"found {rows.height} rows of {listed(rows.columns)}."
        )


class _ScoresTable:
    """The user's Delta table of scores, at a URL or a path from the project, outside the store."""

    def __init__(self, store: Store, out: str) -> None:
        self._out = out
        self._location = out if "://" in out else str(store.project / Path(out).expanduser())
        store.require_outside(self._location)
        self._options = buckets.storage_options(self._location, store.project)

    def require_replaceable(self) -> None:
        """Refuse a table that is there already and holds something other than scores."""
        if not DeltaTable.is_deltatable(self._location, self._options):
            return
        existing = DeltaTable(self._location, storage_options=self._options)
        if existing.metadata().name != SCORES_TABLE_NAME:
            raise SetupError(
                f"{self._out} is a table that does not hold scores, and would be overwritten. "
                "Choose another place."
            )

    def replace(self, scores: pl.DataFrame, commit_metadata: dict[str, str]) -> None:
        """Write the scores as the table's next version."""
        try:
            write_deltalake(
                self._location,
                scores,
                mode="overwrite",
                schema_mode="overwrite",
                name=SCORES_TABLE_NAME,
                storage_options=self._options,
                commit_properties=CommitProperties(custom_metadata=commit_metadata),
            )
        except (DeltaError, OSError) as error:
            raise SetupError(f"Cannot write scores to {self._out}: {summary(error)}") from error
