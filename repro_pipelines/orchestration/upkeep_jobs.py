"""Jobs of one step, which look after the whole store."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import dagster as dg
import pydantic
from pydantic import Field

from repro_pipelines.errors import IntegrityError, NotFoundError, RevokedError, SetupError, listed
from repro_pipelines.execution import checkout, environments
from repro_pipelines.lineage import audit, gc
from repro_pipelines.orchestration.resources import KEYS, STORE, open_keys, open_store
from repro_pipelines.orchestration.steps import actor_of, reported
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.store import leases
from repro_pipelines.store.log import SHARED, Log
from repro_pipelines.store.records.trust import Policy, PolicyChange

_Config = TypeVar("_Config", bound=dg.Config)
Resources = Mapping[str, object]


def one_step_job(
    name: str,
    step: str,
    config: type[_Config],
    body: Callable[[dg.OpExecutionContext, _Config], dict[str, Any]],
    resources: Resources,
) -> dg.JobDefinition:
    """The body's docstring describes the job, and what it returns is the step's output and metadata."""

    @dg.op(
        name=f"{name}_step", config_schema=config.to_config_schema().as_field(), required_resource_keys=set(resources)
    )
    def op(context: dg.OpExecutionContext) -> dg.Output[dict[str, Any]]:
        with reported(context):
            found = body(context, config(**context.op_config))
            return dg.Output(found, metadata=found)

    @dg.job(name=name, description=body.__doc__, resource_defs=resources, executor_def=dg.in_process_executor)
    def job() -> None:
        op.alias(step)()

    return job


class GcConfig(dg.Config):
    delete: bool = Field(False, description="Without this, the run only shows what it would free.")
    older_than_days: float | None = Field(None, description="Also remove models this old that were never promoted.")
    promoted_too: bool = Field(False, description="Also those that were promoted, but are not in production now.")


def _gc(context: dg.OpExecutionContext, config: GcConfig) -> dict[str, Any]:
    """Frees what no kept model, ancestor, pin or running job needs."""

    def has_ended(run_id: str) -> bool:
        run = context.instance.get_run_by_id(run_id)
        return run is not None and run.is_finished

    retention = gc.Retention(config.older_than_days, config.promoted_too)
    store, keys, actor = open_store(context), open_keys(context), actor_of(context)
    garbage = gc.collect(store, keys, retention, actor, has_ended=has_ended, delete=config.delete)
    found = {"deleted": config.delete, "models": list(garbage.models), "busy": garbage.busy}
    return found | {"files": len(garbage.files), "bytes": sum(garbage.files.values())}


class AuditConfig(dg.Config):
    pass


def _audit(context: dg.OpExecutionContext, _: AuditConfig) -> dict[str, Any]:
    """Reads back the whole store, and fails if anything is missing or altered."""
    found = audit.audit(open_store(context), open_keys(context))
    if found.problems:
        raise IntegrityError("\n".join([f"{len(found.problems):,} problem(s):", *found.problems[:200]]))
    return {"models": found.models, "files": found.files, "orphans": found.orphans[:200]}


class PolicyConfig(dg.Config):
    changes: dict[str, Any]
    reason: str = "Set by hand."


def _policy(context: dg.OpExecutionContext, config: PolicyConfig) -> dict[str, Any]:
    """Signs a change to what the verifier accepts."""
    while True:
        log = Log.read(open_store(context), open_keys(context), SHARED)
        try:
            current = log.policy
        except RevokedError:
            current = Policy()
        try:
            policy = Policy.model_validate(current.as_json() | config.changes)
        except pydantic.ValidationError as error:
            wrong = listed(f"{problem['loc'][0]} ({problem['msg']})" for problem in error.errors())
            raise SetupError(f"The policy cannot have {wrong}. `repro policy` lists its settings.") from None
        if log.append(PolicyChange(policy=policy, **actor_of(context).says(config.reason))):
            return policy.as_json()


class ImageConfig(dg.Config):
    pipeline: str
    repository: str
    key: str = Field(description="A cosign key file or KMS URI. A file's password comes from COSIGN_PASSWORD.")
    base: str | None = None


def image_job(name: str, pipelines: Sequence[Pipeline], resources: Resources) -> dg.JobDefinition:
    def build(context: dg.OpExecutionContext, config: ImageConfig) -> dict[str, Any]:
        """Builds, pushes, signs and verifies the image for a pipeline's committed code and lock."""
        from repro_pipelines.execution import imaging

        if (pipeline := next((found for found in pipelines if found.name == config.pipeline), None)) is None:
            raise NotFoundError(f"There is no pipeline {config.pipeline!r}.")
        store, keys = open_store(context), open_keys(context)
        with leases.working(store, context.run_id, pipeline.name):
            code, environment = checkout.export(store, pipeline).code, environments.locked(store, pipeline.root)
            where = {"repository": config.repository, "base": config.base or f"python:{environment.python}-slim"}
            return imaging.build(store, keys, pipeline.name, code, environment, key=config.key, **where).as_json()

    return one_step_job(name, "image", ImageConfig, build, resources)


def upkeep_jobs(prefix: str, resources: Resources) -> dict[str, dg.JobDefinition]:
    needed = {key: resources[key] for key in (STORE, KEYS)}
    steps: dict[str, Any] = {"gc": (GcConfig, _gc), "audit": (AuditConfig, _audit), "policy": (PolicyConfig, _policy)}
    return {
        step: one_step_job(f"{prefix}_{step}", step, config, body, needed) for step, (config, body) in steps.items()
    }
