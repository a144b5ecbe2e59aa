"""How each Polars type crosses into DuckDB and back, without losing a value.

A column crosses as Arrow, in its carrier type. Where DuckDB should compute on another type than
that, SQL converts it on the way in and on the way out.
"""

from collections.abc import Callable
from typing import Any

import polars as pl

from repro_pipelines.data import types
from repro_pipelines.data.sql import SqlError
from repro_pipelines.data.sql.connection import identifier, literal
from repro_pipelines.data.types import DataType

_MICROSECONDS_PER_DAY = 86_400_000_000
_MICROSECONDS_PER_UNIT = {"ms": 1000, "us": 1}

_RESULT_TYPES: dict[str, DataType] = {
    "null": pl.Null(),
    "boolean": pl.Boolean(),
    "tinyint": pl.Int8(),
    "smallint": pl.Int16(),
    "integer": pl.Int32(),
    "bigint": pl.Int64(),
    "hugeint": pl.Int64(),  # Every sum of integers has this type.
    "utinyint": pl.UInt8(),
    "usmallint": pl.UInt16(),
    "uinteger": pl.UInt32(),
    "ubigint": pl.UInt64(),
    "uhugeint": pl.UInt128(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "varchar": pl.String(),
    "uuid": pl.String(),
    "blob": pl.Binary(),
    "date": pl.Date(),
    "time": pl.Time(),
    "time_ns": pl.Time(),
    "timestamp_s": pl.Datetime("ms"),
    "timestamp_ms": pl.Datetime("ms"),
    "timestamp": pl.Datetime("us"),
    "timestamp_ns": pl.Datetime("ns"),
    "timestamp with time zone": pl.Datetime("us", "UTC"),
    "timestamptz_ns": pl.Datetime("ns", "UTC"),
    "interval": pl.Duration("us"),
}


def result_type(column: str, sql_type: Any) -> DataType:
    """Return the Polars type of a column that a query has computed."""
    if sql_type.id in _RESULT_TYPES:
        return _RESULT_TYPES[sql_type.id]
    if sql_type.id not in ("decimal", "enum", "list", "array", "map", "struct"):
        raise SqlError(f"Column {column!r} has type {sql_type}, which cannot be stored. Cast it.")
    parts = dict(sql_type.children)
    match sql_type.id:
        case "decimal":
            return pl.Decimal(parts["precision"], parts["scale"])
        case "enum":
            return pl.Enum(parts["values"])
        case "list":
            return pl.List(result_type(column, parts["child"]))
        case "array":
            return pl.Array(result_type(column, parts["child"]), parts["size"])
        case "map":
            return pl.Map(result_type(column, parts["key"]), result_type(column, parts["value"]))
    if {name: part.id for name, part in parts.items()} == {"nanoseconds": "bigint"}:
        return pl.Duration("ns")
    return pl.Struct({name: result_type(column, part) for name, part in parts.items()})


def to_carriers(rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows in the types in which they cross."""
    return rows.select(
        types.as_type(position, dtype, _carrier(dtype))
        for position, dtype in enumerate(rows.dtypes)
    )


def from_carriers(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return the rows that DuckDB gave under the names and types of `schema`."""
    rows.columns = schema.names()
    return types.from_delta(rows, schema)


def _carrier(dtype: DataType) -> DataType:
    match dtype:
        case pl.BaseExtension():
            return _carrier(dtype.ext_storage())
        case pl.List():
            return pl.List(_carrier(dtype.inner))
        case pl.Array():
            return pl.Array(_carrier(dtype.inner), dtype.size)
        case pl.Map():
            return pl.Map(_carrier(dtype.key), _carrier(dtype.value))
        case pl.Struct():
            return pl.Struct({field.name: _carrier(field.dtype) for field in dtype.fields})
        case pl.Int128() | pl.UInt128() | pl.Enum() | pl.Categorical():
            return pl.String()
        case pl.Float16():
            return pl.Float32()
        case pl.Duration():
            return pl.Int64()
    return dtype


def incoming(column: str, dtype: DataType) -> str:
    """Return the SQL that turns a carrier into what a query sees."""
    return _at_each_leaf(column, dtype, _incoming_leaf)


def _incoming_leaf(value: str, dtype: DataType) -> str:
    match dtype:
        case pl.Int128():
            return f"{value}::HUGEINT"
        case pl.UInt128():
            return f"{value}::UHUGEINT"
        case pl.Enum() if len(dtype.categories):
            return f"{value}::ENUM({', '.join(map(literal, dtype.categories))})"
        case pl.Duration(time_unit="ns"):
            # An interval stops at microseconds.
            return f"CASE WHEN {value} IS NOT NULL THEN {{'nanoseconds': {value}}} END"
        case pl.Duration():
            # Whole days count as days, as they do in the difference between two timestamps.
            scale = _MICROSECONDS_PER_UNIT[dtype.time_unit]
            per_day = _MICROSECONDS_PER_DAY // scale
            days = f"to_days(({value} // {per_day})::INTEGER)"
            return f"({days} + to_microseconds({value} % {per_day} * {scale}))"
    return value


def outgoing(column: str, name: str, dtype: DataType, *, is_computed: bool) -> str:
    """Return the SQL that turns a column of the result into a carrier for `dtype`."""

    def refusing(condition: str, problem: str, otherwise: str) -> str:
        message = literal(f"Column {name!r} has {problem}")
        return f"CASE WHEN {condition} THEN error({message}) ELSE {otherwise} END"

    def leaf(value: str, dtype: DataType) -> str:
        match dtype:
            case pl.Int128() | pl.UInt128() | pl.Enum() | pl.String():
                return f"{value}::VARCHAR"
            case pl.Duration(time_unit="ns"):
                return f"struct_extract({value}, 'nanoseconds')"
            case pl.Duration():
                has_months = f"year({value}) <> 0 OR month({value}) <> 0"
                problem = "an interval in months, which have no fixed length. Use date_diff."
                count = f"({_microseconds(value)}) // {_MICROSECONDS_PER_UNIT[dtype.time_unit]}"
                return refusing(has_months, problem, f"({count})::BIGINT")
            case pl.Int64() if is_computed:
                overflows = f"{value} NOT BETWEEN {-(2**63)} AND {2**63 - 1}"
                problem = "an integer that overflows 64 bits. Cast it to DOUBLE or DECIMAL(38)."
                return refusing(overflows, problem, f"{value}::BIGINT")
            case pl.Date() | pl.Datetime() if is_computed:
                has_zone = getattr(dtype, "time_zone", None)  # isinf takes no such nanoseconds.
                is_infinite = f"isinf({value}::TIMESTAMPTZ)" if has_zone else f"isinf({value})"
                return refusing(is_infinite, "an infinite date. Use NULL or a date.", value)
            case pl.Time() if is_computed:
                return refusing(f"hour({value}) = 24", "the time 24:00. Use 00:00.", value)
        return value

    return _at_each_leaf(column, dtype, leaf)


def _microseconds(interval: str) -> str:
    """Return SQL for the length of an interval without months, in 128 bits so it cannot wrap."""
    hours = f"day({interval})::HUGEINT * 24 + hour({interval})"
    return f"(({hours}) * 60 + minute({interval})) * 60000000 + microsecond({interval})"


def _at_each_leaf(
    value: str, dtype: DataType, convert: Callable[[str, DataType], str], depth: int = 0
) -> str:
    """Return SQL that converts each leaf within a value. If none needs it, that is the value."""
    match dtype:
        case pl.BaseExtension():
            return _at_each_leaf(value, dtype.ext_storage(), convert, depth)
        case pl.List() | pl.Array():
            item = f"item{depth}"
            converted = _at_each_leaf(item, dtype.inner, convert, depth + 1)
            if converted == item:
                return value
            return f"list_transform({value}, lambda {item}: {converted})"
        case pl.Map():
            entries = f"map_entries({value})"
            entry = pl.Struct({"key": dtype.key, "value": dtype.value})
            converted = _at_each_leaf(entries, pl.List(entry), convert, depth)
            return value if converted == entries else f"map_from_entries({converted})"
        case pl.Struct():
            fields = []
            is_changed = False
            for position, field in enumerate(dtype.fields, start=1):
                part = f"struct_extract_at({value}, {position})"
                converted = _at_each_leaf(part, field.dtype, convert, depth)
                is_changed |= converted != part
                fields.append(f"{identifier(field.name)} := {converted}")
            packed = f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(fields)}) END"
            return packed if is_changed else value
    return convert(value, dtype)
