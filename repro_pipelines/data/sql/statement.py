"""Preparing one SELECT over some sources, and streaming its rows."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import duckdb
import polars as pl

from repro_pipelines.data.sql import SqlError, conversions, syntax
from repro_pipelines.data.sql.connection import connect
from repro_pipelines.data.sql.inputs import Input, create_empty_table
from repro_pipelines.data.sql.plan import Origins, Plan, plan_of
from repro_pipelines.data.sql.syntax import Syntax
from repro_pipelines.data.types import DataType
from repro_pipelines.errors import listed, summary

_MOST_THREADS = 4
"""Each thread needs its share of a memory limit that does not grow with the machine."""
_ROWS_PER_BATCH = 16_384


@dataclass(frozen=True)
class Statement:
    """A SELECT that has been checked, and whose columns are known."""

    sql: str
    frames: Mapping[str, pl.LazyFrame]
    syntax: Syntax
    plan: Plan
    schema: pl.Schema
    is_computed: list[bool]
    """For each column: whether DuckDB chose its type, which otherwise is its source's."""

    @classmethod
    def prepare(cls, sql: str, frames: Mapping[str, pl.LazyFrame]) -> Self:
        """Check SQL against its sources' columns, without reading a row."""
        schemas = {name: frame.collect_schema() for name, frame in frames.items()}
        with connect() as connection:
            parsed = syntax.analyze(connection, sql, frames)
            for name, columns in schemas.items():
                create_empty_table(connection, name, columns)
            result = connection.sql(sql)
            names = result.columns
            sql_types = result.types
            plan = plan_of(connection, sql, len(names))
        _require_distinct_columns(plan, schemas)

        kept_types = [_type_in_sources(origins, schemas) for origins in plan.origins]
        names = _distinct_names(names, plan.origins)
        schema = pl.Schema(
            (name, kept or conversions.result_type(name, sql_type))
            for name, kept, sql_type in zip(names, kept_types, sql_types, strict=True)
        )
        return cls(sql, frames, parsed, plan, schema, [kept is None for kept in kept_types])

    def batches(self, memory_gb: float) -> Iterator[pl.DataFrame]:
        """Yield the result's rows. They are the same on every machine, for one `memory_gb`."""
        if self.plan.only_selects_columns:
            return self._selected_columns()
        return self._computed_rows(memory_gb)

    def _selected_columns(self) -> Iterator[pl.DataFrame]:
        """Yield the rows straight from their source, which takes half the time."""
        columns = [column for (column,) in self.plan.origins]
        selection = [
            pl.nth(column.position).alias(name)
            for column, name in zip(columns, self.schema, strict=True)
        ]
        yield from self.frames[columns[0].source].select(selection).collect_batches()

    def _computed_rows(self, memory_gb: float) -> Iterator[pl.DataFrame]:
        in_order = not self.plan.is_order_free
        threads = 1 if in_order else min(pl.thread_pool_size(), _MOST_THREADS)
        inputs = {
            name: Input(frame, self.plan.columns_read.get(name, ()), in_whole_vectors=in_order)
            for name, frame in self.frames.items()
        }
        with (
            tempfile.TemporaryDirectory(prefix="repro-") as folder,
            connect(threads, memory_gb, spill_to=folder) as connection,
        ):
            try:
                for name, source in inputs.items():
                    source.create_view(connection, name)
                aliases = ", ".join(f"c{position}" for position in range(len(self.schema)))
                connection.execute(f'CREATE TEMP VIEW "the result"({aliases}) AS {self.sql}')
                result = connection.sql(f'SELECT {self._outgoing_columns()} FROM "the result"')
                for batch in result.to_arrow_reader(_ROWS_PER_BATCH):
                    yield conversions.from_carriers(pl.DataFrame(batch), self.schema)
            except (duckdb.Error, OSError) as error:
                raise _cause_of(error, inputs.values(), memory_gb) from None

    def _outgoing_columns(self) -> str:
        columns = []
        for position, (name, dtype) in enumerate(self.schema.items()):
            is_computed = self.is_computed[position]
            value = conversions.outgoing(f"c{position}", name, dtype, is_computed=is_computed)
            columns.append(f"{value} AS carrier{position}")
        return ", ".join(columns)


def _cause_of(error: Exception, inputs: Iterable[Input], memory_gb: float) -> BaseException:
    """Return what a source raised, or else DuckDB's error."""
    for source in inputs:
        if source.error:
            return source.error
    if "Out of Memory Error" in str(error):
        return SqlError(
            f"It needs more than {memory_gb:g} GB of memory for work that cannot spill to disk, or "
            "more room under TMPDIR. Raise the pipeline's query_memory_gb."
        )
    return SqlError(summary(error))


def _type_in_sources(origins: Origins, schemas: Mapping[str, pl.Schema]) -> DataType | None:
    """Return the type of the source columns that make up a column, if they have one."""
    dtypes = [schemas[column.source].dtypes()[column.position] for column in origins]
    return dtypes[0] if dtypes and all(dtype == dtypes[0] for dtype in dtypes) else None


def _require_distinct_columns(plan: Plan, schemas: Mapping[str, pl.Schema]) -> None:
    """Refuse to read one of two columns whose names differ only in case, as SQL ignores that."""
    for source, positions in plan.columns_read.items():
        names = schemas[source].names()
        spellings = Counter(name.lower() for name in names)
        read = [names[position] for position in positions]
        if clashing := sorted(name for name in read if spellings[name.lower()] > 1):
            raise SqlError(
                f"SQL ignores case, and so cannot tell {listed(clashing)} from another column of "
                f"{source}. Rename one there, or write the query as a function."
            )


def _distinct_names(names: list[str], origins: list[Origins]) -> list[str]:
    """Number the names that a join repeats, as DuckDB does: id, id_1.

    A computed column under a repeated name is refused, as it was meant to replace the other.
    """
    distinct: dict[str, str] = {}
    is_computed = {name.lower() for name, origin in zip(names, origins, strict=True) if not origin}
    reserved = {name.lower() for name in names}
    for name in names:
        if name.lower() in distinct and name.lower() in is_computed:
            raise SqlError(
                f"Its columns {distinct[name.lower()]}, {name} clash. Rename one, or replace the "
                f"first with SELECT * REPLACE (... AS {name})."
            )
        numbered = name
        number = 0
        while numbered.lower() in distinct or (number and numbered.lower() in reserved):
            number += 1
            numbered = f"{name}_{number}"
        distinct[numbered.lower()] = numbered
    return list(distinct.values())
