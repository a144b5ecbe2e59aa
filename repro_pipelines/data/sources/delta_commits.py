"""What the commits of a source's Delta table did to its rows.

`DeltaTable.history` shows only the names that writers give their operations, so this reads
the actions.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from deltalake import DeltaTable
from obstore.exceptions import BaseError
from obstore.store import ObjectStore

from repro_pipelines.errors import TransientError, summary
from repro_pipelines.store import s3


@dataclass(frozen=True)
class Commit:
    version: int
    at: datetime
    changes_rows: bool
    removes_rows: bool


def _files_of(table: DeltaTable, root: Path) -> ObjectStore:
    return s3.connect(table.table_uri, s3.storage_options(table.table_uri, root))


def _commit(table: DeltaTable, files: ObjectStore, version: int) -> Commit | None:
    """None if the log no longer reaches back so far."""
    try:
        found = files.get(f"_delta_log/{version:020d}.json")
    except FileNotFoundError:
        return None
    except BaseError as error:
        raise TransientError(
            f"The log of {table.table_uri} does not read: {summary(error)}"
        ) from error
    at, kinds = found.meta["last_modified"], set()
    for line in filter(bytes.strip, found.bytes().to_bytes().splitlines()):
        for kind, action in json.loads(line).items():
            if kind == "commitInfo" and "timestamp" in action:
                at = datetime.fromtimestamp(action["timestamp"] / 1000, UTC)
            elif kind == "metaData" or (
                kind in ("add", "remove") and action and action.get("dataChange", True)
            ):
                kinds.add(kind)
    return Commit(version, at, changes_rows=bool(kinds), removes_rows="remove" in kinds)


def last_change(table: DeltaTable, root: Path) -> Commit:
    """The newest commit that is not mere upkeep, or else the oldest that is left."""
    files = _files_of(table, root)
    oldest = Commit(table.version(), datetime.fromtimestamp(0, UTC), True, True)
    for version in range(table.version(), -1, -1):
        if (commit := _commit(table, files, version)) is None:
            break
        oldest = commit
        if commit.changes_rows:
            break
    return oldest


def removes_rows(table: DeltaTable, root: Path, versions: Iterable[int]) -> bool:
    files = _files_of(table, root)
    return any(
        (commit := _commit(table, files, version)) and commit.removes_rows for version in versions
    )
