"""NAME/replay: the verifier's signed verdict on a model."""

import dagster as dg
from pydantic import Field

from repro_pipelines.errors import IntegrityError
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.stage import Check, Condition, Results, stage_asset
from repro_pipelines.orchestration.context import StageContext
from repro_pipelines.orchestration.stages import RECORD
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.promotion import refusals
from repro_pipelines.promotion.decision import Decision
from repro_pipelines.registry import candidates, models
from repro_pipelines.replay import verifier
from repro_pipelines.results import verdict_error
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.decisions import Candidate


class ReplayConfig(dg.Config):
    """Lets a run replay a chosen model."""

    model: str | None = Field(
        default=None, description="Replay this model, even if it has a verdict."
    )
    candidate: str | None = Field(
        default=None, description="Set by the sensor, when the builder is another code location."
    )


def replay_asset(
    name: str, pipeline: Pipeline | None = None, condition: Condition = None
) -> dg.AssetsDefinition:
    """Return a pipeline's replay asset.

    It needs no declaration, so that a model still replays after its pipeline is gone.
    """

    def body(step: StageContext, config: ReplayConfig) -> Results:
        if config.candidate:
            candidate = candidates.load(step.ledger, name, config.candidate)
        else:
            candidate = candidate_to_judge(step, config.model)
        verdict = verifier.replay(
            step.ledger,
            step.runner,
            candidate,
            step.actor(),
            limits=pipeline.compute if pipeline else None,
            again=config.model is not None,
        )
        check = dg.AssetCheckResult(
            passed=verdict.verdict == "PASS", metadata=metadata.of_verdict(verdict)
        )
        data_version = replay_data_version(candidate.model, verdict.verdict)
        held = held_back(step)
        if config.model and held and held.model != candidate.model:
            # With the version that production was made from, Dagster would show that as fresh.
            data_version += f"-beside-{held.model}"
        yield dg.MaterializeResult(
            metadata={
                **_rows_behind(step.store, candidate),
                **metadata.of_verdict(verdict),
                "experiment": candidate.experiment,
                RECORD: candidate.name,
            },
            data_version=dg.DataVersion(data_version),
            tags=step.input_version_tag(candidate.model),
            check_results=[check],
        )
        if error := verdict_error(candidate.model, verdict):
            raise error

    return stage_asset(
        name,
        "replay",
        body,
        description=(
            "The verifier trains again from the store alone, compares, and signs a verdict."
        ),
        kinds={"python"},
        code_version="1",
        declared_in=pipeline.declared_in if pipeline else None,
        config=ReplayConfig,
        checks=[Check("reproduced", "The verdict is PASS.", blocking=True)],
        condition=condition,
    )


def replay_data_version(model: str, verdict: str) -> str:
    """Return the asset's data version."""
    return f"{verdict}-{model}"


def held_back(step: StageContext) -> Decision | None:
    """Return the refusal or the wait that stands in the step's pipeline, if its records read."""
    try:
        return refusals.held_back(step.ledger, step.pipeline)
    except IntegrityError:  # The verdict, the decision or the audit says so.
        return None


def candidate_to_judge(step: StageContext, model: str | None) -> Candidate:
    """Return the candidate for a model that was named, or else the one from the previous stage."""
    ledger = step.ledger
    if model is not None:
        return models.candidate_for(ledger, step.pipeline, models.resolve(ledger, model))

    def newest() -> str | None:
        candidate = candidates.newest(ledger, step.pipeline)
        return candidate.name if candidate else None

    return candidates.load(ledger, step.pipeline, step.upstream(newest))


def _rows_behind(store: Store, candidate: Candidate) -> metadata.Metadata:
    try:
        folds = Folds.load(store, candidate.folds)
        return metadata.of_rows(Snapshot.load(store, folds.snapshot))
    except IntegrityError:  # The verdict says what is damaged.
        return {}
