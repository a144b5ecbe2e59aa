"""What the sensors that follow sources share: asking for versions, and waiting for them to rest."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg
import pydantic

from repro_pipelines.data import sources
from repro_pipelines.errors import summary
from repro_pipelines.orchestration.resources import KEYS, STORE
from repro_pipelines.pipeline import Pipeline, Source
from repro_pipelines.reprs import short
from repro_pipelines.store.records.data import SourceVersion

INTERVAL_S = 10
_LONGEST_BURST_S = 600
_ANSWER_WITHIN_S = 30


@dataclass(frozen=True)
class WatchedSource:
    """A source, and the project that its path starts at."""

    source: Source
    root: Path


def watched_sources(pipelines: Iterable[Pipeline]) -> dict[str, WatchedSource]:
    """Return the pipelines' sources whose versions can be had without reading rows, by name."""
    return {
        source.name: WatchedSource(source, pipeline.root)
        for pipeline in pipelines
        for source in pipeline.sources
        if source.is_watchable
    }


class _Watch(pydantic.BaseModel):
    """What a sensor remembers of the sources of one pipeline or recall."""

    seen: str
    """Their state at the last tick."""
    handled: str | None = None
    """The last state that needs nothing more."""
    changing_since: float | None = None


class Cursor(pydantic.BaseModel):
    """What a sensor remembers from one tick to the next."""

    reported: dict[str, str] = {}
    """The data version of each source that the graph was last told of."""
    watches: dict[str, _Watch] = {}

    def observe(self, name: str, state: str) -> bool:
        """Note a state, and tell whether to act on it now.

        That is when it is not handled yet, and has held for a tick. A source that never rests gets
        its turn too.
        """
        watch = self.watches.setdefault(name, _Watch(seen=""))
        has_held = watch.seen == state
        watch.seen = state
        if state == watch.handled:
            watch.changing_since = None
            return False
        if watch.changing_since is None:
            watch.changing_since = time.time()
        return has_held or time.time() - watch.changing_since > _LONGEST_BURST_S

    def mark_handled(self, name: str) -> str:
        """Note that the last state needs nothing more, and return a run key for it.

        The key differs when a source comes back to an earlier state.
        """
        watch = self.watches[name]
        run_key = f"{name}:{short(watch.seen)}:{watch.changing_since or 0:.0f}"
        watch.handled = watch.seen
        watch.changing_since = None
        return run_key


@dataclass(frozen=True)
class TickResult:
    """The runs to start, and what to say if there are none."""

    run_requests: list[dg.RunRequest]
    skip_reason: str


def watching_sensor(
    name: str,
    description: str,
    jobs: Sequence[Any],
    tick: Callable[[dg.SensorEvaluationContext, Cursor], TickResult],
) -> dg.SensorDefinition:
    """Return a sensor that calls `tick` with its cursor, and keeps what that makes of it."""

    @dg.sensor(
        name=name,
        description=description,
        jobs=jobs,
        minimum_interval_seconds=INTERVAL_S,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={STORE, KEYS},
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor = Cursor.model_validate_json(context.cursor or "{}")
        result = tick(context, cursor)
        return dg.SensorResult(
            result.run_requests,
            skip_reason=None if result.run_requests else result.skip_reason,
            cursor=cursor.model_dump_json(),
        )

    return sensor


@dataclass(frozen=True)
class Poll:
    """The version of each source that answered, and what is wrong with the others."""

    versions: dict[str, SourceVersion]
    problems: list[str]


_last_requests: dict[tuple[str, str, Path], threading.Thread] = {}
"""By sensor, source and project. A source that hangs is not asked again until it has answered."""


def poll(sensor_name: str, watched: Mapping[str, WatchedSource]) -> Poll:
    """Ask each source for its version, on a thread of its own, so that none holds up another."""
    versions: dict[str, SourceVersion] = {}
    errors: dict[str, str] = {}

    def ask(source: Source, root: Path) -> None:
        try:
            versions[source.name] = sources.current_version(source, root)
        except Exception as error:
            errors[source.name] = summary(error)

    deadline = time.monotonic() + _ANSWER_WITHIN_S
    started = []
    for name, entry in watched.items():
        earlier = _last_requests.get((sensor_name, name, entry.root))
        if earlier and earlier.is_alive():
            continue
        request = threading.Thread(target=ask, args=(entry.source, entry.root), daemon=True)
        _last_requests[sensor_name, name, entry.root] = request
        request.start()
        started.append(request)
    for request in started:
        request.join(max(deadline - time.monotonic(), 0))

    in_time = dict(versions)
    unanswered = [name for name in watched if name not in in_time]
    problems = [errors.get(name, f"Source {name} does not answer.") for name in unanswered]
    return Poll(in_time, problems)
