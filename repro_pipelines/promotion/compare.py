"""Two models side by side: what differs, and how they score on the same unseen rows."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import quantiles

from repro_pipelines.data import ids
from repro_pipelines.data import rows as stored_rows
from repro_pipelines.errors import DataError, TrainerError, listed
from repro_pipelines.execution.outputs import Metrics
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.scoring import open_scorer
from repro_pipelines.promotion.challenge import unseen_rows
from repro_pipelines.promotion.factors import differences
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)

RESAMPLES = 200


@dataclass(frozen=True)
class Estimate:
    """With a 95% percentile interval from a paired bootstrap."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:+.4f} [{self.low:+.4f}, {self.high:+.4f}]"


@dataclass(frozen=True)
class Gap:
    a: float
    b: float
    gap: Estimate
    parts: dict[str, Estimate] | None
    """The gap as data, recipe and their interaction, which add up to it."""


@dataclass(frozen=True)
class ModelComparison:
    a: str
    b: str
    differences: dict[str, str]
    same_weights: bool
    confounded: bool
    statement: str
    rows: int
    metrics: dict[str, Gap]
    not_scored: str | None = None


def compare(
    ledger: Ledger,
    runner: Runner,
    a: Bundle,
    b: Bundle,
    crossings: tuple[Bundle, Bundle] | None = None,
) -> ModelComparison:
    """`crossings` are A's recipe on B's data, and B's recipe on A's."""
    factors = differences(ledger.store, a.provenance, b.provenance)
    statement = (
        f"They differ only in {listed(factors)}."
        if factors
        else "They were made from the same inputs."
    )
    if confounded := len(factors) > 1:
        statement = f"This comparison is confounded: {listed(factors)} all differ, so no one of them explains the gap."
    told = partial(
        ModelComparison, a.id, b.id, factors, a.weights == b.weights, confounded, statement
    )
    try:
        rows, draws = _scores(ledger, runner, a, b, crossings)
    except (DataError, TrainerError) as error:
        return told(rows=0, metrics={}, not_scored=str(error))
    shared = (name for name in draws[0][0] if all(name in metrics for metrics in draws[0]))
    return told(rows=rows, metrics={name: _gap(name, draws) for name in shared})


def _scores(
    ledger: Ledger, runner: Runner, a: Bundle, b: Bundle, crossings: tuple[Bundle, Bundle] | None
) -> tuple[int, list[list[Metrics]]]:
    """On B's unseen rows, then on each resample of them: B's `evaluate` of A, B and any crossings."""
    rows, key = unseen_rows(ledger, b, [a, *(crossings or ())]), b.provenance.snapshot.key
    for_a = rows
    if a.provenance.snapshot.query.text != b.provenance.snapshot.query.text:
        # A's recipe needs the features of A's query, for the same ids.
        for_a = stored_rows.of_snapshot(
            ledger.store, (crossings[0] if crossings else a).provenance.snapshot
        )
        for_a, rows = ids.among(for_a, rows, key), ids.among(rows, for_a, key)
        if rows.is_empty():
            raise DataError("The two queries have no held-out id in common.")
    plan = [
        (a, for_a),
        (b, rows),
        *(zip(crossings, (for_a, rows), strict=True) if crossings else ()),
    ]
    log.info(
        "Scoring %s models on %s rows that none of them trained on.", len(plan), f"{rows.height:,}"
    )
    predicted = {}
    for id, (model, features) in {model.id: (model, features) for model, features in plan}.items():
        with open_scorer(ledger.store, runner, model.provenance, model.weight_files) as score:
            predicted[id] = score.predict(features)
    with open_scorer(ledger.store, runner, b.provenance, b.weight_files) as judge:
        group = b.provenance.folds.split.get("group")
        predictions = [predicted[model.id] for model, _ in plan]
        return rows.height, judge.evaluate(rows, predictions, resamples=RESAMPLES, group=group)


def _gap(name: str, scores: Sequence[Sequence[Metrics]]) -> Gap:
    # A resample on which one model lacks the metric is left out for every model.
    draws = [
        [metrics[name] for metrics in draw]
        for draw in scores
        if all(name in metrics for metrics in draw)
    ]

    def estimate(of: Callable[..., float]) -> Estimate:
        value, *resampled = (of(*draw) for draw in draws)
        cuts = quantiles(resampled, n=40, method="inclusive") if len(resampled) > 1 else [value]
        return Estimate(value, cuts[0], cuts[-1])

    parts = None
    if len(draws[0]) == 4:
        parts = {
            "data": estimate(lambda a, b, a_on_b, b_on_a: a_on_b - a),
            "recipe": estimate(lambda a, b, a_on_b, b_on_a: b_on_a - a),
            "interaction": estimate(lambda a, b, a_on_b, b_on_a: b - a_on_b - b_on_a + a),
        }
    return Gap(draws[0][0], draws[0][1], estimate(lambda a, b, *_: b - a), parts)
