"""Mirroring the store into MLflow: into its file store, and into a real server."""

import sys
from importlib.metadata import version

import pytest
import services
from servers import free_port

from repro_pipelines.integrations.mlflow_mirror import mirror
from repro_pipelines.store.records.decisions import Recall
from repro_pipelines.store.records.entries import Actor


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def client_of(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def production_in(client):
    return client.get_model_version_by_alias("toy", "production")


def mlflow_server(port, folder):
    """Return MLflow's server, in the client's version. It is too large to be a dependency."""
    program = [sys.executable, "-m", "uv", "tool", "run", f"mlflow@{version('mlflow-skinny')}"]
    options = [
        "--workers=1",
        f"--port={port}",
        "--host=127.0.0.1",
        f"--backend-store-uri=sqlite:///{folder}/mlflow.db",
    ]
    return services.Service([*program, "server", *options], port, {"cwd": folder})


def test_a_model_is_mirrored_once_and_its_tags_follow_its_status(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    uri = (tmp_path / "mlflow").as_uri()
    # The file store looks runs up at the default address, which would be a new database here.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    model = trained.production()
    assert mirror(trained.ledger, uri) == {"toy": 1}
    client = client_of(uri)
    tags = production_in(client).tags
    assert tags["repro.model"] == model
    assert (tags["repro.verdict"], tags["repro.recalled"]) == ("PASS", "false")

    authorship = Actor("tester", run="").says("The labels were wrong.")
    trained.ledger.append("toy", Recall(incident="0" * 64, models=(model,), **authorship))
    assert mirror(trained.ledger, uri) == {"toy": 0}
    assert client.get_model_version("toy", "1").tags["repro.recalled"] == "true"


@pytest.mark.slow
def test_mlflow_follows_promotion_and_rollback_and_catches_up_after_an_outage(
    project, tmp_path, monkeypatch
):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("REPRO_MLFLOW_URI", uri)
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    first = project.repro("run", "toy")
    assert first["promoted"]
    assert "not answering" in first.stderr
    tick = project.tick("repro_mlflow")
    assert "not answering" in tick.skip_message

    with services.running(mlflow_server(port, tmp_path)):
        client = client_of(uri)
        assert "up to date" in project.tick("repro_mlflow", tick.cursor).skip_message
        shown = project.repro("show", first["model"])
        mirrored = production_in(client)
        assert mirrored.tags["repro.model"] == shown["model"]
        assert mirrored.tags["repro.weights"] == shown["weights"]
        run = client.get_run(mirrored.run_id)
        assert run.data.params == {"ridge": "0.0", "seed": "7"}
        assert run.data.metrics == shown["metrics"]
        assert run.inputs.dataset_inputs[0].dataset.digest == first["fingerprint"][:36]

        project.write_source(project.some_rows(range(110)))
        second = project.repro("run", "toy")
        assert production_in(client).tags["repro.model"] == second["model"]
        project.repro("rollback", "toy")
        assert production_in(client).tags["repro.model"] == first["model"]
        assert project.repro("mlflow")["added"] == {"toy": 0}
        assert len(client.search_runs([run.info.experiment_id])) == 2
