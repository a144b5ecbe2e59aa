"""Recognizing groups, which the folds table knows only by the digests of their values."""

import polars as pl
import polars_hash

from repro_pipelines.data import conversion, types

# A digest ignores width, scale, time unit and zone, but not whether 7 is an integer, a float or a
# decimal, or whether a midnight is a date. These types give every digest that one value can have.
_NUMBER_TYPES = (pl.Int128(), pl.Float64(), *(pl.Decimal(38, scale) for scale in (0, 18, 30)))
_TIME_TYPES = (pl.Date(), pl.Datetime("us"))


def as_digests(rows: pl.DataFrame, known: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a snapshot's working frame with digests for its groups, and the known ids to match.

    `rows` has each id's `known_group`, which is null for a new id. A known group that was stored
    while its column had another type gets today's digest.
    """
    digests = _digests(rows["group"])
    if known.height and _equivalent_types(rows["group"].dtype):
        values = rows["group"].filter(digests.ne_missing(rows["known_group"])).unique()
        known = _with_digests_of(known, values.filter(~_are_known(_digests(values), known)))
    return rows.with_columns(group=digests).drop("known_group"), known


def _are_known(digests: pl.Series, known: pl.DataFrame) -> pl.Series:
    """Tell which digests are those of known groups. They are usually few, so they are indexed."""
    found = known["group"].filter(known["group"].is_in(digests.implode()))
    return digests.is_in(found.implode())


def _with_digests_of(known: pl.DataFrame, values: pl.Series) -> pl.DataFrame:
    """Give each known group that is one of these values, in whatever type, that value's digest."""
    other_forms = []
    for dtype in _equivalent_types(values.dtype):
        converted = conversion.exactly(values, dtype)
        forms = pl.DataFrame({"group": _digests(converted), "value": values})
        other_forms.append(forms.filter(converted.is_not_null()))
    forms = pl.concat(other_forms).unique("group")
    matches = forms.filter(_are_known(forms["group"], known))
    if matches.is_empty():
        return known
    return known.with_columns(pl.col("group").replace(matches["group"], _digests(matches["value"])))


def _equivalent_types(dtype: types.DataType) -> list[types.DataType]:
    """Return the types in which a value of this type would have another digest."""
    if dtype.is_integer():
        return [other for other in _NUMBER_TYPES if not other.is_integer()]
    if dtype.is_numeric():
        return [other for other in _NUMBER_TYPES if other.base_type() != dtype.base_type()]
    if dtype in (pl.Date, pl.Datetime):
        return [other for other in _TIME_TYPES if other.base_type() != dtype.base_type()]
    return []


def _digests(column: pl.Series) -> pl.Series:
    """Return the SHA-256 of each value, in hex."""
    digest = polars_hash.hash_rows(pl.all(), version=1).chash.sha2_256()
    return column.to_frame().select(digest).to_series()
