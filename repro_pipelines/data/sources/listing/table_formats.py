"""Telling plain files from those of a table whose log says which of its files count."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import suppress

from repro_pipelines.data.sources.listing.folders import Folder
from repro_pipelines.data.sources.listing.patterns import Pattern
from repro_pipelines.data.sources.listing.selection import Selection
from repro_pipelines.errors import DataError

_LOGS = {
    "_delta_log": ("Delta", "*"),
    "metadata": ("Iceberg", "*.metadata.json*"),
    ".hoodie": ("Hudi", "hoodie.properties"),
    "_spark_metadata": ("Spark streaming", "*"),
}
"""By the name of a log's folder: the table's format, and a glob of files that such a log has."""
_ADVICE = {"Delta": "Declare it as a DeltaSource.", "Iceberg": "Declare it as an IcebergSource."}


def is_delta_table(folder: Folder) -> bool:
    """Tell whether a folder is a Delta table."""
    return folder.at("_delta_log").exists()


def _table_format(folder: Folder) -> str | None:
    """Return the format of the table that a folder is, or None if it is a plain folder."""
    for log, (name, glob) in _LOGS.items():
        if folder.at(log).search(Pattern((glob,))).files:
            return name
    return None


def require_no_table(source: str, selection: Selection) -> None:
    """Refuse a table's files. Some of them may hold rows that are deleted or not yet committed."""
    for folder, name in _tables_around(selection):
        advice = _ADVICE.get(name, "Export its rows, and read those.")
        raise DataError(
            f"Source {source}: expected plain files; found those of the {name} table at {folder}, "
            f"which may hold deleted or uncommitted rows. {advice}"
        )
    if removed := sorted(_removed_by_databricks(selection)):
        raise DataError(
            f"Source {source}: Databricks has marked {selection.prefix}{removed[0]} as removed, "
            "but it is still there. VACUUM the folder, or delete the file."
        )


def _removed_by_databricks(selection: Selection) -> set[str]:
    """Return the selected files that an overwrite has removed only in a `_committed_` file."""
    paths = {file.path for file in selection.files if "-tid-" in file.path}
    removed = set()
    for parent in set(map(posixpath.dirname, paths)):
        folder = selection.folder.at(parent)
        for marker in folder.search(Pattern(("_committed_*",))).files:
            commit = json.loads(b"".join(folder.chunks(marker)) or "{}")
            removed |= {posixpath.join(parent, name) for name in commit.get("removed", [])}
    return paths & removed


def _tables_around(selection: Selection) -> Iterator[tuple[Folder, str]]:
    """Yield the folder and format of each table that holds a selected file."""
    logs = (path for path in sorted(selection.folders) if posixpath.basename(path) in _LOGS)
    for path in map(posixpath.dirname, logs):
        prefix = posixpath.join(path, "")
        folder = selection.folder.at(path)
        holds_a_file = any(file.path.startswith(prefix) for file in selection.files)
        if holds_a_file and (name := _table_format(folder)):
            yield folder, name

    # A path may lead into a table: to a partition, or to Iceberg's data/.
    folder = selection.folder
    while "=" in folder.name or folder.name == "data":
        folder = folder.parent
        name = None
        with suppress(DataError, PermissionError):  # Access may end at the source's own folder.
            name = _table_format(folder)
        if name:
            yield folder, name
