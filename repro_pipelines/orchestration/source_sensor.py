"""The source sensor: it reports new versions into the graph, and starts the runs that follow from them.

Dagster's own conditions forget a change that lands while a run is reading the version before it. This compares
each source with what the newest model was really made from.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
import pydantic

from repro_pipelines.data import sources
from repro_pipelines.errors import ReproError, summary
from repro_pipelines.orchestration import private
from repro_pipelines.orchestration.data_assets import report_source
from repro_pipelines.orchestration.recall_job import continuing
from repro_pipelines.orchestration.resources import KEYS, STORE, open_keys, open_store
from repro_pipelines.orchestration.steps import RETRY_IF_CUT_OFF, key_of, step_of
from repro_pipelines.pipeline import Pipeline, Source
from repro_pipelines.registry import candidates
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import Folds, Snapshot, SourceVersion

INTERVAL_S = 10
_LONGEST_BURST_S = 600
_ANSWER_WITHIN_S = 30
_PRESUMED_DEAD_AFTER_S = 3600
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]


class _Watch(pydantic.BaseModel):
    """What the sensor remembers of one pipeline or recall."""

    seen: str
    handled: str | None = None
    changing_since: float | None = None


class _Cursor(pydantic.BaseModel):
    reported: dict[str, str] = {}
    watches: dict[str, _Watch] = {}

    def settled(self, name: str, state: str) -> bool:
        """Whether `state` is unhandled and has held for a tick. A source that never rests gets its turn too."""
        watch = self.watches.setdefault(name, _Watch(seen=""))
        held, watch.seen = watch.seen == state, state
        if state == watch.handled:
            watch.changing_since = None
            return False
        watch.changing_since = watch.changing_since or time.time()
        return held or time.time() - watch.changing_since > _LONGEST_BURST_S

    def handle(self, name: str) -> str:
        """Returns a run key that differs when a source comes back to an earlier state."""
        watch = self.watches[name]
        key = f"{name}:{watch.seen[:12]}:{watch.changing_since or 0:.0f}"
        watch.handled, watch.changing_since = watch.seen, None
        return key


def source_sensor(
    name: str, pipelines: Sequence[Pipeline], jobs: Sequence[object], *, builds: bool, recall_job: str | None
) -> dg.SensorDefinition:
    """A builder reports and retrains. A verifier, which has the recall job, continues recalls."""
    watched = {
        source.name: (source, pipeline.root)
        for pipeline in pipelines
        for source in pipeline.sources
        if sources.is_watchable(source)
    }

    @dg.sensor(
        name=name,
        description="Reports each source's version, retrains the pipelines that follow it, and continues recalls.",
        jobs=jobs,  # type: ignore[arg-type]
        minimum_interval_seconds=INTERVAL_S,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={STORE, KEYS},
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor = _Cursor.model_validate_json(context.cursor or "{}")
        versions, problems = _versions(list(watched.values()))
        for seen in versions.values():
            if builds and cursor.reported.get(seen.name) != seen.state and not watched[seen.name][0].upstream:
                report_source(context.instance, seen)
                cursor.reported[seen.name] = seen.state

        tick = _Tick(context, cursor, versions, Incidents.read(open_store(context), open_keys(context)))
        requests = tick.recalls(recall_job) if recall_job else []
        for pipeline in (pipeline for pipeline in pipelines if builds and pipeline.follows_sources):
            try:
                requests += tick.retrain(pipeline)
            except ReproError as error:
                problems.append(f"{pipeline.name}: {error}")
        for problem in problems:
            context.log.warning(problem)
        skipped = None if requests else " ".join(problems) or "Nothing needs to run."
        return dg.SensorResult(requests, skip_reason=skipped, cursor=cursor.model_dump_json())

    return sensor


_asking: dict[tuple[str, Path], threading.Thread] = {}


def _versions(watched: list[tuple[Source, Path]]) -> tuple[dict[str, SourceVersion], list[str]]:
    """Each source is asked on a thread of its own, so one that hangs or fails holds up no other."""
    found: dict[str, SourceVersion] = {}
    failed: dict[str, str] = {}

    def ask(source: Source, root: Path) -> None:
        try:
            found[source.name] = sources.version(source, root)
        except Exception as error:
            failed[source.name] = summary(error)

    started, deadline = [], time.monotonic() + _ANSWER_WITHIN_S
    for source, root in watched:
        if not ((earlier := _asking.get((source.name, root))) and earlier.is_alive()):
            thread = _asking[source.name, root] = threading.Thread(target=ask, args=(source, root), daemon=True)
            thread.start()
            started.append(thread)
    for thread in started:
        thread.join(max(deadline - time.monotonic(), 0))
    answers = dict(found)
    silent = (source.name for source, _ in watched if source.name not in answers)
    return answers, [failed.get(name, f"Source {name} does not answer.") for name in silent]


@dataclass(frozen=True)
class _Tick:
    context: dg.SensorEvaluationContext
    cursor: _Cursor
    versions: dict[str, SourceVersion]
    incidents: Incidents

    def recalls(self, job: str) -> list[dg.RunRequest]:
        """A recall that waits for a correction looks again whenever one of its sources has changed."""
        requests = []
        for id, incident in self.incidents.all.items():
            states = [self.versions[t.source].state for t in incident.taints if t.source in self.versions]
            if self.incidents.waiting(incident) and self.cursor.settled(id, digest_of(states)):
                key = self.cursor.handle(id)
                requests.append(dg.RunRequest(key, continuing(incident), job_name=job, tags=RETRY_IF_CUT_OFF))
        return requests

    def retrain(self, pipeline: Pipeline) -> list[dg.RunRequest]:
        names = [source.name for source in pipeline.sources if sources.is_watchable(source)]
        if not self.versions.keys() >= set(names):
            return []
        state, is_new = digest_of([self.versions[n].state for n in names]), pipeline.name not in self.cursor.watches
        settled = self.cursor.settled(pipeline.name, state)
        if not (settled or is_new):
            return []
        # A pipeline that has never run starts with the first change that the sensor sees.
        if (trained_on := self._trained_on(pipeline)) == state or (is_new and trained_on is None):
            self.cursor.handle(pipeline.name)
            return []
        wrong = {t.source for incident in self.incidents.all.values() for t in self.incidents.waiting(incident)}
        if not settled or wrong.intersection(names) or self._is_busy(pipeline.name):
            return []
        return [dg.RunRequest(self.cursor.handle(pipeline.name), job_name=pipeline.name, tags=RETRY_IF_CUT_OFF)]

    def _trained_on(self, pipeline: Pipeline) -> str | None:
        store = open_store(self.context)
        if (candidate := candidates.newest(store, open_keys(self.context), pipeline.name)) is None:
            return None
        snapshot = Snapshot.load(store, Folds.load(store, candidate.folds).snapshot)
        return digest_of([seen.state for seen in snapshot.sources if seen.name in self.versions])

    def _is_busy(self, pipeline: str) -> bool:
        """Whether a run or a recall is on its way to a model. A killed run may stay unfinished for ever."""
        instance, steps = self.context.instance, {step_of(pipeline, "model"), "recall"}
        return key_of(pipeline, "model") in private.assets_in_open_backfills(instance) or any(
            record.dagster_run.job_name == pipeline or steps.intersection(record.dagster_run.step_keys_to_execute or ())
            for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED))
            if time.time() - record.create_timestamp.timestamp() < _PRESUMED_DEAD_AFTER_S
        )
