"""The same project on a team's infrastructure: the Compose stack, and Celery workers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import docker
import pytest
import services
from execution.test_sandbox import PROCESS_POOLS
from servers import Server, eventually, free_port

pytestmark = pytest.mark.slow

BIN, UP = Path(sys.executable).parent, Path(__file__).parents[2] / "deploy/up"


def test_the_compose_stack_trains_verifies_promotes_and_recalls_in_separate_containers(
    project, base_image, need, initdb, tmp_path, monkeypatch
):
    project.declare(compute="Compute(workers=2)", fit=PROCESS_POOLS)
    ui, s3, stack = free_port(), free_port(), f"reprotest{os.getpid()}"
    settings = {
        "STACK": stack,
        "UI_PORT": ui,
        "S3_PORT": s3,
        "XDG_CONFIG_HOME": tmp_path,
        "BUILD_NETWORK": "host",
    }
    settings |= {
        "BASE_IMAGE": base_image,
        "POSTGRES_IMAGE": services.postgres_image(tmp_path, initdb),
    }
    settings |= {"S3_IMAGE": services.local_image(tmp_path, "repro-test-s3", [need("minio")])}
    environment = (
        os.environ
        | {name: str(value) for name, value in settings.items()}
        | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    )

    def up(*arguments):
        return subprocess.run(
            [UP, project.root, *arguments], env=environment, capture_output=True, text=True
        )

    client, server, state = (
        docker.from_env(),
        Server(f"http://127.0.0.1:{ui}"),
        tmp_path / "repro_pipelines/stacks" / stack,
    )
    try:
        assert (started := up()).returncode == 0, started.stdout + started.stderr
        eventually(lambda: {"toy/model", "toy/production"} <= server.assets().keys(), 240)
        for container in client.containers.list(
            filters={"label": f"com.docker.compose.project={stack}"}
        ):
            service, mounts = (
                container.labels["com.docker.compose.service"],
                container.attrs["Mounts"],
            )
            keys = [
                key.name
                for mount in mounts
                if mount["Destination"] == "/keys"
                for key in Path(mount["Source"]).glob("*.key")
            ]
            assert keys == ([f"{service}.key"] if service in ("builder", "verifier") else [])
            assert ("docker.sock" in str(mounts)) == (service in ("webserver", "daemon"))
            assert {
                bound["HostIp"] for port in container.ports.values() for bound in port or ()
            } <= {"127.0.0.1"}

        server.start("toy", location="builder")
        password = dict(line.split("=") for line in (state / "secrets.env").read_text().split())[
            "S3_PASSWORD"
        ]
        reading = services.Minio([], s3).environment | {
            "AWS_ACCESS_KEY_ID": "repro",
            "AWS_SECRET_ACCESS_KEY": password,
        }
        for name, value in (
            reading | {"REPRO_STORE": "s3://store/repro", "REPRO_KEYS": str(state / "public")}
        ).items():
            monkeypatch.setenv(name, value)

        def runs():
            found = server.graphql(
                "{ runsOrError { ... on Runs { results { status tags { key } } } } }"
            )
            return found["runsOrError"]["results"]

        eventually(
            lambda: project.production() or any(run["status"] == "FAILURE" for run in runs()), 420
        )
        shown = project.repro("show", "toy@production")
        assert shown.code == 0, (
            project.repro("list"),
            [verdict.reason for verdict in project.verdicts()],
            runs(),
        )
        assert not shown["replay"]["self_verified"] and shown["replay"]["runtime"][
            "confinement"
        ].startswith("landlock")
        assert (
            shown["provenance"]["commit"] == project.git("rev-parse", "HEAD").strip()
            and project.repro("audit")["ok"]
        )
        assert [{"key": "docker/container_id"} in run["tags"] for run in runs()] == [True] * 3

        # The verifier records a recall and waits. Its backfill then crosses both code locations.
        config = {"source": "points", "where": "id = 0", "confirm": True}
        recall = server.start("repro_recall", {"recall": config}, location="verifier")
        eventually(lambda: server.status(recall) in ("SUCCESS", "FAILURE"))
        assert project.log().recalled.keys() == {shown["model"]} and server.backfills() == []
        project.write_source(project.some_rows(range(1, 111)))
        eventually(
            lambda: any(status.startswith("COMPLETED") for status in server.backfills()), 420
        )
        replacement = project.repro("show", "toy@production")
        assert (server.backfills(), replacement["rows"]) == (["COMPLETED_SUCCESS"], 110), runs()
        assert not replacement["replay"]["self_verified"] and "FAILURE" not in str(runs())
    finally:
        print(up("logs", "--tail=40").stdout)
        for container in client.containers.list(
            filters={"network": f"{stack}_default"}, ignore_removed=True
        ):
            subprocess.run(["docker", "kill", container.id], capture_output=True)
        up("down", "--volumes")
        subprocess.run(["docker", "rmi", "--no-prune", f"{stack}-project"], capture_output=True)


def test_celery_workers_that_share_only_postgres_the_broker_and_s3_run_one_pipeline(
    project, on_postgres, on_s3, need, tmp_path
):
    project.some_rows().write_delta("s3://bucket/points")
    broker = f"redis://127.0.0.1:{(port := free_port())}"
    definitions = (project.root / "assets/definitions.py").read_text()
    urls = {"broker": broker, "backend": broker}
    executor = f"executor=celery_executor.configured({urls}), store="
    project.write(
        "assets/definitions.py",
        definitions.replace("store=", executor).replace(
            "import dagster", "from dagster_celery import celery_executor\nimport dagster"
        ),
    )
    project.declare(sources='[DeltaSource("points", "s3://bucket/points")]', fit="time.sleep(3)")
    for role in ("builder", "verifier"):
        project.keys.private_key(role)

    def worker(name, lacks):
        (home := tmp_path / name).mkdir()
        keys = shutil.copytree(
            project.keys.folder, home / "keys", ignore=shutil.ignore_patterns(lacks)
        )
        own = {
            "TMPDIR": home,
            "REPRO_CACHE": home / "cache",
            "REPRO_KEYS": keys,
            "CELERY_RESULT_BACKEND": broker,
        }
        command = [
            BIN / "celery",
            "-A",
            "dagster_celery.app",
            "-b",
            broker,
            "worker",
            "-n",
            name,
            "-c",
            "1",
        ]
        environment = os.environ | {variable: str(value) for variable, value in own.items()}
        return services.running(services.Service(command, port, {"cwd": home, "env": environment}))

    def told():
        with project.dagster() as (_, instance):
            return [
                entry.user_message
                for run in instance.get_runs()
                for entry in instance.all_logs(run.run_id)
            ]

    redis = [need("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    told()  # The instance's tables are made before anything races to.
    execute = [BIN / "dagster", "job", "execute", "-m", "assets.definitions", "-j", "toy"]
    with (
        services.running(services.Service(redis, port, {"cwd": tmp_path})),
        services.running(services.Service(execute, port, {"cwd": project.root})) as run,
    ):
        # The first worker finishes the training that it has begun, and is gone with its files
        # before the replay.
        with worker("one", lacks="verifier.key") as one:
            eventually(lambda: any(message.startswith("Training on") for message in told()), 300)
            one.process.terminate()
            one.process.wait(120)
        shutil.rmtree(tmp_path / "one")
        with worker("two", lacks="builder.key"):
            assert run.process.wait(300) == 0, told()

    (verdict,) = project.verdicts()
    assert (verdict.verdict, verdict.self_verified) == ("PASS", False)
    assert project.repro("promote", "toy@latest")["promoted"] and project.repro("audit")["ok"]
