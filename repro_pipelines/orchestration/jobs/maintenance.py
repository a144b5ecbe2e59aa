"""The jobs that look after a store: garbage collection and repairs."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from repro_pipelines.maintenance import copies, gc
from repro_pipelines.orchestration.context import StepContext
from repro_pipelines.orchestration.jobs.one_step import OneStepJob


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


class RestoreConfig(dg.Config):
    """Names the exported copy that a bundle is repaired from."""

    folder: str


def _restore(step: StepContext, config: RestoreConfig) -> copies.Restoration:
    return copies.restore(step.ledger, Path(config.folder))


RESTORE = OneStepJob("restore", "Repairs a stored bundle from a copy.", RestoreConfig, _restore)
