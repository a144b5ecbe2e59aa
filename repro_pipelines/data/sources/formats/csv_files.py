"""Reading CSV with Arrow's strict reader.

Where a file is ambiguous, this stops and says what to declare.
"""

import csv
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from repro_pipelines.data.sources.formats.csv_settings import Csv
from repro_pipelines.errors import DataError, listed, summary

_MAYBE_NULL = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N"]
_NOT_A_QUANTITY = (
    r"^\s*[+-]?(0[0-9xX]|\d{19,}\s*$)"  # Leading zeros, or an integer that a float would round.
)
_FORMATTED_NUMBER = r"^\s*[$€£(+\-\u2212]*\s*\d[\d.,' \u00a0\u202f]*\s*[%$€£)]?\s*$"
_FORMATTED_DATE = (
    r"^\s*(\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})\b"
)


def read_csv(file: Path, options: Csv) -> pl.DataFrame:
    try:
        return _read(file, options)
    except UnicodeDecodeError:
        raise DataError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except pa.ArrowInvalid as error:
        raise DataError(
            f"{file} does not read as UTF-8 CSV: {summary(error)}. Every row needs as "
            "many fields as the "
            "header. If lines stand above the header, remove them or declare Csv(skip_rows=N)."
        ) from None


def _read(file: Path, options: Csv) -> pl.DataFrame:
    separator, names, quotes_everything = _header(file, options)
    nulls = ["", *(_MAYBE_NULL if options.nulls is None else options.nulls)]

    def parse(as_text: list[str], nulls: list[str], *, quoted_too: bool) -> pl.DataFrame:
        table = arrow_csv.read_csv(
            file,
            arrow_csv.ReadOptions(skip_rows=options.skip_rows, block_size=2**24),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(as_text, pa.string()),
                null_values=nulls,
                strings_can_be_null=True,
                quoted_strings_can_be_null=quoted_too,
                decimal_point=options.decimal,
            ),
        )
        return pl.DataFrame(table)

    # Arrow infers each type from the whole file. The text beside it shows what that would lose.
    typed = parse(list(options.text), nulls, quoted_too=True)
    text = parse(names, ["", *(options.nulls or ())], quoted_too=quotes_everything)
    rows = pl.DataFrame([_column(file, *pair, options) for pair in zip(typed, text, strict=True)])
    rows.columns = [name.strip() for name in names]
    return rows.filter(~pl.all_horizontal(pl.all().is_null())) if rows.width > 1 else rows


def _header(file: Path, options: Csv) -> tuple[str, list[str], bool]:
    """Return the separator, the column names, and whether the first row is all in quotes.

    If it is, so is a null.
    """
    with file.open(encoding="utf-8-sig", newline="") as stream:
        lines = (
            line
            for number, line in enumerate(stream)
            if number >= options.skip_rows and line.strip()
        )
        line, separator = next(lines, ""), ","
        with suppress(csv.Error):
            separator = csv.Sniffer().sniff(line, ",;\t|").delimiter
        names = next(csv.reader(chain([line], lines), delimiter=separator), [])
        first_row = next(lines, "")
    if len(names) > 1 and all(name.startswith(" ") for name in names[1:]):
        raise DataError(
            f"{file} has a space after each separator, which would become part of the values."
        )
    repeated = [
        name for name, count in Counter(map(str.strip, names)).items() if count > 1 or not name
    ]
    if not names or repeated:
        raise DataError(
            f"{file} needs a header with one distinct name for each column; found "
            f"{line.strip()[:200]!r}. "
            "If lines stand above the header, remove them or declare Csv(skip_rows=N)."
        )
    return (
        separator,
        names,
        first_row.startswith('"') and first_row.count(f'"{separator}"') == len(names) - 1,
    )


def _column(file: Path, typed: pl.Series, text: pl.Series, options: Csv) -> pl.Series:
    if typed.name in options.text:
        return text
    if typed.dtype.is_numeric():
        if not text.str.contains(_NOT_A_QUANTITY).any() or (typed.cast(pl.String) == text).all():
            return typed
    elif typed.dtype == pl.Null:
        return text if (text == "").any() else typed
    elif typed.dtype != pl.String:
        return typed
    if options.nulls is None and (unclear := sorted(text.filter(text.is_in(_MAYBE_NULL)).unique())):
        raise DataError(
            f"{file}: text column {text.name!r} holds {listed(unclear)}, which may be a "
            "value or a missing one. "
            f"Declare Csv(nulls={unclear}) if it is missing, or Csv(nulls=[]) if it is a value."
        )
    values = text.drop_nulls()
    not_numbers = values.filter(values.str.strip_chars().cast(pl.Float64, strict=False).is_null())
    for pattern, kind, plainly in (
        (_FORMATTED_DATE, "dates", "as YYYY-MM-DD"),
        (_FORMATTED_NUMBER, "numbers", 'plainly (for decimal commas, declare Csv(decimal=","))'),
    ):
        if len(not_numbers) and values.str.contains(pattern).sum() * 2 >= len(values):
            raise DataError(
                f"{file}: column {text.name!r} looks like {kind}, but {not_numbers[0]!r} "
                "does not read as one. "
                f"Save them {plainly}, or declare Csv(text=[{text.name!r}]) to keep the "
                "column as text."
            )
    return text
