"""One quick training of the working tree, on rows that hold still. It leaves nothing in the store."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro_pipelines.data import snapshots
from repro_pipelines.data.splits import folds
from repro_pipelines.errors import DeclarationError, NotFoundError
from repro_pipelines.execution.code import checkout
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import open_workspace
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry import bundles
from repro_pipelines.store.overlay import Overlay
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.metrics import (
    held_out_metrics,
)
from repro_pipelines.training import builder, warm_start
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    fingerprint: str
    metrics: dict[str, float]
    production: str | None
    production_metrics: dict[str, float]
    same_rows: bool


def trial(
    ledger: Ledger, runner: Runner, pipeline: Pipeline, overrides: Mapping[str, Any]
) -> Trial:
    """On production's source versions, so that the two can be compared; or else on the newest snapshot's."""
    promoted = ledger.log(pipeline.name).production
    baseline = bundles.open_bundle(ledger, promoted.model).provenance if promoted else None
    held = baseline.snapshot if baseline else snapshots.newest(ledger.store, pipeline.name)
    if held is None:
        raise NotFoundError(
            f"{pipeline.name} has no rows to hold still. Run `repro snapshot {pipeline.name}` once."
        )

    with tempfile.TemporaryDirectory(prefix="repro-") as folder:
        scratch = Overlay(Path(folder), ledger.store)
        snapshot_id = snapshots.as_declared_now(scratch, pipeline, held)
        folds_id = folds.assign_folds(scratch, pipeline, snapshot_id)
        snapshot, drawn = Snapshot.load(scratch, snapshot_id), Folds.load(scratch, folds_id)
        spec = builder.spec_of(
            scratch,
            pipeline,
            checkout.save_working_tree(scratch, pipeline),
            snapshot,
            drawn,
            overrides,
        )
        # A Command expects a test file, so it gets the validation rows under that name too.
        validating = [
            fit.model_copy(
                update={
                    "scored": dict.fromkeys(
                        ["val"] if spec.module else fit.scored, fit.scored["val"]
                    )
                }
            )
            for fit in spec.fits
            if "val" in fit.scored
        ]
        if not validating:
            raise DeclarationError(
                f"{pipeline.name} has no val fold, and a trial never shows test metrics."
            )
        # It starts where production started, so that the edit is all that differs.
        spec = warm_start.with_parent(Ledger(scratch, ledger.keys), pipeline, spec)
        if baseline and pipeline.warm_start == "production":
            spec = spec.model_copy(update={"parent": baseline.spec.parent})
        spec = spec.model_copy(update={"fits": tuple(validating), "stochastic": None})
        with open_workspace(
            scratch, runner, "builder", spec, folds_id, pipeline.compute
        ) as workspace:
            metrics = workspace.train().metrics

    return Trial(
        fingerprint=snapshot.fingerprint,
        metrics=_validation(metrics),
        production=baseline.model if baseline else None,
        production_metrics=_validation(baseline.metrics) if baseline else {},
        same_rows=baseline is not None and baseline.folds.fingerprint == drawn.fingerprint,
    )


def _validation(metrics: Mapping[str, float]) -> dict[str, float]:
    return {
        name: value for name, value in held_out_metrics(metrics).items() if name.startswith("val_")
    }
