"""Whether two trainings came out the same: files, metrics and predictions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev

import polars as pl

from repro_pipelines.data import types
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Compared

ROUNDING = 1e-9
"""What may always differ, both absolutely and relatively."""
ALPHA = 0.05

Metrics = Mapping[str, float]


def files(recorded: Mapping[str, str], replayed: Mapping[str, str]) -> Iterator[Compared]:
    """The files that differ, or one row for all if none does."""
    if recorded == replayed:
        yield Compared(
            what="model files",
            recorded=f"{len(recorded):,} file(s)",
            replayed="the same bytes",
            same=True,
        )
    for path in sorted({path for path, _ in recorded.items() ^ replayed.items()}):
        then, now = (short(side.get(path, "missing")) for side in (recorded, replayed))
        yield Compared(what=f"model/{path}", recorded=then, replayed=now, same=False)


def bound_of(name: str, bounds: Metrics) -> float:
    """By the closest name: fit:test_auc, then test_auc, then auc."""
    in_fit = name.rpartition(":")[2]
    own = in_fit.partition("_")[2]
    return next(
        (
            bounds[known]
            for known in (name, in_fit, own, own.removesuffix("_std"))
            if known in bounds
        ),
        0,
    )


def metrics(
    recorded: Metrics, replayed: Metrics, tolerances: Metrics, label: str = ""
) -> Iterator[Compared]:
    """Over every metric that either side has."""
    for name in sorted(recorded.keys() | replayed.keys()):
        then, now = recorded.get(name, math.nan), replayed.get(name, math.nan)
        yield Compared(
            what=name + label,
            recorded=str(recorded.get(name, "missing")),
            replayed=str(replayed.get(name, "missing")),
            same=math.isclose(
                then, now, rel_tol=ROUNDING, abs_tol=max(ROUNDING, bound_of(name, tolerances))
            ),
        )


def samples(
    recorded: Sequence[Metrics], replayed: Sequence[Metrics], shipped: Metrics, margins: Metrics
) -> Iterator[Compared]:
    """For each metric: the two sides' means are equivalent, and the shipped model is no outlier among the replays."""
    for name in sorted({name for sample in (*recorded, *replayed, shipped) for name in sample}):
        then, now = (
            [sample.get(name, math.nan) for sample in side] for side in (recorded, replayed)
        )
        if len(then) != len(now) or any(
            map(math.isnan, [*then, *now, shipped.get(name, math.nan)])
        ):
            yield Compared(
                what=name, recorded="in some trainings", replayed="missing in others", same=False
            )
            continue
        margin = max(bound_of(name, margins), ROUNDING)
        p = equivalence_p_value(then, now, margin)
        replayed_text = f"{fmean(now):.6g}, p = {p:.2g} for margin {margin:g}"
        yield Compared(
            what=f"mean {name}",
            recorded=f"{fmean(then):.6g}",
            replayed=replayed_text,
            same=p < ALPHA,
        )
        reach = margin + 4 * stdev(now)
        typical = abs(shipped[name] - fmean(now)) <= reach
        yield Compared(
            what=name,
            recorded=f"{shipped[name]:.6g}",
            replayed=f"{fmean(now):.6g} ± {reach:.2g}",
            same=typical,
        )


def equivalence_p_value(then: Sequence[float], now: Sequence[float], margin: float) -> float:
    """Two one-sided t-tests, paired by seed, against a mean difference of the margin or more."""
    from scipy import stats  # It takes half a second to import.

    differences = [new - old for old, new in zip(then, now, strict=True)]
    if stdev(differences) <= margin * 1e-6:
        return float(abs(fmean(differences)) >= margin)
    above, below = (
        stats.ttest_1samp(differences, m, alternative=side)
        for m, side in ((-margin, "greater"), (margin, "less"))
    )
    return float(max(above.pvalue, below.pvalue))


def predictions(
    shipped: Mapping[str, pl.Series],
    retrained: Mapping[str, pl.Series],
    tolerance: float = 0,
    share: float = 0,
) -> Iterator[Compared]:
    """`share` of each fold's rows may be further apart than the tolerance."""
    for fold, then in shipped.items():
        distance = distances(then, retrained[fold])
        differing, largest = int((distance > tolerance).sum()), largest_finite(distance)
        yield Compared(
            what=f"{fold} predictions",
            recorded=f"{len(then):,} rows",
            replayed=f"{differing:,} differ"
            + (f", by up to {largest:.2g}" if differing and largest else ""),
            same=differing <= share * len(then),
        )


def largest_finite(distances: pl.Series) -> float:
    return float(distances.filter(distances.is_finite()).to_numpy().max(initial=0))


def distances(then: pl.Series, now: pl.Series) -> pl.Series:
    """For each row: the largest gap between its floats beyond rounding, or infinity if anything else differs."""
    if (len(then), then.dtype) != (len(now), now.dtype):
        return pl.repeat(math.inf, len(then), eager=True)
    then, now = (side.cast(types.plain(side.dtype)) for side in (then, now))
    match then.dtype:
        case pl.Struct(fields=fields) if fields:
            gap = pl.max_horizontal(
                distances(then.struct[field.name], now.struct[field.name]) for field in fields
            )
        case pl.List():
            pairs = pl.DataFrame({"then": then, "now": now}).with_row_index()
            items = pairs.filter(
                (then.list.len() == now.list.len()) & (then.list.len() > 0)
            ).explode("then", "now")
            worst = (
                items.with_columns(gap=distances(items["then"], items["now"]))
                .group_by("index")
                .agg(pl.max("gap"))
            )
            gap = pl.lit(pairs.join(worst, on="index", how="left", maintain_order="left")["gap"])
        case dtype if dtype.is_float():
            rounding = then.is_close(now, abs_tol=ROUNDING, rel_tol=ROUNDING)
            gap = (
                pl.when(rounding)
                .then(0.0)
                .otherwise((then.cast(pl.Float64) - now.cast(pl.Float64)).abs())
            )
        case _:
            gap = pl.lit(math.inf)
    gap = (
        pl.when(then.is_not_null() & now.is_not_null()).then(gap).fill_nan(None).fill_null(math.inf)
    )
    return pl.select(pl.when(then.eq_missing(now)).then(0.0).otherwise(gap)).to_series()
