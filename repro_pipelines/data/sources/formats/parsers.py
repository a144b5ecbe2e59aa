"""Turning text into numbers, dates and times, with no value lost or guessed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from typing import Literal

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from repro_pipelines.data.sources.formats.csv_settings import Csv

LARGEST_EXACT_FLOAT = 2**53
"""Up to here, a Float64 holds every integer."""

_DAY_FIRST = ["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"]
_UNAMBIGUOUS = ["%Y/%m/%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y"]
_CLOCK = (
    r",?[ T]+(?P<hour>\d{1,2})(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)"
    r" ?(?P<half>[AaPp][Mm])? ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?"
)
_TIME_UNITS: dict[str, Literal["ms", "us", "ns"]] = {"s": "ms", "ns": "ns", "us": "us"}
"""Polars' unit for each of Arrow's. Microseconds are for years that nanoseconds do not reach."""
_DIRECTIVE_SHAPES = {"%Y": r"\d{4}", "%d": r"\d\d?", "%m": r"\d\d?", "%B": "[A-Za-z]+"}

# Leading zeros, hexadecimal, a telephone number, 12E345, and more digits than an Int64 has.
_CODE = r"^\s*([+-]?0\d+|0[xX][0-9a-fA-F]+|\+\d{10,}|\d{2,}E\d+|[+-]?\d{20,})\s*$"
_TRUE = ["true", "True", "TRUE", "1"]
_FALSE = ["false", "False", "FALSE", "0"]
_PADDING = " \t"


@dataclass(frozen=True, eq=False)
class Parser:
    """One way to read a column of text.

    Attributes:
        dtype: The type that it gives.
        convert: Returns the values in that type. For one that it cannot read, it gives a null or
            raises ValueError.
        shape: A pattern that matches the start of whatever it reads. Failing to convert is slow.
        is_lossless: Tells, from the text and from what `convert` gave, whether nothing was lost.
        date_format: The format of the dates that it reads, unless that is ISO 8601.
    """

    dtype: pl.DataType
    convert: Callable[[pl.Series], pl.Series]
    shape: str = ""
    is_lossless: Callable[[pl.Series, pl.Series], bool] = lambda _texts, _values: True
    date_format: str | None = None

    @property
    def is_day_first(self) -> bool | None:
        """Return whether it takes 01/02/2026 for February, or None if it reads no such date."""
        if self.date_format in _DAY_FIRST + _MONTH_FIRST:
            return self.date_format in _DAY_FIRST
        return None

    def reads(self, texts: pl.Series) -> bool:
        """Return whether it reads all of one or more texts, of which none is null."""
        if not re.match(self.shape, texts[0].strip(_PADDING)):
            return False
        try:
            values = self.convert(texts)
        except ValueError:
            return False
        return not values.has_nulls() and self.is_lossless(texts, values)


@cache
def for_csv(csv: Csv) -> list[Parser]:
    """Return the parsers of a CSV column. It is read by the first that reads all of its values."""
    integers, floats = _number_parsers(csv)
    booleans = Parser(pl.Boolean(), _booleans, f"({'|'.join(_TRUE + _FALSE)})$")
    times = Parser(pl.Time(), _times, r"\d\d:")
    numeric_formats = [csv.date_format] if csv.date_format else _DAY_FIRST + _MONTH_FIRST
    formats = [None, *numeric_formats, *_UNAMBIGUOUS]
    dates = [parser for date_format in formats for parser in _date_parsers(date_format)]
    return [integers, booleans, floats, times, *dates]


@cache
def for_partitions() -> list[Parser]:
    """Return the parsers of a partition's value, for the types that Spark infers."""
    return [*_number_parsers(Csv()), *_date_parsers(None)]


def _cast(texts: pl.Series, arrow_type: pa.DataType) -> pl.Series:
    """Parse text as Arrow does, which refuses whatever does not fit the type."""
    return pl.Series(pc.ascii_trim(texts.to_arrow(), _PADDING).cast(arrow_type))


def _booleans(texts: pl.Series) -> pl.Series:
    return texts.is_in(_TRUE).zip_with(
        texts.is_in(_TRUE + _FALSE), pl.Series([None], dtype=pl.Boolean)
    )


def _times(texts: pl.Series) -> pl.Series:
    clocks = texts.str.extract(r"^[ \t]*(\d\d:\d\d(:[0-5]\d)?)[ \t]*$")
    return (clocks + ":00").str.head(len("00:00:00")).str.to_time("%H:%M:%S", strict=False)


def _number_parsers(csv: Csv) -> tuple[Parser, Parser]:
    """Return the parsers of integers and of floats."""
    thousands = r"\s" if csv.thousands == " " else csv.thousands or ""
    integers = Parser(
        pl.Int64(),
        lambda texts: _cast(plain_numbers(csv, texts), pa.int64()),
        rf"-?[\d{thousands}]+$",
        lambda texts, _values: _are_quantities(texts),
    )
    floats = Parser(
        pl.Float64(),
        lambda texts: _cast(plain_numbers(csv, texts), pa.float64()),
        rf"(?i)[+-]?([\d.,{thousands}]+(e[+-]?\d+)?$|nan|inf)",
        lambda texts, values: _are_quantities(texts) and _are_exact(csv, texts, values),
    )
    return integers, floats


def plain_numbers(csv: Csv, texts: pl.Series) -> pl.Series:
    """Return numbers with a decimal point, and with no marks between groups of digits."""
    if csv.thousands:
        mark = "[ \u00a0\u202f]" if csv.thousands == " " else f"[{csv.thousands}]"
        grouped = rf"^[+-]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}([{csv.decimal}]\d*)?$"
        texts = texts.str.strip_chars(_PADDING)
        is_grouped = texts.str.contains(grouped).fill_null(value=False)
        texts = texts.str.replace_all(mark, "").zip_with(is_grouped, texts)
    if csv.decimal == ",":
        texts = texts.str.replace_many([",", "."], [".", ","])
    return texts


def has_code(texts: pl.Series) -> bool:
    """Return whether any value is written as no quantity is, such as 007."""
    return texts.str.contains(_CODE).any()


def _are_quantities(texts: pl.Series) -> bool:
    """Return whether no value is a code, whose spelling a number would lose."""
    return not texts.str.contains(rf"^\s*[+-]?0\d|{_CODE}").any()


def _are_exact(csv: Csv, texts: pl.Series, floats: pl.Series) -> bool:
    """Return whether floats differ from their text by no more than the rounding of a fraction."""
    magnitudes = abs(floats.to_numpy())
    is_extreme = pl.Series((magnitudes == 0) | (magnitudes >= LARGEST_EXACT_FLOAT))
    if not is_extreme.any():
        return True
    extremes = plain_numbers(csv, texts.filter(is_extreme).unique())
    return not any(map(_loses_digits, extremes.str.strip_chars(_PADDING)))


def _loses_digits(number: str) -> bool:
    """Return whether a float fails a number that is very large, or is read as zero."""
    if "e" in number.lower():
        mantissa = number.lower().partition("e")[0]
        return abs(float(number)) in (0, float("inf")) and float(mantissa) != 0
    # An integer of 19 digits is an id, also where a float happens to equal it.
    return bool(re.fullmatch(r"[+-]?\d{19,}", number)) or is_rounded(number)


def is_rounded(number: str) -> bool:
    """Return whether the nearest Float64 differs from a number."""
    return Decimal(number) != Decimal(float(number))


def _date_parsers(date_format: str | None) -> Iterator[Parser]:
    """Yield a format's parsers: of dates, and of timestamps with and without a zone."""
    if date_format is None:
        date_shape = r"\d{4}-\d\d-\d\d"
    elif date_format in _DAY_FIRST + _MONTH_FIRST + _UNAMBIGUOUS:
        date_shape = re.sub("%.", lambda code: _DIRECTIVE_SHAPES[code[0]], re.escape(date_format))
    else:
        date_shape = ".*"
    yield Parser(
        pl.Date(),
        partial(_dates, date_format, pa.date32()),
        f"{date_shape}$",
        date_format=date_format,
    )
    for zone in (None, "UTC"):
        shape = date_shape + (r".*\d ?([AaPp][Mm] ?)?(Z|UTC|[+-][\d:]+)$" if zone else "")
        for arrow_unit, unit in _TIME_UNITS.items():
            convert = partial(_dates, date_format, pa.timestamp(arrow_unit, zone))
            yield Parser(pl.Datetime(unit, zone), convert, shape, date_format=date_format)


def _dates(date_format: str | None, arrow_type: pa.DataType, texts: pl.Series) -> pl.Series:
    if date_format is not None:
        texts = _as_iso(date_format, texts.str.strip_chars(_PADDING))
    elif getattr(arrow_type, "tz", None):
        texts = texts.str.replace(r" ?UTC[ \t]*$", "Z")
    return _cast(texts, arrow_type)


def _as_iso(date_format: str, texts: pl.Series) -> pl.Series:
    """Rewrite dates, each of which a time of day may follow, as ISO 8601."""
    date_format = re.sub(r",?[ T]+%[HITRkl].*", "", date_format)
    date = pl.col("date")
    if "%Y" in date_format:  # It would take 26 for the year 26.
        date = pl.when(date.str.contains(r"\d{4}")).then(date)
    hour = pl.col("hour").cast(pl.Int8, strict=False)
    is_afternoon = pl.col("half").str.to_lowercase() == "pm"
    hour_of_day = (
        pl.when(pl.col("half").is_null())
        .then(hour)
        .when(hour.is_between(1, 12))
        .then(hour % 12 + 12 * is_afternoon.cast(pl.Int8))
    )
    zone = pl.col("zone").replace("UTC", "Z").fill_null("")
    clock = pl.concat_str(pl.lit(" "), hour_of_day.cast(pl.String).str.zfill(2), "rest", zone)
    iso = pl.concat_str(
        date.str.to_date(date_format, strict=False).cast(pl.String),
        pl.when(pl.col("hour").is_null()).then(pl.lit("")).otherwise(clock),
    )
    parts = texts.str.extract_groups(f"^(?P<date>.*?)(?:{_CLOCK})?$").struct.unnest()
    return parts.select(iso).to_series()
