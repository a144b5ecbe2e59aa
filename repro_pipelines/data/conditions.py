"""Running the SQL condition that describes a source's wrong rows."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from repro_pipelines.data import query
from repro_pipelines.data.fingerprint import Fingerprinter
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.sql import SqlError
from repro_pipelines.errors import DataError
from repro_pipelines.reprs import short
from repro_pipelines.store.records.data import SqlEngine


class MisfitError(DataError):
    """The condition names a column that the source lacks, or takes one for another type."""


def require_condition(where: str) -> None:
    """Refuse a `--where` that is not one SQL condition."""
    from repro_pipelines.data.sql import syntax  # Only a condition needs DuckDB.

    try:
        syntax.require_condition(where)
    except SqlError as error:
        raise DataError(f"--where must be a SQL condition; {where!r} is not: {error}") from None


def matching_rows(source: ResolvedSources, where: str) -> pl.DataFrame:
    """Return the rows of the only source that meet a condition."""
    with _telling_misfits(source):
        return _select("*", source, where, "duckdb").collect()


def count(source: ResolvedSources, where: str | None, engine: SqlEngine = "duckdb") -> int:
    """Return how many rows of the only source meet a condition, if there is one."""
    with _telling_misfits(source):
        return int(_select("count(*)", source, where, engine).collect().item())


def fingerprint(source: ResolvedSources, where: str | None, engine: SqlEngine) -> str:
    """Return the fingerprint of the only source's rows that meet a condition, if there is one."""
    with _telling_misfits(source):
        result = _select("*", source, where, engine)
        fingerprinter = Fingerprinter(result.schema)
        fingerprinter.add_all(result.batches())
        return fingerprinter.result()


def _select(
    columns: str, source: ResolvedSources, where: str | None, engine: SqlEngine
) -> query.Result:
    (version,) = source.versions
    statement = f'SELECT {columns} FROM "{version.name}"'
    if where is not None:
        statement += f" WHERE {where}"
    return query.Result.of(statement, source, engine=engine)


@contextmanager
def _telling_misfits(source: ResolvedSources) -> Iterator[None]:
    """Tell a condition that does not fit from a source that does not read."""
    try:
        yield
    except DataError as error:
        if isinstance(error.__cause__, SqlError):
            version = short(source.versions[0].version)
            raise MisfitError(f"It does not fit version {version}: {error.__cause__}") from None
        raise
