"""What the commits of a source's Delta table did to its rows.

`DeltaTable.history` shows only the names that writers give their operations, so this reads
the actions.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable
from obstore.exceptions import BaseError

from repro_pipelines.errors import TransientError, summary
from repro_pipelines.pipeline import Version
from repro_pipelines.store import buckets
from repro_pipelines.store.objects import sha256

_MODEL_ID = re.compile(r"[0-9a-f]{64}")
_YEAR_10000_MS = 253_402_300_800_000


@dataclass(frozen=True)
class Commit:
    """One commit of a table's log."""

    number: int
    digest: str
    at: datetime
    changes_rows: bool
    removes_rows: bool
    added: frozenset["DataFile"] = frozenset()
    removed: frozenset["DataFile"] = frozenset()
    model: str | None = None
    """The model whose scores it wrote, if this package made it."""


class DataFile(NamedTuple):
    """A data file's name, and the deletion vector that says which of its rows count."""

    name: str
    deletions: str

    def __str__(self) -> str:
        return f"{self.name}#{self.deletions}"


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

    def after(self, number: int) -> Iterator[Commit]:
        """Yield the commits after one, newest first, as far back as the log reaches."""
        return islice(self.newest_first(), max(self._table.version() - number, 0))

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

    def live_files(self) -> set[str]:
        """Return the name of each file that the version has."""
        paths = pa.table(self._table.get_add_actions())["path"]
        return set(map(_file_name, paths.to_pylist()))

    def remove_rows(self, numbers: Iterable[int]) -> bool:
        """Tell whether any of these commits is known to have changed or removed a row."""
        return any(commit and commit.removes_rows for commit in map(self.get, numbers))


def _parse(number: int, content: bytes, written_at: datetime) -> Commit:
    info: Any = None
    changes = set()
    files: dict[str, set[DataFile]] = {"add": set(), "remove": set()}
    for line in filter(bytes.strip, content.splitlines()):
        for kind, action in json.loads(line).items():
            if kind == "commitInfo":
                info = action
            elif action and (kind == "metaData" or _changes_data(kind, action)):
                changes.add(kind)
            if action and kind in files:
                files[kind].add(_file_of(action))
    return Commit(
        number,
        sha256(content),
        at=_time_of(info) or written_at,
        changes_rows=bool(changes),
        removes_rows="remove" in changes,
        added=frozenset(files["add"]),
        removed=frozenset(files["remove"]),
        model=_model_of(info),
    )


def _file_of(action: dict[str, Any]) -> DataFile:
    vector = action.get("deletionVector")
    deletions = f"{vector['pathOrInlineDv']}@{vector.get('offset')}" if vector else ""
    return DataFile(_file_name(action["path"]), deletions)


def _file_name(path: str) -> str:
    """Return a data file's path within its table, less the escapes that each reader writes anew."""
    while (plain := unquote(path)) != path:
        path = plain
    return path


def _changes_data(kind: str, action: dict[str, Any]) -> bool:
    return kind in ("add", "remove") and action.get("dataChange", True)


def _model_of(commit_info: Any) -> str | None:
    """Return the id of the model that a commit names. Any writer may use that key for anything."""
    model = commit_info.get("model") if isinstance(commit_info, dict) else None
    return model if isinstance(model, str) and _MODEL_ID.fullmatch(model) else None


def _time_of(commit_info: Any) -> datetime | None:
    """Return the time that a writer gave its commit. The protocol lets it put any JSON there."""
    if not isinstance(commit_info, dict):
        return None
    milliseconds = commit_info.get("inCommitTimestamp", commit_info.get("timestamp"))
    if type(milliseconds) is not int or not 0 <= milliseconds < _YEAR_10000_MS:
        return None
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
