"""The use cases that are runs of a pipeline's assets.

A run's events name the records that it made. Each result is then read from those records.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from repro_pipelines.errors import DeclarationError, IntegrityError, ReproError
from repro_pipelines.orchestration.assets.model import ModelConfig
from repro_pipelines.orchestration.assets.production import GATE_CHECK, THIS_RUN, ProductionConfig
from repro_pipelines.orchestration.assets.replay import ReplayConfig
from repro_pipelines.orchestration.assets.snapshot import SnapshotConfig
from repro_pipelines.orchestration.jobs.recall import RecallConfig, recall_job
from repro_pipelines.orchestration.launch import AssetRun, Launcher
from repro_pipelines.orchestration.stages import FOLLOWS_TAG, RECORD
from repro_pipelines.pipeline import is_json, with_plain_numbers
from repro_pipelines.promotion.gate import EXPERIMENT
from repro_pipelines.recall.plans import Plan, Planner
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.registry import bundles, models
from repro_pipelines.results import (
    Backfill,
    PromotionResult,
    RecallResult,
    RowChanges,
    RunResult,
    SnapshotResult,
)
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.records.decisions import Verdict
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.trust.ledger import Ledger


def take_snapshot(launcher: Launcher, store: Store, name: str) -> SnapshotResult:
    """Materialize a pipeline's snapshot alone."""
    run = launcher.materialize(name, {"snapshot": None})
    if run.error:
        raise run.error
    return _read_snapshot(store, run)


def run_pipeline(
    launcher: Launcher,
    ledger: Ledger,
    name: str,
    params: Mapping[str, Any],
    snapshot: SnapshotConfig,
) -> RunResult:
    """Take a pipeline as far as it goes: to a verdict in one run, and to the gate in another."""
    params = with_plain_numbers(dict(params)) if isinstance(params, Mapping) else params
    if not isinstance(params, Mapping) or not is_json(params):
        raise DeclarationError(
            f"Parameters must be JSON values with finite numbers, by name; found {params!r}."
        )
    run = launcher.materialize(
        name,
        {
            "snapshot": snapshot,
            "folds": None,
            "model": ModelConfig(params=dict(params)),
            "replay": None,
        },
    )
    if "replay" not in run.materialized or run.materialized["replay"]["experiment"]:
        return _read_run(ledger, name, run)
    config = ProductionConfig(model=run.materialized["replay"]["model"])
    gate_run = launcher.materialize(name, {"production": config}, {FOLLOWS_TAG: run.id})
    both = replace(run, checks=run.checks | gate_run.checks, error=run.error or gate_run.error)
    return _read_run(ledger, name, both)


def replay(launcher: Launcher, ledger: Ledger, model: str) -> Verdict:
    """Replay a model, even if it has a verdict, and return the verdict that then counts."""
    name = models.pipeline_of(ledger, model)
    run = launcher.replay(name, ReplayConfig(model=model))
    if run.error and "replay" not in run.materialized:
        raise run.error
    ledger.refresh()
    return _read_verdict(ledger, name, model)


def decide(launcher: Launcher, name: str, config: ProductionConfig) -> PromotionResult:
    """Put a person's promotion or rollback to the gate."""
    run = launcher.materialize(name, {"production": config})
    if run.error:
        raise run.error
    return _read_decision(name, run)


def plan_recall(
    launcher: Launcher, ledger: Ledger, fault: Fault, reason: str, *, corrected: bool
) -> RecallResult:
    """Work out what a recall would do, without a run and without writing anything."""
    planner = Planner(ledger, launcher.declared, Actor(name="", run=""))
    plan = planner.recall(fault, reason, corrected=corrected)
    return _recall_result(plan, applied=False, backfills={})


def recall(
    launcher: Launcher, ledger: Ledger, fault: Fault, reason: str, *, corrected: bool
) -> RecallResult:
    """Carry out a recall, and execute its backfills here if no daemon will."""
    config = RecallConfig.confirmed(fault, reason, corrected=corrected)
    recalled = launcher.run_job(recall_job(launcher.pipelines, launcher.asset_graph), config)
    backfills = {}
    for name, id in recalled.backfills.items():
        run = launcher.backfill_unless_daemon(name, id)
        backfills[name] = Backfill(id, _read_run(ledger, name, run) if run else None)
    return _recall_result(recalled.plan, applied=True, backfills=backfills)


def _recall_result(plan: Plan, *, applied: bool, backfills: dict[str, Backfill]) -> RecallResult:
    is_recorded = applied or not plan.is_new
    return RecallResult(
        incident=plan.incident.id if is_recorded else None,
        applied=applied,
        models=plan.models,
        waiting_for=plan.waiting_for,
        retrain=plan.retrain,
        backfills=backfills,
        summary=plan.summary,
    )


def _read_run(ledger: Ledger, name: str, run: AssetRun) -> RunResult:
    """Read the records of each stage that a run got to."""
    ledger.refresh()
    store = ledger.store
    stages = run.materialized
    result = RunResult(pipeline=name, run_id=run.id, error=run.error)
    try:
        if "snapshot" in stages:
            result = replace(result, snapshot=_read_snapshot(store, run))
        if "folds" in stages:
            result = replace(result, folds=Folds.load(store, stages["folds"][RECORD]).counts)
        if "model" in stages:
            bundle = bundles.open_bundle(ledger, stages["model"]["model"])
            result = replace(
                result,
                model=bundle.id,
                metrics=bundle.provenance.metrics,
                trained=bundle.provenance.run.id == run.id,
                experiment=stages["model"]["experiment"],
            )
            if "replay" in stages:
                verdict = ledger.log(name).verdict_on(bundle.id, bundle.declared_key)
                result = replace(result, replay=verdict.explained(store) if verdict else None)
    except ReproError:
        # What ended the run, such as an outage, says more than that its records do not read.
        if run.error is None:
            raise
    return _with_decision(result, run)


def _with_decision(result: RunResult, run: AssetRun) -> RunResult:
    """Add whether the model is in production, and why."""
    if GATE_CHECK.name in run.checks:
        decision = _read_decision(result.pipeline, run)
        error = result.error or decision.error
        return replace(result, promoted=decision.promoted, reason=decision.reason, error=error)
    if result.error:
        return replace(result, reason=str(result.error))
    if result.replay and result.experiment:
        return replace(result, reason=EXPERIMENT)
    return replace(result, reason="The verifier takes it from here.")


def _read_snapshot(store: Store, run: AssetRun) -> SnapshotResult:
    event = run.materialized["snapshot"]
    snapshot = Snapshot.load(store, event[RECORD])
    table = Table.load(store, snapshot.table) if snapshot.table else None
    changes = None
    if "rows_added" in event:
        changes = RowChanges(event["rows_added"], event["rows_removed"], event["rows_changed"])
    return SnapshotResult(
        id=event[RECORD],
        fingerprint=snapshot.fingerprint,
        rows=snapshot.rows,
        table=store.url(table.path) if table else None,
        version=table.version if table else None,
        changes=changes,
    )


def _read_verdict(ledger: Ledger, name: str, model: str) -> Verdict:
    try:
        declared_key = bundles.open_bundle(ledger, model).declared_key
    except IntegrityError:  # The verdict says so.
        declared_key = None
    verdict = ledger.log(name).verdict_on(model, declared_key)
    assert verdict
    return verdict.explained(ledger.store)


def _read_decision(name: str, run: AssetRun) -> PromotionResult:
    """Read a run's own decision from the gate's check, as not every decision is in the log."""
    check = run.checks[GATE_CHECK.name]
    decision = check.get(THIS_RUN, check)
    return PromotionResult(name, decision["model"], decision["outcome"], decision["reason"])
