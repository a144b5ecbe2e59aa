"""Running assets and jobs in this process, on the project's instance, so that the UI shows them."""

import fcntl
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import dagster as dg

from repro_pipelines.errors import (
    DeclarationError,
    NotFoundError,
    ReproError,
    SetupError,
    listed,
    summary,
)
from repro_pipelines.orchestration import private
from repro_pipelines.orchestration.assets.replay import replay_asset
from repro_pipelines.orchestration.definitions import Declarations
from repro_pipelines.orchestration.jobs.one_step import Config, OneStepJob, Result
from repro_pipelines.orchestration.metadata import Metadata
from repro_pipelines.orchestration.reporting import error_of
from repro_pipelines.orchestration.resources import KEYS, STORE, resources_of
from repro_pipelines.orchestration.stages import (
    STAGES,
    Stage,
    asset_key,
    metadata_values,
    step_name,
)
from repro_pipelines.pipeline import Pipeline, Source
from repro_pipelines.project import (
    Settings,
    activated,
    blamed_on_project,
    dagster_home,
    import_from,
)
from repro_pipelines.recall.declared import Declared

_QUIET_CONSOLE = {"console": {"config": {"log_level": "CRITICAL"}}}

StageConfigs = Mapping[Stage, dg.Config | None]
"""The stages to run, each with its config if it is given one."""


@dataclass(frozen=True)
class AssetRun:
    """What a run of some of one pipeline's stages left in Dagster's event log."""

    id: str
    materialized: dict[str, Metadata]
    """The metadata of each stage that materialized."""
    checks: dict[str, Metadata]
    """The metadata of each check that was evaluated, by the check's name."""
    error: ReproError | None


@contextmanager
def open_launcher(settings: Settings) -> Iterator["Launcher"]:
    """Return a launcher of the project's code as it is now, for one operation."""
    with activated(settings), ExitStack() as cleanup:
        yield Launcher(settings.root, cleanup)


class Launcher:
    """Starts runs. It loads the project's definitions and opens the instance when first needed."""

    def __init__(self, root: Path, cleanup: ExitStack) -> None:
        self._root = root
        self._cleanup = cleanup

    def declaration(self, name: str) -> Pipeline:
        """Return the pipeline of this name."""
        declared = {pipeline.name: pipeline for pipeline in _pipelines_of(self._definitions)}
        if name not in declared:
            raise NotFoundError(
                f"This project has no pipeline {name!r}. It has: {listed(sorted(declared))}."
            )
        return declared[name]

    @property
    def pipelines(self) -> list[Pipeline]:
        """The project's pipelines."""
        return list(_pipelines_of(self._definitions))

    @property
    def sources(self) -> list[Source]:
        """The sources that the project's pipelines train on."""
        return [source for pipeline in self.pipelines for source in pipeline.sources]

    @property
    def asset_graph(self) -> private.AssetGraph:
        """The graph of all of the project's assets."""
        return self._definitions.resolve_asset_graph()

    @property
    def declared(self) -> Declared:
        """The project, as a recall needs to know it."""
        return Declared(self.pipelines, partial(private.downstream_of, self.asset_graph))

    def materialize(
        self, name: str, stages: StageConfigs, tags: Mapping[str, str] | None = None
    ) -> AssetRun:
        """Run those of a pipeline's stages that this process's role has."""
        available = self._available_stages(name)
        selected = {stage: config for stage, config in stages.items() if stage in available}
        if not selected:
            raise NotFoundError(
                f"The REPRO_ROLE that is set here does not run the {listed(stages)} of {name}."
            )
        if "model" in available and "production" not in selected:
            job = self._definitions.resolve_job_def(name)
        else:
            job = self._definitions.resolve_implicit_global_asset_job_def()
        return self._execute_stages(job, name, selected, tags)

    def replay(self, name: str, config: dg.Config) -> AssetRun:
        """Run a replay, also where the pipeline is gone or broken: the store has all it needs."""
        try:
            return self.materialize(name, {"replay": config})
        except (NotFoundError, DeclarationError):
            alone = dg.Definitions([replay_asset(name)], resources=resources_of(self._root))
            job = alone.resolve_implicit_global_asset_job_def()
            return self._execute_stages(job, name, {"replay": config}, tags=None)

    def backfill_unless_daemon(self, name: str, id: str) -> AssetRun | None:
        """Execute an open backfill here, if no daemon will and both roles are here."""
        if private.daemon_is_running(self._instance) or self._available_stages(name) != STAGES:
            return None
        if private.backfill_state(self._instance, id) != "open":
            return None
        run = self.materialize(name, dict.fromkeys(STAGES), {"dagster/backfill": id})
        materialized = [asset_key(name, stage) for stage in STAGES if stage in run.materialized]
        private.close_backfill(self._instance, id, materialized)
        return run

    def run_job(self, job: OneStepJob[Config, Result], config: Config) -> Result:
        """Run a job of one step, and return its result or raise its error."""
        definition = job.definition("repro", resources_of(self._root))
        result = self._execute(definition, {job.name: config})
        if error := error_of(result):
            raise error
        return cast(Result, result.output_for_node(job.name))

    def _available_stages(self, name: str) -> tuple[Stage, ...]:
        self.declaration(name)
        executable = self.asset_graph.executable_asset_keys
        return tuple(stage for stage in STAGES if asset_key(name, stage) in executable)

    def _execute_stages(
        self, job: dg.JobDefinition, name: str, stages: StageConfigs, tags: Mapping[str, str] | None
    ) -> AssetRun:
        configs = {step_name(name, stage): config for stage, config in stages.items() if config}
        selection = [asset_key(name, stage) for stage in stages]
        result = self._execute(job, configs, asset_selection=selection, tags=tags)

        materialized = {}
        for event in result.get_asset_materialization_events():
            materialization = event.step_materialization_data.materialization
            stage = materialization.asset_key.path[-1]
            materialized[stage] = metadata_values(materialization.metadata)
        evaluations = result.get_asset_check_evaluations()
        checks = {check.check_name: metadata_values(check.metadata) for check in evaluations}
        return AssetRun(result.run_id, materialized, checks, error_of(result))

    def _execute(
        self, job: dg.JobDefinition, configs: Mapping[str, dg.Config], **options: Any
    ) -> dg.ExecuteInProcessResult:
        steps = {step: {"config": config.model_dump()} for step, config in configs.items()}
        run_config = {"ops": steps, "loggers": _QUIET_CONSOLE}
        try:
            return job.execute_in_process(
                run_config, self._instance, raise_on_error=False, **options
            )
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except Exception as error:  # A step's failure is in the result, so this is the instance's.
            raise SetupError(
                f"Dagster cannot record the run in the instance at {dagster_home(self._root)}. "
                f"Is its database up? {summary(error)}"
            ) from error

    @cached_property
    def _definitions(self) -> dg.Definitions:
        module = import_from(self._root, _definitions_module(self._root))
        definitions = getattr(module, "defs", None)
        if callable(definitions):
            with blamed_on_project(self._root, module.__name__):
                definitions = definitions()
        if not isinstance(definitions, dg.Definitions):
            raise DeclarationError(
                f"{module.__name__} must hold the project's Dagster Definitions as `defs`."
            )
        self._require_declared_here(definitions)
        self._require_bound_by_settings(definitions)
        return definitions

    def _require_declared_here(self, definitions: dg.Definitions) -> None:
        """Refuse another project's pipelines, which Python may find under the same names."""
        for pipeline in _pipelines_of(definitions):
            if not pipeline.root.is_relative_to(self._root):
                raise DeclarationError(
                    f"{pipeline.name} was imported from {pipeline.declared_in}, which is outside "
                    f"the project at {self._root}. Check PYTHONPATH, and any editable install of "
                    "another clone."
                )

    def _require_bound_by_settings(self, definitions: dg.Definitions) -> None:
        """Refuse a store or keys that readers would miss, as they do not load the definitions."""
        expected = resources_of(self._root)
        bound = definitions.resources or {}
        for key in (STORE, KEYS):
            if key in bound and bound[key] != expected[key]:
                variable = key.upper()
                raise SetupError(
                    f"The project binds {key} to another place than {variable} does. "
                    f"Set {variable}."
                )

    @cached_property
    def _instance(self) -> dg.DagsterInstance:
        home = dagster_home(self._root)
        # Capturing would reroute this terminal's output. The run's log has all that trainers print.
        overrides = {"compute_logs": private.NO_COMPUTE_LOGS}
        # A new instance makes its tables without a lock of its own.
        with (home / ".opening").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            instance = dg.DagsterInstance.local_temp(os.fspath(home), overrides=overrides)
        self._cleanup.callback(instance.dispose)
        return instance


def _pipelines_of(definitions: dg.Definitions) -> Iterator[Pipeline]:
    """Yield the pipelines that definitions were built from."""
    for resource in (definitions.resources or {}).values():
        if isinstance(resource, Declarations):
            yield from resource.pipelines


def _definitions_module(root: Path) -> str:
    """Return the name of the module in which `dg dev` looks for definitions."""
    file = root / "pyproject.toml"
    try:
        pyproject = tomllib.loads(file.read_text()) if file.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file} does not read: {error}") from None
    project = pyproject.get("tool", {}).get("dg", {}).get("project", {})
    default = f"{project.get('root_module', 'assets')}.definitions"
    return str(project.get("code_location_target_module") or default)
