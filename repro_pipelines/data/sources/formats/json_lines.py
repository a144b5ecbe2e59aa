"""Reading JSON Lines: once to find every key and its type, and again for the rows."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

import polars as pl
import pyarrow as pa
from pyarrow import json as arrow_json

from repro_pipelines.data import arrow, parallel
from repro_pipelines.data.sources.batches import lazy_frame
from repro_pipelines.data.sources.formats import parsers
from repro_pipelines.data.sources.formats.file import BLOCK_SIZE, File, count_lines, read_lines
from repro_pipelines.errors import DataError, summary

_LONG_INTEGER = r"[:,\[]\s*-?\d{16,}(\.\d+)?[eE]?"


def scan(files: list[File]) -> dict[File, pl.LazyFrame]:
    """Return the rows of each file that is not empty. A key that a row lacks is null there."""
    schema = pa.schema([])
    filled: dict[File, None] = {}
    with_long_integers: dict[File, None] = {}
    for file in files:
        for line, text in _blocks(file):
            schema = _widened(schema, file, line, text)
            filled[file] = None
            if _long_integers(text):
                with_long_integers[file] = None
    if not filled:
        return {}
    for file in with_long_integers:
        _require_exact_floats(file, schema)
    polars_schema = pl.DataFrame(schema.empty_table()).schema
    return {file: lazy_frame(polars_schema, partial(_rows, file, schema)) for file in filled}


def _blocks(file: File) -> Iterator[tuple[int, str]]:
    """Yield runs of whole lines that are not blank, each with the number of its first line."""
    line = 1
    with file.text() as stream:
        while text := read_lines(stream, BLOCK_SIZE):
            if not text.isspace():
                yield line, text
            line += count_lines(text)


def _parse(text: str, schema: pa.Schema | None = None) -> pa.Table:
    content = text.encode()
    return arrow_json.read_json(
        pa.BufferReader(content),
        arrow_json.ReadOptions(block_size=len(content) + 1, use_threads=False),
        arrow_json.ParseOptions(explicit_schema=schema),
    )


def _rows(file: File, schema: pa.Schema, _columns: object) -> Iterator[pl.DataFrame]:
    texts = (text for _line, text in _blocks(file))
    return parallel.streamed(lambda text: pl.DataFrame(_parse(text, schema)), texts)


def _widened(schema: pa.Schema, file: File, line: int, text: str) -> pa.Schema:
    """Return a schema that also holds a block's rows, or refuse the first line that cannot fit."""

    def unified(table: pa.Table) -> pa.Schema:
        fields = (arrow.with_leaves(field, _text_for_timestamps) for field in table.schema)
        return pa.unify_schemas([schema, pa.schema(fields)], promote_options="permissive")

    def problem(lines: list[str]) -> str | None:
        try:
            unified(_parse("\n".join(lines) + "\n{}"))
        except pa.ArrowException as error:
            return summary(error)
        return None

    try:
        table = _parse(text)
        widened = unified(table)
    except pa.ArrowException:
        lines = text.split("\n")
        last = bisect_left(
            range(len(lines) - 1), 1, key=lambda end: bool(problem(lines[: end + 1]))
        )
        raise DataError(
            f"{file}, line {line + last}: expected JSON Lines, with one object on each line and "
            f"one kind of value for each key; found {lines[last].strip()[:60]!r} "
            f"({problem(lines[: last + 1])}). Correct the line, or write the file again."
        ) from None
    if line == 1:
        _require_no_document(file, table)
    return widened


def _text_for_timestamps(dtype: pa.DataType) -> pa.DataType:
    """Undo Arrow's guess that some text is a timestamp, which would drop its zone."""
    return pa.string() if pa.types.is_timestamp(dtype) else dtype


def _require_no_document(file: File, table: pa.Table) -> None:
    """Refuse a .json file that is one object with its table inside, as pandas writes by default."""
    is_nested = any(pa.types.is_nested(dtype) for dtype in table.schema.types)
    if file.suffix == ".json" and not file.is_from_spark and table.num_rows == 1 and is_nested:
        raise DataError(
            f"{file} is one JSON object, where JSON Lines has one for each row. Write it as JSON "
            "Lines or, if it is one row, give it a name that ends in .jsonl."
        )


def _long_integers(text: str) -> list[str]:
    """Return what may be numbers of 16 digits or more, written out. Some may be within strings."""
    matches: pl.Series = pl.Series([text]).str.extract_all(_LONG_INTEGER).item()
    return matches.filter(~matches.str.contains("[eE]")).str.extract(r"(-?\d.*)").to_list()


def _require_exact_floats(file: File, schema: pa.Schema) -> None:
    """Refuse an integer that would be rounded, as its key also has fractions."""
    for line, text in _blocks(file):
        table = _parse(text, schema)
        for name in table.column_names:
            floats = _large_floats(table[name].combine_chunks())
            for number in _long_integers(text) if floats else ():
                if float(number) in floats and parsers.is_rounded(number):
                    line += count_lines(text[: text.index(number)])
                    raise DataError(
                        f"{file}, line {line}: {number} has too many digits for the floats of "
                        f"{name!r}. Write its values as strings, or all as 64-bit integers."
                    )


def _large_floats(values: pa.Array) -> set[float]:
    """Return the floats within an array that are too large to tell integers apart."""
    floats = [pl.Series(leaf) for leaf in arrow.leaves(values) if pa.types.is_floating(leaf.type)]
    return {
        value for each in floats for value in each.filter(each.abs() >= parsers.LARGEST_EXACT_FLOAT)
    }
