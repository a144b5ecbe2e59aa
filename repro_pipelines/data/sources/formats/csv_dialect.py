"""How a CSV file separates and quotes its fields.

Arrow's reader takes any quote for the start or the end of a value, so a stray one makes it swallow
lines or drop characters. Text comes through here first, and leaves as standard CSV or not at all.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from repro_pipelines.data.sources.formats.csv_settings import Csv
from repro_pipelines.data.sources.formats.file import File, count_lines, read_lines
from repro_pipelines.errors import DataError

SEPARATORS = "\t,;|"
"""Those that need no declaring. Of two that fit a file equally well, the earlier is taken."""

_SAMPLED_RECORDS = 10
# What stands between a value's quotes. Possessive repeats keep matching linear.
_DOUBLED = r'(?:[^"]++|"")*+'
_BACKSLASHED = r'(?:[^"\\]++|\\[\s\S])*+'
_QUOTING_ADVICE = (
    "If quotes are ordinary characters in this file, declare Csv(quoting='none'). If it writes a "
    "quote as \\\", as Spark does, declare Csv(quoting='backslash')."
)


@dataclass(frozen=True)
class Block:
    """Whole records of standard CSV, and the number of the file's line on which they start."""

    text: str
    line: int

    def line_at(self, position: int) -> int:
        """Return the number of the line that a character of the text is on."""
        return self.line + count_lines(self.text[:position])


@dataclass(frozen=True)
class Dialect:
    """How one file writes its fields.

    Attributes:
        separator: The character between fields.
        quoting: As in `Csv`.
        is_spaced: Whether spaces follow each separator, which are no part of the values.
    """

    separator: str
    quoting: str | None
    is_spaced: bool = False

    @property
    def _opening_quote(self) -> str:
        """Return the pattern of a quote that starts a field. Any other is a plain character."""
        if self.quoting == "none":
            return "(?!)"
        return rf'"(?<![^{re.escape(self.separator)}\r\n]")'

    def records(self, text: str) -> Iterator[tuple[list[str], int]]:
        """Yield the fields of each record that is not blank, as written, and where it ends."""
        separator = re.escape(self.separator)
        inside = _BACKSLASHED if self.quoting == "backslash" else _DOUBLED
        quoted = "" if self.quoting == "none" else rf'(?: *"{inside}")?'
        pattern = rf"({quoted}[^{separator}\r\n]*)({separator}|\r\n?|\n|\Z)"
        fields = []
        for match in re.finditer(pattern, text):
            fields.append(match[1])
            if match[2] == self.separator:
                continue
            if "".join(fields).strip():
                yield fields, match.end()
            fields = []

    def unquoted(self, field: str) -> str:
        """Return the value of a field of standard CSV."""
        quoted = re.match(f'{self._opening_quote}({_DOUBLED})"', field)
        return quoted[1].replace('""', '"') if quoted else field

    def blocks(self, file: File, stream: TextIO, line: int, size: int) -> Iterator[Block]:
        """Yield the rest of a stream, which is at the start of `line`, as standard CSV."""
        while text := read_lines(stream, size):
            block = Block(self._standardized(text), line)
            while (opening := self._unclosed_quote(file, block)) is not None:
                more = read_lines(stream, len(text))
                if not more:
                    raise _quote_error(file, block, opening, "is never closed")
                text += more
                block = Block(self._standardized(text), line)
            yield block
            line += count_lines(text)

    def _standardized(self, text: str) -> str:
        """Return text with doubled quotes for escaped ones, and no spaces before its fields."""
        if self.quoting != "backslash" and not self.is_spaced:
            return text
        field_start = rf"(?<![^{re.escape(self.separator)}\r\n])"
        spaces = " *" if self.is_spaced else ""
        inside = _BACKSLASHED if self.quoting == "backslash" else _DOUBLED
        quoted = "()" if self.quoting == "none" else rf'("{inside}(?:"|\Z))?'

        def rewritten(match: re.Match[str]) -> str:
            value = match[1] or ""
            if self.quoting != "backslash":
                return value
            return re.sub(r'\\(["\\])', lambda pair: '""' if pair[1] == '"' else "\\", value)

        return re.sub(rf'{field_start}(?=[ "]){spaces}{quoted}', rewritten, text)

    def _unclosed_quote(self, file: File, block: Block) -> int | None:
        """Return where a quoted value starts that runs past the block. Refuse a malformed one."""
        if self.quoting == "none" or '"' not in block.text:
            return None
        separator = re.escape(self.separator)
        quoted = rf'{self._opening_quote}{_DOUBLED}"(?= *(?:[{separator}\r\n]|\Z))'
        plain_quote = rf'"(?<=[^{separator}\r\n]")'
        well_formed = re.match(rf'(?:[^"]++|{quoted}|{plain_quote})*+', block.text)
        position = well_formed.end() if well_formed else 0
        if position == len(block.text):
            return None
        if re.compile(f'"{_DOUBLED}').fullmatch(block.text, position):
            return position
        raise _quote_error(file, block, position, "has more text after its closing quote")

    def require_clear_quoting(self, file: File, block: Block, width: int) -> None:
        """Refuse a quoted value that is well formed, but likely means something else.

        Files with tabs or bars often quote nothing, and two of their quotes can pair up by chance.
        Spark doubles each backslash within quotes, unless it is told otherwise.
        """
        may_be_unquoted = self.separator not in ",;" and width > 1
        may_be_escaped = file.is_from_spark and "\\" in block.text
        if self.quoting is not None or not (may_be_unquoted or may_be_escaped):
            return
        for match in re.finditer(f'{self._opening_quote}{_DOUBLED}"', block.text):
            separators = match[0].count(self.separator) if may_be_unquoted else 0
            if separators and separators == (width - 1) * len(re.findall(r"[\r\n]+", match[0])):
                doubt = "spans lines that look like rows"
            elif may_be_escaped and re.search(r'\\[\\"]', match[0]):
                doubt = "has a backslash that may be an escape"
            else:
                continue
            problem = f"{doubt}. If the file is standard CSV, declare Csv(quoting='double')"
            raise _quote_error(file, block, match.start(), problem)


def _quote_error(file: File, block: Block, position: int, problem: str) -> DataError:
    start = block.text[position : position + 40].splitlines()[0]
    return DataError(
        f"{file}, line {block.line_at(position)}: the quoted value at {start!r} {problem}. "
        f"{_QUOTING_ADVICE}"
    )


def detect(file: File, sample: str, csv: Csv, separator: str | None) -> Dialect:
    """Return the dialect of a file whose table starts with `sample`.

    `separator` is the one that the source or the file itself declares, if any.
    """
    samples = {}
    for candidate in separator or SEPARATORS:
        records = islice(Dialect(candidate, csv.quoting).records(sample), _SAMPLED_RECORDS)
        samples[candidate] = [fields for fields, _end in records] or [[""]]
    chosen = separator or _best_separator(file, samples)

    header, *rows = samples[chosen]
    if csv.columns or not _is_spaced(header):
        return Dialect(chosen, csv.quoting)
    if not separator and rows and not any(map(_is_spaced, rows)):
        raise DataError(
            f"{file} has a space after each {chosen!r} in its header but not in its rows, so it "
            f"may be one column. If it is several, declare Csv(separator={chosen!r})."
        )
    return Dialect(chosen, csv.quoting, is_spaced=True)


def _is_spaced(fields: list[str]) -> bool:
    later_fields = [field for field in fields[1:] if field]
    return bool(later_fields) and all(field.startswith(" ") for field in later_fields)


def _best_separator(file: File, samples: dict[str, list[list[str]]]) -> str:
    """Return the separator that gives the first records as many fields as the header."""

    def fit(separator: str) -> tuple[bool, bool, bool, bool, int]:
        header, *rows = samples[separator]
        is_even = all(len(row) == len(header) for row in rows)
        is_named = separator == "\t" and file.suffix == ".tsv"
        is_usual = separator != "|"
        return len(header) > 1, is_even, is_named, is_usual, len(header)

    best = max(SEPARATORS, key=fit)
    has_columns, *_ = fit(best)
    if not has_columns:
        _require_no_title(file, samples)
        return "\t" if file.suffix == ".tsv" else ","
    if best == "," and fit(";") == fit(","):
        raise DataError(
            f"{file} has as many commas as semicolons. Declare Csv(separator=';') or "
            "Csv(separator=',')."
        )
    return best


def _require_no_title(file: File, samples: dict[str, list[list[str]]]) -> None:
    """Refuse to read a table under a title as one column of whole lines."""
    for separator in "\t;":
        _title, *rows = samples[separator]
        is_table = len(rows) > 1 and all(
            len(row) == len(rows[-1]) > 1 for row in rows[len(rows) // 2 :]
        )
        if is_table:
            raise DataError(
                f"{file} has no {separator!r} in its first line, but has in its rows. If lines "
                "stand above the header, remove them or declare Csv(skip_rows=N). If it has one "
                "column, declare Csv(separator=',')."
            )
