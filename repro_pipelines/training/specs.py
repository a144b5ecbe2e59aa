"""Turning a declaration into a training spec, and storing what that spec names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from repro_pipelines.errors import DeclarationError, listed
from repro_pipelines.execution import cpu_levels
from repro_pipelines.execution.code import trees
from repro_pipelines.execution.environments import lockfile
from repro_pipelines.execution.job_folder import worker_command
from repro_pipelines.execution.workspace import save_worker
from repro_pipelines.pipeline import Command, Pipeline, Stochastic, Tolerance, is_json
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.model import StochasticRecord, ToleranceRecord, TrainingSpec
from repro_pipelines.training import fits

_MOST_PARAMS_SHOWN = 30


def build_spec(
    store: Store,
    pipeline: Pipeline,
    code: str,
    snapshot: Snapshot,
    folds: Folds,
    overrides: Mapping[str, Any],
) -> TrainingSpec:
    """Return the spec for training a tree of code on these rows, as yet with no image or parent."""
    params = _overridden_params(pipeline, overrides)
    _require_target(pipeline, snapshot)
    if isinstance(pipeline.trainer, Command):
        module = None
        command = tuple(pipeline.trainer.argv)
    else:
        module = pipeline.trainer
        command = worker_command("fit", module, pipeline.target)
    inputs = {
        name: trees.save_input(store, name, pipeline.root / Path(path).expanduser())
        for name, path in pipeline.inputs.items()
    }
    replay = pipeline.replay
    environment = lockfile.locked_environment(store, pipeline.root)
    return TrainingSpec(
        pipeline=pipeline.name,
        code=code,
        module=module,
        command=command,
        params=params,
        seed=pipeline.seed,
        key_columns=snapshot.key,
        target=pipeline.target,
        fits=fits.plan(
            pipeline.split.folds,
            refit_trainval=pipeline.refit_trainval,
            refit_full=pipeline.refit_full,
        ),
        snapshot=snapshot.identity,
        snapshot_fingerprint=snapshot.fingerprint,
        folds_fingerprint=folds.fingerprint,
        inputs=inputs,
        environment=environment,
        threads=pipeline.compute.threads,
        workers=pipeline.compute.workers,
        gpu=pipeline.compute.gpu,
        cpu=cpu_levels.level_on(environment.platform, pipeline.compute.cpu),
        image=None,
        parent=None,
        tolerance=ToleranceRecord.of(replay) if isinstance(replay, Tolerance) else None,
        stochastic=StochasticRecord.of(replay) if isinstance(replay, Stochastic) else None,
        worker=save_worker(store) if module else None,
    )


def _overridden_params(pipeline: Pipeline, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the pipeline's parameters with a run's overrides, which may add none."""
    if unknown := sorted(overrides.keys() - pipeline.params.keys()):
        raise DeclarationError(
            f"{pipeline.name} has no parameter {listed(unknown)}. "
            f"It declares: {listed(pipeline.params, _MOST_PARAMS_SHOWN)}."
        )
    if not is_json(dict(overrides)):
        raise DeclarationError(
            f"Parameters must be JSON values with finite numbers; found {dict(overrides)}."
        )
    return {**pipeline.params, **overrides}


def _require_target(pipeline: Pipeline, snapshot: Snapshot) -> None:
    column_names = [column.name for column in snapshot.columns]
    if pipeline.target and pipeline.target not in column_names:
        raise DeclarationError(
            f"Snapshot {short(snapshot.fingerprint)} has no target column {pipeline.target!r}."
        )
