"""Globs, matched alike on disk and in object stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

_ANY_DEPTH = "**"


@dataclass(frozen=True)
class Pattern:
    """A glob over the paths below a folder.

    Attributes:
        parts: The glob's parts between its slashes.
        is_hidden: Tells the names that a wildcard passes over. A part that is itself such a name,
            as `_part-*` may be, still finds them.
    """

    parts: tuple[str, ...]
    is_hidden: Callable[[str], bool] = lambda name: False
    _last_parts: dict[str, list[str]] = field(default_factory=dict, init=False, compare=False)
    """What a name in each folder that was met may match. Folders have many files."""

    @property
    def is_shallow(self) -> bool:
        """Whether it matches only what is directly in the folder."""
        return len(self.parts) == 1 and self.parts != (_ANY_DEPTH,)

    def matches(self, path: str) -> bool:
        """Tell whether the file at a path matches."""
        folder, _, name = path.rpartition("/")
        if folder not in self._last_parts:
            rests = self._rests_below(folder.split("/") if folder else [])
            self._last_parts[folder] = [rest[0] for rest in rests if len(rest) == 1]
        return any(self._matches_name(part, name) for part in self._last_parts[folder])

    def may_match_below(self, path: str) -> bool:
        """Tell whether the folder at a path can hold a file that matches."""
        return any(self._rests_below(path.split("/")))

    def _rests_below(self, folders: Sequence[str]) -> list[tuple[str, ...]]:
        """Return what may be left of the glob after it has matched these nested folders."""
        rests = _with_no_depth(self.parts)
        for folder in folders:
            matching = [rest for rest in rests if rest and self._matches_name(rest[0], folder)]
            advanced = {rest if rest[0] == _ANY_DEPTH else rest[1:] for rest in matching}
            rests = [shorter for rest in advanced for shorter in _with_no_depth(rest)]
        return rests

    def _matches_name(self, part: str, name: str) -> bool:
        if self.is_hidden(name) and not self.is_hidden(part):
            return False
        return part == _ANY_DEPTH or fnmatchcase(name, part)


def _with_no_depth(parts: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Return a glob, and what is left of it where a leading `**` stands for no folder at all."""
    if parts[:1] == (_ANY_DEPTH,):
        return [parts, *_with_no_depth(parts[1:])]
    return [parts]
