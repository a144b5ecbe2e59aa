"""Exporting a pipeline's code from a real git repository, or from a baked commit."""

import shutil
import time

import pytest
from projects import Project

from repro_pipelines import DeltaSource, Pipeline, Split
from repro_pipelines.errors import DeclarationError, SetupError
from repro_pipelines.execution.code import checkout
from repro_pipelines.store.records.model import Tree
from repro_pipelines.store.records.references import blob

COMMITTED_CODE = {"toy/pipeline.py": "# declaration", "toy/trainer.py": "# trainer"}


@pytest.fixture
def repository(tmp_path):
    """A committed project with a lock, a declaration and a trainer. Nothing in it is imported."""
    project = Project(tmp_path / "project")
    for path, text in COMMITTED_CODE.items():
        project.write(path, text)
    project.write("requirements.txt", "# lock")
    project.git("init", "--quiet")
    project.commit()
    return project


def declare(project, trainer="toy.trainer", code=None):
    return Pipeline(
        "toy",
        sources=[DeltaSource("points", "warehouse/points")],
        query="SELECT * FROM points",
        key="id",
        split=Split(train=0.6, val=0.2, test=0.2),
        trainer=trainer,
        code=code,
        declared_in=project.root / "toy/pipeline.py",
    )


def texts_in(store, tree):
    files = Tree.load(store, tree).files
    return {file.path: blob(file.sha256).read(store).decode() for file in files}


def test_an_export_holds_the_trainers_folder_and_the_lock_at_head(store, repository):
    repository.write("scratch.py", "# not committed, and not the pipeline's")
    repository.write("toy/__pycache__/trainer.pyc", "")
    export = checkout.export(store, declare(repository))
    assert export.commit == repository.git("rev-parse", "HEAD").strip()
    assert texts_in(store, export.code) == COMMITTED_CODE
    assert blob(export.lock).read(store) == b"# lock"
    assert export.declaration == "toy/pipeline.py"


def test_a_pipeline_that_was_loaded_before_its_files_changed_is_refused(store, repository):
    repository.write("query.sql", "SELECT 1")
    repository.commit()
    pipeline = declare(repository)
    time.sleep(0.05)  # A file's time comes from a coarse clock.
    repository.write("query.sql", "SELECT 2")
    assert checkout.export(store, pipeline).declaration == "toy/pipeline.py"
    repository.commit()
    with pytest.raises(SetupError, match=r"changed after toy was loaded, in query\.sql"):
        checkout.export(store, pipeline)
    assert checkout.export(store, declare(repository)).declaration == "toy/pipeline.py"


def test_an_export_keeps_which_files_are_executable(store, repository):
    (repository.root / "toy/trainer.py").chmod(0o755)
    repository.commit()
    tree = Tree.load(store, checkout.export(store, declare(repository)).code)
    assert [file.path for file in tree.files if file.executable] == ["toy/trainer.py"]


@pytest.mark.parametrize(
    "path",
    ["toy/trainer.py", "toy/pipeline.py", "toy/new é.py", "requirements.txt", "pins/toy.json"],
)
def test_an_uncommitted_change_is_refused_by_name(store, repository, path):
    repository.write(path, "# edited")
    with pytest.raises(SetupError, match=f"uncommitted changes: {path}"):
        checkout.export(store, declare(repository))


def test_a_declaration_outside_the_code_must_be_committed_too(store, repository):
    repository.write("toy/pipeline.py", "# edited")
    with pytest.raises(SetupError, match=r"uncommitted changes: toy/pipeline\.py"):
        checkout.export(store, declare(repository, code=["toy/trainer.py"]))


def test_the_commit_is_exported_whatever_git_is_told_to_hide(store, repository):
    repository.write(".gitattributes", "toy/trainer.py export-ignore")
    repository.commit()
    repository.git("update-index", "--assume-unchanged", "toy/trainer.py")
    repository.write("toy/trainer.py", "# edited")
    assert texts_in(store, checkout.export(store, declare(repository)).code) == COMMITTED_CODE


def test_a_lock_that_git_ignores_is_refused(store, repository):
    repository.write(".gitignore", "requirements.txt")
    (repository.root / "requirements.txt").unlink()
    repository.commit()
    repository.write("requirements.txt", "# lock")
    with pytest.raises(SetupError, match=r"needs requirements\.txt in git"):
        checkout.export(store, declare(repository))


def test_a_link_in_the_code_is_refused(store, repository):
    (repository.root / "toy/link").symlink_to("trainer.py")
    repository.commit()
    with pytest.raises(SetupError, match="link or submodule at toy/link"):
        checkout.export(store, declare(repository))


def test_a_project_without_a_commit_is_refused(store, repository):
    shutil.rmtree(repository.root / ".git")
    repository.git("init", "--quiet")
    with pytest.raises(SetupError, match="has none"):
        checkout.export(store, declare(repository))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"trainer": "toy.nowhere"}, r"toy/nowhere\.py is not among the committed files"),
        ({"code": ["toy", "shared"]}, "git has no code for its trainer at shared"),
        ({"code": ["../elsewhere"]}, "outside the project"),
    ],
)
def test_code_that_the_commit_does_not_have_is_refused(store, repository, fields, message):
    with pytest.raises(DeclarationError, match=message):
        checkout.export(store, declare(repository, **fields))


def test_a_baked_project_exports_the_same_without_git_until_a_file_changes(store, repository):
    from_git = checkout.export(store, declare(repository))
    checkout.bake(repository.root)
    shutil.rmtree(repository.root / ".git")
    repository.write("toy/added.py", "# never exported")
    assert checkout.export(store, declare(repository)) == from_git

    repository.write("toy/trainer.py", "# edited")
    with pytest.raises(SetupError, match=r"differ from the baked commit \w+: toy/trainer\.py"):
        checkout.export(store, declare(repository))


def test_the_working_tree_has_edits_and_new_files_but_no_ignored_ones(store, repository):
    repository.write(".gitignore", "*.log")
    for path in ("toy/trainer.py", "toy/new.py", "toy/run.log"):
        repository.write(path, "# edited")
    assert texts_in(store, checkout.save_working_tree(store, declare(repository))) == {
        "toy/new.py": "# edited",
        "toy/pipeline.py": "# declaration",
        "toy/trainer.py": "# edited",
    }


def test_a_code_version_changes_only_with_the_pipelines_committed_code(repository):
    pipelines = [declare(repository)]
    original = checkout.code_versions(pipelines)
    repository.write("README.md", "Notes")
    repository.commit()
    repository.write("toy/trainer.py", "# edited")
    assert checkout.code_versions(pipelines) == original
    repository.commit()
    assert checkout.code_versions(pipelines) != original


IMPORTING = {
    "toy/pipeline.py": "import shared.gates\ndef query():\n    from features import recent",
    "shared/__init__.py": "",
    "shared/gates.py": "from . import bounds\nfrom .limits.auc import LOWEST",
    "shared/bounds.py": "",
    "shared/limits/auc.py": "import json, shared.gates",
    "src/features.py": "",
}


@pytest.mark.parametrize("edited", list(IMPORTING)[1:])
def test_an_uncommitted_edit_to_a_module_that_the_declaration_imports_is_refused(
    store, repository, edited
):
    for path, text in (IMPORTING | {"shared/other.py": ""}).items():
        repository.write(path, text)
    repository.commit()
    repository.write("shared/other.py", "# Another pipeline's edit.")
    assert checkout.export(store, declare(repository)).declaration == "toy/pipeline.py"

    repository.write(edited, "# An edit.")
    with pytest.raises(SetupError, match=f"uncommitted changes: {edited}"):
        checkout.export(store, declare(repository))


def test_an_imported_module_that_git_ignores_is_refused(store, repository):
    repository.write(".gitignore", "local.py")
    repository.write("local.py", "LOWEST = 0")
    repository.write("toy/pipeline.py", "from local import LOWEST")
    repository.commit()
    with pytest.raises(SetupError, match=r"needs local\.py in git"):
        checkout.export(store, declare(repository))


def test_a_pointer_of_git_lfs_is_not_trained_on(store, repository):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"
    repository.write("toy/words.txt", pointer)
    repository.commit()
    with pytest.raises(SetupError, match=r"LFS pointer for toy/words\.txt.*inputs"):
        checkout.export(store, declare(repository))
