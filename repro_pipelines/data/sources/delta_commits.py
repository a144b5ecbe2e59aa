"""What the commits of a source's Delta table did to its rows.

`DeltaTable.history` shows only the names that writers give their operations, so this reads the actions.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from deltalake import DeltaTable
from obstore.exceptions import BaseError
from obstore.store import from_url

from repro_pipelines.errors import TransientError, summary


@dataclass(frozen=True)
class Commit:
    version: int
    at: datetime
    changes_rows: bool
    removes_rows: bool


def _commit(table: DeltaTable, version: int) -> Commit | None:
    """None if the log no longer reaches back so far."""
    try:
        found = from_url(table.table_uri).get(f"_delta_log/{version:020d}.json")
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


def last_change(table: DeltaTable) -> Commit:
    """The newest commit that is not mere upkeep, or else the oldest that is left."""
    oldest = Commit(table.version(), datetime.fromtimestamp(0, UTC), True, True)
    for version in range(table.version(), -1, -1):
        if (commit := _commit(table, version)) is None:
            break
        oldest = commit
        if commit.changes_rows:
            break
    return oldest


def removes_rows(table: DeltaTable, versions: Iterable[int]) -> bool:
    return any((commit := _commit(table, version)) and commit.removes_rows for version in versions)
