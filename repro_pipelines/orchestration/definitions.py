"""From declared pipelines to Dagster definitions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg

from repro_pipelines.data.sources.built_in import PathSource
from repro_pipelines.errors import DeclarationError, listed
from repro_pipelines.execution.code.checkout import code_versions
from repro_pipelines.integrations import mlflow_mirror
from repro_pipelines.orchestration.assets.folds import folds_asset
from repro_pipelines.orchestration.assets.model import model_asset
from repro_pipelines.orchestration.assets.predictions import predictions_asset
from repro_pipelines.orchestration.assets.production import production_asset
from repro_pipelines.orchestration.assets.replay import replay_asset
from repro_pipelines.orchestration.assets.snapshot import snapshot_asset
from repro_pipelines.orchestration.assets.sources import source_spec
from repro_pipelines.orchestration.assets.stage import Condition
from repro_pipelines.orchestration.jobs.attribution import cross_job
from repro_pipelines.orchestration.jobs.audit import audit_job
from repro_pipelines.orchestration.jobs.image import image_job
from repro_pipelines.orchestration.jobs.maintenance import GC, RESTORE
from repro_pipelines.orchestration.jobs.one_step import OneStepJob
from repro_pipelines.orchestration.jobs.policy import POLICY
from repro_pipelines.orchestration.jobs.predict import PREDICT
from repro_pipelines.orchestration.jobs.recall import recall_job
from repro_pipelines.orchestration.resources import (
    KeysResource,
    Resources,
    RunnerResource,
    StoreResource,
    resources_of,
)
from repro_pipelines.orchestration.sensors.corrections import corrections_sensor
from repro_pipelines.orchestration.sensors.mlflow import mlflow_sensor
from repro_pipelines.orchestration.sensors.sources import source_sensor
from repro_pipelines.orchestration.sensors.stages import promotion_sensor, replay_sensor
from repro_pipelines.orchestration.stages import RETRY_IF_CUT_OFF, Stage, asset_key
from repro_pipelines.pipeline import Pipeline, Schedule, Source
from repro_pipelines.project import setting

_ROLES = ("both", "builder", "verifier")
_BUILDER_STAGES: tuple[Stage, ...] = ("snapshot", "folds", "model")


@dataclass(frozen=True)
class Declarations:
    """A resource that no step needs. By it `Project` finds pipelines, however they are declared."""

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
    audit_replays: bool | None = None,
    prefix: str = "repro",
    define_sources: bool = True,
) -> dg.Definitions:
    """Build the pipelines' assets, jobs, schedules and sensors, to merge into a project's own.

    Args:
        pipelines: The declarations, usually from `load_pipelines`.
        store: Where everything is kept. By default, what REPRO_STORE says.
        keys: The signing keys. By default, what REPRO_KEYS says.
        runner: How trainers are run. By default, what REPRO_RUNNER and REPRO_CACHE say.
        role: "builder", "verifier" or "both". By default REPRO_ROLE, or else "both".
        executor: The executor of the pipelines' own jobs.
        audit_schedule: When the whole store is audited, or None for never.
        audit_replays: Whether the audit also trains each production model again. By default
            REPRO_AUDIT_REPLAYS, or else True.
        prefix: Starts the names of the sensors and jobs that these pipelines share.
        define_sources: Whether each source gets an external asset with a description.

    Example:
        defs = dg.Definitions.merge(your_definitions, build_definitions(load_pipelines("assets")))
    """
    pipelines = list(pipelines)
    names = Counter(pipeline.name for pipeline in pipelines)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise DeclarationError(
            f"More than one pipeline is named {listed(repeated)}. Rename all but one."
        )
    if not pipelines:
        return dg.Definitions()
    root = pipelines[0].root
    role = role or setting(root, "REPRO_ROLE") or "both"
    if role not in _ROLES:
        raise DeclarationError(f"The role is one of {listed(_ROLES)}; found {role!r}.")
    if audit_replays is None:
        audit_replays = _audit_replays_setting(root)

    resources = resources_of(root, store, keys, runner)
    location = _CodeLocation(pipelines, prefix, resources, has_both_roles=role == "both")
    external_sources = [source for source in _distinct_sources(pipelines) if not source.upstream]
    parts = [location.for_either_role()]
    if role != "verifier":
        parts.append(location.for_builder(external_sources if define_sources else [], executor))
    if role != "builder":
        parts.append(location.for_verifier(audit_schedule, audit_replays=audit_replays))
    return dg.Definitions.merge(*parts, location.automation(parts))


@dataclass(frozen=True)
class _CodeLocation:
    """Builds the parts of a code location, role by role."""

    pipelines: Sequence[Pipeline]
    prefix: str
    resources: Resources
    has_both_roles: bool

    def for_either_role(self) -> dg.Definitions:
        """Return the resources, and the jobs that sign nothing."""
        declarations = {f"{self.prefix}_declarations": Declarations(self.pipelines)}
        return dg.Definitions(
            jobs=[self._job(PREDICT), self._job(RESTORE)],
            resources={**self.resources, **declarations},
        )

    def for_builder(
        self, sources: Iterable[Source], executor: dg.ExecutorDefinition
    ) -> dg.Definitions:
        """Return all from the sources to a signed model."""
        code = code_versions(self.pipelines)
        stages = (*_BUILDER_STAGES, "replay") if self.has_both_roles else _BUILDER_STAGES
        assets: list[Any] = [source_spec(source) for source in sources]
        jobs = []
        schedules = []
        for pipeline in self.pipelines:
            condition = _joins_the_run(pipeline)
            assets.append(snapshot_asset(pipeline))
            assets.append(folds_asset(pipeline, condition))
            assets.append(model_asset(pipeline, code[pipeline.name], condition))
            job = dg.define_asset_job(
                pipeline.name,
                selection=[asset_key(pipeline.name, stage) for stage in stages],
                description=(
                    "From the sources to a signed model. "
                    "Sensors take it from where this ends to the gate."
                ),
                executor_def=executor,
            )
            jobs.append(job)
            if pipeline.schedule:
                schedules.append(_schedule(pipeline.schedule, job))
        cross = cross_job(_distinct_sources(self.pipelines))
        return dg.Definitions(
            assets=assets,
            schedules=schedules,
            sensors=[source_sensor(f"{self.prefix}_sources", self.pipelines, jobs)],
            jobs=[*jobs, self._job(cross), self._job(image_job(self.pipelines))],
        )

    def for_verifier(
        self, audit_schedule: Schedule | str | None, *, audit_replays: bool
    ) -> dg.Definitions:
        """Return all from the replay on, and what looks after the store."""
        assets = []
        for pipeline in self.pipelines:
            condition = _joins_the_run(pipeline) if self.has_both_roles else None
            assets.append(replay_asset(pipeline.name, pipeline, condition))
            assets.append(production_asset(pipeline))
            if pipeline.predictions:
                assets.append(predictions_asset(pipeline, pipeline.predictions))

        recall = self._job(recall_job(self.pipelines))
        audit = self._job(audit_job(self.pipelines, replays=audit_replays))
        names = [pipeline.name for pipeline in self.pipelines]
        sensors = [
            promotion_sensor(f"{self.prefix}_promotion", names),
            corrections_sensor(f"{self.prefix}_corrections", self.pipelines, recall),
        ]
        if not self.has_both_roles:
            sensors.append(replay_sensor(f"{self.prefix}_replay", names))
        if uri := setting(self.pipelines[0].root, mlflow_mirror.URI_SETTING):
            sensors.append(mlflow_sensor(f"{self.prefix}_mlflow", uri))
        return dg.Definitions(
            assets=assets,
            schedules=[_schedule(audit_schedule, audit)] if audit_schedule else [],
            sensors=sensors,
            jobs=[recall, audit, self._job(GC), self._job(POLICY)],
        )

    def automation(self, parts: Iterable[dg.Definitions]) -> dg.Definitions:
        """Return the sensor that evaluates the assets' conditions, if any has one."""
        assets = [asset for part in parts for asset in part.assets or ()]
        specs = [spec for asset in assets for spec in getattr(asset, "specs", ())]
        automated = [spec.key for spec in specs if spec.automation_condition]
        if not automated:
            return dg.Definitions()
        sensor = dg.AutomationConditionSensorDefinition(
            f"{self.prefix}_automation",
            target=automated,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )
        return dg.Definitions(sensors=[sensor])

    def _job(self, job: OneStepJob[Any, Any]) -> dg.JobDefinition:
        return job.definition(self.prefix, self.resources)


def _audit_replays_setting(root: Path) -> bool:
    value = setting(root, "REPRO_AUDIT_REPLAYS") or "true"
    if value.lower() not in ("true", "false"):
        raise DeclarationError(f"REPRO_AUDIT_REPLAYS is true or false; found {value!r}.")
    return value.lower() == "true"


def _joins_the_run(pipeline: Pipeline) -> Condition:
    """Return the condition that brings a stage into the run that the user's condition starts."""
    if not pipeline.automation_condition:
        return None
    return dg.AutomationCondition.any_deps_match(dg.AutomationCondition.will_be_requested())


def _schedule(when: Schedule | str, job: Any) -> dg.ScheduleDefinition:
    if isinstance(when, str):
        when = Schedule(when)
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


def _distinct_sources(pipelines: Iterable[Pipeline]) -> list[Source]:
    """Return each source once. Pipelines share a source by giving it the same name."""
    by_name: dict[str, Source] = {}
    for pipeline in pipelines:
        scored_sources = pipeline.predictions.sources if pipeline.predictions else ()
        for source in (*pipeline.sources, *scored_sources):
            first = by_name.setdefault(source.name, source)
            if _identity(first, pipeline.root) != _identity(source, pipeline.root):
                raise DeclarationError(
                    f"Source {source.name} is declared both at {first.location} and, in "
                    f"{pipeline.name}, at {source.location}. Declare one table alike everywhere, "
                    "and give different tables different names."
                )
    return list(by_name.values())


def _identity(source: Source, root: Path) -> object:
    """Return what two declarations of one source must agree on."""
    if isinstance(source, PathSource):
        return source.resolved(root), source.upstream
    return source
