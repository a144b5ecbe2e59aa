"""Running a pipeline's query, and refusing a result that cannot be trained on."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from repro_pipelines.data import parallel, types
from repro_pipelines.data.fingerprint import Fingerprinter
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.errors import DataError, ReproError, listed, summary
from repro_pipelines.pipeline import FOLD_COLUMN, Pipeline
from repro_pipelines.project import blamed_line
from repro_pipelines.reprs import short
from repro_pipelines.store.records.data import Column, Query

_VOLATILE = re.compile(
    r"\b(now|today|current_date|current_time\w*|localtime\w*|rand|random|tablesample)\b",
    re.IGNORECASE,
)
_READS_A_FILE = re.compile(r"\bread_(csv|ipc|json|parquet)\W*\(", re.IGNORECASE)


def describe(pipeline: Pipeline) -> Query:
    query = pipeline.query
    if isinstance(query, str):
        return Query(language="sql", text=query, polars=pl.__version__)
    try:
        text = inspect.getsource(query)
    except (OSError, TypeError):
        text = getattr(query, "__qualname__", type(query).__qualname__)
    return Query(language="python", text=text, polars=pl.__version__)


def is_repeatable(query: Query) -> bool:
    """Whether the same sources must give the same rows.

    A function may read anything, so it never is.
    """
    return query.language == "sql" and not _VOLATILE.search(query.text)


def require_no_files(sql: str) -> None:
    if call := _READS_A_FILE.search(sql):
        raise DataError(
            f"The SQL reads a file with read_{call[1]}. Declare the file as a FileSource instead."
        )


@dataclass(frozen=True)
class Result:
    """A query's rows, not yet read."""

    plan: pl.LazyFrame
    schema: pl.Schema
    reading: ResolvedSources

    @classmethod
    def of(
        cls, query: str | Callable[..., Any], reading: ResolvedSources, *, backwards: bool = False
    ) -> Self:
        """`backwards` feeds the query its sources' rows in another order."""
        if isinstance(query, str):
            require_no_files(query)
        frames = reading.frames()
        if backwards:
            frames = {
                name: frame.map_batches(pl.DataFrame.reverse, streamable=True, slice_pushdown=False)
                for name, frame in frames.items()
            }
        with _explained(reading):
            found = (
                pl.SQLContext(frames).execute(query) if isinstance(query, str) else query(**frames)
            )
            if isinstance(found, pl.LazyFrame | pl.DataFrame):
                return cls(found.lazy(), found.collect_schema(), reading)
        raise DataError(
            f"The query must return a Polars frame; it returned a {type(found).__name__}."
        )

    def batches(self) -> Iterator[pl.DataFrame]:
        with _explained(self.reading):
            yield from self.plan.collect_batches()
        self.reading.confirm()

    def collect(self) -> pl.DataFrame:
        return pl.concat([pl.DataFrame(schema=self.schema), *self.batches()])


@contextmanager
def _explained(reading: ResolvedSources) -> Iterator[None]:
    try:
        yield
    except ReproError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        where = (
            blamed_line(error, reading.root)
            or f"over {listed(seen.name for seen in reading.versions)}"
        )
        raise DataError(f"The query ({where}) failed: {summary(error)}") from error


def verified_batches(
    result: Result, fingerprint: str, columns: tuple[Column, ...]
) -> Iterator[pl.DataFrame]:
    """The result's rows, followed by an error if they are not the expected ones."""
    found = Fingerprinter(result.schema)

    def hashed(rows: pl.DataFrame) -> pl.DataFrame:
        found.add(rows)
        return rows

    yield from parallel.streamed(hashed, result.batches())
    if (found.result(), types.describe(result.schema)) != (fingerprint, columns):
        raise RowsDifferError(
            f"The query's rows differ: their fingerprint is {short(found.result())}, not "
            f"{short(fingerprint)}."
        )


class RowsDifferError(DataError):
    pass


def check_columns(pipeline: Pipeline, schema: pl.Schema) -> None:
    types.describe(schema)
    for role, name in (
        *(("key", name) for name in pipeline.key_columns),
        ("target", pipeline.target),
    ):
        if name is not None and name not in schema:
            raise DataError(
                f"The query has no {role} column {name!r}. It has: {listed(schema, 30)}."
            )
    spellings = Counter(name.lower() for name in schema)
    if FOLD_COLUMN in spellings:
        raise DataError(
            f"The column name {FOLD_COLUMN!r} is kept for each row's fold. Rename it in the query."
        )
    if clashing := [name for name in schema if spellings[name.lower()] > 1]:
        raise DataError(
            f"Delta ignores case in column names, so {listed(clashing)} clash. Rename one."
        )
