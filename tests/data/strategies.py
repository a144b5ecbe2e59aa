"""Hypothesis strategies for columns of nested types."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
from hypothesis import strategies as st

MICROSECONDS = st.integers(-(10**15), 10**15).map(lambda count: timedelta(microseconds=count))

LEAVES = {
    pl.Boolean: st.booleans(),
    pl.Int8: st.integers(-128, 127),
    pl.UInt8: st.integers(0, 255),
    pl.Int64: st.integers(-(2**63), 2**63 - 1),
    pl.UInt64: st.integers(0, 2**64 - 1),
    pl.Float32: st.floats(width=32),
    pl.Float64: st.floats(),
    pl.String: st.text("ab\0é", max_size=3),
    pl.Binary: st.binary(max_size=2),
    pl.Date: st.dates(max_value=date(9000, 1, 1)),
    pl.Time: st.times(),
    pl.Duration("us"): MICROSECONDS,
    pl.Datetime("us"): MICROSECONDS.map(lambda span: datetime(2000, 1, 1) + span),
    pl.Decimal(12, 3): st.integers(-(10**9), 10**9).map(lambda count: Decimal(count).scaleb(-3)),
    pl.Enum(["z", "a", "m"]): st.sampled_from("zam"),
    pl.Categorical: st.sampled_from("qrs"),
}
"""Values of the types that Python holds exactly."""

WITH_NANOSECONDS = LEAVES | {pl.Datetime("ns", "Asia/Kolkata"): st.integers(0, 2**60)}


@st.composite
def columns(draw, size, leaves, depth=2):
    """Draw a column of lists, arrays and structs up to `depth` deep, with nulls at every level."""
    kind = draw(st.sampled_from(["leaf", "list", "array", "struct"])) if depth else "leaf"
    if kind == "leaf":
        dtype = draw(st.sampled_from(list(leaves)))
        column = pl.Series(draw(_exactly(size, leaves[dtype])), dtype=dtype)
    elif kind == "struct":
        fields = {name: draw(columns(size, leaves, depth - 1)) for name in "ba"}
        column = pl.DataFrame(fields).to_struct()
    else:
        pairs = _in_pairs(draw(columns(size * 2, leaves, depth - 1)))
        if kind == "array":
            column = pairs.list.to_array(2)
        else:
            lengths = draw(_exactly(size, st.integers(0, 2)))
            column = pairs.list.head(pl.lit(pl.Series(lengths)))
    null_rows = draw(st.sets(st.integers(0, size - 1), max_size=2))
    positions = [None if row in null_rows else row for row in range(size)]
    return column.gather(pl.Series(positions, dtype=pl.UInt32))


@st.composite
def frames(draw, leaves):
    """Draw a small table with the key `id`, and up to three more columns."""
    size = draw(st.integers(2, 5))
    values = draw(st.lists(columns(size, leaves), min_size=1, max_size=3))
    return pl.DataFrame({"id": range(size)} | dict(zip("zAm", values, strict=False)))


def _exactly(size, elements):
    return st.lists(elements, min_size=size, max_size=size)


def _in_pairs(items):
    numbered = pl.DataFrame({"item": items}).with_columns(pair=pl.int_range(pl.len()) // 2)
    return numbered.group_by("pair", maintain_order=True).agg("item")["item"]
