"""The source sensor: it reports new versions into the graph, and starts the runs that follow from them.

Dagster's own conditions forget a change that lands while a run is reading the version before it. This compares
each source with what the newest model was really made from.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from repro_pipelines.data import sources
from repro_pipelines.errors import ReproError
from repro_pipelines.orchestration import private
from repro_pipelines.orchestration.assets.data import report_source
from repro_pipelines.orchestration.resources import open_ledger, open_store
from repro_pipelines.orchestration.sensors import watching
from repro_pipelines.orchestration.steps import RETRY_IF_CUT_OFF, key_of, step_of
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry import candidates
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import Folds, Snapshot, SourceVersion

_PRESUMED_DEAD_AFTER_S = 3600
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]


def source_sensor(
    name: str, pipelines: Sequence[Pipeline], jobs: Sequence[Any]
) -> dg.SensorDefinition:
    watched = watching.watched(pipelines)

    def evaluate(context: dg.SensorEvaluationContext, cursor: watching.Cursor) -> watching.Answer:
        versions, problems = watching.versions(name, watched)
        for seen in versions.values():
            if (
                cursor.reported.get(seen.name) != seen.data_version
                and not watched[seen.name][0].upstream
            ):
                report_source(context.instance, seen)
                cursor.reported[seen.name] = seen.data_version

        tick, requests = _Tick(context, cursor, versions, Incidents.read(open_ledger(context))), []
        for pipeline in (pipeline for pipeline in pipelines if pipeline.follows_sources):
            try:
                requests += tick.retrain(pipeline)
            except ReproError as error:
                problems.append(f"{pipeline.name}: {error}")
        for problem in problems:
            context.log.warning(problem)
        return requests, " ".join(problems) or "Nothing needs to run."

    description = "Reports each source's version, and retrains the pipelines that follow it."
    return watching.sensor(name, description, jobs, evaluate)


@dataclass(frozen=True)
class _Tick:
    context: dg.SensorEvaluationContext
    cursor: watching.Cursor
    versions: dict[str, SourceVersion]
    incidents: Incidents

    def retrain(self, pipeline: Pipeline) -> list[dg.RunRequest]:
        names = [source.name for source in pipeline.sources if sources.is_watchable(source)]
        if not self.versions.keys() >= set(names):
            return []
        state, is_new = (
            digest_of([self.versions[n].data_version for n in names]),
            pipeline.name not in self.cursor.watches,
        )
        settled = self.cursor.settled(pipeline.name, state)
        if not (settled or is_new):
            return []
        # A pipeline that has never run starts with the first change that the sensor sees.
        if (trained_on := self._trained_on(pipeline)) == state or (is_new and trained_on is None):
            self.cursor.handle(pipeline.name)
            return []
        wrong = {
            t.source
            for incident in self.incidents.all.values()
            for t in self.incidents.waiting(incident)
        }
        if not settled or wrong.intersection(names) or self._is_busy(pipeline.name):
            return []
        return [
            dg.RunRequest(
                self.cursor.handle(pipeline.name), job_name=pipeline.name, tags=RETRY_IF_CUT_OFF
            )
        ]

    def _trained_on(self, pipeline: Pipeline) -> str | None:
        store = open_store(self.context)
        if (candidate := candidates.newest(open_ledger(self.context), pipeline.name)) is None:
            return None
        snapshot = Snapshot.load(store, Folds.load(store, candidate.folds).snapshot)
        return digest_of(
            [seen.data_version for seen in snapshot.sources if seen.name in self.versions]
        )

    def _is_busy(self, pipeline: str) -> bool:
        """Whether a run or a recall is on its way to a model. A killed run may stay unfinished for ever."""
        instance, steps = self.context.instance, {step_of(pipeline, "model"), "recall"}
        return key_of(pipeline, "model") in private.assets_in_open_backfills(instance) or any(
            record.dagster_run.job_name == pipeline
            or steps.intersection(record.dagster_run.step_keys_to_execute or ())
            for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED))
            if time.time() - record.create_timestamp.timestamp() < _PRESUMED_DEAD_AFTER_S
        )
