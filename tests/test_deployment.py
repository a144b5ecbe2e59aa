"""The same project on a team's infrastructure: the Compose stack, and Celery workers."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import docker
import pytest
import services
from servers import Server, eventually, free_port
from test_confinement import POOLS

pytestmark = pytest.mark.slow

BIN, UP = Path(sys.executable).parent, Path(__file__).parents[1] / "deploy/up"


def test_the_compose_stack_builds_verifies_and_promotes_in_separate_containers(
    project, base_image, need, initdb, tmp_path, monkeypatch
):
    project.declare(compute="Compute(workers=2)", fit=POOLS)
    ui, s3, stack = free_port(), free_port(), f"reprotest{os.getpid()}"
    settings = {"STACK": stack, "UI_PORT": ui, "S3_PORT": s3, "XDG_CONFIG_HOME": tmp_path, "BUILD_NETWORK": "host"}
    settings |= {"BASE_IMAGE": base_image, "POSTGRES_IMAGE": services.postgres_image(tmp_path, initdb)}
    settings |= {"S3_IMAGE": services.local_image(tmp_path, "repro-test-s3", [need("minio")])}
    environment = (
        os.environ | {name: str(value) for name, value in settings.items()} | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    )

    def up(*arguments):
        return subprocess.run([UP, project.root, *arguments], env=environment, capture_output=True, text=True)

    client, server, state = (
        docker.from_env(),
        Server(f"http://127.0.0.1:{ui}"),
        tmp_path / "repro_pipelines/stacks" / stack,
    )
    try:
        assert (started := up()).returncode == 0, started.stdout + started.stderr
        eventually(lambda: {"toy/model", "toy/production"} <= server.assets().keys(), 240)
        for container in client.containers.list(filters={"label": f"com.docker.compose.project={stack}"}):
            service, mounts = container.labels["com.docker.compose.service"], container.attrs["Mounts"]
            keys = [
                key.name
                for mount in mounts
                if mount["Destination"] == "/keys"
                for key in Path(mount["Source"]).glob("*.key")
            ]
            assert keys == ([f"{service}.key"] if service in ("builder", "verifier") else [])
            assert ("docker.sock" in str(mounts)) == (service in ("webserver", "daemon"))
            assert {bound["HostIp"] for port in container.ports.values() for bound in port or ()} <= {"127.0.0.1"}

        selector = {"repositoryLocationName": "builder", "repositoryName": "__repository__", "jobName": "toy"}
        server.graphql(
            "mutation($p: ExecutionParams!) { launchRun(executionParams: $p) { __typename } }", p={"selector": selector}
        )
        password = dict(line.split("=") for line in (state / "secrets.env").read_text().split())["S3_PASSWORD"]
        reading = services.Minio([], s3).environment | {"AWS_ACCESS_KEY_ID": "repro", "AWS_SECRET_ACCESS_KEY": password}
        for name, value in (reading | {"REPRO_STORE": "s3://store/repro", "REPRO_KEYS": str(state / "public")}).items():
            monkeypatch.setenv(name, value)

        def runs():
            return server.graphql("{ runsOrError { ... on Runs { results { status tags { key } } } } }")["runsOrError"][
                "results"
            ]

        eventually(lambda: project.production() or any(run["status"] == "FAILURE" for run in runs()), 420)
        shown = project.repro("show", "toy@production")
        assert shown.code == 0, (project.repro("list"), [verdict.reason for verdict in project.log().verdicts], runs())
        assert not shown["replay"]["self_verified"] and shown["replay"]["runtime"]["confinement"].startswith("landlock")
        assert (
            shown["provenance"]["commit"] == project.git("rev-parse", "HEAD").strip() and project.repro("audit")["ok"]
        )
        assert [{"key": "docker/container_id"} in run["tags"] for run in runs()] == [True] * 3
    finally:
        print(up("logs", "--tail=40").stdout)
        for container in client.containers.list(filters={"network": f"{stack}_default"}, ignore_removed=True):
            subprocess.run(["docker", "kill", container.id], capture_output=True)
        up("down", "--volumes")
        subprocess.run(["docker", "rmi", "--no-prune", f"{stack}-project"], capture_output=True)


def test_celery_workers_that_share_only_postgres_the_broker_and_s3_run_one_pipeline(
    project, on_postgres, on_s3, need, tmp_path
):
    project.some_rows().write_delta("s3://bucket/points")
    broker = f"redis://127.0.0.1:{(port := free_port())}"
    definitions = (project.root / "assets/definitions.py").read_text()
    executor = f"executor=celery_executor.configured({{'broker': {broker!r}, 'backend': {broker!r}}}), store="
    project.write(
        "assets/definitions.py",
        definitions.replace("store=", executor).replace(
            "import dagster", "from dagster_celery import celery_executor\nimport dagster"
        ),
    )
    project.declare(sources='[DeltaSource("points", "s3://bucket/points")]')
    for role in ("builder", "verifier"):
        project.keys.private(role)

    with ExitStack() as stack:
        redis = [need("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
        stack.enter_context(services.running(services.Service(redis, port, {"cwd": tmp_path})))
        for name in ("one", "two"):
            (home := tmp_path / name).mkdir()
            own = {
                "TMPDIR": home,
                "REPRO_CACHE": home / "cache",
                "REPRO_KEYS": shutil.copytree(project.keys.folder, home / "keys"),
            }
            environment = (
                os.environ | {key: str(value) for key, value in own.items()} | {"CELERY_RESULT_BACKEND": broker}
            )
            worker = [BIN / "celery", "-A", "dagster_celery.app", "-b", broker, "worker", "-n", name, "-c", "1"]
            stack.enter_context(services.running(services.Service(worker, port, {"cwd": home, "env": environment})))
        command = [BIN / "dagster", "job", "execute", "-m", "assets.definitions", "-j", "toy"]
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr[-3000:]

    with project.dagster() as (_, instance):
        told = [
            entry.dagster_event.message or ""
            for entry in instance.all_logs(instance.get_runs()[0].run_id)
            if entry.dagster_event
        ]
    assert sum("in celery worker" in message for message in told) == 4
    assert project.repro("promote", "toy@latest")["promoted"] and project.repro("audit")["ok"]
