"""The source that is a Delta table."""

from collections.abc import Set
from datetime import datetime
from itertools import dropwhile
from pathlib import Path

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError

from repro_pipelines.data.sources.built_in import PathSource
from repro_pipelines.data.sources.delta import files
from repro_pipelines.data.sources.delta.commits import Commit, Commits, DataFile
from repro_pipelines.errors import DataError, TransientError, summary
from repro_pipelines.pipeline import Changes, Version
from repro_pipelines.store import buckets
from repro_pipelines.store.records.data import SCORED_BY

SCORES_TABLE_NAME = "repro_pipelines scores"
"""The name in the metadata of each table that this package writes scores to."""


class DeltaSource(PathSource):
    """A DeltaSource reads a Delta table, whose id and version say which rows were read.

    Args:
        name: The table's name in queries. Pipelines share a source by giving it the same name.
        path: A folder, or an s3://, gs:// or az:// URL. A relative path starts at the project root.
        upstream: The key of your own Dagster asset that writes this table, such as "marts/orders".

    Example:
        >>> orders = DeltaSource("orders", "warehouse/orders", upstream="marts/orders")
    """

    connector = "delta"
    has_history = True

    def version(self, root: Path) -> Version:
        return _version_of(self._open(root), root)

    def rows(self, root: Path, version: Version) -> pl.LazyFrame:
        table = self._open(root, version.number)
        if version.digest and Commits(table, root).contradict(version):
            raise DataError(
                f"Source {self.name} has another version {version.number} than the one that was "
                "read. It may have been restored from a backup."
            )
        return files.scan(table, root)

    def version_at(self, root: Path, time: datetime) -> Version:
        commits = list(Commits(self._open(root), root).newest_first())
        earlier = list(dropwhile(lambda commit: commit.at > time, commits))
        if not earlier:
            since = f" It starts at {_shown(commits[-1].at)}." if commits else ""
            raise DataError(
                f"The history of source {self.name} does not reach back to {_shown(time)}.{since}"
            )
        if misdated := [commit for commit in earlier if commit.at > time]:
            raise DataError(
                f"Source {self.name} has no one version at {_shown(time)}: version "
                f"{misdated[0].number} is dated {_shown(misdated[0].at)}, but version "
                f"{earlier[0].number} {_shown(earlier[0].at)}. A writer's clock was wrong."
            )
        return _version_of(self._open(root, earlier[0].number), root)

    def changes(self, root: Path, earlier: Version, later: Version) -> Changes | None:
        assert earlier.number is not None and later.number is not None
        commits = Commits(self._open(root, later.number), root)
        numbers = range(earlier.number + 1, later.number + 1)
        return Changes(only_added=not commits.remove_rows(numbers))

    def version_numbered(self, root: Path, number: int) -> Version | None:
        try:
            table = self._open(root, number)
        except DataError:
            return None
        return _version_of(table, root) if Commits(table, root).get(number) else None

    def removed_files(self, root: Path, first: int, last: Version) -> set[str]:
        commits = Commits(self._open(root, last.number), root)
        removed: set[DataFile] = set()
        kept: set[DataFile] = set()
        for commit in commits.after(first):
            kept |= commit.added - removed
            removed |= commit.removed - kept
        # A file that only lost some rows is still there, so its name alone says nothing.
        gone = {file.name for file in removed} - commits.live_files()
        return gone | {str(file) for file in removed if file.name not in gone}

    def restores(self, root: Path, earlier: Version, later: Version, removed: Set[str]) -> bool:
        assert earlier.changed_in is not None and later.number is not None
        commits = Commits(self._open(root, later.number), root)
        start = commits.get(earlier.changed_in)
        is_other_history = start and earlier.digest not in ("", start.digest)
        if later.number < earlier.changed_in or is_other_history or commits.contradict(later):
            return True
        # A file that came back may have been compacted or rewritten since.
        added = [file for commit in commits.after(earlier.changed_in) for file in commit.added]
        names = {*commits.live_files(), *(file.name for file in added), *map(str, added)}
        return not removed.isdisjoint(names)

    def _open(self, root: Path, number: int | None = None) -> DeltaTable:
        """Open the table at a version, or as it is now."""
        location = self.resolved(root)
        missing = DataError(
            f"Source {self.name} is missing: there is no Delta table at {location}."
        )
        if isinstance(location, Path) and not location.exists():
            raise missing
        try:
            options = buckets.storage_options(location, root)
            return DeltaTable(location, version=number, storage_options=options)
        except TableNotFoundError:
            raise missing from None
        except (DeltaError, OSError) as error:
            may_pass = isinstance(location, str) and number is None
            kind = TransientError if may_pass else DataError
            raise kind(
                f"Source {self.name} at {location} does not open: {summary(error)}"
            ) from error


def _shown(time: datetime) -> str:
    return time.isoformat(" ", "seconds")


def _version_of(table: DeltaTable, root: Path) -> Version:
    commits = Commits(table, root)
    change = commits.last_change()
    has_scores = table.metadata().name == SCORES_TABLE_NAME
    return Version(
        digest=change.digest,
        identity=str(table.metadata().id),
        number=table.version(),
        changed_in=change.number,
        changed_at=change.at,
        details={SCORED_BY: _scoring_models(commits, change)} if has_scores else {},
    )


def _scoring_models(commits: Commits, last_change: Commit) -> list[str]:
    """Return the model that wrote a table of scores. After an edit or a RESTORE, any may have."""
    if last_change.model:
        return [last_change.model]
    return sorted({commit.model for commit in commits.newest_first() if commit.model})
