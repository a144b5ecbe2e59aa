"""The sensor that takes a recall up again, when a source that it waits for has changed."""

from collections.abc import Sequence

import dagster as dg

from repro_pipelines.errors import listed
from repro_pipelines.orchestration.jobs.recall import RecallConfig
from repro_pipelines.orchestration.resources import open_ledger
from repro_pipelines.orchestration.sensors import watching
from repro_pipelines.orchestration.stages import RETRY_IF_CUT_OFF
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry.incidents import read_incidents
from repro_pipelines.store import index
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.incidents import Incident


def corrections_sensor(
    name: str, pipelines: Sequence[Pipeline], recall_job: dg.JobDefinition
) -> dg.SensorDefinition:
    """Return a sensor that runs the recall job again for each recall that may end or reopen."""
    watched = watching.watched_sources(pipelines)

    def tick(context: dg.SensorEvaluationContext, cursor: watching.Cursor) -> watching.TickResult:
        ledger = open_ledger(context)
        undone = index.relapses(ledger.store)
        incidents = read_incidents(ledger).values()
        pending = [state for state in incidents if state.waiting or state.is_undone(undone)]
        # A source may have been renamed, and then only its version tells that it is the same.
        names = {case.name for state in pending for case in state.cases}
        polled = names if names <= watched.keys() else watched.keys()
        poll = watching.poll(name, {source: watched[source] for source in polled})

        requests = []
        for state in pending:
            id = state.incident.id
            versions = sorted(v.state for v in poll.versions.values() if state.cases_of(v))
            if cursor.observe(id, digest_of(versions, sorted(undone))):
                requests.append(_follow_up(state.incident, cursor.mark_handled(id)))
        awaited = sorted({case.name for state in pending for case in state.waiting})
        idle = (
            f"Waiting for a correction of {listed(awaited)}. If one is right as it stands, say so: "
            "`repro recall SOURCE --corrected`."
            if awaited
            else "No recall waits for a correction."
        )
        return watching.TickResult(requests, " ".join(poll.problems) or idle)

    description = (
        "Continues each recall that waits for a correction, once its sources have changed."
    )
    return watching.watching_sensor(name, description, [recall_job], tick)


def _follow_up(incident: Incident, run_key: str) -> dg.RunRequest:
    """Return the request for another look at an incident's sources."""
    config = RecallConfig(source=incident.source, incident=incident.id, confirm=True).model_dump()
    return dg.RunRequest(run_key, {"ops": {"recall": {"config": config}}}, tags=RETRY_IF_CUT_OFF)
