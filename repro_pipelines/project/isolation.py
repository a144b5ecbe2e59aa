"""Running a project's code in this process as a new process would, and leaving no trace of it.

A notebook or a service outlives edits to a project, and may work with several projects that all
have a package named `assets`.
"""

import importlib
import sys
import threading
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from repro_pipelines.errors import SetupError
from repro_pipelines.project.folders import borrowed_folder, import_paths
from repro_pipelines.project.loading import is_library
from repro_pipelines.project.settings import Settings

_one_at_a_time = threading.Lock()
_this_thread = threading.local()


@contextmanager
def activated(settings: Settings) -> Iterator[None]:
    """Give the project its variables, its root as the current folder, and its code as it is now.

    All three belong to the whole process, so threads take turns here.
    """
    if getattr(_this_thread, "is_active", False):
        raise SetupError("A project's own code cannot start a run while it is being loaded or run.")
    root = settings.root
    with _one_at_a_time, settings.exported(), borrowed_folder(root), _imported_afresh(root):
        _this_thread.is_active = True
        try:
            yield
        finally:
            _this_thread.is_active = False


@contextmanager
def _imported_afresh(root: Path) -> Iterator[None]:
    """Set aside the modules that would stand in for the project's, and put them back after."""
    set_aside = _remove(_packages_in_the_way(root))
    path = list(sys.path)
    finder = _SourceFinder()
    sys.path[:0] = map(str, import_paths(root))
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        # Users' code from outside the project goes too, so that the next call sees its edits.
        _remove(_users_packages().keys() & finder.requested)
        sys.meta_path.remove(finder)
        sys.path[:] = path
        sys.modules.update(set_aside)


def _packages_in_the_way(root: Path) -> set[str]:
    """Return the project's imported packages, and another project's that have their names."""
    names_here = {entry.stem for folder in import_paths(root) for entry in folder.iterdir()}
    return {
        name
        for name, location in _users_packages().items()
        if name in names_here or location.is_relative_to(root)
    }


def _users_packages() -> dict[str, Path]:
    """Return where each imported top-level module is, but for libraries and the main script."""
    packages = {}
    for name, module in list(sys.modules.items()):
        if "." in name or name == "__main__":
            continue
        location = _location_of(module)
        if location and not is_library(Path(location)):
            packages[name] = Path(location)
    return packages


def _remove(packages: Set[str]) -> dict[str, ModuleType]:
    """Remove and return the imported modules of these packages."""
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}


def _location_of(module: ModuleType) -> str | None:
    """Return a module's file, or the first folder of a package that has no __init__.py."""
    attributes = getattr(module, "__dict__", {})
    return attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)


class _SourceFinder:
    """Finds modules as Python does, and has all but libraries compiled from their source."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self.requested: set[str] = set()
        """The modules that were imported by the thread that made this finder."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if threading.get_ident() == self._thread:
            self.requested.add(name)
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader:
            file = spec.loader.path
            if not is_library(Path(file)):
                spec.loader = _UncachedLoader(name, file)
        return spec


class _UncachedLoader(SourceFileLoader):
    """Uses no cached bytecode, which misses an edit of the same length within the same second."""

    def path_stats(self, path: str) -> NoReturn:
        raise OSError("Without a file's times, Python neither reads nor writes its bytecode.")
