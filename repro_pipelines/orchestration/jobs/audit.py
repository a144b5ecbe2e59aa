"""The weekly audit: it reads back the store, replays production and tries the verifier."""

from collections.abc import Sequence

import dagster as dg
from pydantic import Field

from repro_pipelines.errors import IntegrityError
from repro_pipelines.maintenance.audit import Audit, audit
from repro_pipelines.maintenance.self_check import with_self_check
from repro_pipelines.orchestration import metadata, private
from repro_pipelines.orchestration.context import StepContext
from repro_pipelines.orchestration.jobs.one_step import OneStepJob
from repro_pipelines.orchestration.metadata import Metadata
from repro_pipelines.orchestration.stages import asset_key
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.store.records.decisions import Verdict

_MOST_SHOWN = 200
_CHECK = "reproduced"
_AUDITED_IN = "audited_in"
"""The metadata entry that marks an evaluation of the check as an audit's."""


class AuditConfig(dg.Config):
    """Lets one audit replay production, or not."""

    replay: bool | None = Field(
        default=None,
        description="Train each production model again. By default, as the project has it set.",
    )


def audit_job(pipelines: Sequence[Pipeline], *, replays: bool) -> OneStepJob[AuditConfig, Audit]:
    """Return the job that audits the store and, with `replays`, these pipelines' models."""

    def body(step: StepContext, config: AuditConfig) -> Audit:
        result = with_self_check(
            audit(step.ledger),
            step.ledger,
            step.runner,
            step.actor(),
            {pipeline.name: pipeline.compute for pipeline in pipelines},
            replay=replays if config.replay is None else config.replay,
        )
        for name, verdict in result.replays.items():
            _update_check(step, name, verdict)
        if result.problems:
            heading = f"{len(result.problems):,} problem(s):"
            raise IntegrityError("\n".join([heading, *result.problems[:_MOST_SHOWN]]))
        return result

    description = "Reads back the whole store, and tries the verifier on canaries."
    if replays:
        description += " It also replays each production model, and signs nothing."
    return OneStepJob("audit", description, AuditConfig, body, _describe)


def _update_check(step: StepContext, pipeline: str, verdict: Verdict) -> None:
    """Fail the replay's check for a production model that no longer replays.

    A PASS only takes back an audit's own failure, so it never hides a newer candidate's FAIL.
    """
    instance = step.context.instance
    check = dg.AssetCheckKey(asset_key(pipeline, "replay"), _CHECK)
    passed = verdict.verdict == "PASS"
    if passed and _AUDITED_IN not in private.newest_check_metadata(instance, check):
        return
    evaluation = dg.AssetCheckEvaluation(
        asset_key=check.asset_key,
        check_name=check.name,
        passed=passed,
        description="The audit replayed the production model. This verdict is not signed.",
        metadata={
            **metadata.of_verdict(verdict),
            _AUDITED_IN: dg.MetadataValue.dagster_run(step.run_id),
        },
    )
    instance.report_runless_asset_event(evaluation)


def _describe(result: Audit) -> Metadata:
    replays = ((name, verdict.model, verdict.match) for name, verdict in result.replays.items())
    canaries = ((canary.name, canary.verdict) for canary in result.canaries)
    return {
        "models": result.models,
        "files": result.files,
        "orphans": result.orphans[:_MOST_SHOWN],
        "replays": metadata.table(("pipeline", "model", "match"), replays),
        "canaries": metadata.table(("canary", "verdict"), canaries),
    }
