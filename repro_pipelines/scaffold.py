"""Making a new project from the same files that this repository runs."""

import logging
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from repro_pipelines.errors import SetupError, listed
from repro_pipelines.execution.programs import run_git, run_uv

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent
# A wheel carries the files inside the package. In a checkout they are beside it.
_TEMPLATE = (
    _PACKAGE / "project-template" if (_PACKAGE / "project-template").is_dir() else _PACKAGE.parent
)
_SHARED = (
    "assets/__init__.py",
    "assets/definitions.py",
    "resources/__init__.py",
    "dagster.yaml",
    "workspace.yaml",
)

_PYPROJECT = """\
[project]
name = "{name}"
version = "0.1.0"
requires-python = ">=3.11"

[dependency-groups]
# What trainers run with. After a change, run `uv lock` and commit both files.
training = ["polars>=2.2", "scikit-learn>=1.7"]

[tool.dg]
directory_type = "project"
project = {{ root_module = "assets", code_location_name = "pipelines" }}
cli = {{ telemetry = {{ enabled = false }} }}
"""
_IGNORED = (
    ".repro/",
    ".repro-baked.json",
    "warehouse/",
    ".env",
    ".venv/",
    ".tmp_dagster_home_*/",
    "__pycache__/",
)


def create_project(folder: Path, examples: Iterable[str] = ()) -> Path:
    """Write, lock and commit a project, with these pipelines from assets/. No existing file is replaced."""
    root = folder.resolve()
    copied = [_TEMPLATE / path for path in _SHARED]
    copied += [
        file for example in examples for file in (_TEMPLATE / "assets" / example).glob("*.py")
    ]
    name = "-".join(re.findall(r"[a-z0-9]+", root.name.lower())) + "-project"
    files = {str(file.relative_to(_TEMPLATE)): file.read_text() for file in copied}
    files |= {
        "pyproject.toml": _PYPROJECT.format(name=name.lstrip("-")),
        ".gitignore": "\n".join(_IGNORED) + "\n",
    }
    paths = [*files, "uv.lock"]
    if taken := [path for path in paths if (root / path).exists()]:
        raise SetupError(f"{root} already has {listed(taken)}. Choose a new folder.")

    try:
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        log.info("Locking the training environment.")
        run_uv(root, "lock", "--python", sys.executable)
        run_git(root, "init", "--quiet")
        run_git(root, "add", "--force", "--", *paths)
        commit(root, "Start a repro_pipelines project", paths)
    except SetupError:
        for path in paths:  # So that the same command works once the cause is gone.
            (root / path).unlink(missing_ok=True)
        raise
    return root


def commit(root: Path, message: str, paths: Iterable[str]) -> None:
    """As the user, or as the package on a machine where git has no identity yet."""
    identity = ["-c", "user.name=repro_pipelines", "-c", "user.email=repro_pipelines@localhost"]
    with suppress(SetupError):
        run_git(root, "var", "GIT_COMMITTER_IDENT")
        identity = []
    run_git(root, *identity, "commit", "--quiet", "--message", message, "--", *paths)
