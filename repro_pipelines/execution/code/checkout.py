"""What a clean commit says about a pipeline: its code and its lock. The working tree is never trained on."""

import inspect
import os
from collections import defaultdict
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from repro_pipelines.errors import DeclarationError, SetupError, listed
from repro_pipelines.execution.code import baked, git, trees
from repro_pipelines.execution.code.baked import Baked
from repro_pipelines.execution.environments.lockfile import lock_of, packages_of
from repro_pipelines.execution.programs import run_git
from repro_pipelines.pipeline import Command, Pipeline
from repro_pipelines.store import pins
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.base import canonical, digest_of
from repro_pipelines.store.records.model import TreeFile
from repro_pipelines.store.records.references import save_blob


@dataclass(frozen=True)
class Export:
    commit: str
    code: str
    lock: str
    declaration: str


def export(store: Store, pipeline: Pipeline) -> Export:
    """Copy the pipeline's code and lock from HEAD into the store, unless they have uncommitted changes."""
    root, code = pipeline.root, _code_paths(pipeline)
    lock, pin = lock_of(root), pins.path_of(pipeline.name)
    declaration = [
        *_declaration_files(pipeline),
        lock,
        *(["pyproject.toml"] if lock == "uv.lock" else []),
    ]
    watched = [*code, *declaration, pin]
    if frozen := baked.of(root):
        frozen.require_unchanged(root, watched)
        commit = frozen.commit
        files = {
            file.path: ((root / file.path).read_bytes(), file.executable)
            for file in frozen.under(watched)
        }
    else:
        commit = git.clean_head(root, watched)
        committed = git.listing(root, commit, watched)
        if links := [path for path, file in committed.items() if not file.is_plain]:
            raise SetupError(
                f"A pipeline's code must be plain files; found a link or submodule at {listed(links)}."
            )
        files = git.read(root, committed)

    needed = [*declaration, pin] if (root / pin).exists() else declaration
    if missing := [path for path in needed if path not in files]:
        raise SetupError(f"Training needs {listed(missing)} in git. Commit what is missing.")
    exported = {
        path: file for path, file in files.items() if any(map(Path(path).is_relative_to, code))
    }
    _require_trainable(pipeline, code, exported.keys())
    return Export(
        commit=commit,
        code=trees.save(store, dict(sorted(exported.items()))),
        lock=save_blob(store, files[lock][0]),
        declaration=_relative(pipeline, pipeline.declared_in),
    )


def bake(root: Path) -> Baked:
    """Write the commit, the digest of each of its files, and the training environment into one file."""
    commit = git.clean_head(root, ["."], ignored=baked.FILE)
    plain = {path: file for path, file in git.listing(root, commit).items() if file.is_plain}
    files = [
        TreeFile(path=path, sha256=sha256(content), executable=executable)
        for path, (content, executable) in git.read(root, plain).items()
    ]
    made = Baked(commit=commit, files=tuple(files), packages=packages_of(root).decode())
    (root / baked.FILE).write_bytes(canonical(made.as_json()))
    return made


def working_tree(store: Store, pipeline: Pipeline) -> str:
    """The pipeline's code as it is on disk, less what git ignores. Only a trial may use this."""
    listing = run_git(
        pipeline.root,
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
        "--",
        *_code_paths(pipeline),
    )
    files = {path: pipeline.root / path for path in sorted(map(os.fsdecode, listing.split(b"\0")))}
    return trees.save(
        store,
        {path: (file, os.access(file, os.X_OK)) for path, file in files.items() if file.is_file()},
    )


def code_versions(pipelines: Sequence[Pipeline]) -> dict[str, str]:
    """For each pipeline, a digest that changes with its committed code. One call to git serves a whole project."""
    committed: dict[Path, dict[str, list[str]]] = {}
    for root in {pipeline.root for pipeline in pipelines}:
        under = committed[root] = defaultdict(list)
        with suppress(SetupError):  # Training explains a missing repository.
            frozen = baked.of(root)
            files = (
                {f.path: f.sha256 for f in frozen.files} if frozen else git.listing(root, "HEAD")
            )
            for path, file in files.items():
                for folder in (path, *map(str, Path(path).parents)):
                    under[folder].append(str(file))
    return {
        p.name: digest_of([committed[p.root][path] for path in _code_paths(p)]) for p in pipelines
    }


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
        if (inspect.isfunction(part) or inspect.isclass(part)) and (
            module := inspect.getmodule(part)
        ):
            file = Path(getattr(module, "__file__", None) or "/").resolve()
            if file.is_relative_to(pipeline.root) and "site-packages" not in file.parts:
                files.add(file)
    return sorted(_relative(pipeline, file) for file in files)


def _relative(pipeline: Pipeline, path: str | os.PathLike[str]) -> str:
    full = Path(os.path.normpath(pipeline.root / path))
    if not full.is_relative_to(pipeline.root):
        raise DeclarationError(
            f"Pipeline {pipeline.name}: {path} is outside the project at {pipeline.root}."
        )
    return str(full.relative_to(pipeline.root))


def _require_trainable(pipeline: Pipeline, code: list[str], files: Set[str]) -> None:
    if absent := [
        path for path in code if not any(Path(file).is_relative_to(path) for file in files)
    ]:
        raise DeclarationError(
            f"Pipeline {pipeline.name}: git has no code for its trainer at {listed(absent)}."
        )
    if isinstance(pipeline.trainer, str) and files.isdisjoint(
        expected := _module_files(pipeline.trainer)
    ):
        raise DeclarationError(
            f"Pipeline {pipeline.name}: its trainer {expected[0]} is not among the committed files of {listed(code)}."
        )
