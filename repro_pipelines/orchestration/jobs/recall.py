"""The job that records a recall, flags production, and launches a backfill for each affected pipeline."""

import itertools
from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.orchestration import metadata, private
from repro_pipelines.orchestration.jobs.one_step import OneStep
from repro_pipelines.orchestration.steps import STAGES, StepContext, key_of
from repro_pipelines.recall.plans import Plan, Recalls
from repro_pipelines.recall.scopes import parse_scope
from repro_pipelines.store.records.base import digest_of, short
from repro_pipelines.store.records.trust import Incident

INCIDENT_TAG = "repro/incident"


class RecallConfig(dg.Config):
    source: str = Field(description="The source, or an asset upstream of sources, that was wrong.")
    reason: str = Field("The source was wrong.", description="Kept in the signed log.")
    from_version: int | None = None
    to_version: int | None = None
    since: str | None = Field(
        None, description="An ISO date or time; UTC unless it says otherwise."
    )
    until: str | None = None
    where: str | None = Field(None, description="A SQL condition that picks out the wrong rows.")
    corrected: bool = Field(False, description="The source is right as it stands now.")
    confirm: bool = Field(False, description="Without this, the run only shows its plan.")
    by: str | None = Field(None, description="Who is recalling.")


def recall_step(graph: private.AssetGraph = None) -> OneStep:
    """`graph` stands in for the code location's, in a run that has no code location."""

    def recall(work: StepContext, config: RecallConfig) -> dict[str, Any]:
        """A source was wrong: bar the models that it reached, and retrain them once it is corrected."""
        context, assets = work.context, graph or work.context.repository_def.asset_graph
        recalls, actor = Recalls(work.ledger), work.actor(config.by)
        scope = parse_scope(
            config.from_version, config.to_version, config.since, config.until, config.where
        )
        downstream = private.downstream_of(assets, config.source)
        plan = recalls.plan(
            config.source,
            scope,
            config.reason,
            actor,
            downstream=downstream,
            corrected=config.corrected,
        )
        context.log.info(
            plan.summary if config.confirm else f"{plan.summary} Set confirm: true to do it."
        )
        backfills = {}
        if config.confirm:
            with work.leased(None):
                recalls.apply(plan, actor)
            _flag_production(context.instance, plan)
            declared = (name for name in plan.retrain if assets.has(key_of(name, "replay")))
            backfills = {
                name: _backfill(context.instance, plan.incident, name) for name in declared
            }
        return {"backfills": backfills, **metadata.of_plan(plan)}

    return OneStep("recall", RecallConfig, recall)


def _flag_production(instance: dg.DagsterInstance, plan: Plan) -> None:
    for entry in (entry for entry in plan.models if entry.promoted):
        instance.report_runless_asset_event(
            dg.AssetCheckEvaluation(
                asset_key=key_of(entry.pipeline, "production"),
                check_name="not_recalled",
                passed=False,
                metadata={"model": entry.model, "reason": plan.incident.reason},
            )
        )


def _backfill(instance: dg.DagsterInstance, incident: Incident, pipeline: str) -> str:
    """One backfill is one run, so each pipeline has its own. Only one that failed is launched again."""
    ids = (digest_of(incident.id, pipeline, attempt)[:8] for attempt in itertools.count())
    id = next(id for id in ids if private.backfill_state(instance, id) != "failed")
    if private.backfill_state(instance, id) is None:
        assets = [key_of(pipeline, stage) for stage in STAGES]
        private.add_backfill(
            instance, id, assets, f"Recall of {pipeline}", {INCIDENT_TAG: short(incident.id)}
        )
    return id
