"""A project's settings. They come from the environment, and else from the project's .env file."""

import getpass
import os
import platform
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from repro_pipelines.errors import SetupError
from repro_pipelines.pipeline import nearest_project
from repro_pipelines.project.dotenv_file import read_dotenv
from repro_pipelines.project.folders import current_folder

_DEFAULT_STORE = Path(".repro/store")
_DEFAULT_DAGSTER_HOME = Path(".repro/dagster")

_environment_lock = threading.Lock()
_displaced: dict[str, str | None] = {}
"""While a project's variables are exported: the values that the process itself had for them."""


@dataclass(frozen=True)
class Settings:
    """Where one project keeps things, and how it runs trainers."""

    root: Path
    store: Path | str
    """A folder, or the URL of an object store."""
    keys: Path
    cache: Path
    runner: str

    @classmethod
    def of(cls, root: Path) -> Self:
        """Read the settings of the project at `root`."""
        return cls._parse(root, _variables(root))

    @classmethod
    def in_run(cls, root: Path) -> Self:
        """Read the settings as a run's code sees them, which includes those exported for it."""
        return cls._parse(root, _variables(root) | _without_empty(os.environ))

    @classmethod
    def _parse(cls, root: Path, variables: Mapping[str, str]) -> Self:
        def folder(variable: str, default: Path) -> Path:
            return (root / Path(variables.get(variable, default)).expanduser()).resolve()

        runner = variables.get("REPRO_RUNNER", "local")
        if runner not in ("local", "docker"):
            raise SetupError(f"REPRO_RUNNER must be local or docker; found {runner!r}.")
        store = variables.get("REPRO_STORE", "")
        config_home = folder("XDG_CONFIG_HOME", Path("~/.config"))
        cache_home = folder("XDG_CACHE_HOME", Path("~/.cache"))
        return cls(
            root=root,
            store=store if "://" in store else folder("REPRO_STORE", _DEFAULT_STORE),
            keys=folder("REPRO_KEYS", config_home / "repro_pipelines/keys"),
            cache=folder("REPRO_CACHE", cache_home / "repro_pipelines"),
            runner=runner,
        )

    @property
    def has_default_store(self) -> bool:
        """Whether the store is the project's own, in .repro/store."""
        return self.store == self.root / _DEFAULT_STORE

    @property
    def docker(self) -> bool:
        """Whether new models are trained in an image."""
        return self.runner == "docker"

    @contextmanager
    def exported(self) -> Iterator[None]:
        """Put these settings and the project's .env into the environment, and take them out again.

        Declarations, Dagster and other programs read only the environment. Other projects in this
        process go on seeing it as it was.
        """
        variables = dotenv_variables(self.root) | {
            "REPRO_STORE": str(self.store),
            "REPRO_KEYS": str(self.keys),
            "REPRO_CACHE": str(self.cache),
            "REPRO_RUNNER": self.runner,
        }
        with _environment_lock:
            before = dict(os.environ)
            _displaced.update({name: before.get(name) for name in variables})
            os.environ.update(variables)
        try:
            yield
        finally:
            # What the project's own code has set goes too, as with a load_dotenv() of its own.
            with _environment_lock:
                for name in os.environ.keys() - before.keys():
                    del os.environ[name]
                os.environ.update(before.items() - os.environ.items())
                _displaced.clear()


def _without_empty(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value}


def _process_variables() -> dict[str, str | None]:
    """Return the process's own variables, without those that are exported for a project."""
    with _environment_lock:
        variables = {**os.environ, **_displaced}
    return {name: value for name, value in variables.items() if value is not None}


def dotenv_variables(root: Path) -> dict[str, str]:
    """Return the variables of the project's .env file that the environment does not override."""
    variables = read_dotenv(root / ".env")
    overridden = _process_variables()
    return _without_empty({name: variables[name] for name in variables.keys() - overridden.keys()})


def _variables(root: Path) -> dict[str, str]:
    return _without_empty(_process_variables()) | dotenv_variables(root)


def setting(root: Path, name: str) -> str | None:
    """Return one variable as the project at `root` has it, or None if it is unset or empty."""
    return _variables(root).get(name)


def user_name(root: Path) -> str:
    """Return the name under which a person's decisions are recorded."""
    return setting(root, "REPRO_USER") or f"{getpass.getuser()}@{platform.node()}"


def dagster_home(root: Path) -> Path:
    """Return the folder of the instance that runs are recorded in, and set it up if need be.

    It is DAGSTER_HOME, or else a folder in the project that follows the project's dagster.yaml.
    """
    home = root / Path(setting(root, "DAGSTER_HOME") or _DEFAULT_DAGSTER_HOME).expanduser()
    home.mkdir(parents=True, exist_ok=True)
    config = home / "dagster.yaml"
    if home != root / _DEFAULT_DAGSTER_HOME or config.exists():
        return home
    if (root / "dagster.yaml").exists():
        with suppress(FileExistsError):
            config.symlink_to("../../dagster.yaml")
    else:
        config.write_text("telemetry:\n  enabled: false\n")
    return home


def current_root(*, or_store: bool = False) -> Path:
    """Return the project around the current folder.

    With `or_store`, the current folder will do if REPRO_STORE is set, as readers need no project.
    """
    here = current_folder()
    if root := nearest_project(here):
        return root
    if or_store and setting(here, "REPRO_STORE"):
        return here
    raise SetupError(
        f"{here} is not in a project: neither it nor a folder above it has a pyproject.toml. "
        "Change to your project, or make one with `repro init DIR`."
    )
