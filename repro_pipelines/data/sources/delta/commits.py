"""What the commits of a source's Delta table did to its rows.

`DeltaTable.history` shows only the names that writers give their operations, so this reads
the actions.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deltalake import DeltaTable
from obstore.exceptions import BaseError

from repro_pipelines.errors import TransientError, summary
from repro_pipelines.pipeline import Version
from repro_pipelines.store import buckets
from repro_pipelines.store.objects import sha256

_YEAR_10000_MS = 253_402_300_800_000


@dataclass(frozen=True)
class Commit:
    """One commit of a table's log."""

    number: int
    digest: str
    at: datetime
    changes_rows: bool
    removes_rows: bool


class Commits:
    """The commits of a table, up to the version that it was opened at."""

    def __init__(self, table: DeltaTable, root: Path) -> None:
        self._table = table
        self._files = buckets.connect(
            table.table_uri, buckets.storage_options(table.table_uri, root)
        )

    def get(self, number: int) -> Commit | None:
        """Return a commit, or None if the log no longer reaches back so far."""
        try:
            response = self._files.get(f"_delta_log/{number:020d}.json")
            written_at = response.meta["last_modified"]
            content = response.bytes().to_bytes()
        except FileNotFoundError:
            return None
        except BaseError as error:
            raise TransientError(
                f"The log of {self._table.table_uri} does not read: {summary(error)}"
            ) from error
        return _parse(number, content, written_at)

    def newest_first(self) -> Iterator[Commit]:
        """Yield the commits, as far back as the log reaches."""
        for number in range(self._table.version(), -1, -1):
            commit = self.get(number)
            if commit is None:
                return
            yield commit

    def last_change(self) -> Commit:
        """Return the newest commit that is not mere upkeep, or else the oldest that is left."""
        oldest = None
        for commit in self.newest_first():
            oldest = commit
            if commit.changes_rows:
                break
        return oldest or self._checkpoint_as_commit()

    def _checkpoint_as_commit(self) -> Commit:
        """Stand in for a version of which only a checkpoint is left."""
        digest = sha256("\n".join(sorted(self._table.file_uris())).encode())
        at = datetime.fromtimestamp(0, UTC)
        return Commit(self._table.version(), digest, at, changes_rows=True, removes_rows=True)

    def contradict(self, version: Version) -> bool:
        """Tell whether the log shows that other commits have taken this version's numbers."""
        assert version.changed_in is not None
        return self.get(version.changed_in) is not None and (
            self.last_change().digest != version.digest
        )

    def remove_rows(self, numbers: Iterable[int]) -> bool:
        """Tell whether any of these commits is known to have changed or removed a row."""
        return any(commit and commit.removes_rows for commit in map(self.get, numbers))


def _parse(number: int, content: bytes, written_at: datetime) -> Commit:
    at = written_at
    changes = set()
    for line in filter(bytes.strip, content.splitlines()):
        for kind, action in json.loads(line).items():
            if kind == "commitInfo":
                at = _time_of(action) or written_at
            elif action and (kind == "metaData" or _changes_data(kind, action)):
                changes.add(kind)
    return Commit(
        number, sha256(content), at, changes_rows=bool(changes), removes_rows="remove" in changes
    )


def _changes_data(kind: str, action: dict[str, Any]) -> bool:
    return kind in ("add", "remove") and action.get("dataChange", True)


def _time_of(commit_info: Any) -> datetime | None:
    """Return the time that a writer gave its commit. The protocol lets it put any JSON there."""
    if not isinstance(commit_info, dict):
        return None
    milliseconds = commit_info.get("inCommitTimestamp", commit_info.get("timestamp"))
    if type(milliseconds) is not int or not 0 <= milliseconds < _YEAR_10000_MS:
        return None
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
