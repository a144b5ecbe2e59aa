"""Jobs that work on stored models, and need no declaration."""

from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.data import sources
from repro_pipelines.inference.scorings import predict
from repro_pipelines.maintenance import copies
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.jobs.one_step import OneStep
from repro_pipelines.orchestration.steps import StepContext
from repro_pipelines.promotion.attribution import cross
from repro_pipelines.registry import bundles, models
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.model import Run


class PredictConfig(dg.Config):
    model: str
    input: str = Field(description="A Delta table, or a Parquet or CSV file.")
    csv: dict[str, Any] = Field({}, description="What a source would declare in Csv(...).")
    out: str = Field(description="The Delta table to write.")


def _predict(work: StepContext, config: PredictConfig) -> dict[str, Any]:
    """Scores a table with a model, and records which."""
    model, reading = (
        models.resolve(work.ledger, config.model),
        sources.at_path(config.input, config.csv),
    )
    rows, run = reading.rows(), work.context.run.run_id
    reading.confirm()
    scoring = predict(work.ledger, work.runner, model, rows, reading.versions, config.out, run)
    return metadata.of_scoring(scoring)


class CrossConfig(dg.Config):
    a: str
    b: str


def _cross(work: StepContext, config: CrossConfig) -> dict[str, Any]:
    """Trains each of two models' recipes on the other's data, as experiments."""
    ledger, run = work.ledger, Run(id=work.context.run.run_id, began=now())
    a, b = (
        bundles.open_bundle(ledger, models.resolve(ledger, side)) for side in (config.a, config.b)
    )
    with work.leased(a.provenance.spec.pipeline), work.leased(b.provenance.spec.pipeline):
        a_on_b, b_on_a = (cross(ledger, work.runner, *pair, run) for pair in ((a, b), (b, a)))
    return {"a_on_b": a_on_b.id, "b_on_a": b_on_a.id}


class RestoreConfig(dg.Config):
    folder: str


def _restore(work: StepContext, config: RestoreConfig) -> dict[str, Any]:
    """Repairs a stored bundle from a copy."""
    model, repaired = copies.restore(work.ledger, Path(config.folder))
    return {"model": model, "repaired": repaired}


PREDICT = OneStep("predict", PredictConfig, _predict)
CROSS = OneStep("cross", CrossConfig, _cross)
RESTORE = OneStep("restore", RestoreConfig, _restore)
