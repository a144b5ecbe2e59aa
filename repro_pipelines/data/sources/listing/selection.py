"""Which files a source's path stands for."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Literal

from repro_pipelines.data.sources.listing.bucket import BucketFolder
from repro_pipelines.data.sources.listing.disk import DiskFolder
from repro_pipelines.data.sources.listing.folders import File, Folder
from repro_pipelines.data.sources.listing.patterns import Pattern

_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Selection:
    """The files that a path stands for.

    Attributes:
        kind: What the path is.
        folder: The folder itself, the one that holds the file, or a glob's fixed prefix.
        prefix: That folder as the path has it, ready for a file's path to be appended.
        glob: What the files' paths match in that folder.
        files: In the order of their paths. There may be none.
        folders: The path of each folder that was met in looking for them, hidden ones too.
    """

    kind: Literal["file", "folder", "glob"]
    folder: Folder
    prefix: str
    glob: str
    files: list[File]
    folders: set[str]

    @property
    def modified(self) -> datetime:
        """When the newest of the files was written."""
        return datetime.fromtimestamp(max(file.modified for file in self.files), UTC)


def select(location: str, root: Path, is_hidden: Callable[[str], bool]) -> Selection:
    """List the files of a path or URL, which is a file, a folder, or else a glob.

    Args:
        location: A relative path starts at `root`.
        root: The project's folder.
        is_hidden: Tells the names to pass over in a folder, and below a glob's fixed prefix.
    """
    top, top_prefix, parts = _split(location, root)

    def below(fixed: tuple[str, ...]) -> tuple[Folder, str]:
        return top.at("/".join(fixed)), top_prefix + "".join(f"{part}/" for part in fixed)

    if parts:
        folder, prefix = below(parts[:-1])
        if file := folder.file(parts[-1]):
            return Selection("file", folder, prefix, file.path, [file], set())

    fixed = tuple(takewhile(lambda part: not _WILDCARD.search(part), parts))
    is_glob = fixed != parts and not top.at("/".join(parts)).exists()
    folder, prefix = below(fixed if is_glob else parts)
    glob = parts[len(fixed) :] if is_glob else ("**",)
    listing = folder.search(Pattern(glob, is_hidden))
    kind: Literal["folder", "glob"] = "glob" if is_glob else "folder"
    return Selection(kind, folder, prefix, "/".join(glob), sorted(listing.files), listing.folders)


def folder_at(location: str, root: Path) -> Folder:
    """Return the folder at a path or URL, which need not exist."""
    top, _, parts = _split(location, root)
    return top.at("/".join(parts))


def _split(location: str, root: Path) -> tuple[Folder, str, tuple[str, ...]]:
    """Return the folder that a location starts at, how that is written, and the other parts."""
    if "://" in location:
        scheme, _, rest = location.partition("://")
        bucket, _, key = rest.partition("/")
        bucket_url = f"{scheme}://{bucket}"
        parts = PurePosixPath(key.strip("/")).parts
        return BucketFolder.top(bucket_url, root), f"{bucket_url}/", parts
    path = Path(location).expanduser()
    return DiskFolder(root / path.anchor), path.anchor, path.relative_to(path.anchor).parts
