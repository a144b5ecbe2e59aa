"""Jobs that look after the whole store."""

from typing import Any

import dagster as dg
import pydantic
from pydantic import Field

from repro_pipelines.errors import IntegrityError, RevokedError, SetupError, listed
from repro_pipelines.maintenance import audit, gc
from repro_pipelines.orchestration.jobs.one_step import OneStep
from repro_pipelines.orchestration.steps import StepContext
from repro_pipelines.store.records.trust import Policy, PolicyChange
from repro_pipelines.trust.log import SHARED


class GcConfig(dg.Config):
    delete: bool = Field(False, description="Without this, the run only shows what it would free.")
    older_than_days: float | None = Field(
        None, description="Also remove models this old that were never promoted."
    )
    promoted_too: bool = Field(
        False, description="Also those that were promoted, but are not in production now."
    )


def _gc(work: StepContext, config: GcConfig) -> dict[str, Any]:
    """Frees what no kept model, ancestor, pin or running job needs."""

    def has_ended(run_id: str) -> bool:
        run = work.context.instance.get_run_by_id(run_id)
        return run is not None and run.is_finished

    retention = gc.Retention(config.older_than_days, config.promoted_too)
    garbage = gc.collect(
        work.ledger, retention, work.actor(), has_ended=has_ended, delete=config.delete
    )
    found = {"deleted": config.delete, "models": list(garbage.models), "busy": garbage.busy}
    return found | {"files": len(garbage.files), "bytes": sum(garbage.files.values())}


class AuditConfig(dg.Config):
    pass


def _audit(work: StepContext, _: AuditConfig) -> dict[str, Any]:
    """Reads back the whole store, and fails if anything is missing or altered."""
    found = audit.audit(work.ledger)
    if found.problems:
        raise IntegrityError(
            "\n".join([f"{len(found.problems):,} problem(s):", *found.problems[:200]])
        )
    return {"models": found.models, "files": found.files, "orphans": found.orphans[:200]}


class PolicyConfig(dg.Config):
    changes: dict[str, Any]
    reason: str = "Set by hand."


def _policy(work: StepContext, config: PolicyConfig) -> dict[str, Any]:
    """Signs a change to what the verifier accepts."""
    while True:
        log = work.ledger.log(SHARED)
        try:
            current = log.policy
        except RevokedError:
            current = Policy()
        try:
            policy = Policy.model_validate(current.as_json() | config.changes)
        except pydantic.ValidationError as error:
            wrong = listed(f"{problem['loc'][0]} ({problem['msg']})" for problem in error.errors())
            raise SetupError(
                f"The policy cannot have {wrong}. `repro policy` lists its settings."
            ) from None
        if log.append(PolicyChange(policy=policy, **work.actor().says(config.reason))):
            return policy.as_json()


GC = OneStep("gc", GcConfig, _gc)
AUDIT = OneStep("audit", AuditConfig, _audit)
POLICY = OneStep("policy", PolicyConfig, _policy)
