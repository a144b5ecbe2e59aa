"""Making a new project, from the same files that this repository runs."""

import logging
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from repro_pipelines.errors import SetupError, listed
from repro_pipelines.execution.programs import run_git, run_uv

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent
_COPIED = (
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
_GITIGNORE = """\
.repro/
.repro-baked.json
warehouse/
.env
.venv/
.tmp_dagster_home_*/
__pycache__/
"""
_PACKAGE_AS_AUTHOR = (
    "-c",
    "user.name=repro_pipelines",
    "-c",
    "user.email=repro_pipelines@localhost",
)


def create_project(folder: Path, examples: Iterable[str] = ()) -> Path:
    """Write, lock and commit a project with these pipelines of assets/, and return its root.

    No existing file is replaced.
    """
    root = folder.resolve()
    files = _project_files(root, examples)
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
    except BaseException:
        for path in paths:  # So that the same command works once the cause is gone.
            (root / path).unlink(missing_ok=True)
        raise
    return root


def _project_files(root: Path, examples: Iterable[str]) -> dict[str, str]:
    """Return the text of each file of a new project but the lock, by its path."""
    # A wheel carries the template inside the package. In a checkout, it is beside the package.
    template = _PACKAGE / "project-template"
    if not template.is_dir():
        template = _PACKAGE.parent
    copied = [template / path for path in _COPIED]
    for example in examples:
        copied += (template / "assets" / example).glob("*.py")

    files = {str(file.relative_to(template)): file.read_text() for file in copied}
    words = re.findall(r"[a-z0-9]+", root.name.lower())
    files["pyproject.toml"] = _PYPROJECT.format(name="-".join([*words, "project"]))
    files[".gitignore"] = _GITIGNORE
    return files


def commit(root: Path, message: str, paths: Iterable[str]) -> None:
    """Commit some paths as the user, or as this package where git has no identity yet."""
    author = () if _has_git_identity(root) else _PACKAGE_AS_AUTHOR
    run_git(root, *author, "commit", "--quiet", "--message", message, "--", *paths)


def _has_git_identity(root: Path) -> bool:
    try:
        run_git(root, "var", "GIT_COMMITTER_IDENT")
    except SetupError:
        return False
    return True
