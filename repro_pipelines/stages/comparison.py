"""Whether two trainings came out the same: files, metrics and predictions."""

import math
from collections.abc import Iterator, Mapping

import polars as pl

from repro_pipelines.data import types
from repro_pipelines.store.records.base import short
from repro_pipelines.store.records.trust import Compared

TOLERANCE = 1e-9
"""Both absolute and relative."""


def files(recorded: Mapping[str, str], replayed: Mapping[str, str]) -> Iterator[Compared]:
    """The files that differ, or one row for all if none does."""
    if recorded == replayed:
        count = f"{len(recorded):,} file(s)"
        yield Compared(what="model files", recorded=count, replayed="the same bytes", same=True)
    for path in sorted({path for path, _ in recorded.items() ^ replayed.items()}):
        then, now = (short(side.get(path, "missing")) for side in (recorded, replayed))
        yield Compared(what=f"model/{path}", recorded=then, replayed=now, same=False)


def metrics(recorded: Mapping[str, float], replayed: Mapping[str, float], label: str = "") -> Iterator[Compared]:
    for name in sorted(recorded.keys() | replayed.keys()):
        then, now = recorded.get(name, math.nan), replayed.get(name, math.nan)
        yield Compared(
            what=name + label,
            recorded=str(recorded.get(name, "missing")),
            replayed=str(replayed.get(name, "missing")),
            same=math.isclose(then, now, rel_tol=TOLERANCE, abs_tol=TOLERANCE),
        )


def predictions(shipped: Mapping[str, pl.Series], retrained: Mapping[str, pl.Series]) -> Iterator[Compared]:
    for fold, then in shipped.items():
        now, differing = retrained[fold], len(then)
        if (len(then), then.dtype) == (len(now), now.dtype):
            plain = types.plain(then.dtype)
            differing -= int(_same(then.cast(plain), now.cast(plain)).sum())
        yield Compared(
            what=f"{fold} predictions",
            recorded=f"{len(then):,} rows",
            replayed=f"{differing:,} differ",
            same=not differing,
        )


def _same(then: pl.Series, now: pl.Series) -> pl.Series:
    """Row by row. Floats are held to the tolerance at any depth; all else must be equal."""
    match then.dtype:
        case pl.Struct(fields=fields) if fields:
            each = [_same(then.struct[field.name], now.struct[field.name]) for field in fields]
            close = pl.select(pl.all_horizontal(each)).to_series()
        case pl.List():
            pairs = pl.DataFrame({"then": then, "now": now}).with_row_index()
            close = (then.list.len() == now.list.len()).fill_null(False)
            items = pairs.filter(close & (then.list.len() > 0)).explode("then", "now")
            close.scatter(items["index"].filter(~_same(items["then"], items["now"])).unique().sort(), False)
        case dtype if dtype.is_float():
            close = then.is_close(now, abs_tol=TOLERANCE, rel_tol=TOLERANCE).fill_null(False)
        case _:
            return then.eq_missing(now)
    return then.eq_missing(now) | (close & then.is_not_null() & now.is_not_null())
