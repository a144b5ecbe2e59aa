"""Sets of files going into the store and coming out of it."""

import os
from collections.abc import Mapping
from pathlib import Path

from repro_pipelines.errors import SetupError
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.model import Input, Tree, TreeFile
from repro_pipelines.store.records.references import blob, copy_all, save_blob


def save(store: Store, files: Mapping[str, tuple[bytes | Path, bool]]) -> str:
    """By path: each file's content, and whether it is executable. Returns the tree's id."""

    def saved(path: str) -> TreeFile:
        content, executable = files[path]
        return TreeFile(path=path, sha256=save_blob(store, content), executable=executable)

    return Tree(files=tuple(store.each(saved, files))).save(store)


def save_input(store: Store, name: str, path: Path) -> Input:
    """Store a file or folder that a pipeline declares in `inputs`. Links are followed."""
    files = (
        [path]
        if path.is_file()
        else sorted(
            Path(folder, file)
            for folder, _, names in os.walk(path, followlinks=True)
            for file in names
        )
    )
    if not files:
        raise SetupError(f"Input {name} is missing: there is no file at or under {path}.")
    try:
        return Input(
            tree=save(store, {str(f.relative_to(path.parent)): (f, False) for f in files}),
            entry=path.name,
        )
    except OSError as error:
        raise SetupError(f"Input {name} does not read: {error}") from error


def unpack(store: Store, tree: str, folder: Path) -> None:
    folder.mkdir(parents=True)
    files = Tree.load(store, tree).files
    copy_all(store, {file.path: blob(file.sha256) for file in files}, folder)
    for file in files:
        (folder / file.path).chmod(0o755 if file.executable else 0o644)
