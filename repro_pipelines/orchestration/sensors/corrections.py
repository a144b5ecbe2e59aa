"""The sensor that takes up a recall again, when a source that it waits for has changed."""

from collections.abc import Sequence

import dagster as dg

from repro_pipelines.orchestration.resources import open_ledger
from repro_pipelines.orchestration.sensors import watching
from repro_pipelines.orchestration.steps import RETRY_IF_CUT_OFF
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.trust import Incident


def recall_sensor(
    name: str, pipelines: Sequence[Pipeline], job: dg.JobDefinition
) -> dg.SensorDefinition:
    watched = watching.watched(pipelines)

    def evaluate(context: dg.SensorEvaluationContext, cursor: watching.Cursor) -> watching.Answer:
        incidents = Incidents.read(open_ledger(context))
        waiting = [incident for incident in incidents.all.values() if incidents.waiting(incident)]
        tainted = {taint.source for incident in waiting for taint in incident.taints}
        versions, problems = watching.versions(
            name, {source: watched[source] for source in tainted & watched.keys()}
        )
        requests = []
        for incident in waiting:
            states = [
                versions[taint.source].data_version
                for taint in incident.taints
                if taint.source in versions
            ]
            if cursor.settled(incident.id, digest_of(states)):
                requests.append(_continuing(incident, cursor.handle(incident.id)))
        return requests, " ".join(problems) or f"{len(waiting)} recall(s) wait for a correction."

    description = (
        "Continues each recall that waits for a correction, once its sources have changed."
    )
    return watching.sensor(name, description, [job], evaluate)


def _continuing(incident: Incident, run_key: str) -> dg.RunRequest:
    config = {
        "source": incident.source,
        "reason": incident.reason,
        **incident.scope.as_json(),
        "confirm": True,
    }
    return dg.RunRequest(run_key, {"ops": {"recall": {"config": config}}}, tags=RETRY_IF_CUT_OFF)
