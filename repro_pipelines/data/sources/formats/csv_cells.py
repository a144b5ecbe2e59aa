"""One CSV file as columns of text."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Self, TextIO

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from repro_pipelines.data import parallel
from repro_pipelines.data.sources.formats import csv_dialect
from repro_pipelines.data.sources.formats.csv_dialect import Block, Dialect
from repro_pipelines.data.sources.formats.csv_settings import Csv
from repro_pipelines.data.sources.formats.file import BLOCK_SIZE, File, count_lines, read_lines
from repro_pipelines.errors import DataError, summary

_SAMPLE_SIZE = 2**16
_TITLE_ADVICE = "If lines stand above the header, remove them or declare Csv(skip_rows=N)."


@dataclass(frozen=True)
class CsvCells:
    """A CSV file whose header has been read.

    Attributes:
        names: The name of each field of a row. A field that must be empty has none.
        unnamed: The names that were made up for the first columns, as they have none.
        first_line: The number of the line after the header.
        quotes_everything: Whether the first row is all in quotes. If it is, so is a null.
    """

    file: File
    csv: Csv
    dialect: Dialect
    names: tuple[str | None, ...]
    unnamed: frozenset[str]
    first_line: int
    quotes_everything: bool

    @classmethod
    def of(cls, file: File, csv: Csv) -> Self | None:
        """Read a file's header. Return None if the file is empty."""
        with _open(file, csv) as stream:
            line, separator, sample = _find_table(stream, csv)
        if not sample:
            return None
        if "\0" in sample.partition("\n")[0]:
            raise DataError(
                f"{file} is not {csv.encoding.upper()} text. Declare Csv(encoding=...)."
            )
        dialect = csv_dialect.detect(file, sample, csv, separator)

        with _open(file, csv, line) as stream:
            block = next(dialect.blocks(file, stream, line, len(sample)))
        records = Dialect(dialect.separator, "none" if csv.quoting == "none" else None).records(
            block.text
        )
        names = list(csv.columns)
        if not names:
            header, header_end = next(records, ([""], 0))
            names = [dialect.unquoted(field).strip() for field in header]
            line += max(count_lines(block.text[:header_end]), 1)
        first_row, _end = next(records, ([], 0))

        _require_distinct(file, names)
        names = _with_trailing_separators(names, first_row)
        # pandas and R write their row labels first, under no name.
        labels = next(position for position, name in enumerate(names) if name)
        unnamed = [f"column{position}" for position in range(labels)]
        _require_distinct(file, unnamed + names)
        return cls(
            file=file,
            csv=csv,
            dialect=dialect,
            names=(*unnamed, *(name or None for name in names[labels:])),
            unnamed=frozenset(unnamed),
            first_line=line,
            quotes_everything=all(field.startswith('"') for field in first_row),
        )

    @property
    def columns(self) -> list[str]:
        """Return the names of the columns that `batches` has."""
        return [name for name in self.names if name is not None]

    def batches(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in order, as text. Empty fields and the declared nulls are null."""
        with _open(self.file, self.csv, self.first_line) as stream:
            blocks = self.dialect.blocks(self.file, stream, self.first_line, BLOCK_SIZE)
            yield from parallel.streamed(self._parse, blocks)

    def _parse(self, block: Block) -> pl.DataFrame:
        self.dialect.require_clear_quoting(self.file, block, len(self.names))
        fields = list(zip(self.names, self._split(block), strict=True))
        for position, (name, cells) in enumerate(fields, start=1):
            if name is None and (values := cells.filter(cells.str.strip_chars() != "")).len():
                raise DataError(
                    f"{self.file} needs a header with one distinct name for each column; column "
                    f"{position} has none, and holds {values[0][:40]!r}. {_TITLE_ADVICE}"
                )
        return pl.DataFrame([cells.alias(name) for name, cells in fields if name is not None])

    def _split(self, block: Block) -> pl.DataFrame:
        """Return every field of a block's rows."""
        ragged_rows = []

        def skip_if_blank(row: arrow_csv.InvalidRow) -> str:
            if not row.text.replace(self.dialect.separator, "").strip():
                return "skip"
            ragged_rows.append(row)
            return "error"

        content = block.text.encode()
        positions = [str(position) for position in range(len(self.names))]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(
                    column_names=positions, block_size=len(content) + 1, use_threads=False
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.dialect.separator,
                    quote_char=False if self.dialect.quoting == "none" else '"',
                    newlines_in_values=True,
                    invalid_row_handler=skip_if_blank,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(positions, pa.string()),
                    null_values=["", *(self.csv.nulls or ())],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=self.quotes_everything,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid as error:
            if ragged_rows:
                raise self._ragged_error(block, ragged_rows[0]) from None
            raise DataError(f"{self.file} does not read as CSV: {summary(error)}") from None
        return pl.DataFrame(table)

    def _ragged_error(self, block: Block, row: arrow_csv.InvalidRow) -> DataError:
        match = re.search(rf"(?<![^\r\n]){re.escape(row.text)}(?![^\r\n])", block.text)
        line = block.line_at(match.start() if match else 0)
        return DataError(
            f"{self.file}, line {line}: Expected {row.expected_columns} columns, got "
            f"{row.actual_columns}: {row.text[:100]!r}. Every row needs as many fields as the "
            f"header. {_TITLE_ADVICE}"
        )


@contextmanager
def _open(file: File, csv: Csv, line: int = 1) -> Iterator[TextIO]:
    """Open a file at the start of a line."""
    advice = ", or declare its encoding, such as Csv(encoding='cp1252') or Csv(encoding='utf-16')"
    with file.text(csv.encoding, advice) as stream:
        for _ in range(line - 1):
            stream.readline()
        yield stream


def _find_table(stream: TextIO, csv: Csv) -> tuple[int, str | None, str]:
    """Return the line on which the table starts, its declared separator, and its first lines."""
    separator = None
    for number, line in islice(enumerate(iter(stream.readline, ""), start=1), csv.skip_rows, None):
        # Excel takes a first line such as "sep=;" for the name of the separator.
        if named := re.fullmatch(r'"?sep=([\t -!#-~])"?[\r\n]*', line):
            separator = named[1]
        elif re.search(rf'[^\s"{csv_dialect.SEPARATORS}]', line):
            return number, csv.separator or separator, line + read_lines(stream, _SAMPLE_SIZE)
    return 0, None, ""


def _require_distinct(file: File, names: list[str]) -> None:
    counts = Counter(name for name in names if name)
    if not counts or max(counts.values()) > 1:
        raise DataError(
            f"{file} needs a header with one distinct name for each column; found "
            f"{', '.join(names)[:200]!r}. {_TITLE_ADVICE} If it has no header, declare "
            "Csv(columns=[...])."
        )


def _with_trailing_separators(names: list[str], first_row: list[str]) -> list[str]:
    """Return a name for each field of the rows, if only they or the header end in separators."""
    width = len(first_row)
    surplus = [*names[width:], *first_row[len(names) :]]
    if not first_row or any(field.strip() for field in surplus):
        return names
    return (names + [""] * width)[:width]
