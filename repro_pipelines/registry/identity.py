"""Telling whether two reads are of the same source, whatever it is called or however spelled."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from repro_pipelines.store.index import DIGITS
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import SourceVersion
from repro_pipelines.store.records.incidents import Identity

_ANY_DEPTH = "**"
_WILDCARD = re.compile(r"[*?]|\[.+?\]")


def identity_of(versions: Iterable[SourceVersion]) -> Identity:
    """Return all that these versions of a source are known by."""
    ids: set[str] = set()
    paths: set[str] = set()
    contents: set[str] = set()
    for version in versions:
        ids.add(version.source_id)
        paths |= paths_of(version)
        if not version.is_numbered:
            contents |= contents_of(version)
    return Identity(
        ids=tuple(sorted(ids)), paths=tuple(sorted(paths)), contents=tuple(sorted(contents))
    )


def is_read_of(identity: Identity, version: SourceVersion) -> bool:
    """Tell whether a version is of the same table, or shares a path or a file with it."""
    return is_at_place_of(identity, version) or not identity.content_set.isdisjoint(
        contents_of(version)
    )


def is_at_place_of(identity: Identity, version: SourceVersion) -> bool:
    """Tell whether a version is of the same table, or shares a path with it."""
    if version.source_id in identity.ids:
        return True
    return any(_overlap(ours, theirs) for ours in identity.paths for theirs in paths_of(version))


def is_same_place(one: SourceVersion | None, other: SourceVersion) -> bool:
    """Tell whether two versions are of the same table, or share a path."""
    if one is None:
        return False
    return is_at_place_of(Identity(ids=(one.source_id,), paths=tuple(paths_of(one))), other)


def contents_of(version: SourceVersion) -> set[str]:
    """Return the start of the digest of each of a version's files, or else of the whole."""
    if version.files is not None:
        return {digest[:DIGITS] for digest in version.files.values()}
    if version.connector == "folder":
        return {version.version[:DIGITS]}
    # Another kind's digest may be no more than a date, which other sources have too.
    return {digest_of(version.state)[:DIGITS]}


def paths_of(version: SourceVersion) -> set[str]:
    """Return globs for a source's files, as it was declared and with its links followed."""
    # A database's location is a variable's name, which all of its tables share.
    if not version.location or version.location.startswith("$"):
        return set()
    spellings = {posixpath.normpath(path) for path in (version.location, version.resolved) if path}
    files = version.files or {}
    if len(files) == 1 and posixpath.normpath(*files) in spellings:
        return spellings
    return {path if _WILDCARD.search(path) else f"{path}/{_ANY_DEPTH}" for path in spellings}


def _overlap(one: str, other: str) -> bool:
    """Tell whether some path could match both globs."""
    return _parts_overlap(_parts_of(one), _parts_of(other))


def _parts_of(glob: str) -> list[str]:
    return glob.removeprefix("./").split("/")


def _parts_overlap(one: Sequence[str], other: Sequence[str]) -> bool:
    for first, second in ((one, other), (other, one)):
        if first and first[0] == _ANY_DEPTH:
            return any(_parts_overlap(first[1:], second[skip:]) for skip in range(len(second) + 1))
    if not one or not other:
        return not one and not other
    return _names_overlap(one[0], other[0]) and _parts_overlap(one[1:], other[1:])


def _names_overlap(one: str, other: str) -> bool:
    """Tell whether some name could match both patterns. Of two wildcards, only the ends count."""
    one_pieces = _WILDCARD.split(one)
    other_pieces = _WILDCARD.split(other)
    if len(one_pieces) == 1 or len(other_pieces) == 1:
        return fnmatchcase(one, other) or fnmatchcase(other, one)
    shorter_start, longer_start = sorted((one_pieces[0], other_pieces[0]), key=len)
    shorter_end, longer_end = sorted((one_pieces[-1], other_pieces[-1]), key=len)
    return longer_start.startswith(shorter_start) and longer_end.endswith(shorter_end)
