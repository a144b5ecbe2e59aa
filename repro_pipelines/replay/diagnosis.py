"""Training twice in one place, to tell a nondeterministic trainer from a different environment.

Nothing is stored.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import polars as pl

from repro_pipelines.errors import listed
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.workspace import TrainedModel, TrainingWorkspace, open_workspace
from repro_pipelines.pipeline import Tolerance
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.replay import clock, matching, verdicts
from repro_pipelines.replay.trainings import all_same
from repro_pipelines.reprs import short_repr
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.metrics import Metrics
from repro_pipelines.store.records.model import Provenance

log = logging.getLogger(__name__)

_HEADROOM = 4
"""Three trainings show only part of the spread."""


@dataclass(frozen=True)
class Diagnosis:
    """Why a model does not come out the same when it is trained again.

    Attributes:
        cause: "trainer" if two trainings in one place differ, "clock" if they agree with each
            other but not with one at a later date, "environment" if only the shipped model
            differs, and "none" if all agree.
        explanation: The same in words.
        proposal: A tolerance that covers the differences, with room to spare. None if there are
            none, if the clock causes them, or if the trainer is a Command.
    """

    cause: Literal["none", "trainer", "environment", "clock"]
    explanation: str
    proposal: Tolerance | None

    def __repr__(self) -> str:
        return short_repr(self, "cause", "proposal")


@dataclass(frozen=True)
class ScoredModel:
    """What one training gave."""

    files: Mapping[str, str]
    metrics: Metrics
    predictions: pl.Series | None
    """For the rows of every fold. None for a Command, which has no predict."""


def diagnose(store: Store, runner: Runner, bundle: Bundle) -> Diagnosis:
    """Train a model's spec twice here, and say what makes it differ, if anything does."""
    provenance = bundle.provenance
    spec = provenance.spec
    with open_workspace(
        store, runner, "verifier", spec, provenance.folds_record, provenance.compute.declared()
    ) as workspace:
        log.info("Training twice here.")
        shipped_folder = bundle.copy_weights(store, workspace.folder / "shipped")
        trainings = [
            TrainedModel(shipped_folder, bundle.weights, provenance.metrics),
            workspace.train(),
            workspace.train(),
        ]
        shipped, first, second = [_score(workspace, trained) for trained in trainings]
        runtime = workspace.runtime
        machine_differences = verdicts.machine_differences(provenance, runtime)
        diagnosis = find_cause(shipped, first, second, machine_differences)
        if diagnosis.cause != "trainer" and _depends_on_clock(workspace, provenance, first):
            explanation = (
                "Two trainings here agree with each other but not with one at a later date, "
                "so the model depends on the clock."
            )
            return Diagnosis("clock", explanation, None)
    return diagnosis


def _depends_on_clock(
    workspace: TrainingWorkspace, provenance: Provenance, at_real_time: ScoredModel
) -> bool:
    """Tell whether a training at the date of a replay differs from one that repeats today."""
    if not clock.is_moved_for(workspace.spec):
        return False
    log.info("Training at a later date.")
    later = clock.at_later_date(workspace, provenance)
    return not _are_alike(at_real_time, _score(later, later.train()))


def _score(workspace: TrainingWorkspace, trained: TrainedModel) -> ScoredModel:
    predictions = None
    if workspace.spec.module:
        scores = workspace.score(trained.folder, workspace.fold_files(), ())
        predictions = pl.concat(scores.predictions.values())
    return ScoredModel(trained.files, trained.metrics, predictions)


def find_cause(
    shipped: ScoredModel,
    first: ScoredModel,
    second: ScoredModel,
    machine_differences: Sequence[str],
) -> Diagnosis:
    """Say what makes a model differ, given two more trainings of it on one machine."""
    proposal = _propose_tolerance([shipped, first, second])
    if not _are_alike(first, second):
        explanation = (
            "Two trainings here differ from each other, so the trainer is not deterministic."
        )
        return Diagnosis("trainer", explanation, proposal)
    if _are_alike(shipped, first):
        explanation = "Two trainings here agree with each other, and with the shipped model."
        return Diagnosis("none", explanation, None)

    explanation = (
        "Two trainings here agree with each other but not with the shipped model, "
        "so the environment is the cause."
    )
    if machine_differences:
        explanation += f" It differs in {listed(machine_differences)}."
    else:
        explanation += " No recorded package or hardware differs."
    return Diagnosis("environment", explanation, proposal)


def _are_alike(one: ScoredModel, other: ScoredModel) -> bool:
    """Tell whether two models have the same metrics, and the same files or else predictions."""
    if not all_same(matching.compare_metrics(one.metrics, other.metrics, {})):
        return False
    if one.files == other.files:
        return True
    if one.predictions is None or other.predictions is None:
        return False
    return matching.distances(one.predictions, other.predictions).sum() == 0


def _propose_tolerance(models: Sequence[ScoredModel]) -> Tolerance | None:
    """Return a tolerance that covers how these models differ, unless they cannot predict."""
    predictions = [model.predictions for model in models if model.predictions is not None]
    if not predictions:
        return None
    spreads = _metric_spreads([model.metrics for model in models])
    distances = pl.concat(matching.distances(*pair) for pair in combinations(predictions, 2))
    share_of_other_labels = int(distances.is_infinite().sum()) / len(distances)
    return Tolerance(
        metrics={
            name: _with_headroom(spread)
            for name, spread in spreads.items()
            if spread > matching.ROUNDING
        },
        predictions=_with_headroom(matching.largest_finite(distances)),
        differing_rows=min(_with_headroom(share_of_other_labels), 1),
    )


def _metric_spreads(trainings: Sequence[Metrics]) -> dict[str, float]:
    """Return each metric's widest range in any fold or fit, by the name that `evaluate` gave it."""
    spreads: dict[str, float] = {}
    for metric in trainings[0]:
        values = [metrics[metric] for metrics in trainings if metric in metrics]
        name = matching.name_in_evaluate(metric)
        spreads[name] = max(spreads.get(name, 0), max(values) - min(values))
    return spreads


def _with_headroom(difference: float) -> float:
    """Widen a difference, and round it to two significant digits."""
    return float(f"{difference * _HEADROOM:.1e}")
