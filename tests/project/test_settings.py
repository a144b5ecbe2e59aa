"""Each project has its own settings, and reading creates nothing."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from repro_pipelines import Project, ReproError, load_model
from repro_pipelines.project import Settings, absolute_path, activated, setting


def test_a_store_and_a_source_on_s3_are_reached_with_the_variables_in_dotenv(
    project, s3, monkeypatch
):
    project.some_rows().write_delta("s3://bucket/points")
    project.declare(sources='[DeltaSource("points", "s3://bucket/points")]')
    variables = s3.environment | {"REPRO_STORE": "s3://bucket/store", "REPRO_USER": "night shift"}
    project.write(".env", "".join(f"{name}={value}\n" for name, value in variables.items()))
    for name in s3.environment:
        monkeypatch.delenv(name)
    # A client that missed the file must fail here, and not go looking for a cloud.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", s3.environment["AWS_ENDPOINT_URL"])

    model = project.repro("run", "toy")["model"]
    assert project.models() == [model]
    assert project.repro("audit")["ok"]
    assert project.repro("history", "toy")["entries"][0]["by"] == "night shift"
    assert project.repro("impact", "points", "--where", "id = 1")["models"][0]["affected"] == "yes"
    assert project.repro("fingerprint", "s3://bucket/points")["rows"] == 100
    with load_model("toy@production", project.root) as loaded:
        assert len(loaded.predict(pl.DataFrame({"x": [1.0]}))) == 1
    assert not (project.root / ".repro/store").exists()


def test_one_projects_dotenv_does_not_reach_another_after_a_run(project, tmp_path):
    other = project.copy_to(tmp_path / "other")
    project.write(".env", "REPRO_STORE=../elsewhere\nLIMIT=50")
    project.declare(
        above="import os\nos.environ['SET_BY_THE_PROJECT'] = '1'",
        query="f'SELECT * FROM points WHERE id < {os.environ[\"LIMIT\"]}'",
    )
    before = dict(os.environ), os.getcwd()  # noqa: PTH109
    assert Project(project.root).snapshot("toy").rows == 50
    assert (dict(os.environ), os.getcwd()) == before  # noqa: PTH109
    assert Project(other.root).snapshot("toy").table.startswith(str(other.root))


def test_nor_does_it_reach_another_thread_during_a_run(project, tmp_path):
    project.write(".env", "REPRO_STORE=../elsewhere\nSECRET=1")
    other = tmp_path / "other"
    other.mkdir()
    (other / "pyproject.toml").touch()
    seen = []
    reader = threading.Thread(
        target=lambda: seen.extend([Project(other).store.location, setting(other, "SECRET")])
    )
    with activated(Settings.of(project.root)):
        reader.start()
        reader.join()
    assert seen == [other / ".repro/store", None]


def test_another_thread_keeps_its_own_current_folder_during_a_run(project, tmp_path, monkeypatch):
    other = project.copy_to(tmp_path / "other")
    monkeypatch.chdir(other.root)
    with activated(Settings.of(project.root)), ThreadPoolExecutor() as threads:
        assert threads.submit(Project).result().root == other.root
        assert threads.submit(absolute_path, "scores").result() == other.root / "scores"
        assert Project().root == project.root


def test_a_folder_that_is_no_projects_root_is_refused(project, tmp_path):
    with pytest.raises(ReproError, match=f"Its project is {project.root}"):
        Project(project.root / "assets")
    with pytest.raises(ReproError, match=r"no pyproject\.toml"):
        Project(tmp_path)


def test_a_project_keeps_the_store_that_it_was_made_with(project, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_STORE", str(tmp_path / "first"))
    first = Project(project.root)
    monkeypatch.setenv("REPRO_STORE", str(tmp_path / "second"))
    assert first.snapshot("toy").table.startswith(str(tmp_path / "first"))


def test_the_environment_wins_over_dotenv_as_an_editor_saves_it(tmp_path, monkeypatch):
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbfREPRO_STORE="a b"\r\nexport REPRO_USER=file\r\n')
    monkeypatch.setenv("REPRO_USER", "shell")
    monkeypatch.chdir(tmp_path)
    assert Project().store.location == tmp_path / "a b"
    assert setting(tmp_path, "REPRO_USER") == "shell"
    (tmp_path / ".env").write_text("REPRO_STORE=a", encoding="utf-16")
    with pytest.raises(ReproError, match=r"\.env does not read as UTF-8"):
        Project()


NEED_A_STORE = [
    ["audit"],
    ["list"],
    ["show", "toy@production"],
    ["verify", "abc"],
    ["history", "toy"],
    ["impact", "points"],
    ["recall", "points", "--yes"],
    ["policy"],
    ["diff", "a", "b"],
    ["replay", "toy@latest"],
    ["rollback", "toy"],
    ["gc", "--delete"],
    ["run", "toy", "--snapshot", "abc"],
]


@pytest.mark.parametrize("is_mount_point", [False, True])
def test_a_mistyped_or_unmounted_store_is_refused_and_not_created(
    project, tmp_path, monkeypatch, is_mount_point
):
    folder = tmp_path / "stroe"
    if is_mount_point:
        (folder / "lost+found").mkdir(parents=True)
    monkeypatch.setenv("REPRO_STORE", str(folder))
    before = folder.exists(), list(folder.rglob("*"))
    for command in NEED_A_STORE:
        project.repro(*command).failed(2, "no store at", "stroe")
    with pytest.raises(ReproError, match="no store at"):
        load_model("toy@production", project.root)
    assert (folder.exists(), list(folder.rglob("*"))) == before


def test_a_project_that_has_never_run_lists_nothing_and_has_nothing_to_audit(project):
    assert project.models() == []
    project.repro("audit").failed(2, "no store at")
    assert not (project.root / ".repro/store").exists()
