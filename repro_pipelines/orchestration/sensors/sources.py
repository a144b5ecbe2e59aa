"""The source sensor: it reports new versions to the graph, and starts the runs that follow.

Dagster's own conditions forget a change that lands while a run is reading the version before it.
This compares each source with what the newest model was really made from.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from repro_pipelines.errors import ReproError
from repro_pipelines.orchestration import private
from repro_pipelines.orchestration.assets.sources import report_version
from repro_pipelines.orchestration.resources import open_ledger
from repro_pipelines.orchestration.sensors import watching
from repro_pipelines.orchestration.stages import RETRY_IF_CUT_OFF, asset_key, step_name
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry import candidates
from repro_pipelines.registry.incidents import read_incidents
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import Folds, Snapshot, SourceVersion
from repro_pipelines.trust.ledger import Ledger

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
    """Return a sensor that watches the pipelines' sources, and starts their jobs."""
    watched = watching.watched_sources(pipelines)
    following = [pipeline for pipeline in pipelines if pipeline.follows_sources]

    def tick(context: dg.SensorEvaluationContext, cursor: watching.Cursor) -> watching.TickResult:
        poll = watching.poll(name, watched)
        for source, version in poll.versions.items():
            is_new = cursor.reported.get(source) != version.data_version
            if is_new and not watched[source].source.upstream:
                report_version(context.instance, version)
                cursor.reported[source] = version.data_version

        ledger = open_ledger(context)
        recalled = _recalled(ledger, poll.versions.values())
        scheduler = _Scheduler(context.instance, ledger, cursor, poll.versions, recalled)
        requests = []
        problems = list(poll.problems)
        for pipeline in following:
            try:
                if request := scheduler.run_request(pipeline):
                    requests.append(request)
            except ReproError as error:
                problems.append(f"{pipeline.name}: {error}")
        for problem in problems:
            context.log.warning(problem)
        return watching.TickResult(requests, " ".join(problems) or "Nothing needs to run.")

    description = "Reports each source's version, and retrains the pipelines that follow it."
    return watching.watching_sensor(name, description, jobs, tick)


def _recalled(ledger: Ledger, versions: Collection[SourceVersion]) -> set[str]:
    """Return the names of the sources that a recall still waits for."""
    awaited = [case for state in read_incidents(ledger).values() for case in state.waiting]
    return {
        version.name
        for version in versions
        if any(case.concerns(version) and case.covers(version) for case in awaited)
    }


@dataclass(frozen=True)
class _Scheduler:
    """Decides, within one tick, which pipelines run."""

    instance: dg.DagsterInstance
    ledger: Ledger
    cursor: watching.Cursor
    versions: dict[str, SourceVersion]
    recalled_sources: set[str]

    def run_request(self, pipeline: Pipeline) -> dg.RunRequest | None:
        """Return a request if the pipeline's sources have changed and come to rest."""
        names = [source.name for source in pipeline.sources if source.is_watchable]
        if not self.versions.keys() >= set(names):
            return None
        state = digest_of([self.versions[name].data_version for name in names])
        is_first_tick = pipeline.name not in self.cursor.watches
        is_due = self.cursor.observe(pipeline.name, state)
        if not (is_due or is_first_tick):
            return None

        # A pipeline that has never run starts with the first change that the sensor sees.
        trained_on = self._state_of_newest_model(pipeline)
        if trained_on == state or (is_first_tick and trained_on is None):
            self.cursor.mark_handled(pipeline.name)
            return None
        if not is_due or self.recalled_sources.intersection(names) or self._is_busy(pipeline.name):
            return None
        run_key = self.cursor.mark_handled(pipeline.name)
        return dg.RunRequest(run_key, job_name=pipeline.name, tags=RETRY_IF_CUT_OFF)

    def _state_of_newest_model(self, pipeline: Pipeline) -> str | None:
        candidate = candidates.newest(self.ledger, pipeline.name)
        if candidate is None:
            return None
        folds = Folds.load(self.ledger.store, candidate.folds)
        snapshot = Snapshot.load(self.ledger.store, folds.snapshot)
        watched = [source for source in snapshot.sources if source.name in self.versions]
        return digest_of([source.data_version for source in watched])

    def _is_busy(self, pipeline: str) -> bool:
        """Tell whether a run or a recall is on its way to a model."""
        if asset_key(pipeline, "model") in private.assets_in_open_backfills(self.instance):
            return True
        steps = {step_name(pipeline, "model"), "recall"}
        for record in self.instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED)):
            # A killed run may stay unfinished for ever.
            if time.time() - record.create_timestamp.timestamp() >= _PRESUMED_DEAD_AFTER_S:
                continue
            run = record.dagster_run
            if run.job_name == pipeline or steps.intersection(run.step_keys_to_execute or ()):
                return True
        return False
