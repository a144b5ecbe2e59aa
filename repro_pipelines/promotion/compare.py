"""Two models side by side: what differs, and how they score on the same unseen rows."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import quantiles

from repro_pipelines.errors import DataError, TrainerError, listed
from repro_pipelines.execution.outputs import Metrics
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.execution.scoring import open_scorer
from repro_pipelines.promotion.challenge import unseen_rows
from repro_pipelines.promotion.factors import differences
from repro_pipelines.promotion.features import PairedRows, paired_rows, require_same_labels
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short_repr
from repro_pipelines.store.objects import Store
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)

RESAMPLES = 200
_QUANTILES = 40
"""The first and last cuts of so many are at 2.5% and 97.5%."""

Draw = Sequence[Metrics]
"""The metrics on one set of rows: of A, of B, and then of the two crossed models, if any."""


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% percentile interval, from a paired bootstrap.

    Attributes:
        value: The figure on the rows themselves.
        low: The interval's lower end.
        high: The interval's upper end.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:+.4f} [{self.low:+.4f}, {self.high:+.4f}]"

    def __repr__(self) -> str:
        return short_repr(self, "value", "low", "high")


@dataclass(frozen=True)
class Gap:
    """How two models differ in one metric.

    Attributes:
        a: The metric of model A.
        b: The metric of model B.
        gap: B's less A's.
        parts: The gap as "data", "recipe" and their "interaction", which add up to it. None unless
            the gap was attributed.
    """

    a: float
    b: float
    gap: Estimate
    parts: dict[str, Estimate] | None

    def __repr__(self) -> str:
        return short_repr(self, "a", "b", "gap")


@dataclass(frozen=True)
class ModelComparison:
    """How two models differ, and how they score on rows that neither trained on.

    Attributes:
        a: The id of model A.
        b: The id of model B.
        differences: What differs in how they were made, by factor, such as "code" or "data".
        same_weights: Whether their trainers wrote the same files.
        confounded: Whether several factors differ, so that no one of them explains a gap.
        statement: A sentence that says which factors differ.
        rows: How many rows they were scored on.
        metrics: The gap in each metric that both have, by B's `evaluate`.
        not_scored: Why they could not be scored, if they could not.
    """

    a: str
    b: str
    differences: dict[str, str]
    same_weights: bool
    confounded: bool
    statement: str
    rows: int
    metrics: dict[str, Gap]
    not_scored: str | None = None

    def __repr__(self) -> str:
        return short_repr(self, "a", "b", "statement", "rows")


def compare(
    ledger: Ledger,
    runner: Runner,
    a: Bundle,
    b: Bundle,
    crossings: tuple[Bundle, Bundle] | None = None,
) -> ModelComparison:
    """Say how two models differ, and score both on B's rows that neither trained on.

    With `crossings`, the models of A's recipe on B's data and of B's recipe on A's, each gap is
    split into its parts.
    """
    factors = differences(ledger.store, a.provenance, b.provenance)
    unscored = ModelComparison(
        a=a.id,
        b=b.id,
        differences=factors,
        same_weights=a.weights == b.weights,
        confounded=len(factors) > 1,
        statement=_statement(factors),
        rows=0,
        metrics={},
    )
    try:
        rows = _scoring_rows(ledger, a, b, crossings)
        draws = _score(ledger.store, runner, a, b, crossings, rows)
    except (DataError, TrainerError) as error:
        return replace(unscored, not_scored=str(error))
    scored = replace(unscored, rows=rows.for_b.height, metrics=gaps(draws))
    try:
        require_same_labels(rows, a.provenance.spec.target, b.provenance.spec.target)
    except DataError as error:
        statement = f"{scored.statement} {error} Both are scored on the labels of the second."
        return replace(scored, statement=statement)
    return scored


def _statement(factors: Collection[str]) -> str:
    if not factors:
        return "They were made from the same inputs."
    if len(factors) == 1:
        return f"They differ only in {listed(factors)}."
    return (
        f"This comparison is confounded: {listed(factors)} all differ, "
        "so no one of them explains the gap."
    )


def _scoring_rows(
    ledger: Ledger, a: Bundle, b: Bundle, crossings: tuple[Bundle, Bundle] | None
) -> PairedRows:
    """Return B's held-out rows that none of the models trained on."""
    for_b = unseen_rows(ledger, b, [a, *(crossings or ())])
    with_query_of_a = crossings[0] if crossings else a
    return paired_rows(
        ledger.store, with_query_of_a.provenance.snapshot, b.provenance.snapshot, for_b
    )


def _score(
    store: Store,
    runner: Runner,
    a: Bundle,
    b: Bundle,
    crossings: tuple[Bundle, Bundle] | None,
    rows: PairedRows,
) -> Sequence[Draw]:
    """Judge every model with B's `evaluate`: on the rows, and then on each resample of them."""
    inputs = [(a, rows.for_a), (b, rows.for_b)]
    if crossings:
        a_on_b, b_on_a = crossings
        inputs += [(a_on_b, rows.for_a), (b_on_a, rows.for_b)]
    log.info(
        "Scoring %s models on %s rows that none of them trained on.",
        len(inputs),
        f"{rows.for_b.height:,}",
    )

    # A crossed model may be A or B itself, and then predicts only once.
    distinct_inputs = {model.id: (model, features) for model, features in inputs}
    predictions_by_model = {}
    for model, features in distinct_inputs.values():
        with open_scorer(store, runner, model.provenance, model.weight_files) as scorer:
            predictions_by_model[model.id] = scorer.predict(features)

    predictions = [predictions_by_model[model.id] for model, _ in inputs]
    group = b.provenance.folds.split.get("group")
    with open_scorer(store, runner, b.provenance, b.weight_files) as scorer:
        return scorer.evaluate(rows.for_b, predictions, resamples=RESAMPLES, group=group)


def gaps(draws: Sequence[Draw]) -> dict[str, Gap]:
    """Return the gap in each metric that every model has.

    The first draw is on the rows themselves, and the others are on resamples. A resample on which
    one model lacks a metric is left out for every model.
    """
    on_the_rows = draws[0]
    gap_by_metric = {}
    for name in on_the_rows[0]:
        if _all_have(on_the_rows, name):
            complete = [draw for draw in draws if _all_have(draw, name)]
            gap_by_metric[name] = _gap([[metrics[name] for metrics in draw] for draw in complete])
    return gap_by_metric


def _all_have(draw: Draw, name: str) -> bool:
    return all(name in metrics for metrics in draw)


def _gap(draws: Sequence[Sequence[float]]) -> Gap:
    """Return the gap in one metric, given its value for each model in each draw."""
    of_a, of_b, *of_crossed_models = draws[0]
    parts = None
    if of_crossed_models:
        parts = {
            "data": _estimate([a_on_b - a for a, _, a_on_b, _ in draws]),
            "recipe": _estimate([b_on_a - a for a, _, _, b_on_a in draws]),
            "interaction": _estimate([b - a_on_b - b_on_a + a for a, b, a_on_b, b_on_a in draws]),
        }
    return Gap(of_a, of_b, _estimate([b - a for a, b, *_ in draws]), parts)


def _estimate(values: Sequence[float]) -> Estimate:
    """Return the first value, with the interval of the others, which are its resamples."""
    value, *resampled = values
    if len(resampled) <= 1:
        return Estimate(value, value, value)
    cuts = quantiles(resampled, n=_QUANTILES, method="inclusive")
    return Estimate(value, cuts[0], cuts[-1])
