"""Finding the closest match that holds between two trainings of one spec."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from repro_pipelines.execution.workspace import Scores, TrainingWorkspace
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.replay import matching
from repro_pipelines.store.records.decisions import Compared, Match
from repro_pipelines.store.records.metrics import Metrics, shipped_metrics
from repro_pipelines.store.records.model import TrainingSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    """One side of a comparison.

    Its folder and its samples take time to get, and identical files need neither.
    """

    files: Mapping[str, str]
    metrics: Metrics
    folder: Callable[[], Path]
    samples: Callable[[], Sequence[Metrics]]
    predictions: str | None = None
    """The digest of the predictions that its metrics are of."""

    @classmethod
    def recorded_in(cls, bundle: Bundle, workspace: TrainingWorkspace) -> Self:
        """Return the builder's training, as it signed it."""
        folder = workspace.folder / "shipped"
        return cls(
            files=bundle.weights,
            metrics=bundle.provenance.metrics,
            folder=cache(lambda: bundle.copy_weights(workspace.store, folder)),
            samples=lambda: bundle.provenance.samples,
            predictions=bundle.provenance.predictions,
        )

    @classmethod
    def run_in(cls, workspace: TrainingWorkspace) -> Self:
        """Train the workspace's spec."""
        trained = workspace.train()
        return cls(
            files=trained.files,
            metrics=trained.metrics,
            folder=lambda: trained.folder,
            samples=cache(workspace.metrics_by_seed),
            predictions=trained.predictions,
        )


@dataclass(frozen=True)
class Agreement:
    """The closest match between two trainings, if any holds, and the rows that show it."""

    match: Match | None
    files: list[Compared]
    behaviour: list[Compared]
    """Predictions and metrics, under the match that holds or else the last one that was tried."""


def compare_trainings(
    workspace: TrainingWorkspace, recorded: Training, replayed: Training
) -> Agreement:
    """Return the closest match that holds, scoring both models only if they are not identical."""
    spec = workspace.spec
    files = list(matching.compare_files(recorded.files, replayed.files))
    metrics = list(matching.compare_metrics(recorded.metrics, replayed.metrics, {}))
    if recorded.files == replayed.files and all_same(metrics):
        return Agreement("identical", files, metrics)
    if spec.module is None:  # A Command has no predict.
        return Agreement(None, files, metrics)

    # The shipped files are scored here, so that honest metrics cannot vouch for other weights.
    log.info("It is not identical, so both models predict every row.")
    shipped = workspace.score(recorded.folder(), workspace.fold_files(), spec.fits[-1].scored)
    retrained = workspace.score(replayed.folder(), workspace.fold_files(), ())
    match, behaviour = match_behaviour(spec, recorded, replayed, shipped, retrained)
    return Agreement(match, files, behaviour)


def match_behaviour(
    spec: TrainingSpec, recorded: Training, replayed: Training, shipped: Scores, retrained: Scores
) -> tuple[Match | None, list[Compared]]:
    """Return the closest match between two trainings that are not identical, and its rows.

    `shipped` and `retrained` are the verifier's own scores of each training's files.
    """

    def compare_metrics(tolerances: Metrics) -> Iterable[Compared]:
        return matching.compare_metrics(recorded.metrics, replayed.metrics, tolerances)

    def compare_shipped_files(tolerances: Metrics) -> Iterable[Compared]:
        claimed = shipped_metrics(recorded.metrics)
        return matching.compare_metrics(
            claimed, shipped.metrics, tolerances, " of the shipped files"
        )

    # 1. Every prediction and metric is the same.
    rows = list(matching.compare_predictions(shipped.predictions, retrained.predictions))
    rows += compare_metrics({})
    rows += compare_shipped_files({})
    if all_same(rows):
        return "equivalent", rows

    # 2. They differ by no more than the declared tolerances.
    if tolerance := spec.tolerance:
        rows = []
        if tolerance.predictions is not None:
            rows += matching.compare_predictions(
                shipped.predictions,
                retrained.predictions,
                tolerance.predictions,
                tolerance.differing_rows,
            )
        rows += compare_metrics(tolerance.metrics)
        rows += compare_shipped_files(tolerance.metrics)
        if all_same(rows):
            return "within tolerance", rows

    # 3. Over the declared seeds, their metrics are equivalent.
    if spec.stochastic:
        margins = spec.stochastic.margins
        rows = list(
            matching.compare_samples(
                recorded.samples(), replayed.samples(), recorded.metrics, margins
            )
        )
        rows += compare_shipped_files({})
        if all_same(rows):
            return "statistically equivalent", rows

    return None, rows


def all_same(rows: Iterable[Compared]) -> bool:
    """Tell whether no row of a comparison differs."""
    return all(row.same for row in rows)
