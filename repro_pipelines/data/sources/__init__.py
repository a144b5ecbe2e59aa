"""Every kind of source: what version it is at, and its rows at that version."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from repro_pipelines.data.sources import database, delta, delta_commits, files
from repro_pipelines.errors import DataError, ReproError, TransientError, listed, summary
from repro_pipelines.pipeline import Csv, DatabaseSource, DeltaSource, FileSource, Source
from repro_pipelines.reprs import short
from repro_pipelines.store.records.data import SourceVersion


def version(source: Source, root: Path) -> SourceVersion:
    """The source's state now."""
    match source:
        case DeltaSource():
            return delta.version(source, root)
        case FileSource():
            return files.version(source, root)
    assert isinstance(source, DatabaseSource)
    return database.version(source, root)


def is_watchable(source: Source) -> bool:
    """Whether its version can be had without reading its rows."""
    return not isinstance(source, DatabaseSource) or source.change_query is not None


def declared(seen: SourceVersion) -> Source:
    """The source that this version is of, for when its pipeline is not at hand."""
    match seen.connector:
        case "file":
            return FileSource(seen.name, seen.location, csv=Csv(**seen.options or {}))
        case "database":
            return DatabaseSource(seen.name, **seen.options or {})
    return DeltaSource(seen.name, seen.location)


@dataclass(frozen=True)
class ResolvedSources:
    """Sources held at one version each."""

    root: Path
    versions: tuple[SourceVersion, ...]
    fetched: Mapping[str, pl.DataFrame]
    """A database cannot be asked for a version again, so its rows are read at once."""

    @classmethod
    def now(cls, sources: Sequence[Source], root: Path) -> "ResolvedSources":
        read = database.read(
            [source for source in sources if isinstance(source, DatabaseSource)], root
        )
        versions = tuple(read[s.name][0] if s.name in read else version(s, root) for s in sources)
        return cls(root, versions, {name: rows for name, (_, rows) in read.items()})

    @classmethod
    def at_versions(cls, versions: Sequence[SourceVersion], root: Path) -> "ResolvedSources":
        """The same rows as then, as far as the sources can still show them."""
        present, usable = cls.now([declared(seen) for seen in versions], root), []
        for then, current in zip(versions, present.versions, strict=True):
            same = current.content == then.content
            if not same and (then.connector != "delta" or current.source_id != then.source_id):
                fate = (
                    "been dropped and recreated"
                    if then.connector == "delta"
                    else "no history, and has changed"
                )
                raise DataError(
                    f"Source {then.name} has {fate} since version {short(then.version)} was read."
                )
            # After OPTIMIZE and VACUUM, only the newer version still has files for these rows.
            usable.append(current if same else then)
        return cls(root, tuple(usable), present.fetched)

    def frames(self) -> dict[str, pl.LazyFrame]:
        """Call `confirm` once their rows have been read."""
        return {seen.name: self._scan(seen) for seen in self.versions}

    def _scan(self, seen: SourceVersion) -> pl.LazyFrame:
        with _explained(seen):
            match source := declared(seen):
                case DeltaSource():
                    return delta.scan(source, self.root, seen)
                case FileSource():
                    return files.scan(source, self.root, seen)
            return self.fetched[seen.name].lazy()

    def rows(
        self, narrowed: Callable[[pl.LazyFrame], pl.LazyFrame] = pl.LazyFrame.lazy
    ) -> pl.DataFrame:
        """Of a reading of one source."""
        (seen,) = self.versions
        with _explained(seen):
            return narrowed(self._scan(seen)).collect()

    def confirm(self) -> None:
        """Refuse rows that were read while a file was replaced or a table recreated."""
        for seen in (seen for seen in self.versions if seen.name not in self.fetched):
            current = version(declared(seen), self.root)
            if (current.table_id, current.files) != (seen.table_id, seen.files):
                raise TransientError(
                    f"Source {seen.name} was replaced while it was being read. Run again."
                )


@contextmanager
def _explained(seen: SourceVersion) -> Iterator[None]:
    try:
        yield
    except ReproError:
        raise
    except Exception as error:  # An Arrow stream raises the bare class.
        where = f"Version {short(seen.version)} of {seen.name}, at {seen.location},"
        raise DataError(f"{where} does not read: {summary(error)}") from error


def was_rewritten(then: SourceVersion, now: SourceVersion, root: Path) -> bool | None:
    """Whether rows have changed or gone between two versions, rather than only been added.

    A database cannot say.
    """
    if then.source_id != now.source_id:
        return True
    match source := declared(now):
        case DeltaSource():
            commits = range(int(then.version) + 1, int(now.version) + 1)
            return delta_commits.removes_rows(delta.open_table(source, root), root, commits)
        case FileSource():
            return not set((then.files or {}).values()) <= set((now.files or {}).values())
    return None


def at_path(
    path: str, csv: Mapping[str, Any] | None = None, root: Path | None = None
) -> ResolvedSources:
    """A Delta table or a file, whichever is there.

    `csv` has fields of a Csv, and `root` is the project.
    """
    if unknown := (csv or {}).keys() - (known := vars(Csv()).keys()):
        raise DataError(f"A CSV file has no setting {listed(unknown)}. It has: {listed(known)}.")
    is_table = "://" in path or Path(path, "_delta_log").is_dir()
    source = (
        DeltaSource("input", path) if is_table else FileSource("input", path, csv=Csv(**csv or {}))
    )
    return ResolvedSources.now([source], root or Path.cwd())
