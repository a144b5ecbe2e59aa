"""What a query's logical plan shows, once DuckDB has resolved its names, stars and macros.

Whatever this cannot prove, it denies.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from repro_pipelines.data.sql import SqlError
from repro_pipelines.data.sql.connection import Connection, Json, as_json, nodes

_ORDER_FREE_OPERATORS = frozenset(
    {
        "ANY_JOIN",
        "COMPARISON_JOIN",
        "CROSS_PRODUCT",
        "CTE_REF",
        "DUMMY_SCAN",
        "EXPRESSION_GET",
        "FILTER",
        "GET",
        "MATERIALIZED_CTE",
        "ORDER_BY",
        "PROJECTION",
        "UNION",
        "UNNEST",
    }
)
_COMPARES_ORDER = frozenset({"<", "<=", ">", ">=", "__between", "greatest", "least", "max", "min"})


class SourceColumn(NamedTuple):
    """A column of a source, by its position."""

    source: str
    position: int


Origins = frozenset[SourceColumn]
"""The source columns whose values, unchanged, make up a column. A computed column has none."""

_COMPUTED: Origins = frozenset()


@dataclass(frozen=True)
class Plan:
    """What a query does with its sources' columns."""

    columns_read: dict[str, set[int]]
    """The positions of the columns that it reads, by source."""
    origins: list[Origins]
    """For each column of the result."""
    is_order_free: bool
    """Whether it gives the same rows in whatever order, and on however many threads, it runs."""
    only_selects_columns: bool
    """Whether it gives every row of one source, with some of its columns as they are."""


def plan_of(connection: Connection, sql: str, width: int) -> Plan:
    """Plan a query with `width` columns, over tables that have its sources' names and types."""
    (root,) = as_json(connection, "json_serialize_plan(?, optimize := false)", sql)["plans"]
    _require_enums_in_their_order(root)
    operators = list(_operators(root))
    kinds = [_kind(operator) for operator in operators]
    try:
        origins = _Lineage().of(root)
    except _UnknownOperatorError:
        origins = [_COMPUTED] * width
    is_order_free = _ORDER_FREE_OPERATORS.issuperset(kinds) and all(
        operator.get("setop_all", True) for operator in operators
    )
    return Plan(
        columns_read=_columns_read(operators),
        origins=origins,
        is_order_free=is_order_free,
        only_selects_columns=(
            kinds == ["PROJECTION", "GET"] and all(len(origin) == 1 for origin in origins)
        ),
    )


def _kind(operator: Json) -> str:
    return str(operator["type"]).removeprefix("LOGICAL_")


def _operators(operator: Json) -> Iterator[Json]:
    yield operator
    for child in operator["children"]:
        yield from _operators(child)


def _columns_read(operators: list[Json]) -> dict[str, set[int]]:
    positions = defaultdict(set)
    for scan in (operator for operator in operators if _kind(operator) == "GET"):
        for column in _COMPUTED.union(*_scanned(scan)):
            positions[column.source].add(column.position)
    return dict(positions)


def _require_enums_in_their_order(root: Json) -> None:
    """Refuse to order an Enum against text. DuckDB would go by the alphabet, not by the Enum."""
    for node in nodes(root):
        if node.get("qname", {}).get("path", [""])[-1] in _COMPARES_ORDER:
            operands = node["children"]
        elif node.get("comparison", "").startswith(("COMPARE_LESS", "COMPARE_GREATER")):
            operands = [node["left"], node["right"]]
        else:
            continue
        if any(map(_is_enum_as_text, operands)):
            raise SqlError(
                "It asks whether an Enum is less or greater than a text, which would go by the "
                "alphabet. List the values with IN, or compare enum_code(column) with a position."
            )


def _is_enum_as_text(expression: Json) -> bool:
    """Tell whether an expression is an Enum that DuckDB has cast to text, as it does beside one."""
    if expression["type"] == "OPERATOR_COALESCE":
        return any(map(_is_enum_as_text, expression["children"]))
    if expression["type"] == "CASE_EXPR":
        branches = [check["then_expr"] for check in expression["case_checks"]]
        return any(map(_is_enum_as_text, [*branches, expression["else_expr"]]))
    return bool(
        expression["type"] == "OPERATOR_CAST"
        and expression["return_type"]["id"] == "VARCHAR"
        and expression["children"][0].get("return_type", {}).get("id") == "ENUM"
    )


def _scanned(scan: Json) -> list[Origins]:
    """Return the origins of the columns of a table or a table function."""
    table = (scan.get("function_data") or {}).get("table")
    return [
        frozenset({SourceColumn(table, column["index"])})
        if table and column["index"] < len(scan["names"])
        else _COMPUTED
        for column in scan["column_indexes"]
    ]


class _UnknownOperatorError(Exception):
    """A plan has an operator whose columns cannot be followed."""


class _Lineage:
    """Follows columns from a plan's tables to its result. Operators refer to them by position."""

    def __init__(self) -> None:
        self._named_queries: dict[int, list[Origins]] = {}

    def of(self, operator: Json) -> list[Origins]:
        """Return the origins of an operator's columns."""
        kind = _kind(operator)
        if kind == "MATERIALIZED_CTE":
            definition, user = operator["children"]
            self._named_queries[operator["table_index"]] = self.of(definition)
            return self.of(user)
        if kind == "RECURSIVE_CTE":
            return [_COMPUTED] * int(operator["column_count"])

        inputs = [self.of(child) for child in operator["children"]]
        expressions = operator.get("expressions", [])
        match kind:
            case "GET":
                passed_on = [inputs[0][position] for position in operator["projected_input"]]
                return _scanned(operator) + passed_on
            case "CTE_REF":
                return self._named_queries[operator["cte_index"]]
            case "DUMMY_SCAN":
                return [_COMPUTED]
            case "EXPRESSION_GET":
                return [_COMPUTED] * len(operator["expr_types"])
            case "PROJECTION":
                return [_origins(expression, inputs[0]) for expression in expressions]
            case "FILTER" | "ORDER_BY" | "LIMIT" | "DISTINCT" | "SAMPLE":
                return _projected(inputs[0], operator.get("projection_map"))
            case "WINDOW" | "UNNEST":
                return inputs[0] + [_COMPUTED] * len(expressions)
            case "AGGREGATE_AND_GROUP_BY":
                groups = [_origins(group, inputs[0]) for group in operator["groups"]]
                return groups + [_COMPUTED] * len(expressions + operator["grouping_functions"])
            case "UNION" | "EXCEPT" | "INTERSECT":
                return [_merged(list(origins)) for origins in zip(*inputs, strict=True)]
            case "COMPARISON_JOIN" | "ASOF_JOIN" | "ANY_JOIN" | "CROSS_PRODUCT" | "POSITIONAL_JOIN":
                return _joined(operator, *inputs)
        raise _UnknownOperatorError


def _joined(join: Json, left: list[Origins], right: list[Origins]) -> list[Origins]:
    left = _projected(left, join.get("left_projection_map"))
    right = _projected(right, join.get("right_projection_map"))
    match join.get("join_type"):
        case "SEMI" | "ANTI":
            return left
        case "RIGHT_SEMI" | "RIGHT_ANTI":
            return right
        case "MARK":
            return [*left, _COMPUTED]
    return left + right


def _projected(columns: list[Origins], positions: list[int] | None) -> list[Origins]:
    return [columns[position] for position in positions] if positions else columns


def _origins(expression: Json, columns: list[Origins]) -> Origins:
    if expression["type"] == "BOUND_REF":
        return columns[int(expression["index"])]
    # The key of a FULL JOIN ... USING comes from either side.
    if expression["type"] == "OPERATOR_COALESCE":
        return _merged([_origins(child, columns) for child in expression["children"]])
    return _COMPUTED


def _merged(alternatives: list[Origins]) -> Origins:
    """Return the origins of a column that takes each value from one of several."""
    return _COMPUTED.union(*alternatives) if all(alternatives) else _COMPUTED
