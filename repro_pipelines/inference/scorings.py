"""Scoring rows with a verified model, into a Delta table whose record names the model."""

import logging
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from repro_pipelines.data import types
from repro_pipelines.data.fingerprint import fingerprint
from repro_pipelines.errors import DataError, NotFoundError, SetupError, listed, summary
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.scoring import open_scorer
from repro_pipelines.registry import verify
from repro_pipelines.reprs import short
from repro_pipelines.store import index, s3
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import SourceVersion
from repro_pipelines.store.records.model import Scoring
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)

PREDICTION = "prediction"
_TABLE_NAME = "repro_pipelines scores"


def predict(
    ledger: Ledger,
    runner: Runner,
    model: str,
    rows: pl.DataFrame,
    sources: Sequence[SourceVersion],
    out: str,
    run: str,
) -> Scoring:
    """Each call is a new version of the table at `out`, with the model's key columns and its predictions."""
    bundle = verify.usable_bundle(ledger, model)
    ledger.store.require_outside(
        location := out if "://" in out else str(ledger.store.project / Path(out).expanduser())
    )
    options = s3.storage_options(location, ledger.store.project)
    key = list(bundle.provenance.snapshot.key)
    if rows.is_empty() or not set(key) <= set(rows.columns):
        raise DataError(
            f"Scoring needs rows with the key {listed(key)}; found {rows.height} rows of {listed(rows.columns)}."
        )
    if (
        DeltaTable.is_deltatable(location, options)
        and DeltaTable(location, storage_options=options).metadata().name != _TABLE_NAME
    ):
        raise SetupError(
            f"{out} is a table that does not hold scores, and would be overwritten. Choose another place."
        )

    log.info("Scoring %s rows with model %s.", f"{rows.height:,}", short(model))
    with open_scorer(ledger.store, runner, bundle.provenance, bundle.weight_files) as score:
        scores = types.to_delta(rows[key].with_columns(score.predict(rows).alias(PREDICTION)))
    scoring = Scoring(
        model=model,
        pipeline=bundle.provenance.spec.pipeline,
        input_fingerprint=fingerprint(rows),
        sources=tuple(sources),
        fingerprint=fingerprint(scores),
        rows=rows.height,
        table=out,
        run=run,
        at=now(),
    )
    # The record comes first, so that there are never scores without one.
    index.add_scoring(ledger.store, scoring, id := scoring.save(ledger.store))
    told = CommitProperties(custom_metadata={"model": model, "record": id})
    try:
        write_deltalake(
            location,
            scores,
            mode="overwrite",
            schema_mode="overwrite",
            name=_TABLE_NAME,
            storage_options=options,
            commit_properties=told,
        )
    except (DeltaError, OSError) as error:
        raise SetupError(f"Cannot write scores to {out}: {summary(error)}") from error
    return scoring


def scoring_of(store: Store, scores: pl.DataFrame) -> Scoring:
    """By the scores' own fingerprint, so a copy is recognized and an edited table is not."""
    records = [Scoring.load(store, id) for id in index.scorings(store, fingerprint(scores))]
    if not records:
        raise NotFoundError(
            "No model in this store made exactly these scores. They may have been edited since."
        )
    return max(records, key=lambda record: record.at)
