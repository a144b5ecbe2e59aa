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

from repro_pipelines.errors import CheckError, DeclarationError, NotFoundError, ReproError, SetupError, listed, summary
from repro_pipelines.orchestration import private
from repro_pipelines.orchestration.definitions import DECLARED, resources_of
from repro_pipelines.orchestration.model_assets import replay_asset
from repro_pipelines.orchestration.recall_job import GRAPH, recall_job
from repro_pipelines.orchestration.resources import KEYS, STORE
from repro_pipelines.orchestration.scoring import model_jobs
from repro_pipelines.orchestration.stage_sensors import FOLLOWS_TAG
from repro_pipelines.orchestration.steps import EXIT_CODE, STAGES, Stage, key_of, step_of, values
from repro_pipelines.orchestration.upkeep_jobs import image_job, upkeep_jobs
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.project import blamed_on_project, dagster_home, import_from

_QUIET = {"console": {"config": {"log_level": "CRITICAL"}}}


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

    def pipeline(self, name: str, stages: Mapping[Stage, Mapping[str, Any]]) -> Outcome:
        """Run these stages of the pipeline's job, each with its config."""
        self._require(name)
        here = self._definitions.resolve_asset_graph().executable_asset_keys
        if not (stages := {stage: config for stage, config in stages.items() if key_of(name, stage) in here}):
            raise NotFoundError(f"This is not a stage of {name} that REPRO_ROLE runs here.")
        builds = key_of(name, "model") in here
        job = (
            self._definitions.resolve_job_def(name)
            if builds
            else self._definitions.resolve_implicit_global_asset_job_def()
        )
        return self._execute(job, name, stages)

    def gate(self, name: str, config: Mapping[str, Any], replayed_in: str | None = None) -> Outcome:
        self._require(name)
        job = self._definitions.resolve_implicit_global_asset_job_def()
        return self._execute(job, name, {"production": config}, {FOLLOWS_TAG: replayed_in} if replayed_in else None)

    def downstream_of(self, asset: str) -> set[str] | None:
        return private.downstream_of(self._definitions.resolve_asset_graph(), asset)

    def recall(self, config: Mapping[str, Any]) -> dict[str, str]:
        """Returns each pipeline's backfill."""
        job = recall_job("repro_recall", self.root, resources_of(self.root))
        graph = {GRAPH: self._definitions.resolve_asset_graph()}
        return dict(self._one_step(job, "recall", config, graph)["backfills"])

    def one_step(self, step: str, config: Mapping[str, Any]) -> dict[str, Any]:
        """Run one of the jobs that need no declaration."""
        resources = resources_of(self.root)
        return self._one_step((upkeep_jobs("repro", resources) | model_jobs("repro", resources))[step], step, config)

    def declaration(self, name: str) -> Pipeline:
        self._require(name)
        return DECLARED[self.root, name]

    def image(self, name: str, config: Mapping[str, Any]) -> dict[str, Any]:
        job = image_job("repro_image", [self.declaration(name)], resources_of(self.root))
        return self._one_step(job, "image", {"pipeline": name, **config})

    def _one_step(
        self, job: dg.JobDefinition, step: str, config: Mapping[str, Any], resources: Mapping[str, object] | None = None
    ) -> dict[str, Any]:
        result = self._run(job, {step: config}, resources=resources)
        if not result.success:
            raise _error(result)
        return dict(result.output_for_node(step))

    def backfill_unless_daemon(self, name: str, id: str) -> Outcome | None:
        """Execute an open backfill here, if no daemon will."""
        if private.daemon_is_running(self._instance) or private.backfill_state(self._instance, id) != "open":
            return None
        job = self._definitions.resolve_implicit_global_asset_job_def()
        outcome = self._execute(job, name, {stage: {} for stage in STAGES}, {"dagster/backfill": id})
        private.close_backfill(self._instance, id, [key_of(name, stage) for stage in STAGES if stage in outcome.made])
        return outcome

    def _require(self, name: str) -> None:
        if name not in self._declared:
            raise NotFoundError(f"This project has no pipeline {name!r}. It has: {listed(self._declared)}.")

    def replay(self, name: str, model: str) -> Outcome:
        """The store has all that a replay needs, so it also works where the pipeline is gone or broken."""
        try:
            return self.pipeline(name, {"replay": {"model": model}})
        except (NotFoundError, DeclarationError):
            alone = dg.Definitions([replay_asset(name)], resources=resources_of(self.root))
            return self._execute(alone.resolve_implicit_global_asset_job_def(), name, {"replay": {"model": model}})

    @cached_property
    def _definitions(self) -> dg.Definitions:
        module = import_from(self.root, _definitions_module(self.root))
        found = getattr(module, "defs", None)
        with blamed_on_project(self.root, module.__name__):
            definitions = found() if callable(found) else found
        if not isinstance(definitions, dg.Definitions):
            raise DeclarationError(f"{module.__name__} must hold the project's Dagster Definitions as `defs`.")
        # Commands that only read take the store and the keys from the environment, without loading Dagster.
        for name, expected in resources_of(self.root).items():
            if name in (STORE, KEYS) and (definitions.resources or {}).get(name, expected) != expected:
                variable = name.upper()
                raise SetupError(f"The project binds {name} to another place than {variable} does. Set {variable}.")
        return definitions

    @cached_property
    def _declared(self) -> list[str]:
        keys = self._definitions.resolve_all_asset_keys()
        return sorted(key.path[0] for key in keys if key == key_of(key.path[0], "model"))

    @cached_property
    def _instance(self) -> dg.DagsterInstance:
        home = dagster_home(self.root)
        # A new instance makes its tables without a lock of its own.
        with (home / ".opening").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Capturing would reroute this terminal's output. The run's log has all that trainers print.
            return dg.DagsterInstance.local_temp(os.fspath(home), overrides={"compute_logs": private.NO_COMPUTE_LOGS})

    def _run(self, job: dg.JobDefinition, steps: Mapping[str, Any], **options: Any) -> dg.ExecuteInProcessResult:
        run_config = {"ops": {step: {"config": config} for step, config in steps.items()}, "loggers": _QUIET}
        try:
            return job.execute_in_process(run_config, self._instance, raise_on_error=False, **options)
        except Exception as error:  # A step's failure is in the result, so this is the instance's.
            where = f"Dagster cannot record the run in the instance at {dagster_home(self.root)}"
            raise SetupError(f"{where}. Is its database up? {summary(error)}") from error

    def _execute(
        self,
        job: dg.JobDefinition,
        name: str,
        stages: Mapping[Stage, Mapping[str, Any]],
        tags: Mapping[str, str] | None = None,
    ) -> Outcome:
        steps = {step_of(name, stage): config for stage, config in stages.items() if config}
        result = self._run(job, steps, asset_selection=[key_of(name, stage) for stage in stages], tags=tags)
        materializations = (
            event.step_materialization_data.materialization for event in result.get_asset_materialization_events()
        )
        made = {found.asset_key.path[-1]: values(found.metadata) for found in materializations}
        made |= {check.check_name: values(check.metadata) for check in result.get_asset_check_evaluations()}
        return Outcome(result.run_id, made, None if result.success else _error(result))


def _error(result: dg.ExecuteInProcessResult) -> ReproError:
    for event in result.get_step_failure_events():
        failure, error = event.step_failure_data.user_failure_data, event.step_failure_data.error
        if failure and EXIT_CODE in failure.metadata:
            kind = CheckError if failure.metadata[EXIT_CODE].value == CheckError.exit_code else ReproError
            return kind(failure.description)
        if error:
            return ReproError(f"{event.step_key} failed: {(error.cause or error).message.strip()}")
    return ReproError(f"Run {result.run_id} did not finish. Its log in `repro ui` says why.")


def _definitions_module(root: Path) -> str:
    """Where `dg dev` looks."""
    file = root / "pyproject.toml"
    project = tomllib.loads(file.read_text() if file.exists() else "").get("tool", {}).get("dg", {}).get("project", {})
    return str(project.get("code_location_target_module") or f"{project.get('root_module', 'assets')}.definitions")
