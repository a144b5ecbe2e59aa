"""The sensor that takes a recall up again, when a source that it waits for has changed."""

from collections.abc import Sequence

import dagster as dg

from repro_pipelines.orchestration.jobs.recall import RecallConfig
from repro_pipelines.orchestration.resources import open_ledger
from repro_pipelines.orchestration.sensors import watching
from repro_pipelines.orchestration.stages import RETRY_IF_CUT_OFF
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.decisions import Incident


def corrections_sensor(
    name: str, pipelines: Sequence[Pipeline], recall_job: dg.JobDefinition
) -> dg.SensorDefinition:
    """Return a sensor that runs the recall job again for each recall that may be able to end."""
    watched = watching.watched_sources(pipelines)

    def tick(context: dg.SensorEvaluationContext, cursor: watching.Cursor) -> watching.TickResult:
        ledger = open_ledger(context)
        incidents = Incidents.read(ledger)
        waiting = [incident for incident in incidents.all.values() if incidents.waiting(incident)]
        awaited = {source for incident in waiting for source in _sources_of(incident)}
        poll = watching.poll(name, {source: watched[source] for source in awaited & watched.keys()})

        requests = []
        for incident in waiting:
            answered = [source for source in _sources_of(incident) if source in poll.versions]
            state = digest_of([poll.versions[source].data_version for source in answered])
            if cursor.observe(incident.id, state):
                run_key = cursor.mark_handled(incident.id)
                requests.append(_continuation(ledger.store, incident, run_key))
        idle = f"{len(waiting)} recall(s) wait for a correction."
        return watching.TickResult(requests, " ".join(poll.problems) or idle)

    description = (
        "Continues each recall that waits for a correction, once its sources have changed."
    )
    return watching.watching_sensor(name, description, [recall_job], tick)


def _sources_of(incident: Incident) -> list[str]:
    return [affected.source for affected in incident.affected_sources]


def _continuation(store: Store, incident: Incident, run_key: str) -> dg.RunRequest:
    """Return the request for the same recall once more."""
    fault = Fault(incident.source, incident.scope, incident.read_where(store))
    config = RecallConfig.confirmed(fault, incident.reason).model_dump()
    return dg.RunRequest(run_key, {"ops": {"recall": {"config": config}}}, tags=RETRY_IF_CUT_OFF)
