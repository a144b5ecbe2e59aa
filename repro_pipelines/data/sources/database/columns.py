"""From a driver's Arrow columns to Polars: each value is kept, or its column is refused by name."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from repro_pipelines.data.arrow import uuids_as_text
from repro_pipelines.errors import DataError

_DECIMAL_DIGITS = 38
_FARTHEST_DAY = 95_000_000
"""Polars' calendar ends a little further from 1970 than this, some 260,000 years."""
_LARGEST_INT64 = 2**63 - 1
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400

TOO_MANY_DIGITS = (
    f"holds NaN, an infinity, or numbers that need more than {_DECIMAL_DIGITS} digits. "
    "Round it, or cast it to a float or to text, in the SQL."
)
_INFINITE_TIME = (
    "holds an infinite date or time, or one that is over 260,000 years away. "
    "Replace it in the SQL, as NULLIF(valid_to, 'infinity') does."
)
_END_OF_DAY = "holds the time 24:00. Cast it to text in the SQL."
_INTERVAL = (
    "is an interval, whose months have no fixed length. "
    "Make it a number in the SQL, as extract(epoch FROM age) does."
)
_NOT_UTF_8 = "holds text that is not UTF-8. Cast it to bytes in the SQL."

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_UNCHANGED = (pa.null(), pa.bool_(), pa.binary(), pa.large_binary(), pa.binary_view())


def refusal(column: str, problem: str) -> DataError:
    """Return the error for a column that cannot be read."""
    return DataError(f"Column {column!r} {problem}")


def unknown_type(column: str, type_name: object) -> DataError:
    """Return the error for a column that is of, or contains, a type that Polars lacks."""
    problem = f"has the type {type_name}, which has no equivalent here. Cast it to text in the SQL."
    return refusal(column, problem)


def require_names(names: Sequence[str]) -> None:
    """Refuse a result that has no columns, or two of one name."""
    if not names:
        raise DataError("Its SQL gives no columns.")
    if len(set(names)) < len(names):
        raise DataError(f"It has two columns of one name: {names}. Rename one with AS.")


def as_frame(batch: pa.RecordBatch) -> pl.DataFrame:
    """Return a batch as a Polars frame. A decimal's scale may differ between batches."""
    require_names(batch.schema.names)
    return pl.DataFrame(
        [
            pl.Series(field.name, _converted(field.name, field, values))
            for field, values in zip(batch.schema, batch.columns, strict=True)
        ]
    )


def _converted(column: str, field: pa.Field, values: pa.Array) -> pa.Array:
    """Return the values of a column, or of a part of one, in a type that Polars reads exactly."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        # Among PostgreSQL's opaque types, only numeric and the domains over it come as text.
        if getattr(kind, "vendor_name", None) == "PostgreSQL" and kind.storage_type in _TEXT:
            return _from_numerals(column, pl.Series(values.storage))
        type_name = getattr(kind, "type_name", kind.extension_name)
        return _from_extension(column, type_name, values.storage)
    if unregistered := (field.metadata or {}).get(b"ARROW:extension:name"):
        return _from_extension(column, unregistered.decode(), values)
    if pa.types.is_dictionary(kind):
        return _converted(column, field, values.dictionary_decode())
    if pa.types.is_nested(kind):
        return _from_nested(column, values)
    return _from_plain(column, values)


def _from_nested(column: str, values: pa.Array) -> pa.Array:
    # A copy has no offset, and none of the elements that a slice hides.
    values = pa.concat_arrays([values])
    kind = values.type
    if pa.types.is_struct(kind):
        parts = zip(kind, values.flatten(), strict=True)
        converted = [_converted(column, field, part) for field, part in parts]
        return pa.StructArray.from_arrays(converted, kind.names, mask=values.is_null())
    if pa.types.is_map(kind):
        keys = _converted(column, kind.key_field, values.keys)
        items = _converted(column, kind.item_field, values.items)
        return pa.MapArray.from_arrays(values.offsets, keys, items, mask=values.is_null())
    if pa.types.is_fixed_size_list(kind):
        elements = _converted(column, kind.value_field, values.values)
        return pa.FixedSizeListArray.from_arrays(elements, kind.list_size, mask=values.is_null())
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        elements = _converted(column, kind.value_field, values.values)
        return type(values).from_arrays(values.offsets, elements, mask=values.is_null())
    raise unknown_type(column, kind)


def _from_extension(column: str, type_name: str, storage: pa.Array) -> pa.Array:
    """Convert a type that Arrow lacks, which a driver gives as text or bytes under its name."""
    if type_name == "arrow.uuid":
        return uuids_as_text(storage)
    if type_name == "arrow.bool8":
        return storage.cast(pa.bool_())
    if type_name in ("hugeint", "uhugeint"):
        integers = storage.view(pa.decimal128(_DECIMAL_DIGITS))
        if type_name == "uhugeint" and (pl.Series(integers).to_physical() < 0).any():
            raise refusal(column, TOO_MANY_DIGITS)
        return _from_plain(column, integers)
    if storage.type in _TEXT or pa.types.is_temporal(storage.type):
        return _from_plain(column, storage)
    raise unknown_type(column, type_name)


def _from_numerals(column: str, numerals: pl.Series) -> pa.Array:
    """Return numbers that are written out as decimals of the largest scale among them."""
    fractions = numerals.str.split(".").list.get(1, null_on_oob=True)
    scale = fractions.str.len_bytes().fill_null(0).to_numpy().max(initial=0)
    if scale > _DECIMAL_DIGITS:
        raise refusal(column, TOO_MANY_DIGITS)
    decimals = numerals.cast(pl.Decimal(_DECIMAL_DIGITS, int(scale)), strict=False)
    if decimals.null_count() > numerals.null_count():
        raise refusal(column, TOO_MANY_DIGITS)
    return decimals.to_arrow()


def _from_plain(column: str, values: pa.Array) -> pa.Array:
    """Check the values of a type that nests no other. Drivers do not keep to Arrow's ranges."""
    kind = values.type
    if kind in _TEXT:
        return _validated(column, values, _NOT_UTF_8)
    if pa.types.is_time(kind):
        return _validated(column, values, _END_OF_DAY)
    if pa.types.is_decimal(kind):
        if kind.precision > _DECIMAL_DIGITS:
            raise unknown_type(column, kind)
        decimals = _validated(column, values, TOO_MANY_DIGITS)
        return decimals.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_date(kind):
        days = values.cast(pa.date32())
        _require_within(column, days.view(pa.int32()), _FARTHEST_DAY)
        return days
    if pa.types.is_timestamp(kind):
        farthest = _FARTHEST_DAY * _SECONDS_PER_DAY * _TICKS_PER_SECOND[kind.unit]
        _require_within(column, values.view(pa.int64()), min(farthest, _LARGEST_INT64))
        # A driver labels instants with the session's zone.
        return values.view(pa.timestamp(kind.unit, "UTC" if kind.tz else None))
    if pa.types.is_interval(kind):
        raise refusal(column, _INTERVAL)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    is_bytes = pa.types.is_fixed_size_binary(kind)
    if is_number or is_bytes or pa.types.is_duration(kind) or kind in _UNCHANGED:
        return values
    raise unknown_type(column, kind)


def _validated(column: str, values: pa.Array, problem: str) -> pa.Array:
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        raise refusal(column, problem) from None
    return values


def _require_within(column: str, ticks: pa.Array, farthest: int) -> None:
    """Refuse times this far from 1970, which is where drivers put infinity."""
    if not pl.Series(ticks).is_between(-farthest, farthest, closed="none").all():
        raise refusal(column, _INFINITE_TIME)
