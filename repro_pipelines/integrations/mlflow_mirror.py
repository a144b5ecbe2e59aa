"""Mirroring the store into MLflow. Each pass makes MLflow match the store, so one that was missed loses nothing."""

import json
import os
import re
from typing import Any

from repro_pipelines.errors import SetupError, TransientError
from repro_pipelines.registry import status
from repro_pipelines.registry.status import ModelStatus
from repro_pipelines.reprs import short
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.trust.ledger import Ledger

URI = "REPRO_MLFLOW_URI"
ALIAS = "production"
_MODEL_TAG = "repro.model"
_LONGEST_DIGEST = 36


def mirror(ledger: Ledger, uri: str) -> dict[str, int]:
    """Returns how many versions were added to each registered model."""
    # MLflow would otherwise report usage, and retry a server that is down for minutes.
    for name, value in (
        ("DISABLE_TELEMETRY", "true"),
        ("HTTP_REQUEST_MAX_RETRIES", "1"),
        ("HTTP_REQUEST_TIMEOUT", "20"),
        ("SUPPRESS_PRINTING_URL_TO_STDOUT", "true"),
    ):
        os.environ.setdefault(f"MLFLOW_{name}", value)
    try:
        from mlflow import MlflowClient, MlflowException
    except ImportError:
        raise SetupError(
            f"{URI} is set, but MLflow is not installed. Install this package's `mlflow` extra."
        ) from None
    by_pipeline: dict[str, list[ModelStatus]] = {}
    for model in reversed(status.listing(ledger, None).models):
        by_pipeline.setdefault(model.bundle.provenance.spec.pipeline, []).append(model)
    try:
        client = MlflowClient(uri, uri)
        return {
            name: _mirror_pipeline(client, ledger.store, name, own)
            for name, own in by_pipeline.items()
        }
    except MlflowException as error:  # Its message may quote the URI, with a password.
        raise TransientError(
            f"MLflow at {URI} is not answering ({error.error_code}). The next pass catches up."
        ) from None


def _mirror_pipeline(client: Any, store: Store, name: str, own: list[ModelStatus]) -> int:
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    versions, page = dict[str, Any](), None
    while page is None or page.token:
        page = client.search_model_versions(
            f"name = '{name}'", page_token=page.token if page is not None else None
        )
        versions |= {version.tags.get(_MODEL_TAG): version for version in page}
    before, aliased = len(versions), client.get_registered_model(name).aliases.get(ALIAS)

    for model in own:
        id, provenance = model.bundle.id, model.bundle.provenance
        state = {
            "repro.verdict": model.verdict.verdict if model.verdict else "none",
            "repro.recalled": str(model.recalled).lower(),
        }
        if id not in versions:
            run = _run(client, name, model)
            tags = {
                _MODEL_TAG: id,
                "repro.weights": provenance.weights,
                "repro.bundle": store.url(layout.bundle(id)),
            }
            versions[id] = client.create_model_version(
                name, f"{run.info.artifact_uri}/bundle", run.info.run_id, tags | state
            )
        for tag in (tag for tag in state if versions[id].tags.get(tag) != state[tag]):
            client.set_model_version_tag(name, versions[id].version, tag, state[tag])
        if model.promoted and str(aliased) != str(versions[id].version):
            client.set_registered_model_alias(name, ALIAS, versions[id].version)
    return len(versions) - before


def _run(client: Any, name: str, model: ModelStatus) -> Any:
    """The model's run, finished if an outage left it half written."""
    from mlflow.entities import Dataset, DatasetInput, Metric, Param

    provenance, snapshot = model.bundle.provenance, model.bundle.provenance.snapshot
    experiment = (
        found.experiment_id
        if (found := client.get_experiment_by_name(name))
        else client.create_experiment(name)
    )
    started, finished = (
        int(moment.timestamp() * 1000) for moment in (provenance.started, provenance.finished)
    )
    tags = {
        _MODEL_TAG: provenance.model,
        "repro.fingerprint": snapshot.fingerprint,
        "repro.fit_mode": provenance.fit_mode,
    }
    tags["mlflow.source.git.commit"] = provenance.commit
    earlier = client.search_runs([experiment], f"tags.`{_MODEL_TAG}` = '{provenance.model}'")
    run = (
        earlier[0]
        if earlier
        else client.create_run(experiment, started, tags, short(provenance.model))
    )
    params = {"seed": provenance.spec.seed, **provenance.spec.params}
    client.log_batch(
        run.info.run_id,
        metrics=[
            Metric(_as_name(metric), value, finished, 0)
            for metric, value in provenance.metrics.items()
        ],
        params=[Param(_as_name(param), str(value)[:6000]) for param, value in params.items()],
    )
    source = json.dumps(
        {
            seen.name: {"location": seen.location, "version": seen.version}
            for seen in snapshot.sources
        }
    )
    client.log_inputs(
        run.info.run_id,
        [DatasetInput(Dataset(name, snapshot.fingerprint[:_LONGEST_DIGEST], "repro", source))],
    )
    client.set_terminated(run.info.run_id, end_time=finished)
    return run


def _as_name(text: str) -> str:
    """MLflow allows few characters in a name, and one bad name would hold up every model after it."""
    return re.sub(r"[^\w\- :]", "_", text)[:250]
