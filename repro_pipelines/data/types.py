"""Polars types: how they are recorded, and how Delta holds them without loss."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from repro_pipelines.errors import DataError
from repro_pipelines.store.records.data import Column

DataType = Any  # Polars passes a type's class and its instances interchangeably.

_DELTA_SUBSTITUTES = {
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
"""For each type that Delta lacks, one that holds all of its values."""


def describe(schema: pl.Schema) -> tuple[Column, ...]:
    """Return a schema as it is recorded. A type that cannot be stored is refused."""
    return tuple(
        Column(name=name, type=_describe_column(name, dtype)) for name, dtype in schema.items()
    )


def _describe_column(column: str, dtype: DataType) -> Any:
    """Describe a column's own type, which unlike a nested one may be an extension type."""
    if isinstance(dtype, pl.BaseExtension):
        storage_type = _describe_type(column, dtype.ext_storage())
        return ["Extension", dtype.ext_name(), storage_type, dtype.ext_metadata()]
    return _describe_type(column, dtype)


def _describe_type(column: str, dtype: DataType) -> Any:
    """Return a type's name, or a list of its name and its arguments."""
    arguments: list[Any]
    match dtype:
        case pl.Datetime():
            arguments = [dtype.time_unit, dtype.time_zone]
        case pl.Duration():
            arguments = [dtype.time_unit]
        case pl.Decimal():
            arguments = [dtype.precision, dtype.scale]
        case pl.Enum():
            arguments = [dtype.categories.to_list()]
        case pl.List():
            arguments = [_describe_type(column, dtype.inner)]
        case pl.Array():
            arguments = [_describe_type(column, dtype.inner), dtype.size]
        case pl.Map():
            arguments = [_describe_type(column, dtype.key), _describe_type(column, dtype.value)]
        case pl.Struct() if dtype.fields:
            fields = [[field.name, _describe_type(column, field.dtype)] for field in dtype.fields]
            arguments = [fields]
        case pl.Object() | pl.BaseExtension() | pl.Struct():
            raise DataError(
                f"Column {column!r} has type {dtype}, which cannot be stored. Cast it or drop it."
            )
        case _:
            return dtype.base_type().__name__
    return [dtype.base_type().__name__, *arguments]


def schema_of(columns: Iterable[Column]) -> pl.Schema:
    """Return the schema that recorded columns stand for. This is the inverse of `describe`."""
    return pl.Schema({column.name: _parse_type(column.type) for column in columns})


def _parse_type(description: Any) -> DataType:
    match description:
        case ["List", inner]:
            return pl.List(_parse_type(inner))
        case ["Array", inner, size]:
            return pl.Array(_parse_type(inner), size)
        case ["Map", key, value]:
            return pl.Map(_parse_type(key), _parse_type(value))
        case ["Extension", name, storage_type, metadata]:
            return pl.Extension(name, _parse_type(storage_type), metadata)
        case ["Struct", fields]:
            return pl.Struct({name: _parse_type(field) for name, field in fields})
        case [name, *arguments]:
            return getattr(pl.datatypes, name)(*arguments)
    return getattr(pl.datatypes, description)()


def as_lists_and_structs(
    dtype: DataType, convert_leaf: Callable[[DataType], DataType] = lambda leaf: leaf
) -> DataType:
    """Return a type as nested with lists and structs alone.

    Each leaf, which is a type that nests no other, goes through `convert_leaf`.
    """
    match dtype:
        case pl.List() | pl.Array():
            return pl.List(as_lists_and_structs(dtype.inner, convert_leaf))
        case pl.BaseExtension():
            return as_lists_and_structs(dtype.ext_storage(), convert_leaf)
        case pl.Map():
            entry = pl.Struct({"key": dtype.key, "value": dtype.value})
            return as_lists_and_structs(pl.List(entry), convert_leaf)
        case pl.Struct():
            fields = {
                field.name: as_lists_and_structs(field.dtype, convert_leaf)
                for field in dtype.fields
            }
            return pl.Struct(fields)
    return convert_leaf(dtype)


def storage(column: pl.Series) -> pl.Series:
    """Return a column without its extension type, if it has one."""
    return column.ext.storage() if isinstance(column.dtype, pl.BaseExtension) else column


def as_type(position: int, dtype: DataType, target: DataType) -> pl.Expr:
    """Return the expression that casts a column of type `dtype` to `target`.

    The column is chosen by its position, since its name might read as a pattern.
    """
    column = pl.nth(position)
    if isinstance(dtype, pl.BaseExtension):
        column = column.ext.storage()
    return column if dtype == target else column.cast(target)


def to_delta(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows in types that Delta has.

    They have one zero and one NaN, since the fingerprint cannot tell the others from those.
    """
    columns = []
    for position, dtype in enumerate(rows.dtypes):
        delta_type = as_lists_and_structs(dtype, _delta_leaf)
        column = _normalize_floats(as_type(position, dtype, delta_type), delta_type)
        columns.append(_rename_fields(column, delta_type, _with_distinct_fields(delta_type)))
    return rows.select(columns)


def _delta_leaf(dtype: DataType) -> DataType:
    """Return the type in which Delta holds a leaf type."""
    if not isinstance(dtype, pl.Datetime):
        return _DELTA_SUBSTITUTES.get(dtype.base_type(), dtype)
    if dtype.time_unit == "ns":  # Delta's timestamps stop at microseconds.
        return pl.Int64()
    return pl.Datetime("us", "UTC" if dtype.time_zone else None)


def _with_distinct_fields(dtype: DataType) -> DataType:
    """Return a type of lists and structs in which no two fields of a struct differ only in case.

    Delta ignores case, so the later of two such fields gets underscores after its name.
    """
    match dtype:
        case pl.List():
            return pl.List(_with_distinct_fields(dtype.inner))
        case pl.Struct():
            fields: dict[str, DataType] = {}
            taken = set()
            for field in dtype.fields:
                name = field.name
                while name.lower() in taken:
                    name += "_"
                taken.add(name.lower())
                fields[name] = _with_distinct_fields(field.dtype)
            return pl.Struct(fields)
    return dtype


def _rename_fields(column: pl.Expr, dtype: DataType, target: DataType) -> pl.Expr:
    """Give the struct fields within a column the names that they have in `target`."""
    if dtype == target:
        return column
    if isinstance(dtype, pl.List):
        return column.list.eval(_rename_fields(pl.element(), dtype.inner, target.inner))
    column = column.struct.rename_fields([field.name for field in target.fields])
    return column.struct.with_fields(
        _rename_fields(pl.field(renamed.name), field.dtype, renamed.dtype)
        for field, renamed in zip(dtype.fields, target.fields, strict=True)
    )


def _normalize_floats(column: pl.Expr, dtype: DataType) -> pl.Expr:
    """Turn -0.0 into 0.0 and every NaN into the same one, at any depth."""
    if not _has_leaf(dtype, lambda leaf: leaf.is_float()):
        return column
    match dtype:
        case pl.List():
            return column.list.eval(_normalize_floats(pl.element(), dtype.inner))
        case pl.Struct():
            return column.struct.with_fields(
                _normalize_floats(pl.field(field.name), field.dtype) for field in dtype.fields
            )
    nan = pl.lit(float("nan"), dtype)
    return pl.when(column == 0).then(column.abs()).otherwise(column.fill_nan(nan))


def from_delta(stored: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return stored rows in the types of `schema`, which may have more columns than they do.

    This is the inverse of `to_delta`.
    """
    if all(schema[name] == dtype for name, dtype in stored.schema.items()):
        return stored
    columns = []
    for position, name in enumerate(stored.columns):
        nested = as_lists_and_structs(schema[name])
        column = _rename_fields(pl.nth(position), _with_distinct_fields(nested), nested)
        columns.append(_restore(column, schema[name]))
    return stored.select(columns)


def _restore(column: pl.Expr, dtype: DataType) -> pl.Expr:
    """Cast a stored column back to the type that it was written with."""
    if not _has_leaf(dtype, lambda leaf: leaf == pl.Null):
        # Polars's strict cast takes a null in a column of matrices for a failure.
        return column.cast(dtype, strict=False)
    # Polars ignores a cast to Null inside a nested type, so such a column is rebuilt part by part.
    match as_lists_and_structs(dtype):
        case pl.List(inner=inner):
            column = column.list.eval(_restore(pl.element(), inner))
        case pl.Struct(fields=fields):
            column = column.struct.with_fields(
                _restore(pl.field(field.name), field.dtype) for field in fields
            )
    return column.cast(dtype)


def _has_leaf(dtype: DataType, matches: Callable[[DataType], bool]) -> bool:
    """Tell whether any of a type's leaves matches."""
    match as_lists_and_structs(dtype):
        case pl.List(inner=inner):
            return _has_leaf(inner, matches)
        case pl.Struct(fields=fields):
            return any(_has_leaf(field.dtype, matches) for field in fields)
    return matches(dtype)
