"""Reading a git repository's commits."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.errors import SetupError, listed
from repro_pipelines.execution.programs import run_git
from repro_pipelines.store import pins


@dataclass(frozen=True)
class Committed:
    mode: str
    object: str

    @property
    def is_plain(self) -> bool:
        """Neither a link nor a submodule."""
        return self.mode.startswith("100")


def has_git(root: Path) -> bool:
    return any((folder / ".git").exists() for folder in (root, *root.parents))


def clean_head(root: Path, paths: Sequence[str], ignored: str = "") -> str:
    """The commit that is checked out, if nothing under these paths differs from it."""
    try:
        commit = run_git(root, "rev-parse", "--verify", "HEAD").decode().strip()
    except SetupError as error:
        raise SetupError(
            f"Training runs from a git commit, and {root} has none. Commit the project, or deploy it with "
            f"`repro bake`. ({error})"
        ) from None
    status = run_git(
        root, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--", *paths
    )
    changed = {
        os.fsdecode(line[3:])
        for line in status.split(b"\0")
        if line and b"__pycache__/" not in line
    }
    if changed := {path for path in changed if Path(path).name != ignored}:
        raise SetupError(
            f"Training runs from a commit, but these files have uncommitted changes: {listed(sorted(changed), 20)}. "
            "Commit or undo them."
        )
    return commit


def listing(root: Path, commit: str, paths: Sequence[str] = ()) -> dict[str, Committed]:
    """From git's objects, as `git archive` would drop or rewrite files by their attributes."""
    files = {}
    for line in filter(
        None, run_git(root, "ls-tree", "-r", "-z", commit, "--", *paths).split(b"\0")
    ):
        about, _, path = os.fsdecode(line).partition("\t")
        mode, _, object = about.split()
        files[path] = Committed(mode, object)
    return files


def read(root: Path, files: Mapping[str, Committed]) -> dict[str, tuple[bytes, bool]]:
    """Each file's content, and whether it is executable."""
    contents = zip(files.items(), _contents(root, list(files.values())), strict=True)
    return {path: (content, file.mode == "100755") for (path, file), content in contents}


def pinned(root: Path) -> Iterable[pins.Pin]:
    """The pin files at the tip of every branch and tag."""
    found: dict[Committed, str] = {}
    for commit in run_git(root, "rev-list", "--all", "--no-walk").decode().split():
        found |= {
            file: path
            for path, file in listing(root, commit, [pins.FOLDER]).items()
            if path.endswith(".json")
        }
    return map(pins.parse, _contents(root, list(found)), found.values())


def _contents(root: Path, files: list[Committed]) -> list[bytes]:
    stream = io.BytesIO(
        run_git(root, "cat-file", "--batch", input="\n".join(f.object for f in files).encode())
    )
    # Each answer is a line that ends with the size, then the content and a newline.
    return [stream.read(int(stream.readline().split()[-1]) + 1)[:-1] for _ in files]
