"""NAME/production: the gate, approval and rollback."""

import dagster as dg
from pydantic import Field

from repro_pipelines.errors import IntegrityError
from repro_pipelines.orchestration import metadata
from repro_pipelines.orchestration.assets.replay import (
    candidate_to_judge,
    held_back,
    replay_data_version,
)
from repro_pipelines.orchestration.assets.stage import Check, Results, stage_asset
from repro_pipelines.orchestration.context import StageContext
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.promotion import gate
from repro_pipelines.promotion.challenge import challenge
from repro_pipelines.promotion.decision import Decision
from repro_pipelines.promotion.rollback import roll_back
from repro_pipelines.registry import models
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.reprs import short
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.decisions import Comparison

GATE_CHECK = Check("gate", "The newest candidate that was judged is not refused or held back.")
NOT_RECALLED_CHECK = Check("not_recalled", "No recall has reached the production model.")

THIS_RUN = "this_run"
"""The gate check's entry for the run's own decision, where the check shows another that stands."""


class ProductionConfig(dg.Config):
    """Lets a person promote a model, or roll back to one."""

    model: str | None = Field(
        default=None, description="The model to put through the gate, or to roll back to."
    )
    approve: bool = Field(
        default=False, description="Promote as a person: also an experiment, or an older model."
    )
    rollback: bool = Field(default=False, description="Return to an earlier production model.")
    reason: str | None = Field(default=None, description="Kept in the signed log.")
    by: str | None = Field(default=None, description="Who is deciding.")


def production_asset(pipeline: Pipeline) -> dg.AssetsDefinition:
    """Return a pipeline's production asset."""

    def body(step: StageContext, config: ProductionConfig) -> Results:
        decision = _roll_back(step, config) if config.rollback else _gate(step, pipeline, config)
        message = f"Model {short(decision.model)}: {decision.outcome}. {decision.reason}"
        step.context.log.info(message)
        held = held_back(step)
        is_stale = held is not None and decision.outcome == "unchanged"
        if decision.bundle and not is_stale:
            yield dg.MaterializeResult(
                metadata=metadata.of_model(step.store, decision.bundle),
                data_version=dg.DataVersion(decision.model),
                tags=step.input_version_tag(replay_data_version(decision.model, "PASS")),
            )
        yield _gate_result(step, decision, held)
        yield _not_recalled_result(step)

    return stage_asset(
        pipeline.name,
        "production",
        body,
        description="The model in production: the newest one that replayed and met the gate.",
        kinds={"sigstore"},
        code_version=digest_of(repr(pipeline.gate)),
        declared_in=pipeline.declared_in,
        config=ProductionConfig,
        checks=[GATE_CHECK, NOT_RECALLED_CHECK],
    )


def _roll_back(step: StageContext, config: ProductionConfig) -> Decision:
    to = models.resolve(step.ledger, config.model) if config.model else None
    reason = config.reason or "Rolled back by hand."
    return roll_back(step.ledger, step.pipeline, to, step.actor(config.by), reason)


def _gate(step: StageContext, pipeline: Pipeline, config: ProductionConfig) -> Decision:
    candidate = candidate_to_judge(step, config.model)
    actor = step.actor(config.by)

    def compare_with(production: str) -> None:
        challenge(step.ledger, step.runner, candidate, production, actor)

    reason = config.reason or "Promoted by hand."
    return gate.decide(
        step.ledger,
        candidate,
        pipeline.gate,
        actor,
        compare_with=compare_with,
        approved_for=reason if config.approve else None,
    )


def _gate_result(
    step: StageContext, this_run: Decision, held: Decision | None
) -> dg.AssetCheckResult:
    """Show what is held back, or else this run's decision, with the comparison that it rests on."""
    decision = held or this_run
    if this_run.outcome == "refused" and decision.outcome != "refused":
        decision = this_run  # A warning must not hide an error.
    shown = _described(decision)
    if decision != this_run:
        shown[THIS_RUN] = _described(this_run)
    try:
        comparisons = step.ledger.log(step.pipeline).about(decision.model, Comparison)
    except IntegrityError:  # The decision and the other check both say so.
        comparisons = []
    if comparisons:
        shown |= metadata.of_comparison(comparisons[-1])
    is_waiting = decision.outcome == "awaiting approval"
    return dg.AssetCheckResult(
        check_name=GATE_CHECK.name,
        passed=decision.outcome != "refused" and not is_waiting,
        severity=dg.AssetCheckSeverity.WARN if is_waiting else dg.AssetCheckSeverity.ERROR,
        metadata=shown,
    )


def _described(decision: Decision) -> metadata.Metadata:
    return {"model": decision.model, "outcome": decision.outcome, "reason": decision.reason}


def _not_recalled_result(step: StageContext) -> dg.AssetCheckResult:
    """Pass only if the logs read, and the production model is not recalled."""
    shown: metadata.Metadata = {}
    try:
        production = step.ledger.log(step.pipeline).production_model
        causes = Recalled(step.ledger).causes_by_id(production) if production else {}
        if causes:
            shown["reason"] = " ".join(cause.reason for cause in causes.values())
    except IntegrityError as error:
        shown["reason"] = str(error)
    return dg.AssetCheckResult(check_name=NOT_RECALLED_CHECK.name, passed=not shown, metadata=shown)
