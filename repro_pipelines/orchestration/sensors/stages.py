"""The sensors that take each result to the next stage: models to replay, verdicts to the gate."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg

from repro_pipelines.orchestration.metadata import Metadata
from repro_pipelines.orchestration.stages import (
    FOLLOWS_TAG,
    RECORD,
    RETRY_IF_CUT_OFF,
    Stage,
    asset_key,
    metadata_values,
    previous_stage,
    step_name,
)

_PAGE_SIZE = 100
_INTERVAL_S = 10

ConfigFor = Callable[[Metadata], dict[str, Any] | None]
"""Gives a stage's config from the previous stage's metadata, or None if it is not to run."""


def promotion_sensor(name: str, pipelines: Sequence[str]) -> dg.SensorDefinition:
    """Return the sensor that sends each verdict to the gate, unless it is an experiment's."""

    def config_for(replay: Metadata) -> dict[str, Any] | None:
        return {"model": replay["model"]} if replay.get("experiment") is False else None

    description = "Sends each verdict to the gate, where a refusal shows with its reason."
    return _stage_sensor(name, description, pipelines, "production", config_for)


def replay_sensor(name: str, pipelines: Sequence[str]) -> dg.SensorDefinition:
    """Return the sensor that has each of the builder's models replayed."""

    def config_for(model: Metadata) -> dict[str, Any] | None:
        return {"candidate": model[RECORD]} if RECORD in model else None

    description = "Replays each model that the builder's code location has made."
    return _stage_sensor(name, description, pipelines, "replay", config_for)


def _stage_sensor(
    name: str, description: str, pipelines: Sequence[str], stage: Stage, config_for: ConfigFor
) -> dg.SensorDefinition:
    """Return a sensor that runs a stage once for each materialization of the stage before it."""

    def request_for(
        instance: dg.DagsterInstance, pipeline: str, event: dg.EventLogRecord
    ) -> dg.RunRequest | None:
        assert event.asset_materialization
        config = config_for(metadata_values(event.asset_materialization.metadata))
        step = step_name(pipeline, stage)
        if config is None or _is_taken_further(instance, event.run_id, step):
            return None
        return dg.RunRequest(
            run_key=f"{pipeline}:{event.storage_id}",
            asset_selection=[asset_key(pipeline, stage)],
            run_config={"ops": {step: {"config": config}}},
            tags={FOLLOWS_TAG: event.run_id, **RETRY_IF_CUT_OFF},
        )

    @dg.sensor(
        name=name,
        description=description,
        asset_selection=[asset_key(pipeline, stage) for pipeline in pipelines],
        minimum_interval_seconds=_INTERVAL_S,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        last_seen = json.loads(context.cursor or "{}")
        requests = []
        for pipeline in pipelines:
            upstream = asset_key(pipeline, previous_stage(stage))
            for event in _materializations(context.instance, upstream, last_seen.get(pipeline, 0)):
                last_seen[pipeline] = event.storage_id
                if request := request_for(context.instance, pipeline, event):
                    requests.append(request)
        return dg.SensorResult(
            requests,
            skip_reason=None if requests else "Nothing is new.",
            cursor=json.dumps(last_seen),
        )

    return sensor


def _materializations(
    instance: dg.DagsterInstance, key: dg.AssetKey, after: int
) -> Iterator[dg.EventLogRecord]:
    """Yield every materialization after one, oldest first. An asset sensor sees only the newest."""
    while True:
        later = dg.AssetRecordsFilter(key, after_storage_id=after)
        page = instance.fetch_materializations(later, limit=_PAGE_SIZE, ascending=True).records
        if not page:
            return
        yield from page
        after = page[-1].storage_id


def _is_taken_further(instance: dg.DagsterInstance, run_id: str, step: str) -> bool:
    """Tell whether a run itself, or the `repro run` that began it, already goes on to a step."""
    following = instance.get_runs(dg.RunsFilter(tags={FOLLOWS_TAG: run_id}))
    for run in (instance.get_run_by_id(run_id), *following):
        if run and not run.is_failure_or_canceled and step in (run.step_keys_to_execute or ()):
            return True
    return False
