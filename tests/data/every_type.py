"""A column of every type that can be stored, each with an awkward value and mostly a null."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import polars as pl

NANOSECONDS = pl.Series([1_600_000_000_123_456_789, None])
EVERY_TYPE = {
    **{str(t): pl.Series([0, None], dtype=t) for t in (pl.Int8, pl.Int16, pl.Int32, pl.Int64)},
    **{
        f"u{n}": pl.Series([2**n - 1, None], dtype=getattr(pl, f"UInt{n}"))
        for n in (8, 16, 32, 64, 128)
    },
    "i128": pl.Series([-(2**127), None], dtype=pl.Int128),
    **{
        str(t): pl.Series([float("nan"), None], dtype=t)
        for t in (pl.Float16, pl.Float32, pl.Float64)
    },
    "ns": NANOSECONDS.cast(pl.Datetime("ns")),
    "ns zoned": NANOSECONDS.cast(pl.Datetime("ns", "Asia/Kolkata")),
    "us": pl.Series([datetime(2020, 1, 1, 0, 0, 0, 1), None]),
    "ms zoned": pl.Series([1, None]).cast(pl.Datetime("ms", "America/New_York")),
    "date": pl.Series([date(1, 1, 1), None]),
    "time": pl.Series([time(23, 59, 59, 999_999), None]),
    "duration": pl.Series([timedelta(days=-3), None]),
    "enum": pl.Series(["low", None], dtype=pl.Enum(["low", "high", "middle"])),
    "categorical": pl.Series(["b", None], dtype=pl.Categorical),
    "decimal": pl.Series([Decimal("1.10"), None], dtype=pl.Decimal(38, 2)),
    "binary": pl.Series([b"\xff", None]),
    "null": pl.Series([None, None]),
    "array": pl.Series([[1.5, 2.5], None], dtype=pl.Array(pl.Float32, 2)),
    "matrix": pl.Series([[[1], [200]], None], dtype=pl.Array(pl.UInt8, (2, 1))),
    "list of null": pl.Series([[None], None], dtype=pl.List(pl.Null)),
    "map": pl.Series([{"a": 1.0}, None], dtype=pl.Map(pl.String, pl.Float64)),
    "struct": pl.Series([{"at": time(1), "none": None, "deep": [{"x": 0.5}]}, None]),
    "extension": pl.Series([1, None], dtype=pl.Int32).ext.to(
        pl.Extension("acme.unit", pl.Int32, "kg")
    ),
    "nan beside null": pl.Series([[float("nan"), None], None]),
    "^odd, name;{}$": pl.Series(["é", ""]),
}
