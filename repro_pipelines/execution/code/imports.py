"""Finding the project's modules that a file imports, directly or through others.

It reads the source, so an import inside a function counts before that has run, and the modules of
other pipelines in the same process do not.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

from repro_pipelines.project.folders import import_paths
from repro_pipelines.project.loading import is_library


def with_imports(files: Iterable[Path], root: Path) -> set[Path]:
    """Return these files, and every file of the project that importing them may run."""
    found = set(files)
    pending = [file for file in found if file.suffix == ".py"]
    while pending:
        file = pending.pop()
        candidates = {*_packages_of(file, root), *_imported_by(file, root)} - found
        modules = [module for module in candidates if is_of_project(module, root)]
        found.update(modules)
        pending.extend(modules)
    return found


def is_of_project(file: Path, root: Path) -> bool:
    """Tell whether a file is the project's own, and not a library's in its environment."""
    return file.is_relative_to(root) and file.is_file() and not is_library(file)


def _packages_of(file: Path, root: Path) -> Iterator[Path]:
    """Yield where the __init__.py of each package around a file would be."""
    return (folder / "__init__.py" for folder in file.parents if folder != root)


def _imported_by(file: Path, root: Path) -> Iterator[Path]:
    """Yield where each module that a file's import statements name may be."""
    top_folders = import_paths(root)
    for node in ast.walk(_parse(file)):
        folders: Sequence[Path] = top_folders
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            names = [module, *(f"{module}.{alias.name}" for alias in node.names)]
            if node.level:
                folders = file.parents[node.level - 1 : node.level]
        else:
            continue
        for folder, name in product(folders, filter(None, names)):
            path = folder.joinpath(*name.split("."))
            yield path / "__init__.py"
            yield path.with_name(f"{path.name}.py")


def _parse(file: Path) -> ast.Module:
    """Return a file's syntax tree. One that cannot be parsed cannot import anything either."""
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, OSError):
        return ast.Module([], [])
