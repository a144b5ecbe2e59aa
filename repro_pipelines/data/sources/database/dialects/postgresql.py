"""PostgreSQL, whose driver silently flattens arrays and takes some types for plain integers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from repro_pipelines.data.sources.database import columns, statements
from repro_pipelines.data.sources.database.dialects.base import Dialect

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_NOT_PLAIN_INTEGERS = """
WITH RECURSIVE family (oid, name, base) AS (
    SELECT oid, typname, typname FROM pg_catalog.pg_type
    WHERE typname IN ('money', 'oid', 'regproc')
    UNION ALL
    SELECT derived.oid, derived.typname, family.base
    FROM pg_catalog.pg_type AS derived JOIN family ON derived.typbasetype = family.oid
)
SELECT name, base FROM family
"""
"""The types that the driver takes for signed integers, and the domains over them."""
_LARGEST_INT32 = 2**31 - 1

_MONEY = "is of type money, whose unit depends on the server. Cast it to numeric in the SQL."
_LARGE_OID = "holds an oid above 2,147,483,647. Cast it to bigint in the SQL."
_ARRAY_SHAPE = (
    "holds an array that has more than one dimension, or does not start at 1. "
    "Cast it to text, or use to_jsonb, in the SQL."
)


@dataclass(frozen=True)
class _Check:
    """A SQL condition under which a value would arrive wrong, and what to say of it."""

    column: str
    condition: str
    problem: str


class PostgreSQL(Dialect):
    """Reads PostgreSQL, and has the server point out the values that the driver would alter."""

    syntax = statements.POSTGRESQL
    setup = (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        "SET LOCAL client_encoding = 'UTF8'",
    )

    def batches(self, cursor: "Cursor", sql: str) -> Iterator[pa.RecordBatch]:
        schema = cursor.adbc_execute_schema(sql)
        columns.require_names(schema.names)
        cursor.execute(_NOT_PLAIN_INTEGERS)
        base_types = dict(cursor.fetchall())
        checks = [
            check
            for field in schema
            for check in _checks(field.name, f"result.{_quoted(field.name)}", field, base_types)
        ]
        if not checks:
            yield from super().batches(cursor, sql)
            return

        # One more column has the number of the check that a row fails.
        cases = [f"WHEN {check.condition} THEN {number}" for number, check in enumerate(checks)]
        checked = f"SELECT result.*, CASE {' '.join(cases)} END FROM ({sql}) AS result"
        for batch in super().batches(cursor, checked):
            failed = batch.column(len(schema)).drop_null()
            if len(failed):
                check = checks[failed[0].as_py()]
                raise columns.refusal(check.column, check.problem)
            yield batch.remove_column(len(schema))


def _checks(
    column: str, value: str, field: pa.Field, base_types: Mapping[str, str]
) -> Iterator[_Check]:
    """Yield the checks of `value`, which is SQL for a column or a part of one.

    A type none of whose values would arrive right is refused at once.
    """
    type_name = field.metadata[b"POSTGRESQL:type"].decode()
    base_type = base_types.get(type_name, type_name) if pa.types.is_integer(field.type) else None
    if base_type == "money":
        raise columns.refusal(column, _MONEY)
    if base_type == "regproc" or _is_untyped_row(type_name, field):
        raise columns.unknown_type(column, type_name)

    if base_type == "oid":
        yield _Check(column, f"{value}::bigint > {_LARGEST_INT32}", _LARGE_OID)
    elif pa.types.is_struct(field.type):
        for part in field.type:
            yield from _checks(column, f"({value}).{_quoted(part.name)}", part, base_types)
    elif pa.types.is_list(field.type):
        condition = f"array_ndims({value}) > 1 OR array_lower({value}, 1) <> 1"
        yield _Check(column, condition, _ARRAY_SHAPE)
        elements = f"(SELECT unnest({value}) AS element) AS elements"
        for check in _checks(column, "elements.element", field.type.value_field, base_types):
            condition = f"EXISTS (SELECT FROM {elements} WHERE {check.condition})"
            yield _Check(column, condition, check.problem)


def _is_untyped_row(type_name: str, field: pa.Field) -> bool:
    """Tell whether a field is a ROW(...) or a table's row, whose parts the driver makes up."""
    is_table_row = pa.types.is_struct(field.type) and "tableoid" in field.type.names
    return type_name == "record" or is_table_row


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
