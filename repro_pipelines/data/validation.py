"""Checking a query's rows against the pipeline's pandera schema."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.data.fingerprint import fingerprint
from repro_pipelines.errors import CheckError, DataError, DeclarationError, listed, summary
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import SchemaFailure, Snapshot, Validation

_FAILURES_KEPT = 50
_FAILURES_SHOWN = 10
_LONGEST_VALUE = 200
_REPAIRING_OPTIONS = ("drop_invalid_rows", "add_missing_columns", "parsers", "parser")
# A check's `error` prints sets, in an order that differs between processes.
_ATTRIBUTES_NOT_DIGESTED = {"checks", "error", "strategy"}


def schema_digest(pipeline: Pipeline) -> str | None:
    """Return a digest of all that the pipeline's schema declares, if it has one.

    It cannot see inside a check that is written as a function.
    """
    if pipeline.schema is None:
        return None
    descriptions = []
    for part in _schema_parts(_pandera_schema(pipeline)):
        attributes = {
            name: value
            for name, value in vars(part).items()
            if name not in _ATTRIBUTES_NOT_DIGESTED
        }
        descriptions.append(_stable_description(attributes))
    return digest_of(descriptions)


def _stable_description(value: Any) -> Any:
    """Describe a value as JSON that is the same in every process."""
    if isinstance(value, dict):
        return {str(name): _stable_description(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(str(_stable_description(item)) for item in value)
    return getattr(value, "__qualname__", None) or repr(value)


def _pandera_schema(pipeline: Pipeline) -> Any:
    """Return the pipeline's DataFrameSchema, also if it was declared as a DataFrameModel."""
    schema = pipeline.schema
    return schema.to_schema() if hasattr(schema, "to_schema") else schema


def _schema_parts(schema: Any) -> Iterator[Any]:
    """Yield the schema, its columns and the checks of both, and the same of a struct's schema."""
    for part in (schema, *schema.columns.values()):
        yield part
        yield from part.checks
        if struct_schema := getattr(part.dtype, "schema", None):
            yield from _schema_parts(struct_schema)


def is_repeatable(pipeline: Pipeline) -> bool:
    """Tell whether the same rows must fare the same for as long as the digest does not change.

    That holds if every check is one of pandera's own.
    """
    if pipeline.schema is None:
        return True
    parts = _schema_parts(_pandera_schema(pipeline))
    checks = (part for part in parts if hasattr(part, "statistics"))
    return all(type(check._check_fn).__module__.startswith("pandera.") for check in checks)


def validate(pipeline: Pipeline, rows: pl.DataFrame) -> Validation | None:
    """Check rows against the pipeline's schema, if it has one. Failing rows raise no error."""
    digest = schema_digest(pipeline)
    if digest is None:
        return None
    # Importing pandera takes a second, which a pipeline without a schema does not pay.
    from pandera.config import ValidationDepth, config_context
    from pandera.errors import SchemaErrors

    _require_checks_only(pipeline)
    try:
        # Environment variables can otherwise turn pandera's checks off.
        with config_context(
            validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA
        ):
            passed = _pandera_schema(pipeline).validate(rows, lazy=True)
    except SchemaErrors as error:
        cases: pl.DataFrame = error.failure_cases
        failures = _first_failures(cases, rows[list(pipeline.key_columns)])
        return Validation.of(digest, cases.height, failures)
    except pl.exceptions.PolarsError as error:  # As when pandera coerces a missing column.
        raise DataError(
            f"Pipeline {pipeline.name}: its schema cannot check the rows: {summary(error)}. "
            "Correct the query or the schema."
        ) from error
    _require_unchanged(pipeline, rows, passed)
    return Validation.of(digest, 0, [])


def _require_unchanged(pipeline: Pipeline, rows: pl.DataFrame, passed: pl.DataFrame) -> None:
    """Raise unless the frame that passed has the values of `rows`, which are what is stored.

    Options such as `coerce=True` and `strict="filter"` make pandera check a repaired copy.
    """
    changes = [f"adds {name!r}" for name in passed.columns if name not in rows.schema]
    for before in rows.iter_columns():
        if before.name not in passed.schema:
            changes.append(f"drops {before.name!r}")
            continue
        after = passed[before.name]
        if _has_same_values(before, after):
            continue
        if before.dtype == after.dtype:
            changes.append(f"changes values of {before.name!r}")
        else:
            changes.append(f"casts {before.name!r} from {before.dtype} to {after.dtype}")
    if changes:
        raise DataError(
            f"Pipeline {pipeline.name}: its rows pass only after its schema {listed(changes)}, but "
            "a schema only checks them. Make the change in the query."
        )


def _has_same_values(before: pl.Series, after: pl.Series) -> bool:
    """Tell whether two columns differ at most in width, time unit or dictionary encoding."""
    if before.dtype == after.dtype:
        return before.equals(after)
    # The fingerprint ignores a time's zone, though a check on its hour or its day would not.
    if getattr(before.dtype, "time_zone", None) != getattr(after.dtype, "time_zone", None):
        return False
    return fingerprint(before.to_frame()) == fingerprint(after.to_frame())


def _first_failures(cases: pl.DataFrame, row_ids: pl.DataFrame) -> list[SchemaFailure]:
    """Return the first few of pandera's failure cases.

    The checks take turns, so that each failing one shows, however many rows the first one has.
    """
    rank_within_check = pl.int_range(pl.len()).over("column", "check")
    first_cases = cases.sort(rank_within_check, maintain_order=True).head(_FAILURES_KEPT)
    failures = []
    for case in first_cases.iter_rows(named=True):
        value = case["failure_case"]
        position = case["index"]
        failure = SchemaFailure(
            column=case["column"] if case["schema_context"] == "Column" else None,
            check=str(case["check"]),
            value=None if value is None else str(value)[:_LONGEST_VALUE],
            key=None if position is None else ids.as_text(row_ids.row(int(position))),
        )
        failures.append(failure)
    return failures


def _require_checks_only(pipeline: Pipeline) -> None:
    """Refuse a schema that is not for Polars, or that has an option whose only use is to repair.

    One that repairs would pass its own repaired copy, while the snapshot keeps the bad rows.
    """
    schema = _pandera_schema(pipeline)
    if not type(schema).__module__.startswith("pandera.api.polars"):
        raise DeclarationError(
            f"Pipeline {pipeline.name}: its schema must come from pandera.polars."
        )
    for part in _schema_parts(schema):
        options = vars(part)
        repairs = [name for name in _REPAIRING_OPTIONS if options.get(name)]
        if not repairs and options.get("default") is not None:
            repairs = ["default"]
        if repairs:
            raise DeclarationError(
                f"Pipeline {pipeline.name}: its schema changes rows with {listed(repairs)}, but a "
                "schema only checks them. Make the change in the query."
            )


def require_passed(store: Store, snapshot: Snapshot) -> None:
    """Raise, showing the first few failures, if a snapshot failed its schema."""
    validation = snapshot.validation
    if validation is None or not validation.failure_count:
        return
    failures = validation.read_failures(store)[:_FAILURES_SHOWN]
    raise CheckError(
        f"Snapshot {short(snapshot.fingerprint)} failed its schema {validation.failure_count:,} "
        "time(s), so it can never be trained on. Correct the source, the query or the schema.\n"
        + "\n".join(map(_failure_line, failures))
    )


def _failure_line(failure: SchemaFailure) -> str:
    row = f"row {failure.key}: " if failure.key else ""
    subject = failure.column or "table"
    value = "null" if failure.value is None else failure.value or '""'
    return f"  {row}{subject} fails {failure.check} with {value}"
