"""Using models from Dagster: NAME/predictions, and the jobs behind `predict`, `compare --attribute` and `restore`."""

from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.data import query, sources
from repro_pipelines.lineage.crossings import cross
from repro_pipelines.orchestration.data_assets import key_of_source
from repro_pipelines.orchestration.resources import open_keys, open_runner, open_store
from repro_pipelines.orchestration.stage_assets import Results, stage_asset
from repro_pipelines.orchestration.steps import Step, consumed, key_of
from repro_pipelines.orchestration.upkeep_jobs import Resources, one_step_job
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry import bundles, copies, models
from repro_pipelines.stages.predict import predict
from repro_pipelines.store import leases
from repro_pipelines.store.records.base import digest_of, now
from repro_pipelines.store.records.model import Run, Scoring


def _shown(scoring: Scoring) -> dict[str, Any]:
    return {field: getattr(scoring, field) for field in ("model", "input_fingerprint", "fingerprint", "rows", "table")}


class PredictionsConfig(dg.Config):
    model: str | None = Field(None, description="Score with this model, in place of production.")


def predictions_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    declared = pipeline.predictions
    assert declared
    read = declared.sources or pipeline.sources

    def body(step: Step, config: PredictionsConfig) -> Results:
        model = models.resolve(step.store, step.keys, config.model or f"{pipeline.name}@production")
        reading = sources.Reading.now(read, pipeline.root)
        rows = query.Result.of(declared.query, reading).collect()
        made = predict(
            step.store, step.keys, step.runner, model, rows, reading.versions, str(declared.to), step.context.run_id
        )
        yield dg.MaterializeResult(
            metadata={"dagster/row_count": made.rows, **_shown(made)},
            data_version=dg.DataVersion(made.fingerprint),
            tags=consumed(key_of(pipeline.name, "production"), model),
        )

    return stage_asset(
        pipeline.name,
        "predictions",
        body,
        description="The production model's scores for the scoring query, as a Delta table.",
        kinds={"polars", "deltalake"},
        code_version=digest_of(declared.query if isinstance(declared.query, str) else None),
        declared_in=pipeline.declared_in,
        config=PredictionsConfig,
        sources={key_of(pipeline.name, "production"), *map(key_of_source, read)},
        condition=declared.automation_condition,
    )


class PredictConfig(dg.Config):
    model: str
    input: str = Field(description="A Delta table, or a Parquet or CSV file.")
    out: str = Field(description="The Delta table to write.")


def _predict(context: dg.OpExecutionContext, config: PredictConfig) -> dict[str, Any]:
    """Scores a table with a model, and records which."""
    store, keys, reading = open_store(context), open_keys(context), sources.at_path(config.input)
    model, rows = models.resolve(store, keys, config.model), reading.rows()
    reading.confirm()
    return _shown(predict(store, keys, open_runner(context), model, rows, reading.versions, config.out, context.run_id))


class CrossConfig(dg.Config):
    a: str
    b: str


def _cross(context: dg.OpExecutionContext, config: CrossConfig) -> dict[str, Any]:
    """Trains each of two models' recipes on the other's data, as experiments."""
    store, keys, runner, run = (
        open_store(context),
        open_keys(context),
        open_runner(context),
        Run(id=context.run_id, began=now()),
    )
    a, b = (bundles.open_bundle(store, keys, models.resolve(store, keys, side)) for side in (config.a, config.b))
    names = a.provenance.spec.pipeline, b.provenance.spec.pipeline
    with leases.working(store, run.id, names[0]), leases.working(store, run.id, names[1]):
        return {"a_on_b": cross(store, keys, runner, a, b, run).id, "b_on_a": cross(store, keys, runner, b, a, run).id}


class RestoreConfig(dg.Config):
    folder: str


def _restore(context: dg.OpExecutionContext, config: RestoreConfig) -> dict[str, Any]:
    """Repairs a stored bundle from a copy."""
    model, repaired = copies.restore(open_store(context), open_keys(context), Path(config.folder))
    return {"model": model, "repaired": repaired}


def model_jobs(prefix: str, resources: Resources) -> dict[str, dg.JobDefinition]:
    steps: dict[str, Any] = {
        "predict": (PredictConfig, _predict),
        "cross": (CrossConfig, _cross),
        "restore": (RestoreConfig, _restore),
    }
    return {
        step: one_step_job(f"{prefix}_{step}", step, config, body, resources) for step, (config, body) in steps.items()
    }
