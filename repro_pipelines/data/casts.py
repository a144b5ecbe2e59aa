"""Giving a column the type that a model was trained with, if no value changes on the way.

Ids must match one to one, so conversion.py refuses more than this does. No message here quotes a
value, since the gate may sign it into a log.
"""

import polars as pl

from repro_pipelines.data import conversion, types
from repro_pipelines.data.sources.formats import Csv, parsers
from repro_pipelines.errors import DataError

_SIGNIFICANT_BITS: dict[types.DataType, int] = {pl.Float16: 11, pl.Float32: 24, pl.Float64: 53}


def losslessly(column: pl.Series, target: types.DataType) -> pl.Series:
    """Return a column in another type, or raise a DataError with a clause on why not."""
    if column.dtype == target:
        return column
    # A Series' methods might take its name for a pattern.
    return _convert(column.alias(""), target).alias(column.name)


def _convert(column: pl.Series, target: types.DataType) -> pl.Series:
    if column.dtype == target:
        return column
    column = types.storage(column)
    if isinstance(target, pl.BaseExtension):
        return _convert(column, target.ext_storage()).ext.to(target)
    if column.null_count() == len(column):
        return pl.Series(dtype=target).clear(len(column))
    if target == pl.Struct and column.dtype == pl.Struct:
        return _convert_fields(column, target)
    if _is_list(target) and _is_list(column.dtype):
        return _convert_items(column, target)

    converted = _convert_values(column, target)
    if changed := converted.null_count() - column.null_count():
        raise DataError(f"that type does not hold {changed:,} of its values exactly")
    return converted


def _is_list(dtype: types.DataType) -> bool:
    return dtype in (pl.List, pl.Array, pl.Map)


def _item_type(dtype: types.DataType) -> types.DataType:
    if dtype == pl.Map:
        return pl.Struct({"key": dtype.key, "value": dtype.value})
    return dtype.inner


def _convert_fields(column: pl.Series, target: pl.Struct) -> pl.Series:
    """Convert structs field by field, going by the fields' names."""
    if set(column.struct.fields) != {field.name for field in target.fields}:
        raise DataError("their fields differ")
    fields = [losslessly(column.struct.field(field.name), field.dtype) for field in target.fields]
    return _keep(pl.DataFrame(fields).to_struct(), column.is_not_null())


def _convert_items(column: pl.Series, target: types.DataType) -> pl.Series:
    """Convert lists, arrays or maps item by item."""
    lists = column.cast(pl.List(_item_type(column.dtype)))
    lengths = lists.list.len()
    if target == pl.Array and (lengths != target.size).any():
        raise DataError(f"not all of its lists have {target.size:,} items")

    rows = pl.DataFrame({"item": lists}).with_row_index()
    items = rows.filter(lengths > 0).explode("item")
    items = items.with_columns(item=_convert(items["item"].alias(""), _item_type(target)))
    by_row = items.group_by("index", maintain_order=True).agg("item")
    converted = rows.drop("item").join(by_row, on="index", how="left", maintain_order="left")[
        "item"
    ]
    empty = pl.Series([[]], dtype=converted.dtype)
    return _keep(converted.zip_with(lengths > 0, empty), column.is_not_null()).cast(target)


def _convert_values(column: pl.Series, target: types.DataType) -> pl.Series:
    """Convert values that nest no other, with a null for each that would not stay the same."""
    if column.dtype in (pl.Enum, pl.Categorical):
        column = column.cast(pl.String)
    if column.dtype == pl.Boolean:
        column = column.cast(pl.UInt8)
    dtype = column.dtype

    if dtype == pl.String and target.is_temporal():
        return _convert(_parse_iso_8601(column), target)
    if dtype == pl.String and target.is_integer():
        integers = column.cast(target, strict=False)
        return _keep(integers, integers.cast(pl.String) == column)
    if dtype.is_numeric() and target == pl.Boolean:
        return _keep(column == 1, (column == 0) | (column == 1))
    if dtype.is_float() and target.is_float():
        return _convert_floats(column, target)
    if dtype.is_float() and target.is_integer():
        # A larger integer may have been rounded when it became a float.
        column = _keep(column, column.abs() < 2.0 ** _SIGNIFICANT_BITS[dtype.base_type()])
    if not conversion.is_possible(dtype, target):
        raise DataError("converting it would be a guess")
    return conversion.exactly(column, target)


def _convert_floats(column: pl.Series, target: types.DataType) -> pl.Series:
    """Convert floats that keep their bits or their digits, as a Float32 read from CSV does."""
    converted = column.cast(target)
    has_same_bits = converted.cast(column.dtype).eq_missing(column)
    if has_same_bits.all():
        return converted
    has_same_digits = converted.cast(pl.String).cast(column.dtype).eq_missing(column)
    return _keep(converted, has_same_bits | has_same_digits)


def _parse_iso_8601(texts: pl.Series) -> pl.Series:
    """Return the dates or times that these texts are. Any other way to write them is ambiguous."""
    for parser in parsers.for_csv(Csv()):
        is_iso = parser.dtype.is_temporal() and parser.date_format is None
        if is_iso and parser.reads(texts.drop_nulls()):
            return parser.convert(texts)
    raise DataError("its texts are not all written as in ISO 8601")


def _keep(values: pl.Series, is_kept: pl.Series) -> pl.Series:
    """Return the values, with nulls in place of those that are not kept."""
    return pl.select(pl.when(is_kept).then(values)).to_series()
