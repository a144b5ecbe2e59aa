"""From declared pipelines to Dagster definitions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg

from repro_pipelines.errors import DeclarationError, listed
from repro_pipelines.execution.code.checkout import code_versions
from repro_pipelines.integrations import mlflow_mirror
from repro_pipelines.orchestration.assets.data import folds_asset, snapshot_asset, source_spec
from repro_pipelines.orchestration.assets.model import model_asset, replay_asset
from repro_pipelines.orchestration.assets.predictions import predictions_asset
from repro_pipelines.orchestration.assets.production import production_asset
from repro_pipelines.orchestration.jobs.image import image_step
from repro_pipelines.orchestration.jobs.maintenance import AUDIT, GC, POLICY
from repro_pipelines.orchestration.jobs.models import CROSS, PREDICT, RESTORE
from repro_pipelines.orchestration.jobs.one_step import Resources
from repro_pipelines.orchestration.jobs.recall import recall_step
from repro_pipelines.orchestration.resources import (
    KeysResource,
    RunnerResource,
    StoreResource,
    resources_of,
)
from repro_pipelines.orchestration.sensors.corrections import recall_sensor
from repro_pipelines.orchestration.sensors.mlflow import mlflow_sensor
from repro_pipelines.orchestration.sensors.sources import source_sensor
from repro_pipelines.orchestration.sensors.stages import promotion_sensor, replay_sensor
from repro_pipelines.orchestration.steps import RETRY_IF_CUT_OFF, STAGES, key_of
from repro_pipelines.pipeline import DatabaseSource, Pipeline, Schedule, Source
from repro_pipelines.project import Settings, setting

_ROLES = ("both", "builder", "verifier")


@dataclass(frozen=True)
class Declarations:
    """A resource that no step needs. By it the command line finds the pipelines, however they were declared."""

    pipelines: Sequence[Pipeline]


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
    if repeated := [
        name for name, count in Counter(p.name for p in pipelines).items() if count > 1
    ]:
        raise DeclarationError(
            f"More than one pipeline is named {listed(repeated)}. Rename all but one."
        )
    if not pipelines:
        return dg.Definitions()
    root = pipelines[0].root
    if (role := role or Settings.of(root).role) not in _ROLES:
        raise DeclarationError(f"The role is one of {listed(_ROLES)}; found {role!r}.")
    location = _Location(
        pipelines, prefix, resources_of(root, store, keys, runner), both=role == "both"
    )
    sources = [source for source in _sources(pipelines) if define_sources and not source.upstream]
    halves = dg.Definitions.merge(
        location.shared(),
        dg.Definitions() if role == "verifier" else location.builder(sources, executor),
        dg.Definitions() if role == "builder" else location.verifier(audit_schedule),
    )
    return dg.Definitions.merge(halves, location.automation(halves))


@dataclass(frozen=True)
class _Location:
    """The parts of a code location."""

    pipelines: Sequence[Pipeline]
    prefix: str
    resources: Resources
    both: bool
    """Whether it plays both roles."""

    def shared(self) -> dg.Definitions:
        return dg.Definitions(
            jobs=[step.job(self.prefix, self.resources) for step in (PREDICT, RESTORE)],
            resources={
                **self.resources,
                f"{self.prefix}_declarations": Declarations(self.pipelines),
            },
        )

    def builder(self, sources: Iterable[Source], executor: dg.ExecutorDefinition) -> dg.Definitions:
        code, assets = code_versions(self.pipelines), list[Any](map(source_spec, sources))
        for pipeline in self.pipelines:
            follows = _follows(pipeline)
            assets += [snapshot_asset(pipeline), folds_asset(pipeline, follows)]
            assets.append(model_asset(pipeline, code[pipeline.name], follows))
        jobs = {
            pipeline.name: dg.define_asset_job(
                pipeline.name,
                selection=[
                    key_of(pipeline.name, stage) for stage in STAGES[: 4 if self.both else 3]
                ],
                description="From the sources to a signed model. Sensors take it from where this ends to the gate.",
                executor_def=executor,
            )
            for pipeline in self.pipelines
        }
        return dg.Definitions(
            assets,
            schedules=[_schedule(p.schedule, jobs[p.name]) for p in self.pipelines if p.schedule],
            sensors=[source_sensor(f"{self.prefix}_sources", self.pipelines, [*jobs.values()])],
            jobs=[
                *jobs.values(),
                *(s.job(self.prefix, self.resources) for s in (CROSS, image_step(self.pipelines))),
            ],
        )

    def verifier(self, audit_schedule: Schedule | str | None) -> dg.Definitions:
        prefix, names, assets = self.prefix, [pipeline.name for pipeline in self.pipelines], []
        for pipeline in self.pipelines:
            assets.append(
                replay_asset(pipeline.name, pipeline, _follows(pipeline) if self.both else None)
            )
            assets += [
                production_asset(pipeline),
                *([predictions_asset(pipeline)] if pipeline.predictions else []),
            ]
        jobs = {
            step.name: step.job(prefix, self.resources)
            for step in (recall_step(), GC, AUDIT, POLICY)
        }
        sensors = [
            promotion_sensor(f"{prefix}_promotion", names),
            recall_sensor(f"{prefix}_corrections", self.pipelines, jobs["recall"]),
        ]
        if not self.both:
            sensors.append(replay_sensor(f"{prefix}_replay", names))
        if uri := setting(self.pipelines[0].root, mlflow_mirror.URI):
            sensors.append(mlflow_sensor(f"{prefix}_mlflow", uri))
        schedules = [_schedule(audit_schedule, jobs["audit"])] if audit_schedule else []
        return dg.Definitions(assets, schedules, sensors, jobs.values())

    def automation(self, definitions: dg.Definitions) -> dg.Definitions:
        specs = (spec for asset in definitions.assets or () for spec in getattr(asset, "specs", ()))
        if not (automated := [spec.key for spec in specs if spec.automation_condition]):
            return dg.Definitions()
        name, running = f"{self.prefix}_automation", dg.DefaultSensorStatus.RUNNING
        sensor = dg.AutomationConditionSensorDefinition(
            name, target=automated, default_status=running
        )
        return dg.Definitions(sensors=[sensor])


def _follows(pipeline: Pipeline) -> Any:
    """The user's condition starts the snapshot. This one brings the stages after it into the same run."""
    condition = dg.AutomationCondition
    return (
        condition.any_deps_match(condition.will_be_requested())
        if pipeline.automation_condition
        else None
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
        raise DeclarationError(
            f'Pipeline {job.name}: {when.cron!r} is not a cron line, such as "0 3 * * *".'
        ) from None


def _sources(pipelines: list[Pipeline]) -> list[Source]:
    """Pipelines share a source by giving it the same name."""
    found: dict[str, Source] = {}
    for pipeline in pipelines:
        for source in (
            *pipeline.sources,
            *(pipeline.predictions.sources if pipeline.predictions else ()),
        ):
            first = found.setdefault(source.name, source)
            if _identity(first, pipeline.root) != _identity(source, pipeline.root):
                raise DeclarationError(
                    f"Source {source.name} is declared both at {first.location} and, in {pipeline.name}, at "
                    f"{source.location}. Declare one table alike everywhere, and give different tables different names."
                )
    return list(found.values())


def _identity(source: Source, root: Path) -> object:
    return (
        source if isinstance(source, DatabaseSource) else (root / source.location, source.upstream)
    )
