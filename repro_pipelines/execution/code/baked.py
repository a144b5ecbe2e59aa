"""A commit baked into a file, for a project that is deployed without its git repository."""

from pathlib import Path

from repro_pipelines.errors import IntegrityError, SetupError, listed
from repro_pipelines.execution.code.git import has_git
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import sha256_of_file
from repro_pipelines.store.records.base import Value
from repro_pipelines.store.records.model import TreeFile

FILE = ".repro-baked.json"


class Baked(Value, frozen=True):
    commit: str
    files: tuple[TreeFile, ...]
    packages: str
    """What the lock gave for the training environment, so that nothing has to be resolved later."""

    def under(self, paths: list[str]) -> list[TreeFile]:
        return [file for file in self.files if any(map(Path(file.path).is_relative_to, paths))]

    def require_unchanged(self, root: Path, paths: list[str]) -> None:
        """Files that were added are never exported, so only these can matter."""
        changed = [
            file.path
            for file in self.under(paths)
            if not (root / file.path).is_file() or sha256_of_file(root / file.path) != file.sha256
        ]
        if changed:
            raise SetupError(
                f"These files differ from the baked commit {short(self.commit)}: {listed(changed, 20)}."
            )


def of(root: Path) -> Baked | None:
    """Where there is a repository, it counts, and a baked file left over from a build does not."""
    if has_git(root) or not (root / FILE).exists():
        return None
    try:
        return Baked.parse((root / FILE).read_bytes(), FILE)
    except IntegrityError as error:
        raise SetupError(f"{error} Write it again with `repro bake`.") from None
