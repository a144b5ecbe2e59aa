"""Running a pipeline's query, and refusing a result that cannot be trained on."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from typing import Any, Self

import polars as pl

from repro_pipelines.data import parallel, spill, types
from repro_pipelines.data.fingerprint import Fingerprinter
from repro_pipelines.data.query_context import digest_of_context
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.sources.batches import lazy_frame
from repro_pipelines.errors import DataError, ReproError, listed, summary
from repro_pipelines.pipeline import DEFAULT_QUERY_MEMORY_GB, FOLD_COLUMN, Pipeline
from repro_pipelines.project import blamed_line
from repro_pipelines.reprs import short
from repro_pipelines.store.records.data import Column, Query, SqlEngine

_PACKAGES_THAT_READ = ("deltalake", "duckdb", "pyarrow", "repro-pipelines")
_POLARS_READS_A_FILE = re.compile(r"\bread_(csv|ipc|json|parquet)\W*\(", re.IGNORECASE)

Frames = Mapping[str, pl.LazyFrame]


def describe(pipeline: Pipeline) -> Query:
    """Return the record of a pipeline's query, and of what would run it here."""
    return Query(
        language="sql" if isinstance(pipeline.query, str) else "python",
        text=_text_of(pipeline.query),
        engine="duckdb",
        memory_gb=pipeline.query_memory_gb,
        polars=pl.__version__,
        packages=_package_versions(),
        context=digest_of_context(pipeline.query) if callable(pipeline.query) else None,
    )


def _text_of(query: str | Callable[..., Any]) -> str:
    if isinstance(query, str):
        return query
    try:
        return inspect.getsource(query)
    except (OSError, TypeError):
        return getattr(query, "__qualname__", type(query).__qualname__)


@cache
def _package_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _PACKAGES_THAT_READ}


@dataclass(frozen=True)
class Result:
    """A query's rows, not yet read, and what is known of them.

    A function may read anything, so nothing is known of its rows.
    """

    sources: ResolvedSources
    schema: pl.Schema
    read: Callable[[], Iterator[pl.DataFrame]]
    reads_clock: bool = False
    is_repeatable: bool = False
    """Whether the same versions of the sources must give these rows again."""
    is_order_free: bool = False
    """Whether they must do so in whatever order their rows come."""

    @classmethod
    def of(
        cls,
        query: str | Callable[..., Any],
        sources: ResolvedSources,
        *,
        engine: SqlEngine = "duckdb",
        memory_gb: float = DEFAULT_QUERY_MEMORY_GB,
        backwards: bool = False,
    ) -> Self:
        """Prepare SQL or a function. `backwards` feeds it its sources' rows in another order."""
        frames = sources.frames()
        if backwards:
            frames = {name: _backwards(frame) for name, frame in frames.items()}
        with _explained(sources):
            if callable(query):
                return cls._of_frame(query(**frames), sources)
            if engine == "polars":
                return cls._of_frame(_polars_sql(query, frames), sources)
            return cls._of_duckdb(query, frames, sources, memory_gb)

    @classmethod
    def of_stored(cls, query: Query, sources: ResolvedSources) -> Self:
        """Prepare recorded SQL, to run as it ran then."""
        memory_gb = query.memory_gb or DEFAULT_QUERY_MEMORY_GB
        return cls.of(query.text, sources, engine=query.engine, memory_gb=memory_gb)

    @classmethod
    def _of_frame(cls, frame: object, sources: ResolvedSources) -> Self:
        if not isinstance(frame, pl.LazyFrame | pl.DataFrame):
            raise DataError(
                f"The query must return a Polars frame; it returned a {type(frame).__name__}."
            )
        return cls(sources, frame.collect_schema(), frame.lazy().collect_batches)

    @classmethod
    def _of_duckdb(
        cls, sql: str, frames: Frames, sources: ResolvedSources, memory_gb: float
    ) -> Self:
        # A run in which nothing has changed does not get here, and is spared this import.
        from repro_pipelines.data.sql.statement import Statement

        statement = Statement.prepare(sql, frames)
        if statement.plan.is_order_free:
            statement = replace(statement, frames={**frames, **sources.unsorted_frames()})
        syntax = statement.syntax
        return cls(
            sources,
            statement.schema,
            partial(statement.batches, memory_gb),
            reads_clock=syntax.reads_clock,
            is_repeatable=not (syntax.reads_clock or syntax.draws_at_random),
            is_order_free=statement.plan.is_order_free,
        )

    def batches(self) -> Iterator[pl.DataFrame]:
        """Run the query and yield its rows. An error follows if a source was replaced meanwhile."""
        with _explained(self.sources):
            yield from self.read()
        self.sources.confirm()

    def collect(self) -> pl.DataFrame:
        """Run the query and return all its rows."""
        return pl.concat([pl.DataFrame(schema=self.schema), *self.batches()])


def _backwards(frame: pl.LazyFrame) -> pl.LazyFrame:
    schema = frame.collect_schema()

    def read(names: Sequence[str]) -> Iterator[pl.DataFrame]:
        columns = pl.nth([schema.names().index(name) for name in names])
        return spill.backwards(frame.select(columns).collect_batches())

    return lazy_frame(schema, read)


def _polars_sql(sql: str, frames: Frames) -> pl.LazyFrame:
    """Run SQL on the engine of format 1, which what was stored then still runs on."""
    if call := _POLARS_READS_A_FILE.search(sql):
        raise DataError(
            f"The SQL reads a file with read_{call[1]}. Declare the file as a FileSource instead."
        )
    return pl.SQLContext(frames).execute(sql)


@contextmanager
def _explained(sources: ResolvedSources) -> Iterator[None]:
    try:
        yield
    except ReproError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        names = listed(version.name for version in sources.versions)
        where = blamed_line(error, sources.root) or f"over {names}"
        raise DataError(f"The query ({where}) failed: {summary(error)}") from error


def verified_batches(
    result: Result, fingerprint: str, columns: tuple[Column, ...]
) -> Iterator[pl.DataFrame]:
    """Yield the result's rows, followed by an error if they are not the expected ones."""
    hasher = Fingerprinter(result.schema)

    def hashed(rows: pl.DataFrame) -> pl.DataFrame:
        hasher.add(rows)
        return rows

    yield from parallel.streamed(hashed, result.batches())
    if (hasher.result(), types.describe(result.schema)) != (fingerprint, columns):
        raise RowsDifferError(
            f"The query's rows differ: their fingerprint is {short(hasher.result())}, not "
            f"{short(fingerprint)}."
        )


class RowsDifferError(DataError):
    """A query did not give the rows that it gave before."""


def check_columns(pipeline: Pipeline, schema: pl.Schema) -> None:
    """Refuse a result that lacks the key or the target, or that cannot be stored."""
    types.describe(schema)
    needed = [("key", name) for name in pipeline.key_columns]
    if pipeline.target is not None:
        needed.append(("target", pipeline.target))
    for role, name in needed:
        if name not in schema:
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
