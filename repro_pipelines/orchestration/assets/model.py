"""NAME/model: a bundle that the builder has trained and signed."""

from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.data.splits.finding import newest_folds
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.folds import folds_data_version
from repro_pipelines.orchestration.assets.stage import Condition, Results, stage_asset
from repro_pipelines.orchestration.context import StageContext
from repro_pipelines.orchestration.stages import RECORD
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.training import builder


class ModelConfig(dg.Config):
    """Lets a run train with other parameters than the declared ones."""

    params: dict[str, Any] = Field(
        default={}, description="Override parameters. The run is an experiment."
    )


def model_asset(pipeline: Pipeline, code: str, condition: Condition) -> dg.AssetsDefinition:
    """Return a pipeline's model asset, given a digest of its committed code."""

    def body(step: StageContext, config: ModelConfig) -> Results:
        run_number = step.run_number()
        folds_id = step.upstream(lambda: newest_folds(step.store, pipeline))
        built = builder.train(
            step.ledger, step.runner, pipeline, folds_id, step.run, run_number, config.params
        )
        spec = built.bundle.provenance.spec
        yield dg.MaterializeResult(
            metadata={
                **metadata.of_model(step.store, built.bundle),
                "reused": built.reused,
                "experiment": built.candidate.experiment,
                RECORD: built.candidate.name,
            },
            data_version=dg.DataVersion(built.bundle.id),
            tags=step.input_version_tag(folds_data_version(spec.snapshot, spec.folds_fingerprint)),
        )

    return stage_asset(
        pipeline.name,
        "model",
        body,
        description="A bundle trained from a clean commit, with the builder's signed manifest.",
        kinds={"python"},
        code_version=digest_of(code, repr(pipeline.trainer), dict(pipeline.params), pipeline.seed),
        declared_in=pipeline.declared_in,
        config=ModelConfig,
        condition=condition,
    )
