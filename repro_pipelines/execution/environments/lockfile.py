"""From a project's lock to the exact packages that its trainers get."""

import platform
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from repro_pipelines.errors import SetupError, listed
from repro_pipelines.execution.code import baked
from repro_pipelines.execution.hardware import this_platform
from repro_pipelines.execution.programs import run_uv
from repro_pipelines.pipeline import LOCKFILE_NAMES
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Environment
from repro_pipelines.store.records.references import save_blob

THIS_PYTHON = ".".join(platform.python_version_tuple()[:2])

_LINE_CONTINUATION = re.compile(r"\\\r?\n")


def find_lock(root: Path) -> str:
    """Return the name of the project's lock file."""
    for name in LOCKFILE_NAMES:
        if (root / name).exists():
            return name
    raise SetupError(
        f"Training needs a lock: one of {listed(LOCKFILE_NAMES)}. Run `uv lock`, and commit it."
    )


def locked_environment(store: Store, root: Path) -> Environment:
    """Store the packages that the project's lock pins, and return their environment."""
    baked_commit = baked.load(root)
    packages = baked_commit.packages.encode() if baked_commit else training_packages(root)
    is_requirements = find_lock(root) == "requirements.txt"
    return Environment(
        python=THIS_PYTHON,
        platform=this_platform(),
        packages=save_blob(store, packages),
        packages_format="requirements.txt" if is_requirements else "pylock.toml",
    )


def training_packages(root: Path) -> bytes:
    """Return the packages that trainers get, as a pylock.toml or a requirements.txt.

    Of uv's lock that is only the `training` group, so that changes to other groups retrain
    nothing. Any other lock counts whole.
    """
    lock = find_lock(root)
    packages = _export_training_group(root) if lock == "uv.lock" else (root / lock).read_bytes()
    text = packages.decode("utf-8-sig", errors="replace")
    if lock == "requirements.txt":
        unpinned = _unhashed_requirements(text)
    else:
        unpinned = _local_packages(text, lock)
    if unpinned:
        raise SetupError(
            f"{lock} takes {listed(unpinned)} from a local path or without a hash, "
            "so a replay could get something else. "
            "Name your own code in code=[...], and lock the rest with hashes."
        )
    return packages


def _export_training_group(root: Path) -> bytes:
    """Return the `training` group of uv.lock as a pylock.toml, unless the lock is stale."""
    try:
        return run_uv(
            root,
            "export",
            "--locked",
            "--only-group=training",
            "--format=pylock.toml",
            "--no-header",
            f"--python={sys.executable}",
        )
    except SetupError as error:
        raise SetupError(
            "uv.lock is stale, or has no `training` dependency group. "
            f"Bring pyproject.toml and the lock in line with `uv lock`, and commit both.\n{error}"
        ) from None


def _unhashed_requirements(requirements: str) -> list[str]:
    """Return the first word of each requirement that has no hash."""
    unhashed = []
    for line in _LINE_CONTINUATION.sub(" ", requirements).splitlines():
        requirement = line.partition(" #")[0].strip()
        if not requirement or requirement.startswith(("#", "--")):
            continue
        if "--hash" not in requirement:
            unhashed.append(requirement.split()[0])
    return unhashed


def _local_packages(pylock: str, lock: str) -> list[str]:
    """Return the names of the packages that a pylock.toml takes from a local path."""
    try:
        packages = tomllib.loads(pylock).get("packages", ())
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{lock} does not read: {error}") from None
    return [package["name"] for package in packages if _is_local(package)]


def _is_local(package: dict[str, Any]) -> bool:
    if "directory" in package:
        return True
    files = [package.get("archive"), package.get("sdist"), *package.get("wheels", ())]
    return any(isinstance(file, dict) and "path" in file for file in files)
