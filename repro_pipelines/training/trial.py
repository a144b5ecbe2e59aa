"""Training the working tree once, on rows that hold still. It leaves nothing in the store."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro_pipelines.data import snapshots
from repro_pipelines.data.splits.folds import assign_folds
from repro_pipelines.errors import DeclarationError
from repro_pipelines.execution.code import checkout
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import open_workspace
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry import bundles
from repro_pipelines.reprs import short_repr
from repro_pipelines.store.overlay import Overlay
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.metrics import held_out_metrics
from repro_pipelines.store.records.model import Provenance, TrainingSpec
from repro_pipelines.training import fits, specs, warm_start
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class Trial:
    """How the working tree did on the validation rows, beside the model in production.

    Attributes:
        fingerprint: The fingerprint of the rows that the query gave.
        metrics: The validation metrics. A trial never shows test metrics.
        production: The id of the model in production, or None if there is none.
        production_metrics: The validation metrics that were recorded for that model.
        same_rows: Whether that model had the same ids in each fold, so that the two compare.
    """

    fingerprint: str
    metrics: dict[str, float]
    production: str | None
    production_metrics: dict[str, float]
    same_rows: bool

    def __repr__(self) -> str:
        return short_repr(self, "metrics", "production_metrics", "same_rows")


def run_trial(
    ledger: Ledger, runner: Runner, pipeline: Pipeline, overrides: Mapping[str, Any]
) -> Trial:
    """Train the working tree, committed or not, and return its validation metrics.

    It reads production's source versions, so that the two can be compared. With no model in
    production, it reads the newest snapshot's, and with no snapshot, the sources as they are.
    """
    promotion = ledger.log(pipeline.name).production
    production = bundles.open_bundle(ledger, promotion.model).provenance if promotion else None
    baseline = production.snapshot if production else snapshots.newest(ledger.store, pipeline.name)

    with tempfile.TemporaryDirectory(prefix="repro-") as folder:
        scratch = Overlay(Path(folder), ledger.store)
        if baseline is None:
            snapshot_id = snapshots.take(scratch, pipeline)
        else:
            snapshot_id = snapshots.as_declared_now(scratch, pipeline, baseline)
        folds_id = assign_folds(scratch, pipeline, snapshot_id)
        snapshot = Snapshot.load(scratch, snapshot_id)
        folds = Folds.load(scratch, folds_id)
        code = checkout.save_working_tree(scratch, pipeline)
        spec = specs.build_spec(scratch, pipeline, code, snapshot, folds, overrides)
        spec = _as_trial(Ledger(scratch, ledger.keys), pipeline, spec, production)
        limits = pipeline.compute
        with open_workspace(scratch, runner, "builder", spec, folds_id, limits) as workspace:
            metrics = workspace.train().metrics

    return Trial(
        fingerprint=snapshot.fingerprint,
        metrics=_validation_metrics(metrics),
        production=production.model if production else None,
        production_metrics=_validation_metrics(production.metrics) if production else {},
        same_rows=production is not None and production.folds.fingerprint == folds.fingerprint,
    )


def _as_trial(
    ledger: Ledger, pipeline: Pipeline, spec: TrainingSpec, production: Provenance | None
) -> TrainingSpec:
    """Return the spec with its parent, one seed, and only the fits that validate."""
    validating = fits.validation_only(spec.fits, is_command=not spec.module)
    if not validating:
        raise DeclarationError(
            f"{pipeline.name} has no val fold, and a trial never shows test metrics."
        )
    spec = warm_start.with_parent(ledger, pipeline, spec)
    if production and pipeline.warm_start == "production":
        # It starts where production started, so that the edit is all that differs.
        spec = spec.model_copy(update={"parent": production.spec.parent})
    return spec.model_copy(update={"fits": validating, "stochastic": None})


def _validation_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    held_out = held_out_metrics(metrics)
    return {name: value for name, value in held_out.items() if name.startswith("val_")}
