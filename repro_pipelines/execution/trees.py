"""Sets of files going into the store and coming out of it."""

import os
from pathlib import Path

from repro_pipelines.errors import SetupError
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import blob, save_blob
from repro_pipelines.store.records.model import Input, Tree, TreeFile


def save_input(store: Store, name: str, path: Path) -> Input:
    """Store a file or folder that a pipeline declares in `inputs`. Links are followed."""
    files = (
        [path]
        if path.is_file()
        else sorted(Path(folder, file) for folder, _, names in os.walk(path, followlinks=True) for file in names)
    )
    if not files:
        raise SetupError(f"Input {name} is missing: there is no file at or under {path}.")
    try:
        saved = [TreeFile(path=str(file.relative_to(path.parent)), sha256=save_blob(store, file)) for file in files]
    except OSError as error:
        raise SetupError(f"Input {name} does not read: {error}") from error
    return Input(tree=Tree(files=tuple(saved)).save(store), entry=path.name)


def unpack(store: Store, tree: str, folder: Path) -> None:
    folder.mkdir(parents=True)
    for file in Tree.load(store, tree).files:
        blob(file.sha256).check(store, copy_to=folder / file.path)
        (folder / file.path).chmod(0o755 if file.executable else 0o644)
