"""SQLite, where each value has a type of its own, and the driver guesses from the first rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from repro_pipelines.data.sources.database import columns, statements
from repro_pipelines.data.sources.database.dialects.base import Dialect
from repro_pipelines.errors import DataError

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_BATCH_ROWS = "adbc.sqlite.query.batch_rows"
_ROWS_PER_BATCH = 4096
_LONG_INTEGER = "long integer"
"""An integer that no real equals."""
_ADVICE = "CAST it to one type in the SQL, after NULLIF for a value that stands for none."


class SQLite(Dialect):
    """Reads SQLite, and gives each column the type that holds all of its values."""

    syntax = statements.SQLITE
    setup = ("PRAGMA query_only = 1", "PRAGMA busy_timeout = 2000")

    def batches(self, cursor: "Cursor", sql: str) -> Iterator[pa.RecordBatch]:
        if next(statements.tokens(sql, statements.SQLITE)).group().upper() == "PRAGMA":
            yield from super().batches(cursor, sql)  # It cannot be a subquery.
            return

        # 1. Ask for the columns' names, which a subquery would alter.
        cursor.adbc_statement.set_options(**{_BATCH_ROWS: "1"})
        names = next(super().batches(cursor, sql)).schema.names
        columns.require_names(names)

        # 2. Ask which types of value each column has.
        aliases = [f"c{position}" for position in range(len(names))]
        subquery = _without_affinity(sql, len(names))
        result = f'WITH "the result" ({", ".join(aliases)}) AS ({subquery})'
        cursor.execute(f'{result} SELECT {", ".join(map(_types_of, aliases))} FROM "the result"')
        (value_types,) = cursor.fetchall()
        examples = map(_example, names, value_types)

        # 3. Read the rows after a row of examples, from which the driver takes the types.
        cursor.adbc_statement.set_options(**{_BATCH_ROWS: str(_ROWS_PER_BATCH)})
        typed = f'{result} SELECT {", ".join(examples)} UNION ALL SELECT * FROM "the result"'
        rows_to_skip = 1
        for batch in super().batches(cursor, typed):
            yield batch.slice(rows_to_skip).rename_columns(names)
            if batch.num_rows:
                rows_to_skip = 0


def _without_affinity(sql: str, column_count: int) -> str:
    """Return a query whose values stay as they are when it is a subquery.

    There, a UNION that starts with a REAL column rounds the integers of its other parts to reals,
    unless some part may give text. So one is put first that has text, and no rows.
    """
    words = list(statements.outer_words(sql, statements.SQLITE))
    if all(word != "UNION" for word, _ in words):
        return sql
    start = next(position for word, position in words if word in ("SELECT", "VALUES"))
    texts = ", ".join(["''"] * column_count)
    return f"{sql[:start]} SELECT {texts} WHERE 0 UNION ALL {sql[start:]}"


def _types_of(column: str) -> str:
    """Return SQL for the types of a column's values, joined by commas."""
    is_long = f"typeof({column}) = 'integer' AND {column} <> CAST({column} AS REAL)"
    value_type = f"CASE WHEN {is_long} THEN '{_LONG_INTEGER}' ELSE typeof({column}) END"
    return f"group_concat(DISTINCT {value_type})"


def _example(column: str, value_types: str | None) -> str:
    """Return a SQL literal of the type that holds values of all these types."""
    types = set((value_types or "null").split(",")) - {"null"}
    if types <= {"integer", _LONG_INTEGER}:
        return "0"
    if types <= {"integer", "real"}:
        return "0.0"
    if types <= {"integer", _LONG_INTEGER, "text"}:
        return "''"
    if types == {"blob"}:
        return "x''"
    raise _mixed(column, types)


def _mixed(column: str, types: set[str]) -> DataError:
    plurals = {"blob": "blobs", "integer": "integers", "real": "reals", "text": "text"}
    plurals[_LONG_INTEGER] = "integers that a real would round"
    mix = " and ".join(plurals[name] for name in sorted(types))
    return columns.refusal(column, f"holds {mix}. {_ADVICE}")
