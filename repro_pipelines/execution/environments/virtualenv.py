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

_FOLDER_NAME_LENGTH = 24


@dataclass(frozen=True)
class Installation:
    """A virtual environment on this machine."""

    folder: Path

    @property
    def python(self) -> Path:
        """The environment's interpreter."""
        return self.folder / "bin/python"

    @property
    def base_prefix(self) -> Path:
        """The Python installation that lends the environment its interpreter and library."""
        return self.python.resolve().parent.parent

    @property
    def python_version(self) -> str:
        """The interpreter's full version, read without starting it."""
        lines = (self.folder / "pyvenv.cfg").read_text().splitlines()
        version_line = next(line for line in lines if line.startswith("version"))
        return version_line.partition("=")[2].strip()

    @property
    def installed(self) -> dict[str, str]:
        """The version of each installed package, by name."""
        return installed_versions(*self.folder.glob("lib/*/site-packages"))


def install(store: Store, environment: Environment, cache: Path) -> Installation:
    """Build the environment under `cache`, or find it there."""
    python = interpreter_for(environment)
    folder = cache / digest_of(environment.as_json(), python)[:_FOLDER_NAME_LENGTH]
    installation = Installation(folder)
    complete_marker = folder / "complete"
    cache.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete_marker.exists() and installation.python.exists():
            return installation
        log.info(
            "Building the %s's environment from the lock. It is kept for later runs.", cache.name
        )
        shutil.rmtree(folder, ignore_errors=True)
        run_uv(cache, "venv", "--no-project", "--python", python, folder)
        install_packages(store, environment, folder, "--python", installation.python)
        complete_marker.touch()
    return installation


def install_packages(
    store: Store, environment: Environment, folder: Path, *destination: str | Path
) -> None:
    """Install exactly the environment's packages, from a list that is written into `folder`.

    `destination` is the options that tell uv where they go.
    """
    package_list = environment.packages_format
    (folder / package_list).write_bytes(blob(environment.packages).read(store))
    options = [
        "--quiet",
        # A hard link would carry an edit in one environment into uv's cache and all the others.
        "--link-mode=copy",
        "--compile-bytecode",
        "--allow-empty-requirements",
    ]
    if package_list == "requirements.txt":
        options.append("--require-hashes")
    run_uv(folder, "pip", "sync", package_list, *options, *destination)


def installed_versions(*folders: Path) -> dict[str, str]:
    """Return the version of each package in these folders, sorted by name."""
    packages = distributions(path=[str(folder) for folder in folders])
    return dict(sorted((package.name, package.version) for package in packages))


def interpreter_for(environment: Environment) -> str:
    """Return uv's `--python` for the environment: this interpreter if it fits, else a version."""
    if environment.python == THIS_PYTHON:
        return str(Path(sys.executable).resolve())
    return environment.python
