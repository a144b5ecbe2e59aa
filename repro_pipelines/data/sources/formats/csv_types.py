"""Choosing a CSV column's type from all of its values.

Where they are ambiguous, this stops and says what to declare.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from repro_pipelines.data.sources.formats import parsers
from repro_pipelines.data.sources.formats.csv_settings import Csv
from repro_pipelines.data.sources.formats.file import File
from repro_pipelines.data.sources.formats.parsers import Parser
from repro_pipelines.errors import DataError, listed

ColumnCells = Callable[[], Iterable[tuple[File, pl.Series]]]
"""Reads a column's text again, file by file, in order to name a cell in a message."""

TEXT = Parser(pl.String(), lambda cells: cells)
NULL = Parser(pl.Null(), lambda cells: pl.Series(cells.name, dtype=pl.Null).clear(len(cells)))

_MAYBE_NULL = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N"]
_GROUPED_DIGITS = "|".join(
    rf"\d{{1,3}}({mark}\d{{2,3}})*{mark}\d{{3}}({decimal}\d*)?"
    for mark, decimal in [(",", r"\."), (r"\.", ","), (r"[' \u00a0\u202f]", "[.,]")]
)
_PLAIN_DIGITS = r"(\d+([.,]\d*)?|\.\d+)([eE][+-]\d+)?"
_LIKE_A_NUMBER = rf"^\s*[$€£(+\-\u2212]*\s*({_PLAIN_DIGITS}|{_GROUPED_DIGITS})\s*[%$€£)]?\s*$"
_BYTE = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
_IP_ADDRESS = rf"^{_BYTE}(\.{_BYTE}){{3}}$"
_DATES = [
    r"\d{4}[-/]\d\d?[-/]\d\d?",
    r"\d{4}\.\d\d\.\d\d",
    r"\d\d?[-/]\d\d?[-/](\d\d|\d{4})",
    r"[0-3]?\d\.[0-3]?\d\.(19|20)\d\d",
    r"[0-3]\d\.[01]\d\.\d\d",
    r"\d{1,4}[-/. ]MONTH[-/. ]\d{2,4}",
    r"MONTH \d\d?, \d{4}",
]
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_LIKE_A_DATE = (
    rf"^\s*({'|'.join(_DATES).replace('MONTH', _MONTH)})(,?[ T]+\d\d?:\d\d.{{0,30}})?\s*$"
)
_SAMPLED_VALUES = 20
_DATE_PARTS = [("%d", "%m", "%y"), ("%m", "%d", "%y"), ("%d", "%b", "%y"), ("%Y", "%m", "%d")]
_OTHER_STYLES: dict[str, list[dict[str, Any]]] = {
    "numbers": [
        {"decimal": ","},
        *({"thousands": mark} for mark in ", '"),
        *({"decimal": ",", "thousands": mark} for mark in ". '"),
    ],
    "dates": [{"date_format": mark.join(parts)} for parts in _DATE_PARTS for mark in "/.- "],
}
"""The settings that a message may suggest."""


@dataclass
class ColumnProfile:
    """What the values of a column, as far as they have been read, say about its type.

    Attributes:
        candidates: The parsers that read every value.
        values: How many cells are neither empty nor a word that may mean a null.
        like_numbers: How many values look like a number, in any style.
        like_dates: How many look like a date.
    """

    name: str
    csv: Csv
    candidates: list[Parser]
    values: int = 0
    like_numbers: int = 0
    like_dates: int = 0
    has_code: bool = False
    has_empty_text: bool = False
    null_words: set[str] = field(default_factory=set)

    def add(self, cells: pl.Series) -> None:
        """Take more of the column's cells into account."""
        cells = cells.drop_nulls()
        is_missing = cells.is_in(_missing_words(self.csv))
        values = cells
        if is_missing.any():
            missing = set(cells.filter(is_missing).unique())
            self.has_empty_text |= "" in missing
            self.null_words |= missing - {""} if self.csv.nulls is None else set()
            values = cells.filter(~is_missing)
        if values.is_empty():
            return
        self.values += len(values)
        self.candidates = [parser for parser in self.candidates if parser.reads(values)]
        if any(parser.dtype.is_numeric() for parser in self.candidates):
            self.like_numbers += len(values)
            return
        if any(parser.dtype in (pl.Date, pl.Datetime) for parser in self.candidates):
            self.like_dates += len(values)
            return
        numbers = values.filter(values.str.contains(_LIKE_A_NUMBER))
        self.like_numbers += len(numbers) - int(numbers.str.contains(_IP_ADDRESS).sum())
        self.like_dates += int(values.str.contains(_LIKE_A_DATE).sum())
        self.has_code |= parsers.has_code(values)

    @property
    def day_orders(self) -> set[bool]:
        """Return the values of `Parser.is_day_first` with which the column's dates read."""
        orders = {parser.is_day_first for parser in self.candidates if self.values}
        return {order for order in orders if order is not None}


def choose(profile: ColumnProfile, day_orders: set[bool], cells: ColumnCells) -> Parser:
    """Return the parser of a column whose values have all been profiled.

    `day_orders` has the order of day and month in each of the table's columns that settles it.
    """
    if profile.values and profile.candidates:
        return _unambiguous(profile, day_orders, cells)
    if not profile.values and not profile.has_empty_text:
        return NULL
    if profile.null_words:
        words = sorted(profile.null_words)
        file = next(file for file, texts in cells() if texts.is_in(words).any())
        raise DataError(
            f"{file}: text column {profile.name!r} holds {listed(words)}, which may be a value or "
            f"a missing one. Declare Csv(nulls={words}) if it is missing, or Csv(nulls=[]) if it "
            "is a value."
        )
    if profile.like_dates * 2 >= profile.values > 0:
        _require_all_read(profile, cells, "dates")
    if profile.like_numbers * 2 >= profile.values > 0 and not profile.has_code:
        _require_all_read(profile, cells, "numbers")
    return TEXT


def convert(cells: pl.Series, parser: Parser, csv: Csv) -> pl.Series:
    """Return cells in their column's type."""
    if parser is TEXT:
        return cells
    is_missing = cells.is_in(_missing_words(csv))
    if is_missing.any():
        cells = cells.set(is_missing.fill_null(value=False), None)
    return parser.convert(cells)


def _missing_words(csv: Csv) -> list[str]:
    """Return the cells that are null in any column but one of text, with or without quotes."""
    if csv.nulls is None:
        return ["", *_MAYBE_NULL]
    # pandas writes -999 as -999.0 in a column of floats.
    as_floats = [f"{word}{csv.decimal}0" for word in csv.nulls if word.lstrip("-").isdecimal()]
    return ["", *csv.nulls, *as_floats]


def _values(cells: pl.Series, csv: Csv) -> pl.Series:
    return cells.filter(~cells.is_in(_missing_words(csv)))


def _unambiguous(profile: ColumnProfile, day_orders: set[bool], cells: ColumnCells) -> Parser:
    """Return the first parser that reads a column, unless its dates read in two ways."""
    if len(profile.day_orders) < 2:
        return profile.candidates[0]
    by_order = {parser.is_day_first: parser for parser in reversed(profile.candidates)}
    if len(day_orders) == 1:
        return by_order[min(day_orders)]
    file, value = next(
        (file, value) for file, texts in cells() for value in _values(texts, profile.csv)
    )
    raise DataError(
        f"{file}: column {profile.name!r} has dates such as {value!r}, and none shows whether the "
        f"day or the month is first. Declare Csv(date_format={by_order[True].date_format!r}) or "
        f"Csv(date_format={by_order[False].date_format!r}), or save them as YYYY-MM-DD."
    )


def _require_all_read(profile: ColumnProfile, cells: ColumnCells, kind: str) -> None:
    """Refuse a column that is mostly "dates" or "numbers", by its first cell that is not.

    Numbers that only have too many digits for a float pass, and stay text.
    """
    reads = None
    for file, texts in cells():
        values = _values(texts, profile.csv)
        if values.is_empty():
            continue
        reads = reads or _likeliest_reader(profile.csv, values, kind)
        if reads(values):
            continue
        value = _first_unread(values, reads)
        raise DataError(
            f"{file}: column {profile.name!r} looks like {kind}, but {value[:100]!r} does not read "
            f"as one. {_advice(profile.csv, values, kind, value)}, or declare "
            f"Csv(text=[{profile.name!r}]) to keep the column as text."
        )


def _first_unread(values: pl.Series, reads: Callable[[pl.Series], bool]) -> str:
    """Return the first value that fails a test of many values at once."""
    position = bisect_left(range(len(values)), 1, key=lambda last: not reads(values[: last + 1]))
    return str(values[position])


def _likeliest_reader(csv: Csv, values: pl.Series, kind: str) -> Callable[[pl.Series], bool]:
    """Return the test of whether values are written as most of these are."""
    if kind == "numbers":
        return lambda texts: _are_numbers(csv, texts)
    sample = values.gather_every(len(values) // _SAMPLED_VALUES + 1)
    candidates = [parser for parser in parsers.for_csv(csv) if parser.dtype.is_temporal()]
    singles = [sample.slice(position, 1) for position in range(len(sample))]
    return max(candidates, key=lambda parser: sum(map(parser.reads, singles))).reads


def _are_numbers(csv: Csv, values: pl.Series) -> bool:
    """Return whether all values are numbers, even if no numeric type holds them as they are."""

    def are_plain(texts: pl.Series) -> bool:
        return not texts.str.strip_chars().cast(pl.Float64, strict=False).has_nulls()

    if are_plain(parsers.plain_numbers(csv, values)):
        return True
    # Among decimal commas, 1.2 is a version or a code, while 1.234 may have a thousands mark.
    return are_plain(values) and not values.str.contains(r"^\s*-?\d{1,3}\.\d{3}\s*$").any()


def _advice(csv: Csv, values: pl.Series, kind: str, culprit: str) -> str:
    """Return the start of a sentence that says which settings would read a column's values."""
    plain = replace(csv, decimal=".", thousands=None)
    styles = [
        settings
        for settings in _OTHER_STYLES[kind]
        if any(parser.reads(values) for parser in parsers.for_csv(replace(plain, **settings)))
    ]
    if not styles:
        nulls = [*(csv.nulls or ()), culprit[:100]]
        return f"Correct it, declare Csv(nulls={nulls}) if it means a missing value"
    simplest = [settings for settings in styles if len(settings) == len(styles[0])]
    return f"Declare {' or '.join(map(_declaration, simplest))} if that is how it is written"


def _declaration(settings: dict[str, Any]) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    return f"Csv({arguments})"
