"""NAME/predictions: the production model's scores for the scoring query."""

import dagster as dg
from pydantic import Field

from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.inference.queries import rows_to_score
from repro_pipelines.inference.scorings import predict
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.sources import source_key
from repro_pipelines.orchestration.assets.stage import Results, stage_asset
from repro_pipelines.orchestration.context import StageContext
from repro_pipelines.orchestration.stages import asset_key, input_version_tag
from repro_pipelines.pipeline import Pipeline, Predictions
from repro_pipelines.registry import models
from repro_pipelines.store.records.base import digest_of


class PredictionsConfig(dg.Config):
    """Lets a run score with a chosen model."""

    model: str | None = Field(
        default=None, description="Score with this model, in place of production."
    )


def predictions_asset(pipeline: Pipeline, predictions: Predictions) -> dg.AssetsDefinition:
    """Return the asset of a pipeline's declared predictions."""
    sources = predictions.sources or pipeline.sources
    production = asset_key(pipeline.name, "production")

    def body(step: StageContext, config: PredictionsConfig) -> Results:
        model = models.resolve(step.ledger, config.model or f"{pipeline.name}@production")
        resolved = ResolvedSources.now(sources, pipeline.root)
        trained_on = models.open_model(step.ledger, model).provenance.snapshot.query
        rows = rows_to_score(pipeline, resolved, trained_on)
        out = str(predictions.to)
        scoring = predict(
            step.ledger, step.runner, model, rows, resolved.versions, out, step.run_id
        )
        yield dg.MaterializeResult(
            metadata={"dagster/row_count": scoring.rows, **metadata.of_scoring(scoring)},
            data_version=dg.DataVersion(scoring.fingerprint),
            tags=input_version_tag(production, model),
        )

    return stage_asset(
        pipeline.name,
        "predictions",
        body,
        description="The production model's scores for the scoring query, as a Delta table.",
        kinds={"polars", "deltalake"},
        code_version=digest_of(predictions.query if isinstance(predictions.query, str) else None),
        declared_in=pipeline.declared_in,
        config=PredictionsConfig,
        deps={production, *map(source_key, sources)},
        condition=predictions.automation_condition,
    )
