"""What the kinds of source in this package share."""

import os
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from repro_pipelines.pipeline import PathLike, Source, Version
from repro_pipelines.pipeline.checks import require

_URL_WITH_PASSWORD_OR_QUERY = re.compile(r"\w+://([^/]*:[^/]*@|.*\?)")


class BuiltInSource(Source):
    """A source that its record describes in full, so that it can be read without its project."""

    connector: ClassVar[str]
    """The name of this kind in records, and its `type` in a Component."""
    checks_its_rows: ClassVar[bool] = False
    """Whether `rows` raises unless they are those of the version, which spares asking again."""

    @property
    def options(self) -> dict[str, Any] | None:
        """Return the JSON values that, beside its name and location, describe this source."""
        return None

    @classmethod
    def from_record(cls, name: str, location: str, options: Mapping[str, Any]) -> Self:
        """Return the source that has this name, location and `options`."""
        return cls(name, **options)

    def removed_files(self, root: Path, first: int, last: Version) -> set[str]:
        """Return what the source has had since version `first`, and no longer has at `last`."""
        return set()

    def restores(self, root: Path, earlier: Version, later: Version, removed: Set[str]) -> bool:
        """Tell whether the source has taken back any of its `removed_files` between two versions.

        So it has if it went back to before the earlier one.
        """
        return False


@dataclass(frozen=True)
class PathSource(BuiltInSource):
    """A source that is at a path or a URL."""

    path: PathLike

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.path, str | os.PathLike), f"Source {self.name} needs a path.")
        # Locations are recorded, so they must not hold a password or a signed query.
        require(
            not _URL_WITH_PASSWORD_OR_QUERY.match(self.location),
            f"Source {self.name}: give its credentials in the environment, not in its URL.",
        )

    @property
    def location(self) -> str:
        """Return the path as it was declared."""
        return str(self.path)

    @classmethod
    def from_record(cls, name: str, location: str, options: Mapping[str, Any]) -> Self:
        return cls(name, location, **options)

    def resolved(self, root: Path) -> Path | str:
        """Return the source's URL, or else its absolute path."""
        return self.location if "://" in self.location else root / Path(self.path).expanduser()

    def real_location(self, root: Path) -> str | None:
        """Return the path with its links followed, or None if it is written so already.

        Within the project it starts there, so that it is the same in every checkout.
        """
        resolved = self.resolved(root)
        if isinstance(resolved, str):
            return None
        real = resolved.resolve()
        if real.is_relative_to(root.resolve()):
            real = real.relative_to(root.resolve())
        return None if str(real) == self.location else str(real)
