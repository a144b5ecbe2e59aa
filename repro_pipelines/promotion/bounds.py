"""Holding a model's metrics against the bounds and margins of a Gate."""

from collections.abc import Mapping

from repro_pipelines.errors import listed
from repro_pipelines.pipeline import Gate
from repro_pipelines.store.records.decisions import Comparison


def missed_bounds(gate: Gate, metrics: Mapping[str, float]) -> list[str]:
    """Say which of `at_least` and `at_most` the metrics miss. An absent metric misses its bound."""
    missed = []
    for name, bound in gate.at_least.items():
        if name not in metrics:
            missed.append(_absent(name, metrics))
        elif metrics[name] < bound:
            missed.append(f"{name} is {metrics[name]:.10g}, and must be at least {bound:.10g}")
    for name, bound in gate.at_most.items():
        if name not in metrics:
            missed.append(_absent(name, metrics))
        elif metrics[name] > bound:
            missed.append(f"{name} is {metrics[name]:.10g}, and must be at most {bound:.10g}")
    return missed


def _absent(name: str, metrics: Mapping[str, float]) -> str:
    return f"metric {name} is missing (the model has {listed(metrics)})"


def missed_margins(gate: Gate, comparison: Comparison) -> list[str]:
    """Say which of `max_drop` and `max_rise` a model misses beside production.

    A metric that either of the two lacks misses its margin.
    """
    production = comparison.production_metrics
    bounds = Gate(
        at_least={name: production.get(name, 0) - drop for name, drop in gate.max_drop.items()},
        at_most={name: production.get(name, 0) + rise for name, rise in gate.max_rise.items()},
    )
    shared = {name: value for name, value in comparison.metrics.items() if name in production}
    return [
        f"beside production on {comparison.rows:,} unseen rows, {missed}"
        for missed in missed_bounds(bounds, shared)
    ]
