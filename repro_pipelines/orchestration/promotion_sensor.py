"""The promotion sensor: each verdict goes to the gate, where a refusal shows with its reason."""

import json
from collections.abc import Iterator, Sequence

import dagster as dg

from repro_pipelines.orchestration.steps import RETRY_IF_CUT_OFF, key_of, step_of, values

GATED_TAG = "repro/gated"
"""On a run that puts a replay through the gate: the id of the run that replayed."""
_PAGE = 100


def promotion_sensor(name: str, pipelines: Sequence[str]) -> dg.SensorDefinition:
    @dg.sensor(
        name=name,
        description="Sends each model that has been replayed to the gate.",
        asset_selection=[key_of(pipeline, "production") for pipeline in pipelines],
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def promotion(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor, requests = json.loads(context.cursor or "{}"), []
        for pipeline in pipelines:
            for event in _materializations(context.instance, key_of(pipeline, "replay"), cursor.get(pipeline, 0)):
                cursor[pipeline] = event.storage_id
                found = values(event.asset_materialization.metadata) if event.asset_materialization else {}
                if found.get("experiment") is False and not _gated(context.instance, pipeline, event.run_id):
                    requests.append(_request(pipeline, found["model"], event))
        skipped = None if requests else "There is no new verdict."
        return dg.SensorResult(requests, skip_reason=skipped, cursor=json.dumps(cursor))

    return promotion


def _request(pipeline: str, model: str, event: dg.EventLogRecord) -> dg.RunRequest:
    return dg.RunRequest(
        run_key=f"{pipeline}:{event.storage_id}",
        asset_selection=[key_of(pipeline, "production")],
        run_config={"ops": {step_of(pipeline, "production"): {"config": {"model": model}}}},
        tags={GATED_TAG: event.run_id, **RETRY_IF_CUT_OFF},
    )


def _materializations(instance: dg.DagsterInstance, key: dg.AssetKey, after: int) -> Iterator[dg.EventLogRecord]:
    """All of them, oldest first. Dagster's asset sensor sees only the newest in each tick."""
    while page := instance.fetch_materializations(
        dg.AssetRecordsFilter(key, after_storage_id=after), limit=_PAGE, ascending=True
    ).records:
        yield from page
        after = page[-1].storage_id


def _gated(instance: dg.DagsterInstance, name: str, run_id: str) -> bool:
    """Whether `repro run`, or the run itself, already takes this replay to the gate."""
    runs = [instance.get_run_by_id(run_id), *instance.get_runs(dg.RunsFilter(tags={GATED_TAG: run_id}))]
    return any(
        run and not run.is_failure_or_canceled and step_of(name, "production") in (run.step_keys_to_execute or ())
        for run in runs
    )
