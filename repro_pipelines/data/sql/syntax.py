"""What a query's syntax tree shows: which tables it reads, and whether it reads anything else.

A function that reads the clock is found here, since a plan already has its value in its place.
"""

from collections.abc import Collection
from dataclasses import dataclass

import duckdb

from repro_pipelines.data.sql import SqlError
from repro_pipelines.data.sql.connection import Connection, Json, as_json, connect, nodes
from repro_pipelines.errors import listed

_CLOCK_KEYWORDS = frozenset(
    {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
)
CLOCK_FUNCTIONS = _CLOCK_KEYWORDS | {
    "ago",
    "current_localtime",
    "current_localtimestamp",
    "get_current_time",
    "get_current_timestamp",
    "now",
    "pg_conf_load_time",
    "pg_postmaster_start_time",
    "today",
    "transaction_timestamp",
}
UNREPEATABLE_FUNCTIONS = frozenset(
    {
        "current_connection_id",
        "current_query_id",
        "current_setting",
        "current_transaction_id",
        "gen_random_uuid",
        "random",
        "txid_current",
        "uuid",
        "uuidv4",
        "uuidv7",
    }
)
_SELF_CONTAINED_TABLE_FUNCTIONS = frozenset(
    {"generate_series", "json_each", "json_tree", "range", "repeat", "unnest"}
)
_DECLARE_IT = "A query reads only its sources. Declare a file as a FileSource."


@dataclass(frozen=True)
class Syntax:
    """What a query depends on beside the rows of its sources."""

    reads_clock: bool
    draws_at_random: bool


def analyze(connection: Connection, sql: str, sources: Collection[str]) -> Syntax:
    """Analyze one SELECT. Any other SQL is refused, as is one that reads more than its sources."""
    tree = list(nodes(_parse(connection, sql)))
    _require_only_sources(tree, sources)
    return Syntax(
        reads_clock=any(map(_reads_clock, tree)), draws_at_random=any(map(_draws_at_random, tree))
    )


def require_condition(condition: str) -> None:
    """Refuse text that would add more to a statement than a filter, or whose meaning drifts."""
    with connect() as connection:
        select = _parse(connection, f"SELECT 1 WHERE {condition}")["node"]
        plain_select = _parse(connection, "SELECT 1 WHERE true")["node"]
    if select | {"where_clause": None} != plain_select | {"where_clause": None}:
        raise SqlError("It has more than a condition.")
    if any(_reads_clock(node) or _draws_at_random(node) for node in nodes(select)):
        raise SqlError(
            "It reads the clock or draws at random, and so would match other rows later."
        )


def _parse(connection: Connection, sql: str) -> Json:
    statements = connection.extract_statements(sql)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise SqlError(
            "Expected one SELECT statement. A PIVOT must list its values, as in ON size IN "
            "('S', 'L'), so that its columns do not depend on the data."
            if "pivot" in sql.lower()
            else "Expected one SELECT statement."
        )
    statement: Json = as_json(connection, "json_serialize_sql(?)", sql)["statements"][0]
    return statement


def _require_only_sources(tree: list[Json], sources: Collection[str]) -> None:
    named_queries = [entry["key"] for node in tree for entry in _common_table_expressions(node)]
    known = {name.lower() for name in (*sources, *named_queries)}
    for node in tree:
        if node.get("type") == "BASE_TABLE":
            name = ".".join(node["qualified_name"]["path"])
            if name.lower() not in known:
                raise SqlError(f"It reads {name!r}, not {listed(sources)}. {_DECLARE_IT}")
        elif node.get("type") == "TABLE_FUNCTION":
            name = node["function"]["function_name"]
            if name.lower() not in _SELF_CONTAINED_TABLE_FUNCTIONS:
                raise SqlError(f"It reads with {name}. {_DECLARE_IT}")


def _common_table_expressions(node: Json) -> list[Json]:
    entries: list[Json] = node.get("cte_map", {}).get("map", [])
    return entries


def _reads_clock(node: Json) -> bool:
    if node.get("class") == "COLUMN_REF":
        return ".".join(node["column_names"]).lower() in _CLOCK_KEYWORDS
    name = node.get("function_name", "").lower()
    # With two arguments, `age` is the time between them. With one, it is the time until today.
    return name in CLOCK_FUNCTIONS or (name == "age" and len(node["arguments"]) < 2)


def _draws_at_random(node: Json) -> bool:
    sample = node.get("sample")
    if sample and sample["seed"] < 0:
        return True
    return node.get("function_name", "").lower() in UNREPEATABLE_FUNCTIONS
