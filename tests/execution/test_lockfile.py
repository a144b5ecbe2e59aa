"""Which locks give a training environment, and which are refused."""

import sys

import pytest

from repro_pipelines.errors import SetupError
from repro_pipelines.execution.environments import lockfile
from repro_pipelines.execution.programs import run_uv
from repro_pipelines.store.records.references import blob

HASH = f"--hash=sha256:{'0' * 64}"
REQUIREMENTS = f"# Locked\n--only-binary :all:\n\npolars==2.2 \\\n    {HASH}\n    # via project\n"
PYLOCK = f"""\
[[packages]]
name = "polars"

[[packages.wheels]]
url = "https://example.org/polars.whl"
hashes.sha256 = "{"0" * 64}"
"""
PYPROJECT = """\
[project]
name = "example"
version = "0.1.0"
requires-python = ">=3.11"

[dependency-groups]
{group} = []
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def lock_with_uv(root, pyproject):
    (root / "pyproject.toml").write_text(pyproject)
    run_uv(root, "lock", "--python", sys.executable)


def test_a_project_without_a_lock_is_refused(store, root):
    with pytest.raises(SetupError, match="Training needs a lock"):
        lockfile.locked_environment(store, root)


@pytest.mark.parametrize(
    ("lock", "content"), [("requirements.txt", REQUIREMENTS), ("pylock.toml", PYLOCK)]
)
def test_a_lock_that_is_not_uvs_is_stored_whole(store, root, lock, content):
    (root / lock).write_text(content)
    environment = lockfile.locked_environment(store, root)
    assert environment.packages_format == lock
    assert blob(environment.packages).read(store) == content.encode()


@pytest.mark.parametrize(
    ("line", "named"),
    [("joblib==1.5", "joblib==1.5"), (f"joblib  # {HASH}", "joblib"), ("./mine", "./mine")],
)
def test_a_requirement_without_a_hash_is_refused_by_name(store, root, line, named):
    (root / "requirements.txt").write_text(REQUIREMENTS + line)
    with pytest.raises(SetupError, match=f"takes {named} from a local path or without a hash"):
        lockfile.locked_environment(store, root)


@pytest.mark.parametrize(
    "origin",
    [
        'directory = {path = "mine"}',
        'archive = {path = "mine.zip"}',
        'sdist = {path = "mine.tar.gz"}',
        'wheels = [{path = "mine.whl"}]',
    ],
)
def test_a_package_from_a_local_path_is_refused_by_name(store, root, origin):
    (root / "pylock.toml").write_text(f'{PYLOCK}[[packages]]\nname = "mine"\n{origin}\n')
    with pytest.raises(SetupError, match="takes mine from a local path"):
        lockfile.locked_environment(store, root)


def test_a_lock_that_does_not_parse_is_refused(store, root):
    (root / "pylock.toml").write_text("[[packages")
    with pytest.raises(SetupError, match=r"pylock\.toml does not read"):
        lockfile.locked_environment(store, root)


def test_a_stale_uv_lock_is_refused_even_if_uv_is_told_to_accept_it(store, root, monkeypatch):
    pyproject = PYPROJECT.format(group="training")
    lock_with_uv(root, pyproject)
    assert lockfile.locked_environment(store, root).packages_format == "pylock.toml"

    monkeypatch.setenv("UV_FROZEN", "1")
    (root / "pyproject.toml").write_text(pyproject.replace("0.1.0", "0.2.0"))
    with pytest.raises(SetupError, match=r"uv\.lock is stale.*`uv lock`"):
        lockfile.locked_environment(store, root)


def test_a_uv_lock_without_a_training_group_is_refused(store, root):
    lock_with_uv(root, PYPROJECT.format(group="dev"))
    with pytest.raises(SetupError, match="no `training` dependency group"):
        lockfile.locked_environment(store, root)
