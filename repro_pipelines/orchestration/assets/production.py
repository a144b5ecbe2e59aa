"""NAME/production: the gate, approval and rollback."""

from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from repro_pipelines.errors import IntegrityError
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.model import candidate_of, replay_version
from repro_pipelines.orchestration.assets.stage import Check, Results, stage_asset
from repro_pipelines.orchestration.steps import StageContext
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.promotion import gate
from repro_pipelines.promotion.challenge import challenge
from repro_pipelines.registry import models
from repro_pipelines.store.records.base import digest_of, short
from repro_pipelines.store.records.trust import Comparison


class ProductionConfig(dg.Config):
    model: str | None = Field(
        None, description="The model to put through the gate, or to roll back to."
    )
    approve: bool = Field(
        False, description="Promote as a person: also an experiment, or an older model."
    )
    rollback: bool = Field(False, description="Return to an earlier production model.")
    reason: str | None = Field(None, description="Kept in the signed log.")
    by: str | None = Field(None, description="Who is deciding.")


def production_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    def body(step: StageContext, config: ProductionConfig) -> Results:
        decision = _decide(step, pipeline, config)
        step.context.log.info(
            f"Model {short(decision.model)}: {decision.outcome}. {decision.reason}"
        )
        if decision.bundle:
            yield dg.MaterializeResult(
                metadata=metadata.of_model(step.store, decision.bundle),
                data_version=dg.DataVersion(decision.model),
                tags=step.consumed(replay_version(decision.model, "PASS")),
            )
        yield from _checks(step, decision)

    return stage_asset(
        pipeline.name,
        "production",
        body,
        description="The model in production: the newest one that replayed and met the gate.",
        kinds={"sigstore"},
        code_version=digest_of(repr(pipeline.gate)),
        declared_in=pipeline.declared_in,
        config=ProductionConfig,
        checks=[
            Check("gate", "The last candidate was not refused or held back."),
            Check("not_recalled", "No recall has reached the production model."),
        ],
    )


def _decide(step: StageContext, pipeline: Pipeline, config: ProductionConfig) -> gate.Decision:
    ledger, actor = step.ledger, step.actor(config.by)
    if config.rollback:
        to = models.resolve(ledger, config.model) if config.model else None
        return gate.roll_back(
            ledger, pipeline.name, to, actor, config.reason or "Rolled back by hand."
        )
    candidate = candidate_of(step, config.model)
    return gate.decide(
        ledger,
        candidate,
        pipeline.gate,
        actor,
        compare_with=lambda production: challenge(
            ledger, step.runner, candidate, production, actor
        ),
        approved_for=(config.reason or "Promoted by hand.") if config.approve else None,
    )


def _checks(step: StageContext, decision: gate.Decision) -> Iterator[dg.AssetCheckResult]:
    shown: metadata.Metadata = {
        "model": decision.model,
        "outcome": decision.outcome,
        "reason": decision.reason,
    }
    try:
        log = step.ledger.log(step.pipeline)
        recall = log.recalled.get(log.production.model) if log.production else None
        doubt = recall.reason if recall else None
        for comparison in (entry for entry in log.of(Comparison) if entry.model == decision.model):
            shown |= metadata.of_comparison(comparison)
    except IntegrityError as error:
        doubt = str(error)
    waiting = decision.outcome == "awaiting approval"
    yield dg.AssetCheckResult(
        check_name="gate",
        passed=decision.outcome != "refused" and not waiting,
        severity=dg.AssetCheckSeverity.WARN if waiting else dg.AssetCheckSeverity.ERROR,
        metadata=shown,
    )
    yield dg.AssetCheckResult(
        check_name="not_recalled", passed=not doubt, metadata={"reason": doubt} if doubt else {}
    )
