"""The folders that a caller's paths and a project's imports start from."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from repro_pipelines.errors import SetupError
from repro_pipelines.pipeline import PathLike

_lock = threading.RLock()
_borrowed_from: dict[int, Path] = {}
"""While a thread works in a project's root: that thread, and the folder that the process had."""


def current_folder() -> Path:
    """Return the caller's current folder, also while another thread has borrowed the process's."""
    with _lock:
        for thread, folder in _borrowed_from.items():
            if thread != threading.get_ident():
                return folder
        try:
            return Path.cwd()
        except FileNotFoundError:
            raise SetupError("The current folder has been deleted. Change to another.") from None


@contextmanager
def borrowed_folder(root: Path) -> Iterator[None]:
    """Make a project's root the current folder, and change back after."""
    with _lock:
        before = current_folder()
        os.chdir(root)
        _borrowed_from[threading.get_ident()] = before
    try:
        yield
    finally:
        with _lock:
            _borrowed_from.clear()
            os.chdir(before)


def absolute_path(path: PathLike) -> Path:
    """Return a caller's path as it reads from the caller's current folder."""
    expanded = Path(path).expanduser()
    return expanded if expanded.is_absolute() else current_folder() / expanded


def location_of(path_or_url: PathLike) -> str:
    """Return a URL as it is, and a path as it reads from the caller's current folder."""
    if "://" in str(path_or_url):
        return str(path_or_url)
    return str(absolute_path(path_or_url))


def import_paths(root: Path) -> list[Path]:
    """Return the folders that a project's modules are imported from: its root, and any src/."""
    return [folder for folder in (root, root / "src") if folder.is_dir()]
