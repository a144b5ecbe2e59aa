"""Two models side by side: what differs, and how they score on the same unseen rows."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import quantiles

from repro_pipelines.data import keys as ids
from repro_pipelines.data import rows as stored_rows
from repro_pipelines.errors import DataError, TrainerError, listed
from repro_pipelines.execution import hardware
from repro_pipelines.execution.runner import Runner
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.stages.challenge import unseen_rows
from repro_pipelines.stages.scoring import scorer
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import short
from repro_pipelines.store.records.model import Provenance, Tree

log = logging.getLogger(__name__)

RESAMPLES = 200

Metrics = dict[str, float]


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


def differences(store: Store, a: Provenance, b: Provenance) -> dict[str, str]:
    """By factor. Rows that differ only because the query does are the query's doing."""
    files = [{file.path: file.sha256 for file in Tree.load(store, side.spec.code).files} for side in (a, b)]
    # An edit to the declaration shows as whatever it declares.
    code = sorted({path for path, _ in files[0].items() ^ files[1].items()} - {a.declaration, b.declaration})
    settings = [
        {**s.params, "(seed)": s.seed, "(shipped fit)": s.fits[-1].name, "(target)": s.target} for s in (a.spec, b.spec)
    ]
    moved = [
        f"{n} {settings[0].get(n)!r} -> {settings[1].get(n)!r}"
        for n in settings[0] | settings[1]
        if settings[0].get(n) != settings[1].get(n)
    ]
    states = [{seen.name: seen for seen in side.snapshot.sources} for side in (a, b)]
    sources = [
        f"{name} {short(old.version)} -> {short(new.version)}"
        for name, old in states[0].items()
        if (new := states[1].get(name)) and old.content != new.content
    ]
    same_query, other_rows = a.snapshot.query.text == b.snapshot.query.text, a.snapshot.identity != b.snapshot.identity
    machine = hardware.differences(a.runtime, b.runtime, gpu=a.spec.gpu or b.spec.gpu)
    machine += [name for name in ("threads", "workers", "gpu") if getattr(a.spec, name) != getattr(b.spec, name)]
    found = {
        "code": listed(code or ["another command"]) if code or a.spec.command[:4] != b.spec.command[:4] else "",
        "query": "" if same_query else "its text differs",
        "parameters": listed(moved) if moved else "",
        "data": listed(sources or ["other rows from the same sources"])
        if other_rows and (sources or same_query)
        else "",
        "split": f"{a.folds.split} -> {b.folds.split}" if a.folds.split != b.folds.split else "",
        "inputs": "their files differ" if a.spec.inputs != b.spec.inputs else "",
        "parent": "they start from other weights" if a.spec.parent != b.spec.parent else "",
        "environment": listed(machine) if machine else "",
    }
    return {factor: detail for factor, detail in found.items() if detail}


def compare(
    store: Store, keys: Keys, runner: Runner, a: Bundle, b: Bundle, crossings: tuple[Bundle, Bundle] | None = None
) -> ModelComparison:
    """`crossings` are A's recipe on B's data, and B's recipe on A's."""
    factors = differences(store, a.provenance, b.provenance)
    if len(factors) > 1:
        statement = (
            f"This comparison is confounded: {listed(factors)} all differ, so the gap cannot be put down to any one."
        )
    else:
        statement = f"They differ only in {listed(factors)}." if factors else "They were made from the same inputs."
    told = {"a": a.id, "b": b.id, "differences": factors, "confounded": len(factors) > 1, "statement": statement}
    told["same_weights"] = a.provenance.weights == b.provenance.weights
    try:
        rows, scores = _scores(store, keys, runner, a, b, crossings)
    except (DataError, TrainerError) as error:
        return ModelComparison(**told, rows=0, metrics={}, not_scored=str(error))  # type: ignore[arg-type]
    gaps = {name: _gap(name, *scores) for name in scores[0][0] if all(name in score[0] for score in scores)}
    return ModelComparison(**told, rows=rows, metrics=gaps)  # type: ignore[arg-type]


def _scores(
    store: Store, keys: Keys, runner: Runner, a: Bundle, b: Bundle, crossings: tuple[Bundle, Bundle] | None
) -> tuple[int, list[list[Metrics]]]:
    """For A, B and any crossings: B's `evaluate` on B's unseen rows, then on each resample of them."""
    rows, key = unseen_rows(store, keys, b, [a, *(crossings or ())]), b.provenance.snapshot.key
    for_a = rows
    if a.provenance.snapshot.query.text != b.provenance.snapshot.query.text:
        # A's recipe needs the features of A's query, for the same ids.
        for_a = stored_rows.of_snapshot(store, (crossings[0] if crossings else a).provenance.snapshot)
        for_a, rows = ids.among(for_a, rows, key), ids.among(rows, for_a, key)
        if rows.is_empty():
            raise DataError("The two queries have no held-out id in common.")
    plan = [(a, for_a), (b, rows), *(zip(crossings, (for_a, rows), strict=True) if crossings else ())]
    log.info("Scoring %s models on %s rows that none of them trained on.", len(plan), f"{rows.height:,}")
    known: dict[str, list[Metrics]] = {}
    with scorer(store, runner, b) as judge:
        for model, features in plan:
            if model.id not in known:
                with scorer(store, runner, model) as score:
                    predictions = score.predict(features)
                known[model.id] = judge.resampled(rows, predictions, RESAMPLES, b.provenance.folds.split.get("group"))
    return rows.height, [known[model.id] for model, _ in plan]


def _gap(name: str, *scores: Sequence[Mapping[str, float]]) -> Gap:
    # A resample with one class, say, has no AUC. It is left out for every model.
    draws = [[metrics[name] for metrics in draw] for draw in zip(*scores, strict=True) if all(name in m for m in draw)]

    def estimate(of: Callable[..., float]) -> Estimate:
        value, *resampled = (of(*draw) for draw in draws)
        cuts = quantiles(resampled, n=40, method="inclusive") if len(resampled) > 1 else [value]
        return Estimate(value, cuts[0], cuts[-1])

    parts = None
    if len(scores) == 4:
        parts = {
            "data": estimate(lambda a, b, a_on_b, b_on_a: a_on_b - a),
            "recipe": estimate(lambda a, b, a_on_b, b_on_a: b_on_a - a),
            "interaction": estimate(lambda a, b, a_on_b, b_on_a: b - a_on_b - b_on_a + a),
        }
    return Gap(draws[0][0], draws[0][1], estimate(lambda a, b, *_: b - a), parts)
