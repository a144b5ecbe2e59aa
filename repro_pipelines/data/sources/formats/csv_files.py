"""Reading CSV files: once to choose each column's type, and again for the rows."""

import posixpath
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby

import polars as pl

from repro_pipelines.data import parallel
from repro_pipelines.data.sources.batches import lazy_frame
from repro_pipelines.data.sources.formats import csv_types, parsers
from repro_pipelines.data.sources.formats.csv_cells import CsvCells
from repro_pipelines.data.sources.formats.csv_settings import Csv
from repro_pipelines.data.sources.formats.csv_types import ColumnProfile
from repro_pipelines.data.sources.formats.file import BLOCK_SIZE, File
from repro_pipelines.data.sources.formats.parsers import Parser
from repro_pipelines.data.sources.formats.union import require_same_table
from repro_pipelines.data.spill import rebatched
from repro_pipelines.errors import DataError, listed

_ROWS_PER_BATCH = 2**17


def scan(files: list[File], csv: Csv, *, are_adjacent: bool) -> dict[File, pl.LazyFrame]:
    """Return the rows of each file that is not empty. A column has one type in all of them.

    Each frame has a fixed cost. So if no other file lies between these, neighbours in a folder that
    have the same columns share the frame of the first.
    """
    tables = [table for file in files if (table := CsvCells.of(file, csv))]
    if not tables:
        return {}
    require_same_table({table.file: table.columns for table in tables})
    column_parsers = _choose_parsers(tables, csv)

    def likeness(table: CsvCells) -> object:
        return (posixpath.dirname(table.file.name), table.columns) if are_adjacent else table.file

    parts = {}
    for _, neighbours in groupby(tables, likeness):
        run = list(neighbours)
        own = {name: column_parsers[name] for name in run[0].columns if name in column_parsers}
        schema = pl.Schema({name: parser.dtype for name, parser in own.items()})
        parts[run[0].file] = lazy_frame(schema, partial(_rows, run, own))
    return parts


def _choose_parsers(tables: list[CsvCells], csv: Csv) -> dict[str, Parser]:
    """Return the parser of each column, but for those that have neither a name nor a value."""
    names = dict.fromkeys(name for table in tables for name in table.columns)
    as_text = {name.strip() for name in csv.text}
    if unknown := sorted(as_text - names.keys()):
        raise DataError(
            f"Csv(text=...) names {listed(unknown)}, but the columns are {listed(names, 30)}."
        )
    candidates = parsers.for_csv(csv)
    profiles = {name: ColumnProfile(name, csv, candidates) for name in names if name not in as_text}

    # Small files are profiled many at once, as each batch has a fixed cost.
    no_rows = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    batches = (
        pl.concat([no_rows, batch], how="diagonal") for table in tables for batch in table.batches()
    )
    for batch in rebatched(batches, _ROWS_PER_BATCH, 4 * BLOCK_SIZE):
        parallel.each(partial(_add_to_profile, batch), profiles.values())

    day_orders = {min(each.day_orders) for each in profiles.values() if len(each.day_orders) == 1}
    unnamed = {name for table in tables for name in table.unnamed}
    chosen = dict.fromkeys(names, csv_types.TEXT)
    for name, profile in profiles.items():
        chosen[name] = csv_types.choose(profile, day_orders, partial(_cells, tables, name))
        if name in unnamed and not profile.values:
            del chosen[name]
    return chosen


def _add_to_profile(batch: pl.DataFrame, profile: ColumnProfile) -> None:
    profile.add(_column(batch, profile.name))


def _column(batch: pl.DataFrame, name: str) -> pl.Series:
    """Return a column without its name, which a Series' methods might take for a pattern."""
    return batch.get_column(name).alias("")


def _cells(tables: list[CsvCells], name: str) -> Iterator[tuple[File, pl.Series]]:
    for table in tables:
        if name in table.columns:
            yield from ((table.file, _column(batch, name)) for batch in table.batches())


def _rows(
    tables: list[CsvCells], column_parsers: Mapping[str, Parser], _columns: object
) -> Iterator[pl.DataFrame]:
    """Yield some files' typed rows, without the blank ones that spreadsheets leave."""
    batches = (batch for table in tables for batch in table.batches())
    for batch in rebatched(batches, _ROWS_PER_BATCH, 4 * BLOCK_SIZE):
        columns = [
            csv_types.convert(_column(batch, name), parser, tables[0].csv).alias(name)
            for name, parser in column_parsers.items()
        ]
        rows = pl.DataFrame(columns)
        if rows.width > 1 and all(column.has_nulls() for column in rows):
            rows = rows.filter(~pl.all_horizontal(pl.all().is_null()))
        yield rows
