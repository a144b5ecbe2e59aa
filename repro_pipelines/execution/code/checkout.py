"""What a clean commit says about a pipeline: its code and its lock.

The working tree is never trained on, except in a trial.
"""

import inspect
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.errors import DeclarationError, SetupError, listed
from repro_pipelines.execution.code import baked, git, trees
from repro_pipelines.execution.code.baked import Baked
from repro_pipelines.execution.code.imports import is_of_project, with_imports
from repro_pipelines.execution.code.trees import FileInMemory, FileOnDisk
from repro_pipelines.execution.environments import lockfile
from repro_pipelines.pipeline import Command, Pipeline
from repro_pipelines.store import pins
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.base import canonical, digest_of
from repro_pipelines.store.records.model import TreeFile
from repro_pipelines.store.records.references import save_blob

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


@dataclass(frozen=True)
class Export:
    """Where a pipeline's committed code and lock are in the store."""

    commit: str
    code: str
    """The id of the code's tree."""
    lock: str
    """The digest of the lock file's blob."""
    declaration: str
    """The path of the file that declares the pipeline, within the project."""


def export(store: Store, pipeline: Pipeline) -> Export:
    """Copy the pipeline's code and lock from HEAD into the store.

    It refuses if they, the declaration or the pipeline's pin have uncommitted changes.
    """
    root = pipeline.root
    code_paths = _code_paths(pipeline)
    lock = lockfile.find_lock(root)
    pin = pins.path_of(pipeline.name)
    required = [*_declaration_files(pipeline), lock]
    if lock == "uv.lock":
        required.append("pyproject.toml")

    # A pin that is committed but deleted on disk is an uncommitted change too.
    commit, files = _read_clean_commit(root, [*code_paths, *required, pin])
    _require_loaded_from_head(pipeline)
    if (root / pin).exists():
        required.append(pin)
    if missing := [path for path in required if path not in files]:
        raise SetupError(f"Training needs {listed(missing)} in git. Commit what is missing.")

    code = {path: files[path] for path in sorted(files) if trees.is_under(path, code_paths)}
    _require_trainer_code(pipeline, code_paths, code.keys())
    _require_no_lfs_pointers(code)
    return Export(
        commit=commit,
        code=trees.save(store, code),
        lock=save_blob(store, files[lock].content),
        declaration=_path_in_project(pipeline, pipeline.declared_in),
    )


def bake(root: Path) -> Baked:
    """Write the commit, the digest of each of its files and the training packages into one file."""
    commit = git.clean_head(root, ["."], ignored_name=baked.FILE)
    entries = git.list_commit(root, commit)
    plain_entries = {path: entry for path, entry in entries.items() if entry.is_plain}
    files = tuple(
        TreeFile(path=path, sha256=sha256(file.content), executable=file.executable)
        for path, file in git.read_files(root, plain_entries).items()
    )
    packages = lockfile.training_packages(root).decode()
    baked_commit = Baked(commit=commit, files=files, packages=packages)
    (root / baked.FILE).write_bytes(canonical(baked_commit.as_json()))
    return baked_commit


def save_working_tree(store: Store, pipeline: Pipeline) -> str:
    """Store the pipeline's code as it is on disk, less what git ignores, and return its tree's id.

    Only a trial may use this.
    """
    files = {}
    for path in git.list_working_tree(pipeline.root, _code_paths(pipeline)):
        file = pipeline.root / path
        if file.is_file():
            files[path] = FileOnDisk(file, executable=os.access(file, os.X_OK))
    return trees.save(store, files)


def code_versions(pipelines: Sequence[Pipeline]) -> dict[str, str]:
    """Return, by each pipeline's name, a digest that changes with its committed code.

    One call to git serves a whole project.
    """
    roots = {pipeline.root for pipeline in pipelines}
    file_versions = {root: _file_versions_by_path(root) for root in roots}
    digests = {}
    for pipeline in pipelines:
        by_path = file_versions[pipeline.root]
        digests[pipeline.name] = digest_of([by_path[path] for path in _code_paths(pipeline)])
    return digests


def _file_versions_by_path(root: Path) -> defaultdict[str, list[str]]:
    """Return, for each committed file and folder, the versions of the files at or under it."""
    by_path: defaultdict[str, list[str]] = defaultdict(list)
    for path, version in _file_versions(root).items():
        by_path[path].append(version)
        for folder in Path(path).parents:
            by_path[str(folder)].append(version)
    return by_path


def _file_versions(root: Path) -> dict[str, str]:
    """Return, for each committed file, a text that changes when the file does."""
    try:
        if baked_commit := baked.load(root):
            return {file.path: file.sha256 for file in baked_commit.files}
        return {path: repr(entry) for path, entry in git.list_commit(root, "HEAD").items()}
    except SetupError:
        return {}  # Training explains a missing repository.


def _read_clean_commit(root: Path, paths: list[str]) -> tuple[str, dict[str, FileInMemory]]:
    """Return the project's commit and its files under these paths, if none has changed since."""
    if baked_commit := baked.load(root):
        baked_commit.require_unchanged(root, paths)
        files = {
            file.path: FileInMemory((root / file.path).read_bytes(), file.executable)
            for file in baked_commit.files_under(paths)
        }
        return baked_commit.commit, files

    commit = git.clean_head(root, paths)
    entries = git.list_commit(root, commit, paths)
    if links := [path for path, entry in entries.items() if not entry.is_plain]:
        raise SetupError(
            f"A pipeline's code must be plain files; found a link or submodule at {listed(links)}."
        )
    return commit, git.read_files(root, entries)


def _require_loaded_from_head(pipeline: Pipeline) -> None:
    """Refuse to join one commit's declaration to another's trainer, as after a `git checkout`.

    Any file counts, since a declaration may read its query or its parameters from any.
    """
    if not git.has_git(pipeline.root):
        return
    if changed := git.checked_out_since(pipeline.root, pipeline.loaded_at):
        raise SetupError(
            f"The commit changed after {pipeline.name} was loaded, in "
            f"{listed(changed, git.MAX_LISTED_CHANGES)}. Run it again."
        )


def _module_files(module: str) -> tuple[str, str]:
    """Return where the module is if it is one file, and where if it is a package."""
    path = module.replace(".", "/")
    return f"{path}.py", f"{path}/__init__.py"


def _code_paths(pipeline: Pipeline) -> list[str]:
    """Return the paths that the trainer gets: those in `code`, or else its own folder."""
    if pipeline.code:
        return [_path_in_project(pipeline, path) for path in pipeline.code]
    if isinstance(pipeline.trainer, Command):
        return [_path_in_project(pipeline, pipeline.declared_in.parent)]
    module_file, package_file = _module_files(pipeline.trainer)
    trainer_file = package_file if (pipeline.root / package_file).exists() else module_file
    return [str(Path(trainer_file).parent)]


def _declaration_files(pipeline: Pipeline) -> list[str]:
    """Return the project's files that declare the pipeline, and all that those import."""
    files = {pipeline.declared_in}
    own_classes = [kind for source in pipeline.sources for kind in source.own_classes()]
    for definition in (pipeline.query, pipeline.schema, *own_classes):
        file = _defining_file(definition)
        if file and is_of_project(file, pipeline.root):
            files.add(file)
    return sorted(_path_in_project(pipeline, file) for file in with_imports(files, pipeline.root))


def _defining_file(definition: object) -> Path | None:
    """Return the file that defines a function or a class, and None for anything else."""
    if not (inspect.isfunction(definition) or inspect.isclass(definition)):
        return None
    file = getattr(inspect.getmodule(definition), "__file__", None)
    return Path(file).resolve() if file else None


def _path_in_project(pipeline: Pipeline, path: str | os.PathLike[str]) -> str:
    """Return the path relative to the project's root, or refuse one outside it."""
    absolute = Path(os.path.normpath(pipeline.root / path))
    if not absolute.is_relative_to(pipeline.root):
        raise DeclarationError(
            f"Pipeline {pipeline.name}: {path} is outside the project at {pipeline.root}."
        )
    return str(absolute.relative_to(pipeline.root))


def _require_no_lfs_pointers(code: Mapping[str, FileInMemory]) -> None:
    """Refuse to give a trainer the three lines that a commit has in place of a large file."""
    if pointers := [path for path, file in code.items() if file.content.startswith(_LFS_POINTER)]:
        raise SetupError(
            f"The commit has only a Git LFS pointer for {listed(pointers)}, which is among the "
            "trainer's code. Move it out of that, and declare it in the pipeline's inputs."
        )


def _require_trainer_code(pipeline: Pipeline, code_paths: list[str], files: Set[str]) -> None:
    """Refuse a code path that has no committed file, and a trainer module outside the code."""
    empty_paths = [
        path for path in code_paths if not any(Path(file).is_relative_to(path) for file in files)
    ]
    if empty_paths:
        raise DeclarationError(
            f"Pipeline {pipeline.name}: git has no code for its trainer at {listed(empty_paths)}."
        )
    if isinstance(pipeline.trainer, Command):
        return
    module_file, package_file = _module_files(pipeline.trainer)
    if module_file not in files and package_file not in files:
        raise DeclarationError(
            f"Pipeline {pipeline.name}: its trainer {module_file} is not among the committed files "
            f"of {listed(code_paths)}."
        )
