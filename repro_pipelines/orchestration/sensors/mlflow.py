"""The sensor that keeps MLflow up with the store."""

import dagster as dg

from repro_pipelines.errors import ReproError
from repro_pipelines.integrations.mlflow_mirror import mirror
from repro_pipelines.orchestration.resources import KEYS, STORE, open_ledger
from repro_pipelines.registry import models
from repro_pipelines.store.layout import SHARED_LOG
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.trust.ledger import Ledger


def mlflow_sensor(name: str, uri: str) -> dg.SensorDefinition:
    """Return a sensor that mirrors the store into the MLflow server at `uri`."""

    @dg.sensor(
        name=name,
        description=(
            "Mirrors models, verdicts and the production alias into MLflow, "
            "and catches up after an outage."
        ),
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={STORE, KEYS},
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        ledger = open_ledger(context)
        state = _state_of(ledger)
        try:
            if state != context.cursor:
                mirror(ledger, uri)
        except ReproError as error:
            return dg.SensorResult(skip_reason=str(error), cursor=context.cursor)
        return dg.SensorResult(skip_reason="MLflow is up to date.", cursor=state)

    return sensor


def _state_of(ledger: Ledger) -> str:
    """Return a digest that changes with each new model and each new decision."""
    names = [SHARED_LOG, *models.pipelines(ledger.store)]
    lengths = [ledger.log(name).chain.length for name in names]
    return digest_of(models.ids(ledger.store), lengths)
