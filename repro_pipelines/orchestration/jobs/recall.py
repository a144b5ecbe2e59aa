"""The job that records a recall, flags production, and requests a backfill for each pipeline."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import dagster as dg
from pydantic import Field

from repro_pipelines.orchestration import metadata, private
from repro_pipelines.orchestration.assets.production import NOT_RECALLED_CHECK
from repro_pipelines.orchestration.context import StepContext
from repro_pipelines.orchestration.jobs.one_step import OneStepJob
from repro_pipelines.orchestration.stages import STAGES, asset_key
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.recall.declared import Declared
from repro_pipelines.recall.plans import Plan, Planner, carry_out
from repro_pipelines.recall.scopes import Fault, parse_scope
from repro_pipelines.registry.incidents import IncidentState
from repro_pipelines.reprs import short
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.incidents import DEFAULT_REASON

INCIDENT_TAG = "repro/incident"
_BACKFILL_ID_LENGTH = 8


class RecallConfig(dg.Config):
    """Says which versions of a source were wrong, and why."""

    source: str = Field(description="The source, or an asset upstream of sources, that was wrong.")
    reason: str = Field(default=DEFAULT_REASON, description="Kept in the signed log.")
    from_version: int | None = None
    to_version: int | None = None
    since: str | None = Field(
        default=None, description="An ISO date or time; UTC unless it says otherwise."
    )
    until: str | None = None
    where: str | None = Field(
        default=None, description="A SQL condition that picks out the wrong rows."
    )
    corrected: bool = Field(default=False, description="The source is right as it stands now.")
    confirm: bool = Field(default=False, description="Without this, the run only shows its plan.")
    incident: str | None = Field(
        default=None,
        description="In place of a range: look again at the sources of this recorded incident.",
    )
    by: str | None = Field(default=None, description="Who is recalling.")

    @classmethod
    def confirmed(cls, fault: Fault, reason: str, *, corrected: bool = False) -> Self:
        """Return the config that carries out the recall of a fault."""
        return cls(
            source=fault.source,
            where=fault.where,
            reason=reason,
            corrected=corrected,
            confirm=True,
            **fault.scope.as_json(),
        )

    def fault(self) -> Fault:
        """Return what this config says was wrong."""
        scope = parse_scope(self.from_version, self.to_version, self.since, self.until)
        return Fault(self.source, scope, self.where)


@dataclass(frozen=True)
class RecallRun:
    """A recall's plan, and the id of the backfill that it requested for each pipeline."""

    plan: Plan
    backfills: dict[str, str]


def recall_job(
    pipelines: Sequence[Pipeline], graph: private.AssetGraph = None
) -> OneStepJob[RecallConfig, RecallRun]:
    """Return the job for a project with these pipelines.

    `graph` stands in for the code location's, in a run that has none.
    """

    def recall(step: StepContext, config: RecallConfig) -> RecallRun:
        assets = graph or step.context.repository_def.asset_graph
        instance = step.context.instance
        declared = Declared(pipelines, partial(private.downstream_of, assets))
        actor = step.actor(config.by)

        def make_plan() -> Plan:
            planner = Planner(step.ledger, declared, actor)
            if config.incident:
                return planner.follow_up(config.incident)
            return planner.recall(config.fault(), config.reason, corrected=config.corrected)

        plan = make_plan()
        if not config.confirm:
            step.context.log.info(f"{plan.summary} Set confirm: true to do it.")
            return RecallRun(plan, {})
        with step.leased(None):
            while not carry_out(step.ledger, plan, actor):
                plan = make_plan()
        step.context.log.info(plan.summary)
        _flag_production(instance, plan)
        names = [name for name in plan.retrain if assets.has(asset_key(name, "replay"))]
        backfills = {name: _request_backfill(instance, plan.state, name) for name in names}
        return RecallRun(plan, backfills)

    return OneStepJob(
        "recall",
        (
            "A source was wrong: bar the models that it reached, and retrain them once it is "
            "corrected."
        ),
        RecallConfig,
        recall,
        _describe,
    )


def _describe(run: RecallRun) -> metadata.Metadata:
    rows = (
        (short(entry.model), entry.pipeline, entry.promoted, entry.affected, entry.finding.why)
        for entry in run.plan.models
    )
    return {
        "backfills": run.backfills,
        "plan": run.plan.summary,
        "models": metadata.table(("model", "pipeline", "in production", "affected", "why"), rows),
    }


def _flag_production(instance: dg.DagsterInstance, plan: Plan) -> None:
    """Fail the `not_recalled` check of each recalled model that is in production."""
    for affected in plan.models:
        if not affected.promoted:
            continue
        evaluation = dg.AssetCheckEvaluation(
            asset_key=asset_key(affected.pipeline, "production"),
            check_name=NOT_RECALLED_CHECK.name,
            passed=False,
            metadata={
                "model": affected.model,
                "reason": plan.incident.reason,
                "recall": plan.summary,
            },
        )
        instance.report_runless_asset_event(evaluation)


def _request_backfill(instance: dg.DagsterInstance, state: IncidentState, pipeline: str) -> str:
    """Return the id of the backfill that retrains a pipeline, requesting it if need be.

    One backfill is one run, so each pipeline has its own. It is requested again only if it failed,
    or after another correction.
    """
    incident = state.incident
    corrections = [case.corrections[-1].id for case in state.cases if not case.is_open]
    for attempt in itertools.count():
        id = digest_of(incident.id, corrections, pipeline, attempt)[:_BACKFILL_ID_LENGTH]
        progress = private.backfill_state(instance, id)
        if progress != "failed":
            break
    if progress is None:
        assets = [asset_key(pipeline, stage) for stage in STAGES]
        tags = {INCIDENT_TAG: short(incident.id)}
        private.add_backfill(instance, id, assets, f"Recall of {pipeline}", tags)
    return id
