"""Reading a database of which we know only what ADBC specifies."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

import adbc_driver_manager as adbc
import pyarrow as pa

from repro_pipelines.data.sources.database import statements
from repro_pipelines.data.sources.database.statements import Syntax

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection, Cursor

_TRANSACTION_OPTIONS = {
    "adbc.connection.readonly": "true",
    "adbc.connection.transaction.isolation_level": "adbc.connection.transaction.isolation.snapshot",
}


class Dialect:
    """How to read a database. Those that we know more of derive from this class."""

    syntax: ClassVar[Syntax | None] = None
    """How the database quotes text, if that is known."""
    setup: ClassVar[tuple[str, ...]] = ()
    """The statements that each transaction starts with."""

    def begin(self, connection: "Connection") -> None:
        """Begin a transaction that only reads and sees one moment, as far as the driver can."""
        for name, value in _TRANSACTION_OPTIONS.items():
            with suppress(adbc.Error):  # Drivers differ in how they decline an option.
                connection.adbc_connection.set_options(**{name: value})
        with suppress(adbc.NotSupportedError):
            connection.adbc_connection.set_autocommit(False)
        for statement in self.setup:
            with connection.cursor() as cursor:
                cursor.execute(statement)

    def statement(self, sql: str) -> str:
        """Return a user's SQL as it is to be run."""
        return statements.only_statement(sql, self.syntax) if self.syntax else sql

    def is_ordered(self, sql: str) -> bool:
        """Tell whether a user's SQL asks for its rows in an order."""
        return statements.has_order_by(sql, self.syntax or statements.COMMON)

    def batches(self, cursor: "Cursor", sql: str) -> Iterator[pa.RecordBatch]:
        """Yield a query's rows. The first batch is empty, so that every result has its columns."""
        cursor.execute(sql)
        reader = cursor.fetch_record_batch()
        empty = [pa.nulls(0, field.type) for field in reader.schema]
        yield pa.RecordBatch.from_arrays(empty, schema=reader.schema)
        yield from reader
