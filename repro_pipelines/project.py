"""A user's project: its root, its pipelines, and the settings that come from the environment."""

import getpass
import os
import platform
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from dotenv import dotenv_values

from repro_pipelines.errors import DeclarationError, ReproError, SetupError
from repro_pipelines.pipeline import PathLike, Pipeline, nearest_project


@dataclass(frozen=True)
class Settings:
    store: Path | str
    """A folder, or the URL of an object store."""
    role: str
    keys: Path
    cache: Path
    docker: bool

    @classmethod
    def of(cls, root: Path) -> "Settings":
        found = _environment(root)

        if (runner := found.get("REPRO_RUNNER", "local")) not in ("local", "docker"):
            raise SetupError(f"REPRO_RUNNER must be local or docker; found {runner!r}.")

        def path(variable: str, default: Path) -> Path:
            return (root / Path(found.get(variable, default)).expanduser()).resolve()

        return cls(
            store=url
            if "://" in (url := found.get("REPRO_STORE", ""))
            else path("REPRO_STORE", Path(".repro/store")),
            role=found.get("REPRO_ROLE", "both"),
            keys=path(
                "REPRO_KEYS", path("XDG_CONFIG_HOME", Path("~/.config")) / "repro_pipelines/keys"
            ),
            cache=path("REPRO_CACHE", path("XDG_CACHE_HOME", Path("~/.cache")) / "repro_pipelines"),
            docker=runner == "docker",
        )


def _environment(root: Path) -> dict[str, str]:
    """The process's variables and, under them, those of the project's .env file, which Dagster reads too."""
    return {
        name: value
        for name, value in {**dotenv_values(root / ".env"), **os.environ}.items()
        if value
    }


def setting(root: Path, name: str) -> str | None:
    return _environment(root).get(name)


def dagster_home(root: Path) -> Path:
    """The instance that runs are recorded in: DAGSTER_HOME, or else one that the project's dagster.yaml sets up."""
    chosen = _environment(root).get("DAGSTER_HOME")
    home = root / Path(chosen or ".repro/dagster").expanduser()
    home.mkdir(parents=True, exist_ok=True)
    if home == root / ".repro/dagster":
        with suppress(FileExistsError):
            if (root / "dagster.yaml").exists():
                (home / "dagster.yaml").symlink_to("../../dagster.yaml")
            elif not (home / "dagster.yaml").exists():
                (home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    return home


def user_name() -> str:
    return os.environ.get("REPRO_USER") or f"{getpass.getuser()}@{platform.node()}"


def current_root() -> Path:
    root = nearest_project(Path.cwd())
    if root is None:
        raise SetupError(
            f"{Path.cwd()} is not in a project: neither it nor a folder above it has a pyproject.toml. "
            "Change to your project, or make one with `repro init DIR`."
        )
    return root


def load_pipelines(folder: PathLike) -> list[Pipeline]:
    """Every module-level Pipeline in `folder`/*/pipeline.py."""
    folder = Path(folder).resolve()
    root = nearest_project(folder) or folder.parent
    found: dict[int, Pipeline] = {}
    for file in sorted(folder.glob("*/pipeline.py")):
        module = import_from(root, ".".join(file.relative_to(root).with_suffix("").parts))
        found |= {
            id(value): value for value in vars(module).values() if isinstance(value, Pipeline)
        }
    return list(found.values())


def import_from(root: Path, module: str) -> ModuleType:
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    with blamed_on_project(root, module):
        return import_module(module)


@contextmanager
def blamed_on_project(root: Path, module: str) -> Iterator[None]:
    """While a project's code loads, a failure names the project's own line and shows no traceback of ours."""
    try:
        yield
    except _ImportFailedError:
        raise
    except Exception as error:
        inner: BaseException = error
        while inner.__cause__ and not isinstance(
            inner, ReproError
        ):  # Dagster wraps a Component's errors.
            inner = inner.__cause__
        cause = str(inner) if isinstance(inner, ReproError) else f"{type(inner).__name__}: {inner}"
        raise _ImportFailedError(
            f"Cannot load {blamed_line(error, root) or module}. {cause}"
        ) from error


class _ImportFailedError(DeclarationError):
    """Already names its line, so the modules that import this one pass it on as it is."""


def blamed_line(error: BaseException, root: Path) -> str | None:
    """The last line of the project's own code that the error passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        ours = file.is_relative_to(Path(__file__).parent) or "site-packages" in file.parts
        if file.is_relative_to(root) and not ours:
            return f"{file.relative_to(root)}, line {frame.lineno}"
    return None
