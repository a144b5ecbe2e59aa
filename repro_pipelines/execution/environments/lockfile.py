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
from repro_pipelines.pipeline import LOCKS
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Environment
from repro_pipelines.store.records.references import save_blob

THIS_PYTHON = ".".join(platform.python_version_tuple()[:2])


def lock_of(root: Path) -> str:
    if lock := next((name for name in LOCKS if (root / name).exists()), None):
        return lock
    raise SetupError(
        f"Training needs a lock: one of {listed(LOCKS)}. Run `uv lock`, and commit it."
    )


def locked(store: Store, root: Path) -> Environment:
    """The environment that the project's lock describes."""
    packages = frozen.packages.encode() if (frozen := baked.of(root)) else packages_of(root)
    return Environment(
        python=THIS_PYTHON,
        platform=this_platform(),
        packages=save_blob(store, packages),
        packages_format="requirements.txt"
        if lock_of(root) == "requirements.txt"
        else "pylock.toml",
    )


def packages_of(root: Path) -> bytes:
    """Of uv's lock only the `training` group, so that changes to others retrain nothing. Another lock counts whole."""
    lock = lock_of(root)
    packages = _exported(root) if lock == "uv.lock" else (root / lock).read_bytes()
    text = packages.decode("utf-8-sig", errors="replace")
    if lock == "requirements.txt":
        lines = (
            line.partition(" #")[0].strip() for line in re.sub(r"\\\r?\n", " ", text).splitlines()
        )
        loose = [
            line.split()[0]
            for line in lines
            if line and not line.startswith(("#", "--")) and "--hash" not in line
        ]
    else:
        try:
            loose = [
                package["name"]
                for package in tomllib.loads(text).get("packages", ())
                if _is_local(package)
            ]
        except tomllib.TOMLDecodeError as error:
            raise SetupError(f"{lock} does not read: {error}") from None
    if loose:
        raise SetupError(
            f"{lock} takes {listed(loose)} from a local path or without a hash, so a replay could get something else. "
            "Name your own code in code=[...], and lock the rest with hashes."
        )
    return packages


def _exported(root: Path) -> bytes:
    try:
        return run_uv(
            root,
            *("export", "--locked", "--only-group=training", "--format=pylock.toml", "--no-header"),
            *("--python", sys.executable),
        )
    except SetupError as error:
        raise SetupError(
            "uv.lock is stale, or has no `training` dependency group. Bring pyproject.toml and the lock in line "
            f"with `uv lock`, and commit both.\n{error}"
        ) from None


def _is_local(package: dict[str, Any]) -> bool:
    files = [package.get("archive"), package.get("sdist"), *package.get("wheels", ())]
    return "directory" in package or any(
        isinstance(file, dict) and "path" in file for file in files
    )
