"""The builder: train from a clean commit, unless this exact training has a model already, and sign."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from repro_pipelines.data import snapshots
from repro_pipelines.data.folds import require_same_split
from repro_pipelines.errors import DeclarationError, listed
from repro_pipelines.execution import checkout, environments, trees
from repro_pipelines.execution.runner import LocalRunner
from repro_pipelines.execution.workbench import WORKER, workbench
from repro_pipelines.pipeline import Command, Pipeline, is_json
from repro_pipelines.registry import bundles, candidates
from repro_pipelines.registry.bundles import Bundle, Draft
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records import fits
from repro_pipelines.store.records.base import now, short
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.model import Provenance, Run, TrainingSpec
from repro_pipelines.store.records.trust import Candidate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    candidate: Candidate
    bundle: Bundle
    reused: bool


def train(
    store: Store,
    keys: Keys,
    runner: LocalRunner,
    pipeline: Pipeline,
    folds_id: str,
    run: Run,
    overrides: Mapping[str, Any],
) -> Trained:
    folds = Folds.load(store, folds_id)
    snapshot = Snapshot.load(store, folds.snapshot)
    snapshots.require_usable(snapshot, pipeline)
    require_same_split(folds, pipeline)
    Incidents.read(store, keys).require_clear(snapshot)
    keys.private("builder")  # A key that cannot sign should not cost a training first.
    export = checkout.export(store, pipeline)
    spec = _spec(store, pipeline, export.code, snapshot, folds, overrides)

    bundle = existing = bundles.trained(store, keys, spec)
    if bundle:
        log.info("Code, data and environment are those of model %s: nothing to train.", short(bundle.id))
    else:
        started = now()
        with workbench(store, runner, "builder", spec, folds_id, pipeline.compute) as bench:
            size = sum(folds.counts[fold] for fold in spec.fits[-1].train)
            log.info("Training on %s rows, from commit %s.", f"{size:,}", short(export.commit))
            fitted = bench.train()
            draft = Draft(spec, fitted.metrics, fitted.folder, fitted.files)
            provenance = Provenance(
                model=bundles.id_of(draft.files),
                weights=bundles.digest_of_files(fitted.files),
                fit_mode=spec.fits[-1].name,
                metrics=fitted.metrics,
                training_key=spec.key,
                spec=spec,
                commit=export.commit,
                lock=export.lock,
                compute=pipeline.compute,
                runtime=bench.runtime,
                run=run,
                started=started,
                finished=now(),
                built_with=version("repro-pipelines"),
                folds_record=folds_id,
                folds=folds,
                snapshot=snapshot,
            )
            bundle = bundles.publish(store, keys, draft, provenance)

    experiment = bool(overrides) or snapshot.pinned_by == "run"
    candidate = Candidate(pipeline=pipeline.name, model=bundle.id, folds=folds_id, run=run, experiment=experiment)
    candidates.save(store, keys, candidate)
    return Trained(candidate, bundle, reused=existing is not None)


def _spec(
    store: Store,
    pipeline: Pipeline,
    code: str,
    snapshot: Snapshot,
    folds: Folds,
    overrides: Mapping[str, Any],
) -> TrainingSpec:
    if unknown := sorted(overrides.keys() - pipeline.params.keys()):
        raise DeclarationError(
            f"{pipeline.name} has no parameter {listed(unknown)}. It declares: {listed(pipeline.params, 30)}."
        )
    if not is_json(dict(overrides)):
        raise DeclarationError(f"Parameters must be JSON values with finite numbers; found {dict(overrides)}.")
    if pipeline.target and pipeline.target not in (column.name for column in snapshot.columns):
        raise DeclarationError(f"Snapshot {short(snapshot.fingerprint)} has no target column {pipeline.target!r}.")
    trainer, inputs = pipeline.trainer, pipeline.inputs.items()
    return TrainingSpec(
        pipeline=pipeline.name,
        code=code,
        module=None if isinstance(trainer, Command) else trainer,
        command=(*trainer.argv,) if isinstance(trainer, Command) else (*WORKER, "fit", trainer, pipeline.target or ""),
        params={**pipeline.params, **overrides},
        seed=pipeline.seed,
        key_columns=snapshot.key,
        target=pipeline.target,
        fits=fits.plan(pipeline),
        snapshot=snapshot.identity,
        snapshot_fingerprint=snapshot.fingerprint,
        folds_fingerprint=folds.fingerprint,
        inputs={name: trees.save_input(store, name, pipeline.root / Path(path).expanduser()) for name, path in inputs},
        environment=environments.locked(store, pipeline.root),
        threads=pipeline.compute.threads,
        workers=pipeline.compute.workers,
    )
