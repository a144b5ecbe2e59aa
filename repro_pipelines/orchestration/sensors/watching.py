"""What the sensors that follow sources share: asking for versions, and waiting for them to hold still."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import pydantic

from repro_pipelines.data import sources
from repro_pipelines.errors import summary
from repro_pipelines.orchestration.resources import KEYS, STORE
from repro_pipelines.pipeline import Pipeline, Source
from repro_pipelines.store.records.data import SourceVersion

INTERVAL_S = 10
_LONGEST_BURST_S = 600
_ANSWER_WITHIN_S = 30

Watched = Mapping[str, tuple[Source, Path]]
"""By name: each source, and the project that its path starts at."""


def watched(pipelines: Iterable[Pipeline]) -> Watched:
    return {
        s.name: (s, pipeline.root)
        for pipeline in pipelines
        for s in pipeline.sources
        if sources.is_watchable(s)
    }


class _Watch(pydantic.BaseModel):
    """What the sensor remembers of one pipeline or recall."""

    seen: str
    handled: str | None = None
    changing_since: float | None = None


class Cursor(pydantic.BaseModel):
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


Answer = tuple[list[dg.RunRequest], str]
"""The runs to start, and what to say if there are none."""
Tick = Callable[[dg.SensorEvaluationContext, Cursor], Answer]


def sensor(name: str, description: str, jobs: Sequence[Any], tick: Tick) -> dg.SensorDefinition:
    @dg.sensor(
        name=name,
        description=description,
        jobs=jobs,
        minimum_interval_seconds=INTERVAL_S,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={STORE, KEYS},
    )
    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor = Cursor.model_validate_json(context.cursor or "{}")
        requests, why_none = tick(context, cursor)
        return dg.SensorResult(
            requests, skip_reason=None if requests else why_none, cursor=cursor.model_dump_json()
        )

    return evaluate


_asking: dict[tuple[str, str, Path], threading.Thread] = {}
"""A source that hangs is not asked again until it has answered."""


def versions(asker: str, wanted: Watched) -> tuple[dict[str, SourceVersion], list[str]]:
    """Each source is asked on a thread of its own, so one that hangs or fails holds up no other."""
    found: dict[str, SourceVersion] = {}
    failed: dict[str, str] = {}

    def ask(source: Source, root: Path) -> None:
        try:
            found[source.name] = sources.version(source, root)
        except Exception as error:
            failed[source.name] = summary(error)

    started, deadline = [], time.monotonic() + _ANSWER_WITHIN_S
    for source, root in wanted.values():
        if not ((earlier := _asking.get((asker, source.name, root))) and earlier.is_alive()):
            thread = _asking[asker, source.name, root] = threading.Thread(
                target=ask, args=(source, root), daemon=True
            )
            thread.start()
            started.append(thread)
    for thread in started:
        thread.join(max(deadline - time.monotonic(), 0))
    answers = dict(found)
    silent = (name for name in wanted if name not in answers)
    return answers, [failed.get(name, f"Source {name} does not answer.") for name in silent]
