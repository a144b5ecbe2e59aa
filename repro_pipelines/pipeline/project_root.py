"""A project's root is the folder where the relative paths of its pipelines start."""

from pathlib import Path

LOCKFILE_NAMES = ("uv.lock", "pylock.toml", "requirements.txt")


def nearest_project(start: Path) -> Path | None:
    """Return the closest folder, from `start` upwards, with a pyproject.toml, or else a lock."""
    for marker in ("pyproject.toml", *LOCKFILE_NAMES):
        for folder in (start, *start.parents):
            if (folder / marker).is_file():
                return folder
    return None
