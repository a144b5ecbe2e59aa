"""One table from several files, by column name and with no value lost."""

from collections.abc import Collection, Mapping
from functools import reduce

import polars as pl

from repro_pipelines.data.sources.formats.file import File
from repro_pipelines.data.types import DataType
from repro_pipelines.errors import DataError, listed

_TIME_UNITS = ["ms", "us", "ns"]


def union_by_name(
    parts: Mapping[File, pl.LazyFrame], constants: Mapping[File, list[pl.Series]]
) -> pl.LazyFrame:
    """Return the rows of all the files, in order. A column that a file lacks is null there.

    `constants` has, for each file, the further columns that have one value for all of its rows.
    """
    parts = {file: _with_constants(rows, constants[file]) for file, rows in parts.items()}
    schemas = {file: rows.collect_schema() for file, rows in parts.items()}
    require_same_table({file: list(schema) for file, schema in schemas.items()})

    last = {value.name for values in constants.values() for value in values}
    names = dict.fromkeys(name for schema in schemas.values() for name in schema)
    schema = pl.Schema(
        (name, _common_type(name, parts, schemas))
        for name in sorted(names, key=lambda name: name in last)
    )
    return pl.concat(_conformed(rows, schemas[file], schema) for file, rows in parts.items())


def _with_constants(rows: pl.LazyFrame, constants: list[pl.Series]) -> pl.LazyFrame:
    return rows.with_columns(_literal(value) for value in constants) if constants else rows


def _literal(value: pl.Series) -> pl.Expr:
    """Return the only value of a column as an expression. Python's own types lack nanoseconds."""
    return pl.lit(value.to_physical().item()).cast(value.dtype).alias(value.name)


def require_same_table(columns: Mapping[File, Collection[str]]) -> None:
    """Refuse files of which none has all the columns.

    A table may gain or lose columns over time. If it does both, a column was probably renamed,
    the files have no header, or they belong to different tables.
    """
    widest = max(columns, key=lambda file: len(columns[file]))
    known = set(columns[widest])
    for file, names in columns.items():
        if added := [name for name in names if name not in known]:
            lacking = [name for name in columns[widest] if name not in names]
            raise DataError(
                f"its files disagree on their columns: {file} has {listed(map(repr, added))} where "
                f"{widest} has {listed(map(repr, lacking))}. Rename them, or declare a source for "
                "each table. If CSV files have no header, declare Csv(columns=[...])."
            )


def _common_type(
    name: str, parts: Mapping[File, pl.LazyFrame], schemas: Mapping[File, pl.Schema]
) -> DataType:
    """Return a type that holds every value of a column: the widest, if that one does."""
    dtypes = {file: schema[name] for file, schema in schemas.items() if name in schema}
    examples = {dtype: file for file, dtype in reversed(dtypes.items()) if dtype != pl.Null}
    if len(examples) < 2:
        return next(iter(examples), pl.Null())

    where = listed(f"{dtype} in {file}" for dtype, file in reversed(examples.items()))
    disagreement = f"its files disagree on column {name!r}, which is {where}"
    try:
        widest = reduce(_wider, examples)
    except (TypeError, pl.exceptions.PolarsError):
        raise DataError(f"{disagreement}. Write them with one type.") from None

    # A float holds no integer past 2^53, and nanoseconds reach no year past 2262.
    narrower = [dtype for dtype in examples if dtype != widest and not dtype.is_nested()]
    for candidate in [widest, *narrower]:
        columns = (
            parts[file].select(pl.nth(schemas[file].names().index(name)))
            for file, dtype in dtypes.items()
            if not _always_fits(dtype, candidate)
        )
        if all(_fits(column, candidate) for column in columns):
            return candidate
    raise DataError(
        f"{disagreement}, and no one of these types holds all of its values exactly. Write them "
        "with one type."
    )


def _wider(one: DataType, other: DataType) -> DataType:
    """Return the type that two types of one kind widen to. Numbers never widen to text."""
    if one == other or other == pl.Null:
        return one
    match one, other:
        case pl.Null(), _:
            return other
        case pl.List(), pl.List():
            return pl.List(_wider(one.inner, other.inner))
        case pl.Struct(), pl.Struct():
            fields = dict(one.to_schema())
            for name, dtype in other.to_schema().items():
                fields[name] = _wider(fields.get(name, pl.Null()), dtype)
            return pl.Struct(fields)
        case pl.Datetime(), pl.Datetime() if bool(one.time_zone) == bool(other.time_zone):
            zone = one.time_zone if one.time_zone == other.time_zone else "UTC"
            return pl.Datetime(max(one.time_unit, other.time_unit, key=_TIME_UNITS.index), zone)
        case (pl.Date(), pl.Datetime(time_zone=None) as timestamp) | (
            pl.Datetime(time_zone=None) as timestamp,
            pl.Date(),
        ):
            return timestamp
        case pl.Duration(), pl.Duration():
            return pl.Duration(max(one.time_unit, other.time_unit, key=_TIME_UNITS.index))
        case pl.String() | pl.Categorical() | pl.Enum(), pl.String() | pl.Categorical() | pl.Enum():
            return pl.String()
    if one.is_numeric() and other.is_numeric():
        empty = [pl.DataFrame(schema={"number": dtype}) for dtype in (one, other)]
        return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    raise TypeError(f"{one} and {other} are of different kinds.")


def _always_fits(dtype: DataType, target: DataType) -> bool:
    """Return whether a cast is exact whatever the values are, so that they need no reading."""
    if dtype in (target, pl.Null) or target == pl.String:
        return True
    are_integers = dtype.is_integer() and target.is_integer()
    are_floats = dtype.is_float() and target.is_float()
    return bool((are_integers or are_floats) and _wider(dtype, target) == target)


def _fits(column: pl.LazyFrame, target: DataType) -> bool:
    """Return whether each value of a frame's only column comes back from a cast as it was."""
    (dtype,) = column.collect_schema().dtypes()
    restored = pl.first().cast(target, strict=False).cast(dtype, strict=False)
    return bool(
        column.select(restored.eq_missing(pl.first()).all()).collect(engine="streaming").item()
    )


def _conformed(rows: pl.LazyFrame, schema: pl.Schema, target: pl.Schema) -> pl.LazyFrame:
    """Return rows with the columns and types of `target`."""
    if schema == target:
        return rows
    # A column is chosen by its position, since its name might read as a pattern.
    columns = {name: pl.nth(position) for position, name in enumerate(schema)}
    return rows.select(
        columns.get(name, pl.lit(None)).cast(dtype, strict=False).alias(name)
        for name, dtype in target.items()
    )
