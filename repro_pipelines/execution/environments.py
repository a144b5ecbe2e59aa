"""Python environments for trainers, built from a lock's `training` group."""

import fcntl
import logging
import platform
import re
import shutil
import sys
import tomllib
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from repro_pipelines.errors import SetupError, listed
from repro_pipelines.execution import baked
from repro_pipelines.execution.hardware import this_platform
from repro_pipelines.execution.programs import uv
from repro_pipelines.pipeline import LOCKS
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import blob, digest_of, save_blob
from repro_pipelines.store.records.model import Environment

log = logging.getLogger(__name__)

_THIS_PYTHON = ".".join(platform.python_version_tuple()[:2])


def lock_of(root: Path) -> str:
    if lock := next((name for name in LOCKS if (root / name).exists()), None):
        return lock
    raise SetupError(f"Training needs a lock: one of {listed(LOCKS)}. Run `uv lock`, and commit it.")


def locked(store: Store, root: Path) -> Environment:
    """The environment that the project's lock describes."""
    packages = frozen.packages.encode() if (frozen := baked.of(root)) else packages_of(root)
    return Environment(
        python=_THIS_PYTHON,
        platform=this_platform(),
        packages=save_blob(store, packages),
        packages_format="requirements.txt" if lock_of(root) == "requirements.txt" else "pylock.toml",
    )


def packages_of(root: Path) -> bytes:
    """Of uv's lock only the `training` group, so that changes to others retrain nothing. Another lock counts whole."""
    lock = lock_of(root)
    packages = _exported(root) if lock == "uv.lock" else (root / lock).read_bytes()
    text = packages.decode("utf-8-sig", errors="replace")
    if lock == "requirements.txt":
        lines = (line.partition(" #")[0].strip() for line in re.sub(r"\\\r?\n", " ", text).splitlines())
        loose = [
            line.split()[0] for line in lines if line and not line.startswith(("#", "--")) and "--hash" not in line
        ]
    else:
        try:
            loose = [package["name"] for package in tomllib.loads(text).get("packages", ()) if _is_local(package)]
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
        return uv(
            root,
            *("export", "--locked", "--only-group=training", "--format=pylock.toml", "--no-header"),
            *("--python", sys.executable),
        )
    except SetupError as error:
        raise SetupError(
            "uv.lock is stale, or has no `training` dependency group. Bring pyproject.toml and the lock in line "
            f"with `uv lock`, and commit both.\n{error}"
        ) from None


def sync(store: Store, environment: Environment, folder: Path, *options: str | Path) -> None:
    """Install exactly the environment's packages. `options` say where."""
    (folder / environment.packages_format).write_bytes(blob(environment.packages).read(store))
    hashed = ["--require-hashes"] if environment.packages_format == "requirements.txt" else []
    # Copies, as a hard link would carry an edit in one environment into uv's cache and all the others.
    uv(
        folder,
        *("pip", "sync", "--quiet", environment.packages_format, *hashed, *options),
        *("--link-mode=copy", "--compile-bytecode", "--allow-empty-requirements"),
    )


def _is_local(package: dict[str, Any]) -> bool:
    files = [package.get("archive"), package.get("sdist"), *package.get("wheels", ())]
    return "directory" in package or any(isinstance(file, dict) and "path" in file for file in files)


@dataclass(frozen=True)
class Installation:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def base(self) -> Path:
        """The Python installation that the environment borrows its interpreter and standard library from."""
        return self.python.resolve().parent.parent

    @property
    def version(self) -> str:
        lines = (self.folder / "pyvenv.cfg").read_text().splitlines()
        return next(line.partition("=")[2].strip() for line in lines if line.startswith("version"))

    @property
    def installed(self) -> dict[str, str]:
        return installed_in(*self.folder.glob("lib/*/site-packages"))


def installed_in(*folders: Path) -> dict[str, str]:
    return dict(sorted((package.name, package.version) for package in distributions(path=list(map(str, folders)))))


def interpreter_for(environment: Environment) -> str:
    """As uv takes it."""
    return str(Path(sys.executable).resolve()) if environment.python == _THIS_PYTHON else environment.python


def install(store: Store, environment: Environment, cache: Path) -> Installation:
    """Build the environment under `cache`, or find it there."""
    python = interpreter_for(environment)
    installation = Installation(cache / digest_of(environment.as_json(), python)[:24])
    folder, complete = installation.folder, installation.folder / "complete"
    cache.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete.exists() and installation.python.exists()):
            log.info("Building the %s's environment from the lock. It is kept for later runs.", cache.name)
            shutil.rmtree(folder, ignore_errors=True)
            uv(cache, "venv", "--no-project", "--python", python, folder)
            sync(store, environment, folder, "--python", installation.python)
            complete.touch()
    return installation
