"""Training twice in one place, to tell a nondeterministic trainer from a different environment. Nothing is stored."""

import logging
from dataclasses import dataclass
from typing import Literal

import polars as pl

from repro_pipelines.errors import listed
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import Trained, open_workspace
from repro_pipelines.pipeline import Tolerance
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.replay import matching
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import runtime_differences

log = logging.getLogger(__name__)

_HEADROOM = 4
"""Three trainings show only part of the spread."""


@dataclass(frozen=True)
class Diagnosis:
    cause: Literal["none", "trainer", "environment"]
    explanation: str
    proposal: Tolerance | None


def diagnose(store: Store, runner: Runner, bundle: Bundle) -> Diagnosis:
    provenance, spec = bundle.provenance, bundle.provenance.spec
    with open_workspace(
        store, runner, "verifier", spec, provenance.folds_record, provenance.compute.declared()
    ) as workspace:
        log.info("Training twice here.")
        shipped = Trained(
            bundle.copy_weights(store, workspace.folder / "shipped"),
            bundle.weights,
            provenance.metrics,
        )
        models = [shipped, workspace.train(), workspace.train()]
        scores = (
            [workspace.score(model.folder, workspace.folds(), ()) for model in models]
            if spec.module
            else []
        )
        predicted = [pl.concat(score.predictions.values()) for score in scores]
        elsewhere = runtime_differences(provenance.runtime, workspace.runtime, gpu=spec.gpu)

    def alike(one: int, other: int) -> bool:
        same_metrics = all(
            row.same for row in matching.metrics(models[one].metrics, models[other].metrics, {})
        )
        same_weights = models[one].files == models[other].files
        return same_metrics and (
            same_weights
            or (bool(predicted) and not matching.distances(predicted[one], predicted[other]).sum())
        )

    proposal = _proposal(models, predicted) if predicted else None
    if not alike(1, 2):
        return Diagnosis(
            "trainer",
            "Two trainings here differ from each other, so the trainer is not deterministic.",
            proposal,
        )
    if alike(0, 1):
        return Diagnosis(
            "none", "Two trainings here agree with each other, and with the shipped model.", None
        )
    known = (
        f"It differs in {listed(elsewhere)}."
        if elsewhere
        else "No recorded package or hardware differs."
    )
    found = "Two trainings here agree with each other but not with the shipped model, so the environment is the cause."
    return Diagnosis("environment", f"{found} {known}", proposal)


def _proposal(models: list[Trained], predicted: list[pl.Series]) -> Tolerance:
    def widened(gap: float) -> float:
        return float(f"{gap * _HEADROOM:.1e}")

    spreads: dict[str, float] = {}
    for name in models[0].metrics:
        values = [model.metrics[name] for model in models if name in model.metrics]
        own = name.rpartition(":")[2].partition("_")[2]
        spreads[own] = max(spreads.get(own, 0), max(values) - min(values))
    gaps = pl.concat(
        matching.distances(predicted[one], predicted[other])
        for one, other in ((0, 1), (0, 2), (1, 2))
    )
    return Tolerance(
        metrics={
            name: widened(spread) for name, spread in spreads.items() if spread > matching.ROUNDING
        },
        predictions=widened(matching.largest_finite(gaps)),
        differing_rows=min(widened(int(gaps.is_infinite().sum()) / len(gaps)), 1),
    )
