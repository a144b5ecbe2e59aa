"""A commit baked into a file, for a project that is deployed without its git repository."""

from pathlib import Path

from repro_pipelines.errors import IntegrityError, SetupError, listed
from repro_pipelines.execution.code import git, trees
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import sha256_of_file
from repro_pipelines.store.records.base import Value
from repro_pipelines.store.records.model import TreeFile

FILE = ".repro-baked.json"


class Baked(Value, frozen=True):
    """A commit's id, the digest of each of its files, and its training packages."""

    commit: str
    files: tuple[TreeFile, ...]
    packages: str
    """What the lock gave for the training environment, so that nothing has to be resolved later."""

    def files_under(self, paths: list[str]) -> list[TreeFile]:
        """Return the commit's files at or under these paths."""
        return [file for file in self.files if trees.is_under(file.path, paths)]

    def require_unchanged(self, root: Path, paths: list[str]) -> None:
        """Refuse if one of the commit's files under these paths is missing or differs on disk.

        Files that were added are never exported, so they cannot matter.
        """
        changed = [file.path for file in self.files_under(paths) if not _is_intact(root, file)]
        if changed:
            raise SetupError(
                f"These files differ from the baked commit {short(self.commit)}: "
                f"{listed(changed, git.MAX_LISTED_CHANGES)}."
            )


def load(root: Path) -> Baked | None:
    """Return the project's baked commit, or None if it has none.

    Where there is a repository, that counts, and a baked file left over from a build does not.
    """
    if git.has_git(root) or not (root / FILE).exists():
        return None
    try:
        return Baked.parse((root / FILE).read_bytes(), FILE)
    except IntegrityError as error:
        raise SetupError(f"{error} Write it again with `repro bake`.") from None


def _is_intact(root: Path, file: TreeFile) -> bool:
    path = root / file.path
    return path.is_file() and sha256_of_file(path) == file.sha256
