"""The sensors that take each materialization of one stage to the next: models to replay, verdicts to the gate."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg

from repro_pipelines.orchestration.steps import (
    RECORD,
    RETRY_IF_CUT_OFF,
    Stage,
    before,
    key_of,
    step_of,
    values,
)

FOLLOWS_TAG = "repro/follows"
"""The id of the run whose result this run takes further."""
_PAGE = 100


def promotion_sensor(name: str, pipelines: Sequence[str]) -> dg.SensorDefinition:
    def config(found: dict[str, Any]) -> dict[str, Any] | None:
        return {"model": found["model"]} if found.get("experiment") is False else None

    return _sensor(
        name,
        "Sends each verdict to the gate, where a refusal shows with its reason.",
        pipelines,
        "production",
        config,
    )


def replay_sensor(name: str, pipelines: Sequence[str]) -> dg.SensorDefinition:
    def config(found: dict[str, Any]) -> dict[str, Any] | None:
        return {"candidate": found[RECORD]} if RECORD in found else None

    return _sensor(
        name,
        "Replays each model that the builder's code location has made.",
        pipelines,
        "replay",
        config,
    )


def _sensor(
    name: str,
    description: str,
    pipelines: Sequence[str],
    stage: Stage,
    config: Callable[[dict[str, Any]], dict[str, Any] | None],
) -> dg.SensorDefinition:
    @dg.sensor(
        name=name,
        description=description,
        asset_selection=[key_of(pipeline, stage) for pipeline in pipelines],
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor, requests = json.loads(context.cursor or "{}"), []
        for pipeline in pipelines:
            for event in _materializations(
                context.instance, key_of(pipeline, before(stage)), cursor.get(pipeline, 0)
            ):
                cursor[pipeline] = event.storage_id
                wanted = config(
                    values(event.asset_materialization.metadata)
                    if event.asset_materialization
                    else {}
                )
                if wanted and not _is_taken(
                    context.instance, step_of(pipeline, stage), event.run_id
                ):
                    request = dg.RunRequest(
                        run_key=f"{pipeline}:{event.storage_id}",
                        asset_selection=[key_of(pipeline, stage)],
                        run_config={"ops": {step_of(pipeline, stage): {"config": wanted}}},
                        tags={FOLLOWS_TAG: event.run_id, **RETRY_IF_CUT_OFF},
                    )
                    requests.append(request)
        return dg.SensorResult(
            requests, skip_reason=None if requests else "Nothing is new.", cursor=json.dumps(cursor)
        )

    return sensor


def _materializations(
    instance: dg.DagsterInstance, key: dg.AssetKey, after: int
) -> Iterator[dg.EventLogRecord]:
    """All of them, oldest first. Dagster's asset sensor sees only the newest in each tick."""
    while page := instance.fetch_materializations(
        dg.AssetRecordsFilter(key, after_storage_id=after), limit=_PAGE, ascending=True
    ).records:
        yield from page
        after = page[-1].storage_id


def _is_taken(instance: dg.DagsterInstance, step: str, run_id: str) -> bool:
    """Whether `repro run`, or the run itself, already goes on to this step."""
    runs = [
        instance.get_run_by_id(run_id),
        *instance.get_runs(dg.RunsFilter(tags={FOLLOWS_TAG: run_id})),
    ]
    return any(
        run and not run.is_failure_or_canceled and step in (run.step_keys_to_execute or ())
        for run in runs
    )
