"""Converting ids and groups to another type, only where they stay the same values."""

import polars as pl

from repro_pipelines.data import types


def is_possible(dtype: types.DataType, target: types.DataType) -> bool:
    """Tell whether a value of one type can be the same as a value of another.

    The number 7 can be 7.0, and a date can be its midnight. Text is never a number, since "7",
    "07" and "7.0" would have equal claims.
    """
    if dtype.is_numeric() and target.is_numeric():
        return True
    if dtype in (pl.Date, pl.Datetime) and target in (pl.Date, pl.Datetime):
        # A time without a zone could be either a local time or UTC, unless the two are the same.
        zones = {getattr(side, "time_zone", None) for side in (dtype, target)}
        return None not in zones or zones <= {None, "UTC"}
    nested = types.as_lists_and_structs(dtype, _without_width)
    return bool(nested == types.as_lists_and_structs(target, _without_width))


def _without_width(leaf: types.DataType) -> types.DataType:
    """Return one type for all that differ from this one only in width, scale, unit or encoding."""
    if leaf.is_integer():
        return pl.Int128()
    if leaf.is_float():
        return pl.Float64()
    if leaf.is_decimal():
        return pl.Decimal(38, 0)
    if leaf in (pl.Enum, pl.Categorical):
        return pl.String()
    if leaf == pl.Datetime:
        return pl.Datetime("us", "UTC" if leaf.time_zone else None)
    if leaf == pl.Duration:
        return pl.Duration("us")
    return leaf


def exactly(column: pl.Series, target: types.DataType) -> pl.Series:
    """Return a column in another type, with a null for each value that would not stay the same.

    The conversion must be one that `is_possible`.
    """
    if column.dtype == target:
        return column
    try:
        converted = _cast(column, target)
    except pl.exceptions.ComputeError:  # Even a lenient cast refuses a list of the wrong length.
        return pl.Series(column.name, dtype=target).extend_constant(None, len(column))
    is_same = _cast(converted, column.dtype).eq_missing(column)
    if column.dtype.is_float() and target.is_float():
        # As a Float64, the Float32 0.1 could be either 0.1 or 0.10000000149.
        is_same &= column.cast(pl.String).cast(target, strict=False).eq_missing(converted)
    return pl.select(pl.when(is_same).then(converted)).to_series()


def _cast(column: pl.Series, target: types.DataType) -> pl.Series:
    """Cast a column. Between floats and decimals, 0.1 is 0.1 and not its binary expansion."""
    sides = (column.dtype, target)
    if any(side.is_float() for side in sides) and any(side.is_decimal() for side in sides):
        column = column.cast(pl.String)
    return column.cast(target, strict=False)
