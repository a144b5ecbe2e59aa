"""Python environments for trainers, built from a lock's `training` group."""

import fcntl
import logging
import platform
import shutil
import sys
import tomllib
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from repro_pipelines.errors import SetupError, listed
from repro_pipelines.execution.hardware import this_platform
from repro_pipelines.execution.programs import uv
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import blob, digest_of, save_blob
from repro_pipelines.store.records.model import Environment

log = logging.getLogger(__name__)

_THIS_PYTHON = ".".join(platform.python_version_tuple()[:2])


def locked(store: Store, root: Path) -> Environment:
    """The environment that the project's lock describes. Changes to other groups leave it as it is."""
    try:
        packages = uv(
            root,
            *("export", "--locked", "--only-group=training", "--format=pylock.toml", "--no-header"),
            *("--python", sys.executable),
        )
    except SetupError as error:
        raise SetupError(
            "uv.lock is stale, or has no `training` dependency group. Bring pyproject.toml and the lock in line "
            f"with `uv lock`, and commit both.\n{error}"
        ) from None
    if local := [p["name"] for p in tomllib.loads(packages.decode()).get("packages", ()) if _is_local(p)]:
        raise SetupError(
            f"The `training` group takes {listed(local)} from a local path, which a replay would not have. "
            "Name your own code in code=[...], or take the package from an index or a git commit."
        )
    return Environment(python=_THIS_PYTHON, platform=this_platform(), packages=save_blob(store, packages))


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
    packages = blob(environment.packages).read(store)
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
            (folder / "pylock.toml").write_bytes(packages)
            # Copies, as a hard link would carry an edit in one environment into uv's cache and all the others.
            uv(
                folder,
                *("pip", "sync", "--quiet", "pylock.toml", "--python", installation.python),
                *("--link-mode=copy", "--compile-bytecode", "--allow-empty-requirements"),
            )
            complete.touch()
    return installation
