"""Importing a project's declarations, and blaming a failure on the project's own line."""

import logging
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from repro_pipelines.errors import DeclarationError, ReproError
from repro_pipelines.pipeline import PathLike, Pipeline, nearest_project
from repro_pipelines.pipeline.load_time import loading

log = logging.getLogger(__name__)

_THIS_PACKAGE = Path(__file__).parents[1]


def load_pipelines(folder: PathLike) -> list[Pipeline]:
    """Import each `folder`/*/pipeline.py, and return the pipelines that they declare.

    A pipeline counts if a module-level name holds it, by itself or in a list, tuple or dict.

    Args:
        folder: The folder with a subfolder for each pipeline, usually "assets".

    Example:
        defs = build_definitions(load_pipelines("assets"))
    """
    folder = Path(folder).resolve()
    root = nearest_project(folder) or folder.parent
    pipelines: dict[int, Pipeline] = {}
    for file in sorted(folder.glob("*/pipeline.py")):
        relative = file.relative_to(root)
        module = import_from(root, ".".join(relative.with_suffix("").parts))
        values = [value for name, value in vars(module).items() if name != "__builtins__"]
        declared = list(_pipelines_among(values, visited=set()))
        if not declared:
            log.warning("%s has no Pipeline in a module-level name, list or dict.", relative)
        # One file may import another's pipeline.
        pipelines |= {id(pipeline): pipeline for pipeline in declared}
    return list(pipelines.values())


def _pipelines_among(values: Iterable[object], visited: set[int]) -> Iterator[Pipeline]:
    """Yield the pipelines among these values, and inside those that are containers."""
    for value in values:
        if isinstance(value, Pipeline):
            yield value
        elif isinstance(value, list | tuple | dict) and id(value) not in visited:
            visited.add(id(value))
            items = value.values() if isinstance(value, dict) else value
            yield from _pipelines_among(items, visited)


def import_from(root: Path, module: str) -> ModuleType:
    """Import one of the project's modules."""
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    with blamed_on_project(root, module):
        return import_module(module)


class _ImportFailedError(DeclarationError):
    """A failure that names its line already, so the modules that import this one pass it on."""


@contextmanager
def blamed_on_project(root: Path, module: str) -> Iterator[None]:
    """Turn a failure of the project's code into a message that names the project's own line."""
    try:
        with loading():
            yield
    except _ImportFailedError:
        raise
    except (Exception, SystemExit) as error:
        place = blamed_line(error, root) or module
        raise _ImportFailedError(f"Cannot load {place}. {_root_cause(error)}") from error


def _root_cause(error: BaseException) -> str:
    """Describe the innermost error, since Dagster wraps those of a Component."""
    while error.__cause__ and not isinstance(error, ReproError):
        error = error.__cause__
    if isinstance(error, ReproError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def is_library(file: Path) -> bool:
    """Tell whether a file belongs to Python, to an installed package or to this one."""
    if "site-packages" in file.parts or "dist-packages" in file.parts:
        return True
    standard_library = Path(traceback.__file__).parent
    return file.is_relative_to(_THIS_PACKAGE) or file.is_relative_to(standard_library)


def blamed_line(error: BaseException, root: Path) -> str | None:
    """Return the last line of the project's own code that the error passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.is_relative_to(root) and not is_library(file):
            return f"{file.relative_to(root)}, line {frame.lineno}"
    return None
