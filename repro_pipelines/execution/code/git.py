"""Reading a git repository's commits."""

import io
import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.errors import SetupError, listed
from repro_pipelines.execution.code.trees import FileInMemory
from repro_pipelines.execution.programs import run_git
from repro_pipelines.store import pins

MAX_LISTED_CHANGES = 20

_REGULAR_MODE_PREFIX = "100"
_EXECUTABLE_MODE = "100755"
_STATUS_PREFIX_LENGTH = len("XY ")


@dataclass(frozen=True)
class Committed:
    """One entry of a commit's tree: its mode, and the id of its git object.

    Its repr goes into Dagster's code versions, so new names here mark every model as out of date.
    """

    mode: str
    object: str

    @property
    def is_plain(self) -> bool:
        """Whether it is a regular file, and neither a link nor a submodule."""
        return self.mode.startswith(_REGULAR_MODE_PREFIX)


def has_git(root: Path) -> bool:
    """Return whether the folder is inside a git repository."""
    return any((folder / ".git").exists() for folder in (root, *root.parents))


def clean_head(root: Path, paths: Sequence[str], ignored_name: str = "") -> str:
    """Return the commit that is checked out, if nothing under these paths differs from it."""
    try:
        commit = run_git(root, "rev-parse", "--verify", "HEAD").decode().strip()
    except SetupError as error:
        raise SetupError(
            f"Training runs from a git commit, and {root} has none. "
            f"Commit the project, or deploy it with `repro bake`. ({error})"
        ) from None
    changed = sorted(
        path
        for path in _changed_paths(root, paths)
        if "__pycache__/" not in path and Path(path).name != ignored_name
    )
    if changed:
        raise SetupError(
            "Training runs from a commit, but these files have uncommitted changes: "
            f"{listed(changed, MAX_LISTED_CHANGES)}. Commit or undo them."
        )
    return commit


def checked_out_since(root: Path, moment: float) -> list[str]:
    """Return the files that are as the commit has them now, but were written after a moment."""
    tracked = _split_records(run_git(root, "ls-files", "-z"))
    present = time.time()
    written = [path for path in tracked if moment < _modified_at(root / path) <= present]
    if not written:
        return []
    edited = run_git(root, "diff", "--name-only", "--relative", "--no-renames", "-z", "HEAD")
    return sorted(set(written) - set(_split_records(edited)))


def _modified_at(file: Path) -> float:
    """Return when a file was last written, or 0 if it is gone."""
    try:
        return file.lstat().st_mtime
    except OSError:
        return 0


def list_commit(root: Path, commit: str, paths: Sequence[str] = ()) -> dict[str, Committed]:
    """Return the commit's entries under these paths, or all of them, by path.

    They come from git's objects, as `git archive` would drop or rewrite files by their attributes.
    """
    entries = {}
    for line in _split_records(run_git(root, "ls-tree", "-r", "-z", commit, "--", *paths)):
        details, _, path = line.partition("\t")
        mode, _, object_id = details.split()
        entries[path] = Committed(mode, object_id)
    return entries


def list_working_tree(root: Path, paths: Sequence[str]) -> list[str]:
    """Return the paths under these that git tracks or does not ignore, sorted."""
    output = run_git(
        root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths
    )
    return sorted(_split_records(output))


def read_files(root: Path, entries: Mapping[str, Committed]) -> dict[str, FileInMemory]:
    """Return these entries' files as they were committed, by path."""
    contents = _read_objects(root, entries.values())
    return {
        path: FileInMemory(content, executable=entry.mode == _EXECUTABLE_MODE)
        for (path, entry), content in zip(entries.items(), contents, strict=True)
    }


def committed_pins(root: Path) -> Iterable[pins.Pin]:
    """Return the pins that are committed at the tip of any branch or tag."""
    paths: dict[Committed, str] = {}
    for commit in run_git(root, "rev-list", "--all", "--no-walk").decode().split():
        for path, entry in list_commit(root, commit, [pins.FOLDER]).items():
            if path.endswith(".json"):
                paths[entry] = path
    contents = _read_objects(root, paths.keys())
    return map(pins.parse, contents, paths.values())


def _changed_paths(root: Path, paths: Sequence[str]) -> set[str]:
    """Return the files under these paths that are modified, staged or untracked."""
    status = run_git(
        root, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--", *paths
    )
    return {line[_STATUS_PREFIX_LENGTH:] for line in _split_records(status)}


def _split_records(output: bytes) -> list[str]:
    """Return the records that a git command printed with `-z`."""
    return [os.fsdecode(record) for record in output.split(b"\0") if record]


def _read_objects(root: Path, entries: Collection[Committed]) -> list[bytes]:
    """Return the content of each entry, from one call to git."""
    request = "\n".join(entry.object for entry in entries).encode()
    response = io.BytesIO(run_git(root, "cat-file", "--batch", input=request))
    contents = []
    for _ in entries:
        # Each answer is a line that ends with the size, then the content and a newline.
        size = int(response.readline().split()[-1])
        contents.append(response.read(size))
        response.read(1)
    return contents
