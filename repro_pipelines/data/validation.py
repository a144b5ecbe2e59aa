"""Holding a query's rows against the pipeline's pandera schema."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from repro_pipelines.data import ids
from repro_pipelines.errors import CheckError, DeclarationError, listed
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import SchemaFailure, Snapshot, Validation

_FAILURES_KEPT = 50


def _schema(pipeline: Pipeline) -> Any:
    return pipeline.schema.to_schema() if hasattr(pipeline.schema, "to_schema") else pipeline.schema


def _parts(pipeline: Pipeline) -> Iterator[Any]:
    """The schema, its columns, and the checks of both."""
    schema = _schema(pipeline)
    for part in (schema, *schema.columns.values()):
        yield part
        yield from part.checks


def schema_digest(pipeline: Pipeline) -> str | None:
    """Changes with everything that the schema declares, but cannot see inside a check written as a function."""
    if pipeline.schema is None:
        return None

    def text(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(name): text(item) for name, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return sorted(map(str, map(text, value)))
        return getattr(value, "__qualname__", None) or repr(value)

    # A check's `error` prints sets, in an order that differs between processes.
    ignored = {"checks", "error", "strategy"}
    return digest_of(
        [
            text({k: v for k, v in vars(part).items() if k not in ignored})
            for part in _parts(pipeline)
        ]
    )


def is_repeatable(pipeline: Pipeline) -> bool:
    """Whether the same rows must fare the same while the digest does not change."""
    if pipeline.schema is None:
        return True
    checks = (part for part in _parts(pipeline) if hasattr(part, "statistics"))
    return all(type(check._check_fn).__module__.startswith("pandera.") for check in checks)


def validate(pipeline: Pipeline, rows: pl.DataFrame) -> Validation | None:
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
            _schema(pipeline).validate(rows, lazy=True)
    except SchemaErrors as error:
        cases: pl.DataFrame = error.failure_cases
        key = rows[list(pipeline.key_columns)]
        failures = [
            SchemaFailure(
                column=case["column"] if case["schema_context"] == "Column" else None,
                check=str(case["check"]),
                value=case["failure_case"] and str(case["failure_case"])[:200],
                key=None if case["index"] is None else ids.text(key.row(int(case["index"]))),
            )
            # Each failing check shows, however many rows the first one has.
            for case in cases.sort(
                pl.int_range(pl.len()).over("column", "check"), maintain_order=True
            )
            .head(_FAILURES_KEPT)
            .iter_rows(named=True)
        ]
        return Validation.of(digest, cases.height, failures)
    return Validation.of(digest, 0, [])


def _require_checks_only(pipeline: Pipeline) -> None:
    """A schema that repairs rows would pass its own repaired copy, while the snapshot keeps the bad rows."""
    if not type(_schema(pipeline)).__module__.startswith("pandera.api.polars"):
        raise DeclarationError(
            f"Pipeline {pipeline.name}: its schema must come from pandera.polars."
        )
    for part in _parts(pipeline):
        repairs = [
            name
            for name in ("drop_invalid_rows", "add_missing_columns", "parsers")
            if vars(part).get(name)
        ]
        if repairs or vars(part).get("default") is not None:
            raise DeclarationError(
                f"Pipeline {pipeline.name}: its schema changes rows with {listed(repairs or ['default'])}, but a "
                "schema only checks them. Make the change in the query."
            )


def require_passed(store: Store, snapshot: Snapshot) -> None:
    if not (result := snapshot.validation) or not result.failure_count:
        return
    lines = [
        f"  {f'row {f.key}: ' if f.key else ''}{f.column or 'table'} fails {f.check} with {f.value or 'null'}"
        for f in result.read_failures(store)[:10]
    ]
    raise CheckError(
        f"Snapshot {short(snapshot.fingerprint)} failed its schema {result.failure_count:,} time(s), so it can "
        "never be trained on. Correct the source, the query or the schema.\n" + "\n".join(lines)
    )
