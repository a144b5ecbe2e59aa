"""Jobs that look after the whole store."""

from typing import Any

import dagster as dg
from pydantic import Field

from repro_pipelines.lineage import gc
from repro_pipelines.orchestration.resources import KEYS, STORE, open_keys, open_store
from repro_pipelines.orchestration.steps import actor_of, reported


class GcConfig(dg.Config):
    delete: bool = Field(False, description="Without this, the run only shows what it would free.")
    older_than_days: float | None = Field(None, description="Also remove models this old that were never promoted.")
    promoted_too: bool = Field(False, description="Also those that were promoted, but are not in production now.")


def gc_job(name: str, resources: dict[str, object]) -> dg.JobDefinition:
    @dg.op(name=f"{name}_step", required_resource_keys={STORE, KEYS})
    def collect(context: dg.OpExecutionContext, config: GcConfig) -> dg.Output[dict[str, Any]]:
        def has_ended(run_id: str) -> bool:
            run = context.instance.get_run_by_id(run_id)
            return run is not None and run.is_finished

        with reported(context):
            retention = gc.Retention(config.older_than_days, config.promoted_too)
            store, keys, actor = open_store(context), open_keys(context), actor_of(context)
            garbage = gc.collect(store, keys, retention, actor, has_ended=has_ended, delete=config.delete)
            found: dict[str, Any] = {"deleted": config.delete, "models": list(garbage.models), "busy": garbage.busy}
            found |= {"files": len(garbage.files), "bytes": sum(garbage.files.values())}
            return dg.Output(found, metadata=found)

    @dg.job(
        name=name,
        description="Frees what no kept model, ancestor, pin or running job needs.",
        resource_defs=resources,
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        collect.alias("gc")()

    return job
