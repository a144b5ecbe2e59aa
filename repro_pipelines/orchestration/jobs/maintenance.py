"""The jobs that look after a store: garbage collection, audits and repairs."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from repro_pipelines.errors import IntegrityError
from repro_pipelines.maintenance import audit, copies, gc
from repro_pipelines.orchestration.context import StepContext
from repro_pipelines.orchestration.jobs.one_step import OneStepJob
from repro_pipelines.orchestration.metadata import Metadata

_MOST_SHOWN = 200


class GcConfig(dg.Config):
    """Says whether to free anything, and which models may go."""

    delete: bool = Field(
        default=False, description="Without this, the run only shows what it would free."
    )
    older_than_days: float | None = Field(
        default=None, description="Also remove models this old that were never promoted."
    )
    promoted_too: bool = Field(
        default=False, description="Also those that were promoted, but are not in production now."
    )


def _collect(step: StepContext, config: GcConfig) -> gc.GcResult:
    def has_ended(run_id: str) -> bool:
        run = step.context.instance.get_run_by_id(run_id)
        return run is not None and run.is_finished

    retention = gc.Retention(config.older_than_days, config.promoted_too)
    return gc.collect(
        step.ledger, retention, step.actor(), has_ended=has_ended, delete=config.delete
    )


GC = OneStepJob(
    "gc", "Frees what no kept model, ancestor, pin or running job needs.", GcConfig, _collect
)


class AuditConfig(dg.Config):
    """An audit has no options."""


def _audit(step: StepContext, _config: AuditConfig) -> audit.Audit:
    result = audit.audit(step.ledger)
    if result.problems:
        heading = f"{len(result.problems):,} problem(s):"
        raise IntegrityError("\n".join([heading, *result.problems[:_MOST_SHOWN]]))
    return result


def _describe_audit(result: audit.Audit) -> Metadata:
    return {"models": result.models, "files": result.files, "orphans": result.orphans[:_MOST_SHOWN]}


AUDIT = OneStepJob(
    "audit",
    "Reads back the whole store, and fails if anything is missing or altered.",
    AuditConfig,
    _audit,
    _describe_audit,
)


class RestoreConfig(dg.Config):
    """Names the exported copy that a bundle is repaired from."""

    folder: str


def _restore(step: StepContext, config: RestoreConfig) -> copies.Restoration:
    return copies.restore(step.ledger, Path(config.folder))


RESTORE = OneStepJob("restore", "Repairs a stored bundle from a copy.", RestoreConfig, _restore)
