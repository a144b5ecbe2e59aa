"""The job that scores a table with any stored model."""

from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.inference.scorings import predict
from repro_pipelines.inference.tables import read_table
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.context import StepContext
from repro_pipelines.orchestration.jobs.one_step import OneStepJob
from repro_pipelines.registry import bundles, models
from repro_pipelines.store.records.model import Scoring


class PredictConfig(dg.Config):
    """Says which model scores which table, and where the scores go."""

    model: str
    input: str = Field(description="A Delta table, a file, a folder or a glob.")
    csv: dict[str, Any] = Field(default={}, description="What a source would declare in Csv(...).")
    out: str = Field(description="The Delta table to write.")


def _predict(step: StepContext, config: PredictConfig) -> Scoring:
    model = models.resolve(step.ledger, config.model)
    snapshot = bundles.open_bundle(step.ledger, model).provenance.snapshot
    rows, version = read_table(config.input, config.csv, step.store.project, snapshot)
    return predict(step.ledger, step.runner, model, rows, [version], config.out, step.run_id)


PREDICT = OneStepJob(
    "predict",
    "Scores a table with a model, and records which.",
    PredictConfig,
    _predict,
    metadata.of_scoring,
)
