"""How the metrics of a training's fits are named.

Only those of the shipped weights have plain names, so that no other figure can pass for one.
"""

from collections.abc import Mapping
from statistics import fmean, stdev

_CROSS_VALIDATION = "cv"
_FITS_BY_AMOUNT_OF_DATA = (_CROSS_VALIDATION, "fit", "refit_trainval")

Metrics = Mapping[str, float]


def named_metrics(by_fit: Mapping[str, Metrics]) -> dict[str, float]:
    """Merge the metrics of every fit, and sum up the k folds.

    The last fit is the shipped one, unless it is one of k folds, as in a trial.
    """
    other_fits = list(by_fit.items())
    shipped: Metrics = {}
    if not other_fits[-1][0].startswith("fold"):
        _, shipped = other_fits.pop()
    named: dict[str, float] = {}
    for fit, metrics in other_fits:
        named |= {f"{fit}:{name}": value for name, value in metrics.items()}

    folds = [metrics for fit, metrics in other_fits if fit.startswith("fold")]
    if folds:
        for name in set.intersection(*map(set, folds)):
            values = [metrics[name] for metrics in folds]
            named[f"{_CROSS_VALIDATION}:{name}"] = fmean(values)
            named[f"{_CROSS_VALIDATION}:{name}_std"] = stdev(values)
    return dict(sorted({**named, **shipped}.items()))


def _is_of_another_fit(name: str) -> bool:
    fit, colon, _ = name.partition(":")
    return bool(colon) and (fit in _FITS_BY_AMOUNT_OF_DATA or fit.removeprefix("fold").isdigit())


def shipped_metrics(metrics: Metrics) -> dict[str, float]:
    """Return the metrics of the shipped weights."""
    return {name: value for name, value in metrics.items() if not _is_of_another_fit(name)}


def other_fits_metrics(metrics: Metrics) -> dict[str, float]:
    """Return the metrics of the fits that were not shipped."""
    return {name: value for name, value in metrics.items() if _is_of_another_fit(name)}


def held_out_metrics(metrics: Metrics) -> dict[str, float]:
    """Return the metrics as a gate reads them.

    Each plain name stands for the fit with the most data that still held that fold out.
    """
    held_out = {}
    for fit in _FITS_BY_AMOUNT_OF_DATA:
        for name, value in metrics.items():
            if name.startswith(f"{fit}:"):
                held_out[name.removeprefix(f"{fit}:")] = value
    return held_out | dict(metrics)
