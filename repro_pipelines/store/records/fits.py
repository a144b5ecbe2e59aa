"""The fits that make up a training, and how their metrics are named."""

from collections.abc import Mapping
from statistics import fmean, stdev

from repro_pipelines.store.records.model import Fit

_CROSS_VALIDATION = "cv"


def seen_folds(fit: Fit) -> list[str]:
    """`fit` may tune on val, so val is held out only where nothing else is."""
    return [*fit.train, *([fit.val] if fit.val and "test" in fit.scored else [])]


def named_metrics(by_fit: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Only the shipped fit's keep plain names, so no other figure can pass for one of the shipped weights."""
    *earlier, (_, shipped) = by_fit.items()
    named = {f"{fit}:{name}": value for fit, metrics in earlier for name, value in metrics.items()}
    folds = [metrics for fit, metrics in earlier if fit.startswith("fold")]
    for name in set.intersection(*map(set, folds)) if folds else ():
        values = [metrics[name] for metrics in folds]
        named |= {
            f"{_CROSS_VALIDATION}:{name}": fmean(values),
            f"{_CROSS_VALIDATION}:{name}_std": stdev(values),
        }
    return dict(sorted({**named, **shipped}.items()))


def _is_of_another_fit(name: str) -> bool:
    fit, colon, _ = name.partition(":")
    return bool(colon) and (
        fit in ("fit", "refit_trainval", _CROSS_VALIDATION) or fit.removeprefix("fold").isdigit()
    )


def of_shipped(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if not _is_of_another_fit(name)}


def of_others(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if _is_of_another_fit(name)}


def held_out(metrics: Mapping[str, float]) -> dict[str, float]:
    """For the gate: each plain name stands for the fit with the most data that still held that fold out."""
    found: dict[str, float] = {}
    for fit in (_CROSS_VALIDATION, "fit", "refit_trainval"):
        found |= {
            name.partition(":")[2]: value
            for name, value in metrics.items()
            if name.startswith(f"{fit}:")
        }
    return found | dict(metrics)
