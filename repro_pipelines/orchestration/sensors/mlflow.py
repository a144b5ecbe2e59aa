"""The sensor that keeps MLflow up with the store."""

import dagster as dg

from repro_pipelines.errors import ReproError
from repro_pipelines.integrations.mlflow_mirror import mirror
from repro_pipelines.orchestration.resources import KEYS, STORE, open_keys, open_store
from repro_pipelines.registry import models
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.trust.log import Log


def mlflow_sensor(name: str, uri: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=name,
        description="Mirrors models, verdicts and the production alias into MLflow, and catches up after an outage.",
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={STORE, KEYS},
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        store, keys = open_store(context), open_keys(context)
        state = digest_of(models.ids(store), [Log.read(store, keys, name).length for name in models.pipelines(store)])
        try:
            if state != context.cursor:
                mirror(store, keys, uri)
        except ReproError as error:
            return dg.SensorResult(skip_reason=str(error), cursor=context.cursor)
        return dg.SensorResult(skip_reason="MLflow is up to date.", cursor=state)

    return sensor
