"""Polars types: how they are recorded, and how Delta holds them without loss."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from repro_pipelines.errors import DataError
from repro_pipelines.store.records.data import Column

DataType = Any  # Polars passes a type's class and its instances interchangeably.

_IN_DELTA = {
    pl.UInt8: pl.Int16(),
    pl.UInt16: pl.Int32(),
    pl.UInt32: pl.Int64(),
    pl.UInt64: pl.Decimal(20, 0),
    pl.Int128: pl.String(),
    pl.UInt128: pl.String(),
    pl.Float16: pl.Float32(),
    pl.Time: pl.Int64(),
    pl.Duration: pl.Int64(),
    pl.Enum: pl.String(),
    pl.Categorical: pl.String(),
    pl.Null: pl.Boolean(),
}


def describe(schema: pl.Schema) -> tuple[Column, ...]:
    return tuple(
        Column(name=name, type=_describe(name, dtype, nested=False))
        for name, dtype in schema.items()
    )


def _describe(column: str, dtype: DataType, *, nested: bool = True) -> Any:
    """A type's name, or a list of its name and its arguments."""
    match dtype:
        case pl.Datetime():
            arguments: list[Any] = [dtype.time_unit, dtype.time_zone]
        case pl.Duration():
            arguments = [dtype.time_unit]
        case pl.Decimal():
            arguments = [dtype.precision, dtype.scale]
        case pl.Enum():
            arguments = [dtype.categories.to_list()]
        case pl.List():
            arguments = [_describe(column, dtype.inner)]
        case pl.Array():
            arguments = [_describe(column, dtype.inner), dtype.size]
        case pl.Map():
            arguments = [_describe(column, dtype.key), _describe(column, dtype.value)]
        case pl.Struct():
            arguments = [[[field.name, _describe(column, field.dtype)] for field in dtype.fields]]
        case pl.BaseExtension() if not nested:
            return [
                "Extension",
                dtype.ext_name(),
                _describe(column, dtype.ext_storage()),
                dtype.ext_metadata(),
            ]
        case pl.Object() | pl.BaseExtension():
            raise DataError(
                f"Column {column!r} has type {dtype}, which cannot be stored. Cast it or drop it."
            )
        case _:
            return dtype.base_type().__name__
    return [dtype.base_type().__name__, *arguments]


def schema_of(columns: Iterable[Column]) -> pl.Schema:
    return pl.Schema({column.name: _dtype(column.type) for column in columns})


def _dtype(description: Any) -> DataType:
    match description:
        case ["List", inner]:
            return pl.List(_dtype(inner))
        case ["Array", inner, size]:
            return pl.Array(_dtype(inner), size)
        case ["Map", key, value]:
            return pl.Map(_dtype(key), _dtype(value))
        case ["Extension", name, stored, metadata]:
            return pl.Extension(name, _dtype(stored), metadata)
        case ["Struct", fields]:
            return pl.Struct({name: _dtype(field) for name, field in fields})
        case [name, *arguments]:
            return getattr(pl.datatypes, name)(*arguments)
    return getattr(pl.datatypes, description)()


def plain(dtype: DataType, leaf: Callable[[DataType], DataType] = lambda leaf: leaf) -> DataType:
    """The type nested with lists and structs alone, and with `leaf` applied to each innermost type."""
    match dtype:
        case pl.List() | pl.Array():
            return pl.List(plain(dtype.inner, leaf))
        case pl.BaseExtension():
            return plain(dtype.ext_storage(), leaf)
        case pl.Map():
            return plain(pl.List(pl.Struct({"key": dtype.key, "value": dtype.value})), leaf)
        case pl.Struct():
            return pl.Struct({field.name: plain(field.dtype, leaf) for field in dtype.fields})
    return leaf(dtype)


def _leaf_in_delta(dtype: DataType) -> DataType:
    if isinstance(dtype, pl.Datetime):
        # Delta's timestamps stop at microseconds.
        return (
            pl.Int64() if dtype.time_unit == "ns" else pl.Datetime("us", dtype.time_zone and "UTC")
        )
    return _IN_DELTA.get(dtype.base_type(), dtype)


def storage(column: pl.Series) -> pl.Series:
    return column.ext.storage() if isinstance(column.dtype, pl.BaseExtension) else column


def as_type(position: int, dtype: DataType, wanted: DataType) -> pl.Expr:
    """A column by its position, as its name might read as a pattern."""
    column = (
        pl.nth(position).ext.storage() if isinstance(dtype, pl.BaseExtension) else pl.nth(position)
    )
    return column if dtype == wanted else column.cast(wanted)


def to_delta(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows in types that Delta has, with one zero and one NaN, as the fingerprint sees them."""
    pairs = ((dtype, plain(dtype, _leaf_in_delta)) for dtype in rows.dtypes)
    return rows.select(
        _normalized(as_type(n, dtype, stored), stored) for n, (dtype, stored) in enumerate(pairs)
    )


def _normalized(column: pl.Expr, dtype: DataType) -> pl.Expr:
    if not _holds(dtype, lambda leaf: leaf.is_float()):
        return column
    match dtype:
        case pl.List():
            return column.list.eval(_normalized(pl.element(), dtype.inner))
        case pl.Struct():
            fields = (_normalized(pl.field(field.name), field.dtype) for field in dtype.fields)
            return column.struct.with_fields(fields)
    return (
        pl.when(column == 0)
        .then(column.abs())
        .otherwise(column.fill_nan(pl.lit(float("nan"), dtype)))
    )


def from_delta(stored: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """The inverse of `to_delta`, for any of the columns of `schema`."""
    if all(schema[name] == dtype for name, dtype in stored.schema.items()):
        return stored
    return stored.select(
        _restored(pl.nth(index), schema[name]) for index, name in enumerate(stored.columns)
    )


def _restored(column: pl.Expr, dtype: DataType) -> pl.Expr:
    # Polars ignores a cast to Null inside a nested type, so such a column is rebuilt from its parts.
    if not _holds(dtype, lambda leaf: leaf == pl.Null):
        # Its strict cast takes a null in a column of matrices for a failure.
        return column.cast(dtype, strict=False)
    match plain(dtype):
        case pl.List(inner=inner):
            column = column.list.eval(_restored(pl.element(), inner))
        case pl.Struct(fields=fields):
            column = column.struct.with_fields(_restored(pl.field(f.name), f.dtype) for f in fields)
    return column.cast(dtype)


def _holds(dtype: DataType, wanted: Callable[[DataType], bool]) -> bool:
    match plain(dtype):
        case pl.List(inner=inner):
            return _holds(inner, wanted)
        case pl.Struct(fields=fields):
            return any(_holds(field.dtype, wanted) for field in fields)
    return wanted(dtype)
