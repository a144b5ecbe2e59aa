"""The source that is a Delta table."""

from datetime import datetime
from itertools import dropwhile
from pathlib import Path

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError

from repro_pipelines.data.sources.built_in import PathSource
from repro_pipelines.data.sources.delta import files
from repro_pipelines.data.sources.delta.commits import Commits
from repro_pipelines.errors import DataError, TransientError, summary
from repro_pipelines.pipeline import Changes, Version
from repro_pipelines.store import buckets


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
    change = Commits(table, root).last_change()
    return Version(
        digest=change.digest,
        identity=str(table.metadata().id),
        number=table.version(),
        changed_in=change.number,
        changed_at=change.at,
    )
