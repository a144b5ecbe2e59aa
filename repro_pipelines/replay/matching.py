"""Comparing the files, metrics and predictions of two trainings, as rows of a verdict's table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev

import polars as pl

from repro_pipelines.data import types
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Compared
from repro_pipelines.store.records.metrics import Metrics

ROUNDING = 1e-9
"""What may always differ, both absolutely and relatively."""
ALPHA = 0.05
"""The significance level at which two means count as equivalent."""

_OUTLIER_DEVIATIONS = 4
_NEGLIGIBLE_SHARE_OF_MARGIN = 1e-6


def compare_files(recorded: Mapping[str, str], replayed: Mapping[str, str]) -> Iterator[Compared]:
    """Yield a row for each file that differs, or one row for all if none does."""
    if recorded == replayed:
        yield Compared(
            what="model files",
            recorded=f"{len(recorded):,} file(s)",
            replayed="the same bytes",
            same=True,
        )
    differing_paths = {path for path, _ in recorded.items() ^ replayed.items()}
    for path in sorted(differing_paths):
        yield Compared(
            what=f"model/{path}",
            recorded=short(recorded.get(path, "missing")),
            replayed=short(replayed.get(path, "missing")),
            same=False,
        )


def name_in_evaluate(metric: str) -> str:
    """Return the name that `evaluate` gave a metric: auc for fit:test_auc."""
    return _without_fit(metric).partition("_")[2]


def _without_fit(metric: str) -> str:
    return metric.rpartition(":")[2]


def bound_of(metric: str, bounds: Metrics) -> float:
    """Return a metric's bound by its closest name: fit:test_auc, then test_auc, then auc.

    A standard deviation over folds falls back on its metric's bound. With no bound, it is 0.
    """
    plain_name = name_in_evaluate(metric)
    for name in (metric, _without_fit(metric), plain_name, plain_name.removesuffix("_std")):
        if name in bounds:
            return bounds[name]
    return 0


def compare_metrics(
    recorded: Metrics, replayed: Metrics, tolerances: Metrics, suffix: str = ""
) -> Iterator[Compared]:
    """Yield a row for each metric that either side has. One that a side lacks differs."""
    for name in sorted(recorded.keys() | replayed.keys()):
        is_close = math.isclose(
            recorded.get(name, math.nan),
            replayed.get(name, math.nan),
            rel_tol=ROUNDING,
            abs_tol=max(ROUNDING, bound_of(name, tolerances)),
        )
        yield Compared(
            what=name + suffix,
            recorded=str(recorded.get(name, "missing")),
            replayed=str(replayed.get(name, "missing")),
            same=is_close,
        )


def compare_samples(
    recorded: Sequence[Metrics], replayed: Sequence[Metrics], shipped: Metrics, margins: Metrics
) -> Iterator[Compared]:
    """Yield two rows for each metric of two sides that trained once for each seed.

    The sides' means must be equivalent, and the shipped model no outlier among the replays.
    """
    names = {name for metrics in (*recorded, *replayed, shipped) for name in metrics}
    for name in sorted(names):
        recorded_values = [metrics.get(name, math.nan) for metrics in recorded]
        replayed_values = [metrics.get(name, math.nan) for metrics in replayed]
        shipped_value = shipped.get(name, math.nan)
        is_missing = any(map(math.isnan, [*recorded_values, *replayed_values, shipped_value]))
        if is_missing or len(recorded) != len(replayed):
            yield Compared(
                what=name, recorded="in some trainings", replayed="missing in others", same=False
            )
            continue
        margin = max(bound_of(name, margins), ROUNDING)
        yield _compare_means(name, recorded_values, replayed_values, margin)
        yield _compare_with_spread(name, shipped_value, replayed_values, margin)


def _compare_means(
    name: str, recorded: Sequence[float], replayed: Sequence[float], margin: float
) -> Compared:
    p_value = equivalence_p_value(recorded, replayed, margin)
    return Compared(
        what=f"mean {name}",
        recorded=f"{fmean(recorded):.6g}",
        replayed=f"{fmean(replayed):.6g}, p = {p_value:.2g} for margin {margin:g}",
        same=p_value < ALPHA,
    )


def _compare_with_spread(
    name: str, shipped: float, replayed: Sequence[float], margin: float
) -> Compared:
    mean = fmean(replayed)
    allowed_distance = margin + _OUTLIER_DEVIATIONS * stdev(replayed)
    return Compared(
        what=name,
        recorded=f"{shipped:.6g}",
        replayed=f"{mean:.6g} ± {allowed_distance:.2g}",
        same=abs(shipped - mean) <= allowed_distance,
    )


def equivalence_p_value(
    recorded: Sequence[float], replayed: Sequence[float], margin: float
) -> float:
    """Return the p-value against a mean difference of the margin or more.

    It comes from two one-sided t-tests, paired by seed.
    """
    from scipy import stats  # It takes half a second to import.

    differences = [new - old for old, new in zip(recorded, replayed, strict=True)]
    # A t-test needs some spread. With none, the mean difference is certain.
    if stdev(differences) <= margin * _NEGLIGIBLE_SHARE_OF_MARGIN:
        return 1.0 if abs(fmean(differences)) >= margin else 0.0
    above_lower_margin = stats.ttest_1samp(differences, -margin, alternative="greater")
    below_upper_margin = stats.ttest_1samp(differences, margin, alternative="less")
    return float(max(above_lower_margin.pvalue, below_upper_margin.pvalue))


def compare_predictions(
    shipped: Mapping[str, pl.Series],
    retrained: Mapping[str, pl.Series],
    tolerance: float = 0,
    differing_share: float = 0,
) -> Iterator[Compared]:
    """Yield a row for each fold. A share of its rows may be further apart than the tolerance."""
    for fold, predictions in shipped.items():
        row_distances = distances(predictions, retrained[fold])
        differing = int((row_distances > tolerance).sum())
        largest = largest_finite(row_distances)
        summary = f"{differing:,} differ"
        if differing and largest:
            summary += f", by up to {largest:.2g}"
        yield Compared(
            what=f"{fold} predictions",
            recorded=f"{len(predictions):,} rows",
            replayed=summary,
            same=differing <= differing_share * len(predictions),
        )


def largest_finite(row_distances: pl.Series) -> float:
    """Return the largest distance that is finite, or 0 if none is."""
    return float(row_distances.filter(row_distances.is_finite()).to_numpy().max(initial=0))


def distances(old: pl.Series, new: pl.Series) -> pl.Series:
    """Return how far apart each row's two predictions are.

    That is the largest gap between their floats beyond rounding, or infinity if anything else
    differs.
    """
    if len(old) != len(new) or old.dtype != new.dtype:
        return pl.repeat(math.inf, len(old), eager=True)
    old = old.cast(types.as_lists_and_structs(old.dtype))
    new = new.cast(types.as_lists_and_structs(new.dtype))
    both_present = old.is_not_null() & new.is_not_null()
    gap = pl.when(both_present).then(_gap(old, new)).fill_nan(None).fill_null(math.inf)
    return pl.select(pl.when(old.eq_missing(new)).then(0.0).otherwise(gap)).to_series()


def _gap(old: pl.Series, new: pl.Series) -> pl.Expr:
    """Return the distance of each row that is unequal. It is null or NaN where there is none."""
    match old.dtype:
        case pl.Struct(fields=fields) if fields:
            return pl.max_horizontal(
                distances(old.struct[field.name], new.struct[field.name]) for field in fields
            )
        case pl.List():
            return pl.lit(_largest_gap_between_items(old, new))
        case dtype if dtype.is_float():
            is_rounding = old.is_close(new, abs_tol=ROUNDING, rel_tol=ROUNDING)
            difference = old.cast(pl.Float64) - new.cast(pl.Float64)
            return pl.when(is_rounding).then(0.0).otherwise(difference.abs())
    return pl.lit(math.inf)


def _largest_gap_between_items(old: pl.Series, new: pl.Series) -> pl.Series:
    """Return each row's largest distance, or null where its lists are empty or of two lengths."""
    rows = pl.DataFrame({"old": old, "new": new}).with_row_index()
    have_paired_items = (old.list.len() == new.list.len()) & (old.list.len() > 0)
    items = rows.filter(have_paired_items).explode("old", "new")
    items = items.with_columns(gap=distances(items["old"], items["new"]))
    largest = items.group_by("index").agg(pl.max("gap"))
    return rows.join(largest, on="index", how="left", maintain_order="left")["gap"]
