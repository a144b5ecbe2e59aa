"""Building the Python environments that trainers run in."""

import fcntl
import logging
import shutil
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from repro_pipelines.execution.environments.lockfile import THIS_PYTHON
from repro_pipelines.execution.programs import run_uv
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.model import Environment
from repro_pipelines.store.records.references import blob

log = logging.getLogger(__name__)


def sync(store: Store, environment: Environment, folder: Path, *options: str | Path) -> None:
    """Install exactly the environment's packages. `options` say where."""
    (folder / environment.packages_format).write_bytes(blob(environment.packages).read(store))
    hashed = ["--require-hashes"] if environment.packages_format == "requirements.txt" else []
    # Copies, as a hard link would carry an edit in one environment into uv's cache and all the others.
    run_uv(
        folder,
        *("pip", "sync", "--quiet", environment.packages_format, *hashed, *options),
        *("--link-mode=copy", "--compile-bytecode", "--allow-empty-requirements"),
    )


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
    return dict(
        sorted(
            (package.name, package.version)
            for package in distributions(path=list(map(str, folders)))
        )
    )


def interpreter_for(environment: Environment) -> str:
    """As uv takes it."""
    return (
        str(Path(sys.executable).resolve())
        if environment.python == THIS_PYTHON
        else environment.python
    )


def install(store: Store, environment: Environment, cache: Path) -> Installation:
    """Build the environment under `cache`, or find it there."""
    python = interpreter_for(environment)
    installation = Installation(cache / digest_of(environment.as_json(), python)[:24])
    folder, complete = installation.folder, installation.folder / "complete"
    cache.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete.exists() and installation.python.exists()):
            log.info(
                "Building the %s's environment from the lock. It is kept for later runs.",
                cache.name,
            )
            shutil.rmtree(folder, ignore_errors=True)
            run_uv(cache, "venv", "--no-project", "--python", python, folder)
            sync(store, environment, folder, "--python", installation.python)
            complete.touch()
    return installation
