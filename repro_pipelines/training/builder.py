"""The builder: train from a clean commit, unless this exact training has a model already, and sign."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from repro_pipelines.data import snapshots, types
from repro_pipelines.data.splits.folds import require_same_split
from repro_pipelines.errors import DeclarationError, SetupError, listed
from repro_pipelines.execution.code import checkout, trees
from repro_pipelines.execution.environments import lockfile
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import WORKER, open_workspace, save_worker
from repro_pipelines.pipeline import Command, Pipeline, Stochastic, Tolerance, is_json
from repro_pipelines.registry import bundles, candidates, publishing
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.registry.publishing import Draft
from repro_pipelines.reprs import short
from repro_pipelines.store import images
from repro_pipelines.store.objects import Store, sha256_of_file
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.decisions import Candidate
from repro_pipelines.store.records.model import (
    ComputeRecord,
    Image,
    Parent,
    Provenance,
    Run,
    StochasticRecord,
    ToleranceRecord,
    TrainingSpec,
)
from repro_pipelines.training import fits, warm_start
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """What provenance tells of a training, and its key leaves out."""

    commit: str
    lock: str
    declaration: str
    compute: ComputeRecord


@dataclass(frozen=True)
class Built:
    candidate: Candidate
    bundle: Bundle
    reused: bool


def train(
    ledger: Ledger,
    runner: Runner,
    pipeline: Pipeline,
    folds_id: str,
    run: Run,
    overrides: Mapping[str, Any],
) -> Built:
    folds = Folds.load(ledger.store, folds_id)
    snapshot = Snapshot.load(ledger.store, folds.snapshot)
    snapshots.require_usable(ledger.store, snapshot, pipeline)
    require_same_split(folds, pipeline)
    Incidents.read(ledger).require_clear(snapshot)
    ledger.keys.require_signer("builder")
    export = checkout.export(ledger.store, pipeline)
    spec = spec_of(ledger.store, pipeline, export.code, snapshot, folds, overrides)
    if runner.docker:
        spec = spec.model_copy(update={"image": _image(ledger.store, spec)})
    spec = warm_start.with_parent(ledger, pipeline, spec)
    origin = Origin(
        export.commit, export.lock, export.declaration, ComputeRecord.of(pipeline.compute)
    )
    bundle, reused = model_for(ledger, runner, spec, folds_id, origin, run)

    experiment = bool(overrides) or snapshot.pinned_by == "run"
    candidate = Candidate(
        pipeline=pipeline.name, model=bundle.id, folds=folds_id, run=run, experiment=experiment
    )
    candidates.save(ledger, candidate)
    return Built(candidate, bundle, reused)


def model_for(
    ledger: Ledger, runner: Runner, spec: TrainingSpec, folds_id: str, origin: Origin, run: Run
) -> tuple[Bundle, bool]:
    """The model of this training key, and whether it was there already."""
    if existing := publishing.published_model(ledger, spec):
        log.info(
            "Code, data and environment are those of model %s: nothing to train.",
            short(existing.id),
        )
        return existing, True
    folds, started = Folds.load(ledger.store, folds_id), now()
    warm_start.require_unseen(ledger, spec, folds)
    with open_workspace(
        ledger.store, runner, "builder", spec, folds_id, origin.compute.declared()
    ) as workspace:
        size = sum(folds.counts[fold] for fold in spec.fits[-1].train)
        log.info("Training on %s rows, from commit %s.", f"{size:,}", short(origin.commit))
        trained, samples, finished = workspace.train(), workspace.samples(), now()
        draft = Draft(spec, trained.metrics, trained.folder, trained.files)
        provenance = Provenance(
            model=bundles.id_of(draft.files),
            weights=bundles.digest_of_files(trained.files),
            fit_mode=spec.fits[-1].name,
            metrics=trained.metrics,
            samples=samples,
            training_key=spec.key,
            spec=spec,
            **vars(origin),
            runtime=workspace.runtime,
            run=run,
            started=started,
            finished=finished,
            duration_s=(finished - started).total_seconds(),
            built_with=_built_with(),
            prediction_schema=types.describe(trained.prediction_schema)
            if trained.prediction_schema
            else None,
            parent=_embedded(ledger, spec.parent) if spec.parent else None,
            folds_record=folds_id,
            folds=folds,
            snapshot=Snapshot.load(ledger.store, folds.snapshot),
        )
        return publishing.publish(ledger, draft, provenance), False


def _built_with() -> dict[str, str]:
    found = {
        name: version(name)
        for name in ("repro-pipelines", "dagster", "deltalake", "polars", "polars-hash", "pyarrow")
    }
    # The version does not change with every commit, and an installed copy has no commit. Its sources tell.
    package = Path(__file__).parents[1]
    sources = {
        str(file.relative_to(package)): sha256_of_file(file) for file in package.rglob("*.py")
    }
    return found | {
        "build": bundles.digest_of_files(
            {p: d for p, d in sources.items() if "project-template" not in p}
        )
    }


def _embedded(ledger: Ledger, parent: Parent) -> dict[str, Any]:
    """Only one generation deep, so that provenance does not grow with each warm start."""
    if parent.model is None:
        return {"model": None, "weights": parent.weights}
    told = json.loads(
        bundles.open_bundle(ledger, parent.model).file(bundles.PROVENANCE).read(ledger.store)
    )
    return {
        **told,
        "parent": told["parent"]
        and {field: told["parent"][field] for field in ("model", "weights")},
    }


def spec_of(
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
        raise DeclarationError(
            f"Parameters must be JSON values with finite numbers; found {dict(overrides)}."
        )
    if pipeline.target and pipeline.target not in (column.name for column in snapshot.columns):
        raise DeclarationError(
            f"Snapshot {short(snapshot.fingerprint)} has no target column {pipeline.target!r}."
        )
    trainer, inputs = pipeline.trainer, pipeline.inputs.items()
    return TrainingSpec(
        pipeline=pipeline.name,
        code=code,
        module=None if isinstance(trainer, Command) else trainer,
        command=(*trainer.argv,)
        if isinstance(trainer, Command)
        else (*WORKER, "fit", trainer, pipeline.target or ""),
        params={**pipeline.params, **overrides},
        seed=pipeline.seed,
        key_columns=snapshot.key,
        target=pipeline.target,
        fits=fits.plan(pipeline),
        snapshot=snapshot.identity,
        snapshot_fingerprint=snapshot.fingerprint,
        folds_fingerprint=folds.fingerprint,
        inputs={
            name: trees.save_input(store, name, pipeline.root / Path(path).expanduser())
            for name, path in inputs
        },
        environment=lockfile.locked_environment(store, pipeline.root),
        threads=pipeline.compute.threads,
        workers=pipeline.compute.workers,
        gpu=pipeline.compute.gpu,
        image=None,
        parent=None,
        tolerance=ToleranceRecord.of(pipeline.replay)
        if isinstance(pipeline.replay, Tolerance)
        else None,
        stochastic=StochasticRecord.of(pipeline.replay)
        if isinstance(pipeline.replay, Stochastic)
        else None,
        worker=None if isinstance(trainer, Command) else save_worker(store),
    )


def _image(store: Store, spec: TrainingSpec) -> Image:
    if image := images.find(store, spec.pipeline, spec.code, spec.environment):
        return image
    raise SetupError(
        f"There is no image of this code and lock. Run `repro image build {spec.pipeline}`."
    )
