"""From declared pipelines to Dagster definitions."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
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
from repro_pipelines.orchestration.stage_sensors import promotion_sensor, replay_sensor
from repro_pipelines.orchestration.steps import RETRY_IF_CUT_OFF, STAGES, Stage, key_of
from repro_pipelines.orchestration.upkeep_jobs import image_job, upkeep_jobs
from repro_pipelines.pipeline import DatabaseSource, Pipeline, Schedule, Source
from repro_pipelines.project import Settings

DECLARED: dict[tuple[Path, str], Pipeline] = {}
"""The pipelines behind the definitions that have been built, however they were declared."""


_STAGES_OF = {"both": STAGES, "builder": STAGES[:3], "verifier": STAGES[3:]}


def build_definitions(
    pipelines: Iterable[Pipeline],
    *,
    store: StoreResource | None = None,
    keys: KeysResource | None = None,
    runner: RunnerResource | None = None,
    role: str | None = None,
    executor: dg.ExecutorDefinition = dg.in_process_executor,
    audit_schedule: Schedule | str | None = "0 4 * * 0",
    prefix: str = "repro",
    define_sources: bool = True,
) -> dg.Definitions:
    """The pipelines' assets, jobs, schedules and sensors, to merge into a project's own definitions.

    A resource that is not given is set by the environment. `executor` applies to the pipelines' jobs only.
    `role` is "builder", "verifier" or "both", and by default REPRO_ROLE or else "both".
    `prefix` starts the names of the sensors and the recall job, which these pipelines share.
    """
    pipelines = list(pipelines)
    if repeated := [name for name, count in Counter(p.name for p in pipelines).items() if count > 1]:
        raise DeclarationError(f"More than one pipeline is named {listed(repeated)}. Rename all but one.")
    if not pipelines:
        return dg.Definitions()
    root = pipelines[0].root
    if (role := role or Settings.of(root).role) not in _STAGES_OF:
        raise DeclarationError(f"The role is one of {listed(_STAGES_OF)}; found {role!r}.")
    DECLARED.update({(pipeline.root, pipeline.name): pipeline for pipeline in pipelines})
    resources, stages, names = resources_of(root, store, keys, runner), _STAGES_OF[role], [p.name for p in pipelines]
    builds, verifies, sources = "model" in stages, "replay" in stages, _sources(pipelines)

    code = code_versions(pipelines)
    assets: list[Any] = [asset for p in pipelines for asset in _assets(p, code[p.name], stages)]
    jobs, schedules, sensors = list[Any](), list[dg.ScheduleDefinition](), list[dg.SensorDefinition]()
    recall = recall_job(f"{prefix}_recall", root, resources)
    if builds:
        assets += [source_spec(source) for source in sources if define_sources and not source.upstream]
        jobs += [_job(pipeline, stages, executor) for pipeline in pipelines]
        schedules += [_schedule(p.schedule, job) for p, job in zip(pipelines, jobs, strict=True) if p.schedule]
    jobs += [recall] if verifies else []
    sensors.append(
        source_sensor(
            f"{prefix}_sources", pipelines, [*jobs], builds=builds, recall_job=recall.name if verifies else None
        )
    )
    if builds:
        jobs += [image_job(f"{prefix}_image", pipelines, resources), *model_jobs(prefix, resources).values()]
    if verifies:
        jobs += (upkeep := upkeep_jobs(prefix, resources)).values()
        schedules += [_schedule(audit_schedule, upkeep["audit"])] if audit_schedule else []
        sensors.append(promotion_sensor(f"{prefix}_promotion", names))
        sensors += [] if builds else [replay_sensor(f"{prefix}_replay", names)]
        sensors += [mlflow_sensor(f"{prefix}_mlflow")] if os.environ.get(mlflow_mirror.URI) else []
    if automated := [spec.key for asset in assets for spec in getattr(asset, "specs", ()) if spec.automation_condition]:
        running = dg.DefaultSensorStatus.RUNNING
        sensors.append(
            dg.AutomationConditionSensorDefinition(f"{prefix}_automation", target=automated, default_status=running)
        )
    return dg.Definitions(assets, schedules, sensors, jobs, resources)


def _assets(pipeline: Pipeline, code_version: str, stages: Sequence[Stage]) -> list[dg.AssetsDefinition]:
    # The user's condition starts the snapshot. This one brings the stages after it into the same run.
    condition, builds = dg.AutomationCondition, "model" in stages
    follows = (
        condition.any_deps_match(condition.will_be_requested()) if pipeline.automation_condition and builds else None
    )
    assets = []
    if builds:
        assets += [
            snapshot_asset(pipeline),
            folds_asset(pipeline, follows),
            model_asset(pipeline, code_version, follows),
        ]
    if "replay" in stages:
        assets += [replay_asset(pipeline.name, pipeline, follows), production_asset(pipeline)]
        assets += [predictions_asset(pipeline)] if pipeline.predictions else []
    return assets


def _job(pipeline: Pipeline, stages: Sequence[Stage], executor: dg.ExecutorDefinition) -> Any:
    return dg.define_asset_job(
        pipeline.name,
        selection=[key_of(pipeline.name, stage) for stage in stages if stage != "production"],
        description="From the sources to a signed model. Sensors take it from where this ends to the gate.",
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
