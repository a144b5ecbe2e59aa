"""The assets that train: NAME/model and NAME/replay."""

from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.data.splits import folds
from repro_pipelines.errors import CheckError, IntegrityError
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.data import folds_version
from repro_pipelines.orchestration.assets.stage import Check, Results, stage_asset
from repro_pipelines.orchestration.steps import RECORD, StageContext
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry import candidates, models
from repro_pipelines.replay import verifier
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import digest_of, short
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.trust import Candidate
from repro_pipelines.training import builder


class ModelConfig(dg.Config):
    params: dict[str, Any] = Field({}, description="Override parameters. The run is an experiment.")


class ReplayConfig(dg.Config):
    model: str | None = Field(None, description="Replay this model, even if it has a verdict.")
    candidate: str | None = Field(
        None, description="Set by the sensor, when the builder is another code location."
    )


def model_asset(pipeline: Pipeline, code: str, condition: Any) -> dg.AssetsDefinition:
    def body(step: StageContext, config: ModelConfig) -> Results:
        folds_id = step.upstream(lambda: folds.newest(step.store, pipeline))
        made = builder.train(step.ledger, step.runner, pipeline, folds_id, step.run, config.params)
        about_run: metadata.Metadata = {
            "reused": made.reused,
            "experiment": made.candidate.experiment,
            RECORD: made.candidate.name,
        }
        yield dg.MaterializeResult(
            metadata=metadata.of_model(step.store, made.bundle) | about_run,
            data_version=dg.DataVersion(made.bundle.id),
            tags=step.consumed(folds_version(step.store, folds_id)),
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


def replay_asset(
    name: str, pipeline: Pipeline | None = None, condition: Any = None
) -> dg.AssetsDefinition:
    """Needs no declaration, so that a model still replays after its pipeline is gone."""

    def body(step: StageContext, config: ReplayConfig) -> Results:
        named, actor = config.candidate, step.actor()
        candidate = (
            candidates.load(step.ledger, name, named) if named else candidate_of(step, config.model)
        )
        limits, again = pipeline.compute if pipeline else None, config.model is not None
        verdict = verifier.replay(
            step.ledger, step.runner, candidate, actor, limits=limits, again=again
        )
        shown = _rows_behind(step.store, candidate) | metadata.of_verdict(verdict)
        yield dg.MaterializeResult(
            metadata=shown | {"experiment": candidate.experiment, RECORD: candidate.name},
            data_version=dg.DataVersion(replay_version(candidate.model, verdict.verdict)),
            tags=step.consumed(candidate.model),
            check_results=[
                dg.AssetCheckResult(
                    passed=verdict.verdict == "PASS", metadata=metadata.of_verdict(verdict)
                )
            ],
        )
        if verdict.verdict != "PASS":
            raise CheckError(
                f"The verdict on {short(candidate.model)} is {verdict.verdict}. {verdict.reason}"
            )

    return stage_asset(
        name,
        "replay",
        body,
        description="The verifier trains again from the store alone, compares, and signs a verdict.",
        kinds={"python"},
        code_version="1",
        declared_in=pipeline.declared_in if pipeline else None,
        config=ReplayConfig,
        checks=[Check("reproduced", "The verdict is PASS.", blocking=True)],
        condition=condition,
    )


def _rows_behind(store: Store, candidate: Candidate) -> metadata.Metadata:
    try:
        return metadata.of_rows(Snapshot.load(store, Folds.load(store, candidate.folds).snapshot))
    except IntegrityError:  # The verdict says what is damaged.
        return {}


def replay_version(model: str, verdict: str) -> str:
    return f"{verdict}-{model}"


def candidate_of(step: StageContext, pinned: str | None) -> Candidate:
    ledger, name = step.ledger, step.pipeline

    def newest() -> str | None:
        found = candidates.newest(ledger, name)
        return found.name if found else None

    if pinned is None:
        return candidates.load(ledger, name, step.upstream(newest))
    return models.candidate_for(ledger, name, models.resolve(ledger, pinned))
