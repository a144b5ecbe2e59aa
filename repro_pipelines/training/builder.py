"""Training from a clean commit, unless that exact training has a model already, and signing it."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from repro_pipelines.data import snapshots, types
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.sources.inputs import InputFiles, inputs_of
from repro_pipelines.data.sources.versions import as_record
from repro_pipelines.data.splits.lineage import require_same_split
from repro_pipelines.errors import SetupError
from repro_pipelines.execution import sample_rows
from repro_pipelines.execution.code import checkout
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import open_workspace
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry import bundles, candidates, lineage, publishing
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.publishing import Draft
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.registry.screening import Screening
from repro_pipelines.reprs import short
from repro_pipelines.store import images
from repro_pipelines.store.objects import Store, sha256_of_file
from repro_pipelines.store.records.base import now
from repro_pipelines.store.records.data import Folds, Snapshot, SourceVersion
from repro_pipelines.store.records.decisions import Candidate
from repro_pipelines.store.records.model import (
    ComputeRecord,
    Image,
    Parent,
    Provenance,
    Run,
    TrainingSpec,
)
from repro_pipelines.training import leakage, specs, warm_start
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)

_RECORDED_PACKAGES = ("repro-pipelines", "dagster", "deltalake", "polars", "polars-hash", "pyarrow")


@dataclass(frozen=True)
class Origin:
    """What provenance records of a training, and its key leaves out."""

    commit: str
    lock: str
    declaration: str
    compute: ComputeRecord
    inputs: tuple[SourceVersion, ...] = ()


@dataclass(frozen=True)
class BuildResult:
    """The model that a run arrived at, and the candidate that offers it for promotion."""

    candidate: Candidate
    bundle: Bundle
    reused: bool
    """Whether the model was in the store already."""


def train(
    ledger: Ledger,
    runner: Runner,
    pipeline: Pipeline,
    folds_id: str,
    run: Run,
    run_number: int,
    overrides: Mapping[str, Any],
) -> BuildResult:
    """Train or reuse the model of the committed code on these folds, and record a candidate."""
    store = ledger.store
    folds = Folds.load(store, folds_id)
    snapshot = Snapshot.load(store, folds.snapshot)
    snapshots.require_usable(store, snapshot, pipeline)
    require_same_split(folds, pipeline)
    recalled = Recalled(ledger)
    recalled.require_clear(lineage.of_snapshot(snapshot))
    ledger.keys.require_signer("builder")

    export = checkout.export(store, pipeline)
    spec = specs.build_spec(store, pipeline, export.code, snapshot, folds, overrides)
    if runner.docker:
        spec = spec.model_copy(update={"image": _require_image(store, spec)})
    spec = warm_start.with_parent(ledger, pipeline, spec)
    inputs = _screened_inputs(ledger, pipeline, spec)
    recalled.require_clear(lineage.of_training(store, spec, snapshot, folds, inputs))
    origin = Origin(
        commit=export.commit,
        lock=export.lock,
        declaration=export.declaration,
        compute=ComputeRecord.of(pipeline.compute),
        inputs=inputs,
    )
    bundle, reused = find_or_train(ledger, runner, spec, folds_id, origin, run)

    experiment = bool(overrides) or snapshot.pinned_by == "run"
    candidate = Candidate(
        pipeline=pipeline.name,
        model=bundle.id,
        folds=folds_id,
        run=run,
        experiment=experiment,
        number=run_number,
        inputs=inputs,
    )
    return BuildResult(candidates.add(ledger, candidate), bundle, reused)


def find_or_train(
    ledger: Ledger, runner: Runner, spec: TrainingSpec, folds_id: str, origin: Origin, run: Run
) -> tuple[Bundle, bool]:
    """Return the model of a spec's training key, and whether it was there already."""
    if existing := publishing.published_model(ledger, spec):
        log.info(
            "Code, data and environment are those of model %s: nothing to train.",
            short(existing.id),
        )
        return existing, True
    return _train_and_publish(ledger, runner, spec, folds_id, origin, run), False


def _train_and_publish(
    ledger: Ledger, runner: Runner, spec: TrainingSpec, folds_id: str, origin: Origin, run: Run
) -> Bundle:
    store = ledger.store
    folds = Folds.load(store, folds_id)
    started = now()
    snapshot = Snapshot.load(store, folds.snapshot)
    leakage.require_unseen(ledger, spec, snapshot, folds)

    limits = origin.compute.declared()
    with open_workspace(store, runner, "builder", spec, folds_id, limits) as workspace:
        shipped_fit = spec.fits[-1]
        row_count = sum(folds.counts[fold] for fold in shipped_fit.train)
        log.info("Training on %s rows, from commit %s.", f"{row_count:,}", short(origin.commit))
        trained = workspace.train()
        samples = workspace.metrics_by_seed()
        finished = now()

        draft = Draft(spec, trained.metrics, trained.folder, trained.files)
        schema = trained.prediction_schema
        provenance = Provenance(
            model=bundles.id_of(draft.files),
            weights=bundles.digest_of_files(trained.files),
            fit_mode=shipped_fit.name,
            metrics=trained.metrics,
            samples=samples,
            training_key=spec.key,
            spec=spec,
            commit=origin.commit,
            lock=origin.lock,
            declaration=origin.declaration,
            compute=origin.compute,
            runtime=workspace.runtime,
            run=run,
            started=started,
            finished=finished,
            duration_s=(finished - started).total_seconds(),
            built_with=_built_with(),
            prediction_schema=types.describe(schema) if schema else None,
            parent=_parent_provenance(ledger, spec.parent) if spec.parent else None,
            folds_record=folds_id,
            folds=folds,
            snapshot=snapshot,
            inputs=origin.inputs,
            predictions=trained.predictions,
            sample_rows=sample_rows.save(workspace, snapshot),
        )
        return publishing.publish(ledger, draft, provenance)


def _screened_inputs(
    ledger: Ledger, pipeline: Pipeline, spec: TrainingSpec
) -> tuple[SourceVersion, ...]:
    """Return the record of where each of a spec's inputs is, and which corrections it passes."""
    files = lineage.input_files(ledger.store, spec)
    inputs = tuple(inputs_of(pipeline))
    versions = tuple(
        as_record(item, InputFiles.version_of(files[item.name]), pipeline.root) for item in inputs
    )
    screened = Screening(ledger)(ResolvedSources(pipeline.root, inputs, versions))
    return tuple(version.model_copy(update={"files": None}) for version in screened.versions)


def _require_image(store: Store, spec: TrainingSpec) -> Image:
    """Return the image that was built from the spec's code and lock."""
    image = images.find(store, spec.pipeline, spec.code, spec.environment)
    if image is None:
        raise SetupError(
            f"There is no image of this code and lock. Run `repro image build {spec.pipeline}`."
        )
    return image


def _built_with() -> dict[str, str]:
    """Return the versions of this package and its libraries, and a digest of its sources.

    The version does not change with every commit, and an installed copy has no commit.
    """
    versions = {name: version(name) for name in _RECORDED_PACKAGES}
    package = Path(__file__).parents[1]
    sources = {}
    for file in package.rglob("*.py"):
        path = str(file.relative_to(package))
        if "project-template" not in path:
            sources[path] = sha256_of_file(file)
    return versions | {"build": bundles.digest_of_files(sources)}


def _parent_provenance(ledger: Ledger, parent: Parent) -> dict[str, Any]:
    """Return a parent's provenance as it is stored, with its own parent cut to a stub.

    It is only one generation deep, so that provenance does not grow with each warm start.
    """
    if parent.model is None:
        return {"model": None, "weights": parent.weights}
    bundle = bundles.open_bundle(ledger, parent.model)
    provenance: dict[str, Any] = json.loads(bundle.file(bundles.PROVENANCE).read(ledger.store))
    if grandparent := provenance["parent"]:
        provenance["parent"] = {"model": grandparent["model"], "weights": grandparent["weights"]}
    return provenance
