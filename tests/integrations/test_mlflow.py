import sys
from importlib.metadata import version

import pytest
import services
from servers import free_port

pytestmark = pytest.mark.slow


def test_mlflow_follows_promotion_and_rollback_and_catches_up_after_an_outage(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    from mlflow import MlflowClient

    port = free_port()
    monkeypatch.setenv("REPRO_MLFLOW_URI", uri := f"http://127.0.0.1:{port}")
    first = project.repro("run", "toy")
    assert first["promoted"] and "not answering" in first.stderr
    assert "not answering" in (tick := project.tick("repro_mlflow")).skip_message

    program = [
        sys.executable,
        "-m",
        "uv",
        "tool",
        "run",
        f"mlflow@{version('mlflow-skinny')}",
        "server",
        "--workers=1",
    ]
    command = [
        *program,
        f"--port={port}",
        "--host=127.0.0.1",
        f"--backend-store-uri=sqlite:///{tmp_path}/mlflow.db",
    ]
    with services.running(services.Service(command, port, {"cwd": tmp_path})):
        client = MlflowClient(uri, uri)

        def production():
            return client.get_model_version_by_alias("toy", "production")

        assert "up to date" in project.tick("repro_mlflow", tick.cursor).skip_message
        shown, run = project.repro("show", first["model"]), client.get_run(production().run_id)
        assert (production().tags["repro.model"], production().tags["repro.weights"]) == (
            shown["model"],
            shown["weights"],
        )
        assert (run.data.params, run.data.metrics) == (
            {"ridge": "0.0", "seed": "7"},
            shown["metrics"],
        )
        assert run.inputs.dataset_inputs[0].dataset.digest == first["fingerprint"][:36]

        project.write_source(project.some_rows(range(110)))
        assert project.repro("run", "toy")["model"] == production().tags["repro.model"]
        project.repro("rollback", "toy")
        assert production().tags["repro.model"] == first["model"]
        assert (
            project.repro("mlflow")["added"] == {"toy": 0}
            and len(client.search_runs([run.info.experiment_id])) == 2
        )
