"""A DuckDB connection that reads only what it is handed, and answers alike on every machine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from repro_pipelines.data.sql import SqlError
from repro_pipelines.errors import summary

Connection = duckdb.DuckDBPyConnection
Json = dict[str, Any]

_SEALED = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


@contextmanager
def connect(threads: int = 1, memory_gb: float = 1, spill_to: str = "") -> Iterator[Connection]:
    """Open an empty database. Work that outgrows `memory_gb` goes to the folder `spill_to`."""
    limits = {
        "threads": threads,
        # Reading spilled blocks ahead, in the background, changes which ones spill next.
        "async_threads": 0,
        "memory_limit": f"{round(memory_gb * 1000)}MB",
        "temp_directory": spill_to,
    }
    config: Any = _SEALED | limits
    with duckdb.connect(config=config) as connection:
        # The zone and the calendar otherwise follow the machine's locale.
        connection.execute(
            "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian';"
            "SET enable_progress_bar = false; SET enable_external_access = false;"
            "SET lock_configuration = true"
        ).fetchall()
        try:
            yield connection
        except duckdb.Error as error:
            raise SqlError(summary(error)) from None


def as_json(connection: Connection, call: str, sql: str) -> Json:
    """Return what one of DuckDB's `json_serialize_*` functions makes of SQL, given as `?`."""
    ((text,),) = connection.execute(f"SELECT {call}", [sql]).fetchall()
    answer: Json = json.loads(text)
    if answer["error"]:
        raise SqlError(answer["error_message"])
    return answer


def nodes(tree: Any) -> Iterator[Json]:
    """Yield every object within a syntax tree or a plan."""
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)


def identifier(name: str) -> str:
    """Return a name as SQL that means only that name."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Return a text as SQL that means only that text."""
    return "'" + text.replace("'", "''") + "'"
