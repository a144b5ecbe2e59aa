"""The job that signs a change to the verifier's policy."""

from typing import Any

import dagster as dg

from repro_pipelines.orchestration.context import StepContext
from repro_pipelines.orchestration.jobs.one_step import OneStepJob
from repro_pipelines.store.records.decisions import Policy
from repro_pipelines.trust.policy import change_policy


class PolicyConfig(dg.Config):
    """Says which of the policy's settings change, and why."""

    changes: dict[str, Any]
    reason: str = "Set by hand."


def _change(step: StepContext, config: PolicyConfig) -> Policy:
    return change_policy(step.ledger, config.changes, step.actor(), config.reason)


POLICY = OneStepJob("policy", "Signs a change to what the verifier accepts.", PolicyConfig, _change)
