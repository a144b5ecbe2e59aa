"""The source protocol: what a pipeline needs to know of a place that its rows come from."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from repro_pipelines.errors import DataError
from repro_pipelines.pipeline.checks import require, require_name

if TYPE_CHECKING:
    import polars as pl

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Version:
    """A Version says which rows a source has at one moment.

    It is recorded with each snapshot, so it must hold no secret and no cell's value.

    Args:
        digest: A text that differs whenever the rows do, such as a digest of the data or of its
            commit. A number alone is not enough, as a restored backup uses its numbers again.
        identity: What tells this table from one that later takes its place. By default, that is
            the source's location.
        number: The source's own sequence number, if it has one. `--from-version` and
            `--to-version` refer to it.
        changed_in: The number of the version that made these rows, if this one is only upkeep.
            `digest` and `changed_at` are then those of that version.
        changed_at: When the rows last changed. By default, that is now.
        details: JSON values that the source needs to read this version or to compare it.

    Example:
        >>> version = Version(digest="9f86d081", number=12)
    """

    digest: str
    identity: str | None = None
    number: int | None = None
    changed_in: int | None = None
    changed_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    details: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(isinstance(self.digest, str), "A Version's digest must be text.")
        require(
            isinstance(self.changed_at, datetime) and self.changed_at.utcoffset() is not None,
            "A Version's changed_at must be a datetime with a time zone, as in datetime.now(UTC).",
        )


@dataclass(frozen=True, kw_only=True)
class Changes:
    """Changes says what happened to a source's rows between two versions.

    Args:
        only_added: Whether all the earlier rows are still there as they were.

    Example:
        >>> changes = Changes(only_added=True)
    """

    only_added: bool


@dataclass(frozen=True)
class Source(ABC):
    """A Source is a table that queries refer to by name.

    Each kind of source is a frozen dataclass that derives from this one. It has a `location`, a
    `version` and `rows`, and the rest is optional. `root` is always the project's folder.

    Args:
        name: The table's name in queries. Pipelines share a source by giving it the same name.
        upstream: The key of your own Dagster asset that writes this table, such as "marts/orders".
    """

    name: str
    upstream: str | None = field(default=None, kw_only=True)

    has_history: ClassVar[bool] = False
    """Whether `rows` can read earlier versions too, and `version_at` can find them."""

    def __post_init__(self) -> None:
        require(
            isinstance(self.upstream, str | None),
            f'Source {self.name}: write its upstream as "prefix/name".',
        )
        require_name("source", self.name)

    @classmethod
    def own_classes(cls) -> list[type]:
        """Return the classes of this kind of source that a user wrote. A built-in kind has none."""
        kinds = [kind for kind in cls.__mro__ if kind not in (ABC, object)]
        return [kind for kind in kinds if not kind.__module__.startswith("repro_pipelines.")]

    @property
    @abstractmethod
    def location(self) -> str:
        """Return where the source is, in a form that is safe to record and show."""

    @property
    def is_watchable(self) -> bool:
        """Return whether `version` is cheap enough for a sensor to call every few seconds."""
        return True

    @abstractmethod
    def version(self, root: Path) -> Version:
        """Return the version that the source is at now."""

    @abstractmethod
    def rows(self, root: Path, version: Version) -> "pl.LazyFrame | pl.DataFrame":
        """Return the rows of a version, in the same order every time."""

    def version_at(self, root: Path, time: datetime) -> Version:
        """Return the version that the source was at, at a time in the past."""
        lack = "has no version_at" if self.has_history else "keeps no history"
        raise DataError(f"Source {self.name} {lack}, so it cannot be read as of an earlier time.")

    def version_numbered(self, root: Path, number: int) -> Version | None:
        """Return the version that has this number, or None if the source does not know one."""
        return None

    def changes(self, root: Path, earlier: Version, later: Version) -> Changes | None:
        """Return what happened between two versions, or None if the source cannot tell."""
        return None
