"""Running queries in one read-only transaction, and saying why one fails without a secret.

A driver's error may quote the URL. So our own is raised after the `except` block has ended, which
keeps the driver's out of its chain, where Dagster's event log would find it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import adbc_driver_manager as adbc
import polars as pl

from repro_pipelines.data.sources.database import columns, drivers, secrets
from repro_pipelines.data.sources.database.dialects import Dialect, dialect_of
from repro_pipelines.data.sources.database.spool import SpooledRows
from repro_pipelines.errors import DataError, ReproError, SetupError, TransientError, summary
from repro_pipelines.project import setting

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection, Cursor

_SQLITE_IS_LOCKED = "database is locked"
_CAUSES = {
    "authentication failed": "authentication failed",
    "no password supplied": "it needs a password",
    "does not exist": "the database or the role does not exist",
    "Connection refused": "connection refused",
    "timeout": "timeout",
    "translate host": "unknown host",
    "Could not set lock": "another process has the file open for writing",
    "not a valid DuckDB": "it is not a DuckDB file",
    "Permission denied": "permission denied",
}
"""What a driver may say when it cannot connect, and what we say in its place.

Drivers quote the parts of a URL that they cannot use, and a mistyped URL has its password in any
of them, so their own words are never shown.
"""


@dataclass(frozen=True)
class Transaction:
    """A connection whose queries see one moment, as far as its database can promise that."""

    connection: "Connection"
    dialect: Dialect
    url: str = field(repr=False)

    def fetch(self, source_name: str, sql: str) -> SpooledRows:
        """Run one of a source's queries, and return all of its rows."""
        failure: ReproError
        try:
            with self.connection.cursor() as cursor:
                return SpooledRows(self._frames(cursor, sql), self.dialect.is_ordered(sql))
        except DataError as error:
            failure = DataError(f"Source {source_name}: {error}")
        except Exception as error:  # An Arrow stream raises built-in classes too.
            cause = summary(Exception(secrets.hidden(str(error), self.url)))
            kind = TransientError if _SQLITE_IS_LOCKED in cause else DataError
            failure = kind(f"The SQL of source {source_name} failed: {cause}")
        raise failure

    def _frames(self, cursor: "Cursor", sql: str) -> Iterator[pl.DataFrame]:
        for batch in self.dialect.batches(cursor, self.dialect.statement(sql)):
            yield columns.as_frame(batch)


@contextmanager
def transaction(source_name: str, variable: str, root: Path) -> Iterator[Transaction]:
    """Connect to the database that a variable names. Nothing is ever committed."""
    url = setting(root, variable)
    if url is None:
        raise SetupError(
            f"Source {source_name} needs its database's URL in the environment variable {variable}."
        )
    resources = ExitStack()
    try:
        yield _begin(source_name, variable, url, root, resources)
    finally:
        with suppress(adbc.Error):  # A connection that is lost has nothing left to undo.
            resources.close()


def _begin(
    source_name: str, variable: str, url: str, root: Path, resources: ExitStack
) -> Transaction:
    """Connect, and leave whatever must be closed in `resources`."""
    failure: ReproError
    try:
        connection = resources.enter_context(drivers.connect(url, root))
        dialect = dialect_of(connection)
        dialect.begin(connection)
        return Transaction(connection, dialect, url)
    except SetupError as error:
        failure = SetupError(f"Source {source_name} cannot use the URL in {variable}. {error}")
    except Exception as error:
        causes = [cause for sign, cause in _CAUSES.items() if sign in str(error)]
        cause = causes[0] if causes else "the driver's message may quote the URL, so it is hidden"
        failure = TransientError(
            f"Source {source_name} cannot reach the database that {variable} names ({cause})."
        )
    raise failure
