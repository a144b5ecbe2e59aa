"""NAME/predictions: the production model's scores for the scoring query."""

import dagster as dg
from pydantic import Field

from repro_pipelines.data import query, sources
from repro_pipelines.inference.scorings import predict
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.data import key_of_source
from repro_pipelines.orchestration.assets.stage import Results, stage_asset
from repro_pipelines.orchestration.steps import StageContext, consumed, key_of
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry import models
from repro_pipelines.store.records.base import digest_of


class PredictionsConfig(dg.Config):
    model: str | None = Field(None, description="Score with this model, in place of production.")


def predictions_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    declared = pipeline.predictions
    assert declared
    read = declared.sources or pipeline.sources

    def body(step: StageContext, config: PredictionsConfig) -> Results:
        model = models.resolve(step.ledger, config.model or f"{pipeline.name}@production")
        reading = sources.ResolvedSources.now(read, pipeline.root)
        rows = query.Result.of(declared.query, reading).collect()
        made = predict(
            step.ledger,
            step.runner,
            model,
            rows,
            reading.versions,
            str(declared.to),
            step.context.run_id,
        )
        yield dg.MaterializeResult(
            metadata={"dagster/row_count": made.rows, **metadata.of_scoring(made)},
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
