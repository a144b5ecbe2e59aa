"""Running assets in this process, on the project's own Dagster instance, so that the UI shows the run."""

import fcntl
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg
from dotenv import load_dotenv

from repro_pipelines.errors import (
    CheckError,
    DeclarationError,
    NotFoundError,
    ReproError,
    SetupError,
    listed,
    summary,
)
from repro_pipelines.orchestration import private
from repro_pipelines.orchestration.assets.model import replay_asset
from repro_pipelines.orchestration.definitions import Declarations
from repro_pipelines.orchestration.jobs.image import image_step
from repro_pipelines.orchestration.jobs.maintenance import GC, POLICY
from repro_pipelines.orchestration.jobs.models import CROSS, PREDICT, RESTORE
from repro_pipelines.orchestration.jobs.one_step import OneStep
from repro_pipelines.orchestration.jobs.recall import recall_step
from repro_pipelines.orchestration.resources import KEYS, STORE, resources_of
from repro_pipelines.orchestration.sensors.stages import FOLLOWS_TAG
from repro_pipelines.orchestration.steps import EXIT_CODE, STAGES, Stage, key_of, step_of, values
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.project import blamed_on_project, dagster_home, import_from

_QUIET = {"console": {"config": {"log_level": "CRITICAL"}}}
_UNDECLARED = {step.name: step for step in (CROSS, GC, POLICY, PREDICT, RESTORE)}

Config = Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    run_id: str
    made: dict[str, dict[str, Any]]
    """The metadata of each stage that materialized, and of each check under its own name."""
    error: ReproError | None


@dataclass(frozen=True)
class Launcher:
    root: Path

    def __post_init__(self) -> None:
        load_dotenv(self.root / ".env")

    def declaration(self, name: str) -> Pipeline:
        resources = (self._definitions.resources or {}).values()
        declared = {
            p.name: p
            for found in resources
            if isinstance(found, Declarations)
            for p in found.pipelines
        }
        if name not in declared:
            raise NotFoundError(
                f"This project has no pipeline {name!r}. It has: {listed(sorted(declared))}."
            )
        return declared[name]

    def downstream_of(self, asset: str) -> set[str] | None:
        return private.downstream_of(self._definitions.resolve_asset_graph(), asset)

    def pipeline(
        self, name: str, stages: Mapping[Stage, Config], tags: Mapping[str, str] | None = None
    ) -> Outcome:
        """Run those of these stages that this role has, each with its config."""
        here = self._stages_here(name)
        if not (chosen := {stage: config for stage, config in stages.items() if stage in here}):
            raise NotFoundError(
                f"The REPRO_ROLE that is set here does not run the {listed(stages)} of {name}."
            )
        if "model" in here and "production" not in chosen:
            return self._execute(self._definitions.resolve_job_def(name), name, chosen, tags)
        return self._execute(
            self._definitions.resolve_implicit_global_asset_job_def(), name, chosen, tags
        )

    def gate(self, name: str, config: Config, replayed_in: str | None = None) -> Outcome:
        return self.pipeline(
            name, {"production": config}, {FOLLOWS_TAG: replayed_in} if replayed_in else None
        )

    def replay(self, name: str, model: str) -> Outcome:
        """The store has all that a replay needs, so it also works where the pipeline is gone or broken."""
        try:
            return self.pipeline(name, {"replay": {"model": model}})
        except (NotFoundError, DeclarationError):
            alone = dg.Definitions([replay_asset(name)], resources=resources_of(self.root))
            return self._execute(
                alone.resolve_implicit_global_asset_job_def(), name, {"replay": {"model": model}}
            )

    def backfill_unless_daemon(self, name: str, id: str) -> Outcome | None:
        """Execute an open backfill here, if no daemon will and both roles are here."""
        if private.daemon_is_running(self._instance) or self._stages_here(name) != STAGES:
            return None
        if private.backfill_state(self._instance, id) != "open":
            return None
        outcome = self.pipeline(name, {stage: {} for stage in STAGES}, {"dagster/backfill": id})
        private.close_backfill(
            self._instance, id, [key_of(name, stage) for stage in STAGES if stage in outcome.made]
        )
        return outcome

    def one_step(self, name: str, config: Config) -> dict[str, Any]:
        """Run one of the jobs that need no declaration."""
        return self._one_step(_UNDECLARED[name], config)

    def recall(self, config: Config) -> dict[str, str]:
        """Returns each pipeline's backfill."""
        return dict(
            self._one_step(recall_step(self._definitions.resolve_asset_graph()), config)[
                "backfills"
            ]
        )

    def image(self, name: str, config: Config) -> dict[str, Any]:
        return self._one_step(image_step([self.declaration(name)]), {"pipeline": name, **config})

    def _one_step(self, step: OneStep, config: Config) -> dict[str, Any]:
        result = self._run(step.job("repro", resources_of(self.root)), {step.name: config})
        if not result.success:
            raise _error(result)
        return dict(result.output_for_node(step.name))

    def _stages_here(self, name: str) -> tuple[Stage, ...]:
        self.declaration(name)
        executable = self._definitions.resolve_asset_graph().executable_asset_keys
        return tuple(stage for stage in STAGES if key_of(name, stage) in executable)

    @cached_property
    def _definitions(self) -> dg.Definitions:
        module = import_from(self.root, _definitions_module(self.root))
        found = getattr(module, "defs", None)
        with blamed_on_project(self.root, module.__name__):
            definitions = found() if callable(found) else found
        if not isinstance(definitions, dg.Definitions):
            raise DeclarationError(
                f"{module.__name__} must hold the project's Dagster Definitions as `defs`."
            )
        # Commands that only read take the store and the keys from the environment, without loading Dagster.
        for name, expected in resources_of(self.root).items():
            if (
                name in (STORE, KEYS)
                and (definitions.resources or {}).get(name, expected) != expected
            ):
                variable = name.upper()
                raise SetupError(
                    f"The project binds {name} to another place than {variable} does. Set {variable}."
                )
        return definitions

    @cached_property
    def _instance(self) -> dg.DagsterInstance:
        home = dagster_home(self.root)
        # A new instance makes its tables without a lock of its own.
        with (home / ".opening").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Capturing would reroute this terminal's output. The run's log has all that trainers print.
            return dg.DagsterInstance.local_temp(
                os.fspath(home), overrides={"compute_logs": private.NO_COMPUTE_LOGS}
            )

    def _run(
        self, job: dg.JobDefinition, steps: Mapping[str, Any], **options: Any
    ) -> dg.ExecuteInProcessResult:
        run_config = {
            "ops": {step: {"config": config} for step, config in steps.items()},
            "loggers": _QUIET,
        }
        try:
            return job.execute_in_process(
                run_config, self._instance, raise_on_error=False, **options
            )
        except Exception as error:  # A step's failure is in the result, so this is the instance's.
            where = f"Dagster cannot record the run in the instance at {dagster_home(self.root)}"
            raise SetupError(f"{where}. Is its database up? {summary(error)}") from error

    def _execute(
        self,
        job: dg.JobDefinition,
        name: str,
        stages: Mapping[Stage, Config],
        tags: Mapping[str, str] | None = None,
    ) -> Outcome:
        steps = {step_of(name, stage): config for stage, config in stages.items() if config}
        result = self._run(
            job, steps, asset_selection=[key_of(name, stage) for stage in stages], tags=tags
        )
        materializations = (
            event.step_materialization_data.materialization
            for event in result.get_asset_materialization_events()
        )
        made = {found.asset_key.path[-1]: values(found.metadata) for found in materializations}
        made |= {
            check.check_name: values(check.metadata)
            for check in result.get_asset_check_evaluations()
        }
        return Outcome(result.run_id, made, None if result.success else _error(result))


def _error(result: dg.ExecuteInProcessResult) -> ReproError:
    for event in result.get_step_failure_events():
        failure, error = event.step_failure_data.user_failure_data, event.step_failure_data.error
        if failure and EXIT_CODE in failure.metadata:
            kind = (
                CheckError
                if failure.metadata[EXIT_CODE].value == CheckError.exit_code
                else ReproError
            )
            return kind(failure.description)
        if error:
            return ReproError(f"{event.step_key} failed: {(error.cause or error).message.strip()}")
    return ReproError(f"Run {result.run_id} did not finish. Its log in `repro ui` says why.")


def _definitions_module(root: Path) -> str:
    """Where `dg dev` looks."""
    file = root / "pyproject.toml"
    project = (
        tomllib.loads(file.read_text() if file.exists() else "")
        .get("tool", {})
        .get("dg", {})
        .get("project", {})
    )
    return str(
        project.get("code_location_target_module")
        or f"{project.get('root_module', 'assets')}.definitions"
    )
