"""Sets of files going into the store and coming out of it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.errors import SetupError
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Input, Tree, TreeFile
from repro_pipelines.store.records.references import blob, copy_all, save_blob


@dataclass(frozen=True)
class FileInMemory:
    """A file for a tree, already read."""

    content: bytes
    executable: bool


@dataclass(frozen=True)
class FileOnDisk:
    """A file for a tree, which may be too large to read whole."""

    content: Path
    executable: bool


def is_under(path: str, parents: Iterable[str]) -> bool:
    """Return whether the path is one of `parents`, or lies under one."""
    return any(map(Path(path).is_relative_to, parents))


def save(store: Store, files: Mapping[str, FileInMemory | FileOnDisk]) -> str:
    """Store these files as a tree, by their paths and in this order, and return its id."""

    def save_file(path: str) -> TreeFile:
        file = files[path]
        digest = save_blob(store, file.content)
        return TreeFile(path=path, sha256=digest, executable=file.executable)

    tree = Tree(files=tuple(store.each(save_file, files)))
    return tree.save(store)


def save_input(store: Store, name: str, path: Path) -> Input:
    """Store a file or folder that a pipeline declares in `inputs`. Links are followed."""
    files = {
        str(file.relative_to(path.parent)): FileOnDisk(file, executable=False)
        for file in _list_files(path)
    }
    if not files:
        raise SetupError(f"Input {name} is missing: there is no file at or under {path}.")
    try:
        tree = save(store, files)
    except OSError as error:
        raise SetupError(f"Input {name} does not read: {error}") from error
    return Input(tree=tree, entry=path.name)


def unpack(store: Store, tree: str, folder: Path) -> None:
    """Write the tree's files into a new folder, verifying each."""
    folder.mkdir(parents=True)
    files = Tree.load(store, tree).files
    copy_all(store, {file.path: blob(file.sha256) for file in files}, folder)
    for file in files:
        (folder / file.path).chmod(0o755 if file.executable else 0o644)


def _list_files(path: Path) -> list[Path]:
    """Return the files at or under the path, sorted."""
    if path.is_file():
        return [path]
    files: list[Path] = []
    for folder, _, names in os.walk(path, followlinks=True):
        files.extend(Path(folder, name) for name in names)
    return sorted(files)
