"""Handing Arrow data to Polars, which panics on some of Arrow's types."""

from collections.abc import Callable, Iterator
from functools import cache

import polars as pl
import pyarrow as pa

_MOST_DECIMAL_DIGITS = 38


def to_polars(table: pa.Table) -> pl.DataFrame:
    """Return a table as a Polars frame, with each value as it was."""
    schema = readable_schema(table.schema)
    return pl.DataFrame(table if schema == table.schema else table.cast(schema))


def readable_schema(schema: pa.Schema) -> pa.Schema:
    """Return a schema with, for each type that Polars lacks, one that holds the same values."""
    return pa.schema(with_leaves(field, _readable_leaf) for field in schema)


def with_leaves(field: pa.Field, convert: Callable[[pa.DataType], pa.DataType]) -> pa.Field:
    """Return a field in which each type that nests no other has gone through `convert`."""
    dtype = field.type
    if pa.types.is_struct(dtype):
        return field.with_type(pa.struct(with_leaves(child, convert) for child in dtype))
    if pa.types.is_map(dtype):
        key = with_leaves(dtype.key_field, convert)
        item = with_leaves(dtype.item_field, convert)
        return field.with_type(pa.map_(key, item, dtype.keys_sorted))
    if pa.types.is_fixed_size_list(dtype):
        return field.with_type(pa.list_(with_leaves(dtype.value_field, convert), dtype.list_size))
    if pa.types.is_list(dtype):
        return field.with_type(pa.list_(with_leaves(dtype.value_field, convert)))
    if pa.types.is_large_list(dtype):
        return field.with_type(pa.large_list(with_leaves(dtype.value_field, convert)))
    return field.with_type(convert(dtype))


def _readable_leaf(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(dtype) and dtype.tz and not is_known_zone(dtype.tz):
        return pa.timestamp(dtype.unit, "UTC")
    if pa.types.is_decimal256(dtype):
        fits = dtype.precision <= _MOST_DECIMAL_DIGITS
        return pa.decimal128(dtype.precision, dtype.scale) if fits else pa.large_string()
    if pa.types.is_list_view(dtype) or pa.types.is_large_list_view(dtype):
        raise pa.ArrowNotImplementedError(f"Polars has no type {dtype}. Write it as a plain list.")
    return dtype


def leaves(values: pa.Array) -> Iterator[pa.Array]:
    """Yield the arrays within an array that nest no other."""
    if pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from leaves(child)
    elif pa.types.is_nested(values.type):
        yield from leaves(values.values)
    else:
        yield values


@cache
def is_known_zone(zone: str) -> bool:
    """Return whether Polars has a time zone. It has no offset with minutes, such as +05:30."""
    try:
        pl.Series(pa.array([], pa.timestamp("us", zone)))
    except pl.exceptions.ComputeError:
        return False
    return True


def uuids_as_text(array: pa.Array) -> pa.Array:
    """Return UUIDs of 16 bytes in their usual written form."""
    digits = pl.Series(array.cast(pa.binary(16))).bin.encode("hex")
    return digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-").to_arrow()
