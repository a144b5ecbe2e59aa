"""The promotion sensor: each PASS goes to the gate."""

from collections.abc import Iterator

import dagster as dg

from repro_pipelines.orchestration.steps import key_of, step_of, values

GATED_TAG = "repro/gated"
"""On a run that puts a replay through the gate: the id of the run that replayed."""
_PAGE = 100


def promotion_sensor(name: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{name}_promotion",
        description=f"Sends each model of {name} that has replayed to the gate.",
        asset_selection=[key_of(name, "production")],
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def promotion(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor, requests = int(context.cursor or 0), []
        for event in _materializations(context.instance, key_of(name, "replay"), after=cursor):
            cursor = event.storage_id
            assert event.asset_materialization
            found = values(event.asset_materialization.metadata)
            if (
                found.get("verdict") == "PASS"
                and not found["experiment"]
                and not _gated(context.instance, name, event.run_id)
            ):
                requests.append(
                    dg.RunRequest(
                        run_key=str(event.storage_id),
                        run_config={"ops": {step_of(name, "production"): {"config": {"model": found["model"]}}}},
                        tags={GATED_TAG: event.run_id},
                    )
                )
        skipped = None if requests else "No new model has passed its replay."
        return dg.SensorResult(requests, skip_reason=skipped, cursor=str(cursor))

    return promotion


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
