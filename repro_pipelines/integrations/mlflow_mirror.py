"""Mirroring the store into MLflow.

Each pass makes MLflow match the store, so one that was missed loses nothing. MLflow is optional and
slow to import, so it is imported only when a pass begins.
"""

import json
import os
import re
from datetime import datetime
from typing import TYPE_CHECKING

from repro_pipelines.errors import SetupError, TransientError
from repro_pipelines.registry import status
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.status import ModelStatus
from repro_pipelines.reprs import short
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Provenance
from repro_pipelines.trust.ledger import Ledger

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

URI_SETTING = "REPRO_MLFLOW_URI"
ALIAS = "production"
_MODEL_TAG = "repro.model"

# MLflow would otherwise report usage, and retry a server that is down for minutes.
_DEFAULT_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

# These are MLflow's limits, in characters.
_LONGEST_DIGEST = 36
_LONGEST_NAME = 250
_LONGEST_PARAM = 6000


def mirror(ledger: Ledger, uri: str) -> dict[str, int]:
    """Make MLflow match the store, and return how many versions each registered model gained."""
    for name, value in _DEFAULT_SETTINGS.items():
        os.environ.setdefault(name, value)
    try:
        from mlflow import MlflowClient, MlflowException
    except ImportError:
        raise SetupError(
            f"{URI_SETTING} is set, but MLflow is not installed. Install this package's "
            "`mlflow` extra."
        ) from None

    by_pipeline: dict[str, list[ModelStatus]] = {}
    for model in reversed(status.listing(ledger, None).models):
        by_pipeline.setdefault(model.bundle.pipeline, []).append(model)
    try:
        client = MlflowClient(tracking_uri=uri, registry_uri=uri)
        return {
            pipeline: _mirror_pipeline(client, ledger.store, pipeline, models)
            for pipeline, models in by_pipeline.items()
        }
    except MlflowException as error:  # Its message may quote the URI, with a password.
        raise TransientError(
            f"MLflow at {URI_SETTING} is not answering ({error.error_code}). The next "
            "pass catches up."
        ) from None


def _mirror_pipeline(
    client: "MlflowClient", store: Store, pipeline: str, models: list[ModelStatus]
) -> int:
    """Mirror a pipeline's models, oldest first, and return how many versions were added."""
    if not client.search_registered_models(f"name = '{pipeline}'"):
        client.create_registered_model(pipeline)
    versions = _versions_by_model(client, pipeline)
    aliased_version = client.get_registered_model(pipeline).aliases.get(ALIAS)

    added = 0
    for model in models:
        version = versions.get(model.bundle.id)
        if version is None:
            version = _create_version(client, store, model)
            added += 1
        for tag, value in _status_tags(model).items():
            if version.tags.get(tag) != value:
                client.set_model_version_tag(pipeline, version.version, tag, value)
        if model.promoted and str(aliased_version) != str(version.version):
            client.set_registered_model_alias(pipeline, ALIAS, version.version)
    return added


def _versions_by_model(client: "MlflowClient", pipeline: str) -> dict[str | None, "ModelVersion"]:
    """Return the versions that MLflow has of a pipeline, by the id of the model that each is."""
    versions = {}
    page_token = None
    while True:
        page = client.search_model_versions(f"name = '{pipeline}'", page_token=page_token)
        for version in page:
            versions[version.tags.get(_MODEL_TAG)] = version
        page_token = page.token
        if not page_token:
            return versions


def _status_tags(model: ModelStatus) -> dict[str, str]:
    """Return the tags that may change after a version has been created."""
    return {
        "repro.verdict": model.verdict.verdict if model.verdict else "none",
        "repro.recalled": str(model.recalled).lower(),
    }


def _create_version(client: "MlflowClient", store: Store, model: ModelStatus) -> "ModelVersion":
    """Add a model to MLflow, as a finished run and a version that refers to it."""
    bundle = model.bundle
    run = _find_or_create_run(client, bundle)
    _complete_run(client, run.info.run_id, bundle.provenance)
    tags = {
        _MODEL_TAG: bundle.id,
        "repro.weights": bundle.provenance.weights,
        "repro.bundle": store.url(layout.bundle(bundle.id)),
        **_status_tags(model),
    }
    source = f"{run.info.artifact_uri}/bundle"
    return client.create_model_version(bundle.pipeline, source, run.info.run_id, tags)


def _find_or_create_run(client: "MlflowClient", bundle: Bundle) -> "Run":
    """Return a model's run. It is there already if an outage left it half written."""
    if experiment := client.get_experiment_by_name(bundle.pipeline):
        experiment_id = experiment.experiment_id
    else:
        experiment_id = client.create_experiment(bundle.pipeline)
    if runs := client.search_runs([experiment_id], f"tags.`{_MODEL_TAG}` = '{bundle.id}'"):
        return runs[0]

    provenance = bundle.provenance
    tags = {
        _MODEL_TAG: bundle.id,
        "repro.fingerprint": provenance.snapshot.fingerprint,
        "repro.fit_mode": provenance.fit_mode,
        "mlflow.source.git.commit": provenance.commit,
    }
    return client.create_run(
        experiment_id, _milliseconds(provenance.started), tags, run_name=short(bundle.id)
    )


def _complete_run(client: "MlflowClient", run_id: str, provenance: Provenance) -> None:
    """Log a model's metrics, parameters and dataset to its run, and end the run."""
    from mlflow.entities import Dataset, DatasetInput, Metric, Param

    spec = provenance.spec
    finished = _milliseconds(provenance.finished)
    metrics = [
        Metric(_allowed_name(name), value, timestamp=finished, step=0)
        for name, value in provenance.metrics.items()
    ]
    params = [
        Param(_allowed_name(name), str(value)[:_LONGEST_PARAM])
        for name, value in {"seed": spec.seed, **spec.params}.items()
    ]
    client.log_batch(run_id, metrics=metrics, params=params)

    sources = {
        source.name: {"location": source.location, "version": source.version}
        for source in provenance.snapshot.sources
    }
    dataset = Dataset(
        name=spec.pipeline,
        digest=provenance.snapshot.fingerprint[:_LONGEST_DIGEST],
        source_type="repro",
        source=json.dumps(sources),
    )
    client.log_inputs(run_id, [DatasetInput(dataset)])
    client.set_terminated(run_id, end_time=finished)


def _milliseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


def _allowed_name(name: str) -> str:
    """Return a metric's or parameter's name in the few characters that MLflow allows.

    One name that it refuses would hold up every model after it.
    """
    return re.sub(r"[^\w\- :]", "_", name)[:_LONGEST_NAME]
