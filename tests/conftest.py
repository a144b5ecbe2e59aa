"""Fixtures: real projects, with real repositories, Delta tables, keys and environments."""

import fcntl
import gc
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import hypothesis
import pytest
import services
from projects import Project
from sqlalchemy import Pool, event

from repro_pipelines.project import dagster_home
from repro_pipelines.scaffold import create_project
from repro_pipelines.store.objects import Store

# In CI, every run draws the same examples. Examples write real files, so they have no deadline.
hypothesis.settings.register_profile(
    "project", deadline=None, database=None, derandomize="CI" in os.environ
)
hypothesis.settings.load_profile("project")


# As the command does: scanning Dagster's objects again and again would take a fifth of the time.
gc.set_threshold(200_000, 50, 50)


@event.listens_for(Pool, "connect")
def _without_syncing(connection, _record):
    """A test's Dagster instance need not survive a power cut."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory, pytestconfig):
    """No test sees the user's store, keys, Dagster instance or git settings.

    All share one environment cache.
    """
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("REPRO_", "DAGSTER_", "AWS_")):
                patch.delenv(name)
        patch.setenv(
            "REPRO_CACHE",
            str(pytestconfig.cache.mkdir("repro")),
        )
        patch.setenv("REPRO_KEYS", str(base / "keys"))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
        yield


@pytest.fixture(scope="session")
def _template(_isolated, tmp_path_factory):
    project = Project(create_project(tmp_path_factory.mktemp("template") / "project"))
    project.write_source(project.some_rows())
    project.declare()
    with project.dagster():  # Each copy is spared making the instance's tables.
        return project


@pytest.fixture(scope="session")
def _trained_template(_template, tmp_path_factory):
    project = _template.copy_to(tmp_path_factory.mktemp("trained") / "project")
    assert project.repro("run", "toy")["promoted"]
    return project


@pytest.fixture
def project(_template, tmp_path):
    """A committed project with the pipeline `toy`, which has never run."""
    return _template.copy_to(tmp_path / "my project")


@pytest.fixture
def trained(_trained_template, tmp_path):
    """The same project, with one model in production."""
    return _trained_template.copy_to(tmp_path / "my project")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture(scope="session")
def initdb(need):
    return need("initdb", *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb"))))


@pytest.fixture(scope="session")
def postgres(initdb):
    with services.postgres(initdb) as server:
        yield server


@pytest.fixture
def on_postgres(project, initdb, monkeypatch):
    """Dagster's instance, in a database of its own and by the URL that users type."""
    with services.postgres(initdb) as server:
        with (project.root / "dagster.yaml").open("a") as file:
            file.write("storage: {postgres: {postgres_url: {env: INSTANCE_URL}}}\n")
        monkeypatch.setenv("INSTANCE_URL", server.url)
        monkeypatch.setenv("DAGSTER_HOME", str(dagster_home(project.root)))
        yield server


@pytest.fixture
def on_s3(s3, monkeypatch):
    monkeypatch.setenv("REPRO_STORE", "s3://bucket/store")
    return s3


@pytest.fixture(scope="session")
def base_image(tmp_path_factory):
    if (
        not shutil.which("docker")
        or subprocess.run(["docker", "info"], capture_output=True).returncode
    ):
        pytest.skip("there is no Docker engine")
    return services.base_image(tmp_path_factory.mktemp("base"))


@pytest.fixture
def own_keys(tmp_path, monkeypatch, _trained_template):
    """A copy of the keys, for a test that changes them."""
    monkeypatch.setenv(
        "REPRO_KEYS", str(shutil.copytree(os.environ["REPRO_KEYS"], tmp_path / "keys"))
    )


@pytest.fixture
def s3(need, tmp_path, monkeypatch):
    with services.minio(need("minio"), tmp_path / "minio") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def need():
    """Find a program. Without it, a user's test is skipped and CI's fails."""

    path = f"{os.environ['PATH']}:{Path(__file__).parents[1]}/.tools/conda/bin"

    def find(*names):
        if not (
            found := next(filter(None, (shutil.which(name, path=path) for name in names)), None)
        ):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
        return found

    return find


@pytest.fixture
def room_for_pytorch(tmp_path, pytestconfig, monkeypatch):
    """A cache for one test at a time, in which both roles share an environment, of about 6 GB."""
    environments = tmp_path / "cache/environments"
    (environments / "builder").mkdir(parents=True)
    (environments / "verifier").symlink_to("builder")
    monkeypatch.setenv("REPRO_CACHE", str(environments.parent))
    with (pytestconfig.cache.mkdir("locks") / "pytorch").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        shutil.rmtree(environments)


@pytest.fixture
def outside_data():
    folder = Path(__file__).parents[2] / "shared/data"
    if not folder.is_dir():
        pytest.skip(f"{folder} has public test files that are not part of this repository")
    return folder
