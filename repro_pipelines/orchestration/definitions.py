"""From declared pipelines to Dagster definitions."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dagster as dg

from repro_pipelines.errors import DeclarationError, listed
from repro_pipelines.execution.checkout import code_versions
from repro_pipelines.lineage import mlflow_mirror
from repro_pipelines.orchestration.data_assets import folds_asset, snapshot_asset, source_spec
from repro_pipelines.orchestration.mlflow_sensor import mlflow_sensor
from repro_pipelines.orchestration.model_assets import model_asset, replay_asset
from repro_pipelines.orchestration.production_asset import production_asset
from repro_pipelines.orchestration.promotion_sensor import promotion_sensor
from repro_pipelines.orchestration.recall_job import recall_job
from repro_pipelines.orchestration.resources import (
    KEYS,
    RUNNER,
    STORE,
    KeysResource,
    RunnerResource,
    StoreResource,
)
from repro_pipelines.orchestration.scoring import model_jobs, predictions_asset
from repro_pipelines.orchestration.source_sensor import source_sensor
from repro_pipelines.orchestration.steps import RETRY_IF_CUT_OFF, STAGES, key_of
from repro_pipelines.orchestration.upkeep_jobs import image_job, upkeep_jobs
from repro_pipelines.pipeline import DatabaseSource, Pipeline, Schedule, Source

DECLARED: dict[tuple[Path, str], Pipeline] = {}
"""The pipelines behind the definitions that have been built, however they were declared."""


def build_definitions(
    pipelines: Iterable[Pipeline],
    *,
    store: StoreResource | None = None,
    keys: KeysResource | None = None,
    runner: RunnerResource | None = None,
    executor: dg.ExecutorDefinition = dg.in_process_executor,
    audit_schedule: Schedule | str | None = "0 4 * * 0",
    prefix: str = "repro",
    define_sources: bool = True,
) -> dg.Definitions:
    """The pipelines' assets, jobs, schedules and sensors, to merge into a project's own definitions.

    A resource that is not given is set by the environment. `executor` applies to the pipelines' jobs only.
    `prefix` starts the names of the sensors and the recall job, which these pipelines share.
    """
    pipelines = list(pipelines)
    if repeated := [name for name, count in Counter(p.name for p in pipelines).items() if count > 1]:
        raise DeclarationError(f"More than one pipeline is named {listed(repeated)}. Rename all but one.")
    if not pipelines:
        return dg.Definitions()
    external = [source_spec(source) for source in _sources(pipelines) if define_sources and not source.upstream]
    code = code_versions(pipelines)
    jobs = {pipeline.name: _job(pipeline, executor) for pipeline in pipelines}
    resources = resources_of(pipelines[0].root, store, keys, runner)
    recall = recall_job(f"{prefix}_recall", pipelines[0].root, resources)
    upkeep = upkeep_jobs(prefix, resources) | model_jobs(prefix, resources)
    DECLARED.update({(pipeline.root, pipeline.name): pipeline for pipeline in pipelines})
    sensors = [
        source_sensor(f"{prefix}_sources", pipelines, [*jobs.values(), recall], recall.name),
        promotion_sensor(f"{prefix}_promotion", list(jobs)),
    ]
    if os.environ.get(mlflow_mirror.URI):
        sensors.append(mlflow_sensor(f"{prefix}_mlflow"))
    automated = [key for p in pipelines if p.automation_condition for key in _job_keys(p)]
    automated += [
        key_of(p.name, "predictions") for p in pipelines if p.predictions and p.predictions.automation_condition
    ]
    if automated:
        running = dg.DefaultSensorStatus.RUNNING
        sensors.append(
            dg.AutomationConditionSensorDefinition(f"{prefix}_automation", target=automated, default_status=running)
        )
    return dg.Definitions(
        assets=[*external, *(asset for p in pipelines for asset in _assets(p, code[p.name]))],
        jobs=[*jobs.values(), recall, *upkeep.values(), image_job(f"{prefix}_image", pipelines, resources)],
        schedules=[
            *(_schedule(p.schedule, jobs[p.name]) for p in pipelines if p.schedule),
            *([_schedule(audit_schedule, upkeep["audit"])] if audit_schedule else []),
        ],
        sensors=sensors,
        resources=resources,
    )


def _assets(pipeline: Pipeline, code_version: str) -> list[dg.AssetsDefinition]:
    # The user's condition starts the snapshot. This one brings the stages after it into the same run.
    condition = dg.AutomationCondition
    follows = condition.any_deps_match(condition.will_be_requested()) if pipeline.automation_condition else None
    return [
        snapshot_asset(pipeline),
        folds_asset(pipeline, follows),
        model_asset(pipeline, code_version, follows),
        replay_asset(pipeline.name, pipeline, follows),
        production_asset(pipeline),
        *([predictions_asset(pipeline)] if pipeline.predictions else []),
    ]


def _job_keys(pipeline: Pipeline) -> list[dg.AssetKey]:
    return [key_of(pipeline.name, stage) for stage in STAGES[:-1]]


def _job(pipeline: Pipeline, executor: dg.ExecutorDefinition) -> Any:
    return dg.define_asset_job(
        pipeline.name,
        selection=_job_keys(pipeline),
        description="Snapshot, assign folds, train and replay. The promotion sensor takes it from there.",
        executor_def=executor,
    )


def _schedule(when: Schedule | str, job: Any) -> dg.ScheduleDefinition:
    when = Schedule(when) if isinstance(when, str) else when
    try:
        return dg.ScheduleDefinition(
            name=f"{job.name}_schedule",
            job=job,
            cron_schedule=when.cron,
            execution_timezone=when.timezone,
            tags=RETRY_IF_CUT_OFF,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise DeclarationError(f'Pipeline {job.name}: {when.cron!r} is not a cron line, such as "0 3 * * *".') from None


def resources_of(
    root: Path,
    store: StoreResource | None = None,
    keys: KeysResource | None = None,
    runner: RunnerResource | None = None,
) -> dict[str, object]:
    return {
        STORE: store or StoreResource.from_environment(root),
        KEYS: keys or KeysResource.from_environment(root),
        RUNNER: runner or RunnerResource.from_environment(root),
    }


def _sources(pipelines: list[Pipeline]) -> list[Source]:
    """Pipelines share a source by giving it the same name."""
    found: dict[str, Source] = {}
    for pipeline in pipelines:
        for source in (*pipeline.sources, *(pipeline.predictions.sources if pipeline.predictions else ())):
            first = found.setdefault(source.name, source)
            if _identity(first, pipeline.root) != _identity(source, pipeline.root):
                raise DeclarationError(
                    f"Source {source.name} is declared both at {first.location} and, in {pipeline.name}, at "
                    f"{source.location}. Declare one table alike everywhere, and give different tables different names."
                )
    return list(found.values())


def _identity(source: Source, root: Path) -> object:
    return source if isinstance(source, DatabaseSource) else (root / source.location, source.upstream)
