"""What a clean commit says about a pipeline: its code and its lock. The working tree is never trained on."""

import inspect
import io
import os
from collections import defaultdict
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.errors import DeclarationError, SetupError, listed
from repro_pipelines.execution import baked, trees
from repro_pipelines.execution.baked import Baked
from repro_pipelines.execution.environments import lock_of, packages_of
from repro_pipelines.execution.programs import git
from repro_pipelines.pipeline import Command, Pipeline
from repro_pipelines.store import pins
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.base import canonical, digest_of, save_blob
from repro_pipelines.store.records.model import TreeFile


@dataclass(frozen=True)
class Export:
    commit: str
    code: str
    lock: str
    declaration: str


@dataclass(frozen=True)
class _Committed:
    mode: str
    object: str


def export(store: Store, pipeline: Pipeline) -> Export:
    """Copy the pipeline's code and lock from HEAD into the store, unless they have uncommitted changes."""
    root, code = pipeline.root, _code_paths(pipeline)
    lock, pin = lock_of(root), pins.path_of(pipeline.name)
    declaration = [*_declaration_files(pipeline), lock, *(["pyproject.toml"] if lock == "uv.lock" else [])]
    watched = [*code, *declaration, pin]
    if frozen := baked.of(root):
        frozen.require_unchanged(root, watched)
        commit = frozen.commit
        files = {file.path: ((root / file.path).read_bytes(), file.executable) for file in frozen.under(watched)}
    else:
        commit = _head(root)
        _require_clean(root, watched)
        files = _files_at(root, commit, watched)

    needed = [*declaration, pin] if (root / pin).exists() else declaration
    if missing := [path for path in needed if path not in files]:
        raise SetupError(f"Training needs {listed(missing)} in git. Commit what is missing.")
    exported = {path: file for path, file in files.items() if any(map(Path(path).is_relative_to, code))}
    _require_trainable(pipeline, code, exported.keys())
    return Export(
        commit=commit,
        code=trees.save(store, dict(sorted(exported.items()))),
        lock=save_blob(store, files[lock][0]),
        declaration=_relative(pipeline, pipeline.declared_in),
    )


def bake(root: Path) -> Baked:
    """Write the commit, the digest of each of its files, and the training environment into one file."""
    commit = _head(root)
    _require_clean(root, ["."], ignored=baked.FILE)
    plain = {path: file for path, file in _listing(root, commit, []).items() if file.mode.startswith("100")}
    files = [
        TreeFile(path=path, sha256=sha256(content), executable=file.mode == "100755")
        for (path, file), content in zip(plain.items(), _contents(root, list(plain.values())), strict=True)
    ]
    made = Baked(commit=commit, files=tuple(files), packages=packages_of(root).decode())
    (root / baked.FILE).write_bytes(canonical(made.as_json()))
    return made


def _files_at(root: Path, commit: str, paths: list[str]) -> dict[str, tuple[bytes, bool]]:
    """Each file's content, and whether it is executable."""
    files = _listing(root, commit, paths)
    if links := [path for path, file in files.items() if not file.mode.startswith("100")]:
        raise SetupError(f"A pipeline's code must be plain files; found a link or submodule at {listed(links)}.")
    contents = _contents(root, list(files.values()))
    return {
        path: (content, file.mode == "100755") for (path, file), content in zip(files.items(), contents, strict=True)
    }


def working_tree(store: Store, pipeline: Pipeline) -> str:
    """The pipeline's code as it is on disk, less what git ignores. Only a trial may use this."""
    listing = git(
        pipeline.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *_code_paths(pipeline)
    )
    files = {path: pipeline.root / path for path in sorted(map(os.fsdecode, listing.split(b"\0")))}
    return trees.save(store, {path: (file, os.access(file, os.X_OK)) for path, file in files.items() if file.is_file()})


def code_versions(pipelines: Sequence[Pipeline]) -> dict[str, str]:
    """For each pipeline, a digest that changes with its committed code. One call to git serves a whole project."""
    committed: dict[Path, dict[str, list[str]]] = {}
    for root in {pipeline.root for pipeline in pipelines}:
        under = committed[root] = defaultdict(list)
        with suppress(SetupError):  # Training explains a missing repository.
            frozen = baked.of(root)
            files = {f.path: f.sha256 for f in frozen.files} if frozen else _listing(root, "HEAD", [])
            for path, file in files.items():
                for folder in (path, *map(str, Path(path).parents)):
                    under[folder].append(str(file))
    return {p.name: digest_of([committed[p.root][path] for path in _code_paths(p)]) for p in pipelines}


def committed_pins(root: Path) -> list[pins.Pin]:
    """The pin files at the tip of every branch and tag."""
    found: dict[_Committed, str] = {}
    for commit in git(root, "rev-list", "--all", "--no-walk").decode().split():
        found |= {file: path for path, file in _listing(root, commit, [pins.FOLDER]).items() if path.endswith(".json")}
    return [
        pins.parse(content, path) for content, path in zip(_contents(root, list(found)), found.values(), strict=True)
    ]


def _module_files(module: str) -> tuple[str, str]:
    return f"{module.replace('.', '/')}.py", f"{module.replace('.', '/')}/__init__.py"


def _code_paths(pipeline: Pipeline) -> list[str]:
    if pipeline.code:
        return [_relative(pipeline, path) for path in pipeline.code]
    if isinstance(pipeline.trainer, Command):
        return [_relative(pipeline, pipeline.declared_in.parent)]
    file, package = map(Path, _module_files(pipeline.trainer))
    return [str((package if (pipeline.root / package).exists() else file).parent)]


def _declaration_files(pipeline: Pipeline) -> list[str]:
    """The file that declares the pipeline, and those of the project that define its query and its schema."""
    files = {pipeline.declared_in}
    for part in (pipeline.query, pipeline.schema):
        if (inspect.isfunction(part) or inspect.isclass(part)) and (module := inspect.getmodule(part)):
            file = Path(getattr(module, "__file__", None) or "/").resolve()
            if file.is_relative_to(pipeline.root) and "site-packages" not in file.parts:
                files.add(file)
    return sorted(_relative(pipeline, file) for file in files)


def _relative(pipeline: Pipeline, path: str | os.PathLike[str]) -> str:
    full = Path(os.path.normpath(pipeline.root / path))
    if not full.is_relative_to(pipeline.root):
        raise DeclarationError(f"Pipeline {pipeline.name}: {path} is outside the project at {pipeline.root}.")
    return str(full.relative_to(pipeline.root))


def _head(root: Path) -> str:
    try:
        return git(root, "rev-parse", "--verify", "HEAD").decode().strip()
    except SetupError as error:
        raise SetupError(
            f"Training runs from a git commit, and {root} has none. Commit the project, or deploy it with "
            f"`repro bake`. ({error})"
        ) from None


def _require_clean(root: Path, paths: list[str], ignored: str = "") -> None:
    status = git(root, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--", *paths)
    changed = {os.fsdecode(line[3:]) for line in status.split(b"\0") if line and b"__pycache__/" not in line}
    if changed := {path for path in changed if Path(path).name != ignored}:
        raise SetupError(
            f"Training runs from a commit, but these files have uncommitted changes: {listed(sorted(changed), 20)}. "
            "Commit or undo them."
        )


def _listing(root: Path, commit: str, paths: list[str]) -> dict[str, _Committed]:
    """From git's objects, as `git archive` would drop or rewrite files by their attributes."""
    files = {}
    for line in filter(None, git(root, "ls-tree", "-r", "-z", commit, "--", *paths).split(b"\0")):
        about, _, path = os.fsdecode(line).partition("\t")
        mode, _, object = about.split()
        files[path] = _Committed(mode, object)
    return files


def _require_trainable(pipeline: Pipeline, code: list[str], files: Set[str]) -> None:
    if absent := [path for path in code if not any(Path(file).is_relative_to(path) for file in files)]:
        raise DeclarationError(f"Pipeline {pipeline.name}: git has no code for its trainer at {listed(absent)}.")
    if isinstance(pipeline.trainer, str) and files.isdisjoint(expected := _module_files(pipeline.trainer)):
        raise DeclarationError(
            f"Pipeline {pipeline.name}: its trainer {expected[0]} is not among the committed files of {listed(code)}."
        )


def _contents(root: Path, files: list[_Committed]) -> list[bytes]:
    stream = io.BytesIO(git(root, "cat-file", "--batch", input="\n".join(f.object for f in files).encode()))
    # Each answer is a line that ends with the size, then the content and a newline.
    return [stream.read(int(stream.readline().split()[-1]) + 1)[:-1] for _ in files]
