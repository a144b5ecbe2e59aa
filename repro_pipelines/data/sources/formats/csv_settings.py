"""What a user declares about a CSV file."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass

from repro_pipelines.errors import DeclarationError
from repro_pipelines.pipeline.checks import is_list_of, require


@dataclass(frozen=True, kw_only=True)
class Csv:
    """Csv says how to read a CSV file that can be read in more than one way.

    Reading such a file without it is an error, which names the field to declare.

    Args:
        skip_rows: The number of lines above the header.
        nulls: The words that mean a missing value, beside the empty field.
        decimal: The decimal mark, "." or ",".
        text: The columns to keep as text, whatever their values look like.
        thousands: The mark between groups of digits: ",", ".", "'" or " ".
        date_format: How dates are written, such as "%d/%m/%Y". A time of day may follow a date.
        separator: The character between fields. By default it is the comma, semicolon, tab or bar
            that the first lines have.
        quoting: How a quote is written within a quoted value: "double", the default, or
            "backslash". With "none", a quote is a character like any other.
        columns: The names of the columns, if the file has no header.
        encoding: Python's name for the file's encoding, such as "cp1252" or "utf-16".

    Example:
        >>> csv = Csv(skip_rows=1, nulls=["NA"], decimal=",", text=["postcode"])
    """

    skip_rows: int = 0
    nulls: str | Sequence[str] | None = None
    decimal: str = "."
    text: str | Sequence[str] = ()
    thousands: str | None = None
    date_format: str | None = None
    separator: str | None = None
    quoting: str | None = None
    columns: str | Sequence[str] = ()
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        require(
            type(self.skip_rows) is int and self.skip_rows >= 0,
            f"Csv's skip_rows counts from 0; found {self.skip_rows!r}.",
        )
        require(
            self.decimal in (".", ","), f'Csv\'s decimal is "." or ","; found {self.decimal!r}.'
        )
        require(
            self.thousands in (None, ",", ".", "'", " ") and self.thousands != self.decimal,
            f'Csv\'s thousands is ",", ".", "\'" or " ", and differs from its decimal, '
            f"{self.decimal!r}; found {self.thousands!r}.",
        )
        require(
            self.date_format is None or _is_date_format(self.date_format),
            'Csv\'s date_format has a day, a month and a year, as in "%d/%m/%Y"; '
            f"found {self.date_format!r}.",
        )
        require(
            not re.fullmatch(r"(%[dmYy]){3}", self.date_format or ""),
            f"Csv's date_format {self.date_format!r} gives dates that cannot be told from numbers. "
            "Leave it out, and convert the column in the query, with strptime.",
        )
        require(
            self.separator is None or _is_separator(self.separator),
            f'Csv\'s separator is one ASCII character, such as ";"; found {self.separator!r}.',
        )
        require(
            self.quoting in (None, "double", "backslash", "none"),
            f'Csv\'s quoting is "double", "backslash" or "none"; found {self.quoting!r}.',
        )
        if self.nulls is not None:
            object.__setattr__(self, "nulls", _as_words("nulls", self.nulls))
        object.__setattr__(self, "text", _as_words("text", self.text))
        object.__setattr__(self, "columns", _as_words("columns", self.columns))
        object.__setattr__(self, "encoding", _as_encoding(self.encoding))


def _is_date_format(value: object) -> bool:
    parts = [("%d", "%e"), ("%m", "%b", "%B"), ("%Y", "%y")]
    return isinstance(value, str) and all(any(code in value for code in part) for part in parts)


def _is_separator(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'


def _as_words(field_name: str, words: str | Sequence[str]) -> tuple[str, ...]:
    """Return one word, or a list of them, as a tuple."""
    if isinstance(words, str):
        return (words,)
    require(
        words in ([], ()) or is_list_of(str, words),
        f"Csv's {field_name} is a list of text; found {words!r}.",
    )
    return tuple(words)


def _as_encoding(name: str) -> str:
    """Return Python's own name for a text encoding."""
    try:
        "text".encode(name)
    except (LookupError, TypeError, ValueError):
        raise DeclarationError(
            f'Csv\'s encoding is a name such as "cp1252" or "utf-16"; found {name!r}.'
        ) from None
    return codecs.lookup(name).name
