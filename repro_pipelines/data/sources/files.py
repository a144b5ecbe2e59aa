"""Parquet and CSV files. Their version is the digest of their bytes."""

import glob
import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import polars as pl

from repro_pipelines.data.sources import formats
from repro_pipelines.data.sources.built_in import PathSource
from repro_pipelines.data.sources.formats import Csv
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import Changes, Version
from repro_pipelines.pipeline.checks import require
from repro_pipelines.store.objects import sha256_of_file
from repro_pipelines.store.records.base import digest_of


@dataclass(frozen=True)
class FileSource(PathSource):
    """A FileSource reads Parquet or CSV files. Its version is their SHA-256.

    Args:
        name: The table's name in queries. Pipelines share a source by giving it the same name.
        path: A file, or a glob of files. A relative path starts at the project root.
        upstream: The key of your own Dagster asset that writes the files, such as "marts/orders".
        csv: How to read a CSV file that can be read in more than one way.

    Example:
        >>> prices = FileSource("prices", "exports/prices-*.csv", csv=Csv(decimal=","))
    """

    connector = "file"

    csv: Csv = field(default_factory=Csv, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            isinstance(self.csv, Csv), f"Source {self.name}: csv must be a Csv; found {self.csv!r}."
        )

    @property
    def options(self) -> dict[str, Any] | None:
        return None if self.csv == Csv() else json.loads(json.dumps(asdict(self.csv)))

    @classmethod
    def from_record(cls, name: str, location: str, options: Mapping[str, Any]) -> Self:
        return cls(name, location, csv=Csv(**options))

    def version(self, root: Path) -> Version:
        files = {name: _digest(root / name) for name in _files(self, root)}
        modified = max((root / name).stat().st_mtime for name in files)
        return Version(
            digest=digest_of(list(files.values())),
            changed_at=datetime.fromtimestamp(modified, UTC),
            details={"files": files},
        )

    def rows(self, root: Path, version: Version) -> pl.LazyFrame:
        files = {name: root / name for name in version.details["files"]}
        return formats.scan(self.name, files, self.csv)

    def changes(self, root: Path, earlier: Version, later: Version) -> Changes:
        earlier_digests = set(earlier.details["files"].values())
        return Changes(only_added=earlier_digests <= set(later.details["files"].values()))


def _digest(file: Path) -> str:
    """Sensors ask every few seconds.

    A file's times cannot show a write in the instant after the last one.
    """
    found = file.stat()
    if time.time() - found.st_ctime < 2:
        return sha256_of_file(file)
    return _remembered_digest(
        file, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    )


@lru_cache(maxsize=2**16)
def _remembered_digest(file: Path, *_: int) -> str:
    return sha256_of_file(file)


def _files(source: FileSource, root: Path) -> list[str]:
    pattern = str(Path(source.path).expanduser())
    if (root / pattern).is_dir():
        raise DataError(
            f"Source {source.name}: {source.path} is a folder. Name a file, or a glob "
            "such as *.csv."
        )
    names = (
        [pattern]
        if (root / pattern).exists()
        else glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
    )
    if files := sorted(name for name in names if (root / name).is_file()):
        return files
    raise DataError(f"Source {source.name} is missing: no file matches {root / pattern}.")
