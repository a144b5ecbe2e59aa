"""Finding a project's pipelines, and seeing its code as it is now."""

import os
import shutil
import sys

import pytest

from repro_pipelines import Project, ReproError, load_pipelines
from repro_pipelines.project import Settings, activated, import_from

FACTORY = """
from repro_pipelines import DeltaSource, Pipeline, Split

def pipeline(name):
    split = Split(train=0.5, test=0.5)
    sources = [DeltaSource("t", "t")]
    return Pipeline(name, sources=sources, query="", key="id", split=split, trainer="t")
"""


def loaded_names(project):
    with activated(Settings.of(project.root)):
        return sorted(pipeline.name for pipeline in load_pipelines("assets"))


@pytest.mark.parametrize(
    "declaration",
    [
        "regional = [pipeline(region) for region in ('de', 'fr')]",
        "regional = {region: pipeline(region) for region in ('de', 'fr')}",
        "regional = {'eu': (pipeline('de'), [pipeline('fr')])}",
        "de = pipeline('de'); every = [de, pipeline('fr'), 'text']; every.append(every)",
    ],
)
def test_lists_and_dicts_of_pipelines_load_each_once(project, declaration):
    project.write("assets/regional/pipeline.py", FACTORY + declaration)
    assert loaded_names(project) == ["de", "fr", "toy"]


def test_a_file_that_declares_nothing_is_named(project):
    project.write("assets/regional/pipeline.py", FACTORY + "pipeline('lost')")
    assert "assets/regional/pipeline.py has no Pipeline" in project.repro("snapshot", "toy").stderr


def test_an_edit_of_the_same_length_in_the_same_second_is_seen(project):
    file = project.root / "assets/toy/pipeline.py"
    project.declare(query='"SELECT * FROM points WHERE id < 50"')
    written = file.stat()
    project.start("snapshot", "toy").communicate()
    api = Project(project.root)
    assert api.snapshot("toy").rows == 50
    file.write_text(file.read_text().replace("50", "60"))
    os.utime(file, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert api.snapshot("toy").rows == 60


def test_an_edit_to_a_module_that_the_declaration_imports_is_seen(project):
    project.declare(above="from limits import QUERY", query="QUERY")
    api = Project(project.root)
    for rows in (50, 7):
        project.write("limits.py", f"QUERY = 'SELECT * FROM points WHERE id < {rows}'")
        assert api.snapshot("toy").rows == rows


def test_what_a_notebook_has_imported_from_one_project_neither_stands_in_nor_is_lost(
    project, tmp_path, monkeypatch
):
    other = project.copy_to(tmp_path / "other")
    other.declare(query='"SELECT * FROM points WHERE id < 9"')
    monkeypatch.setattr(sys, "path", list(sys.path))
    imported = import_from(project.root, "assets.toy.pipeline")
    try:
        assert Project(other.root).snapshot("toy").rows == 9
        assert sys.modules["assets.toy.pipeline"] is imported
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "assets"]:
            del sys.modules[name]


def test_an_edit_to_a_module_from_outside_the_project_is_seen(project, tmp_path):
    above = f"import sys\nsys.path.append({str(tmp_path)!r})\nfrom limits import QUERY"
    project.declare(above=above, query="QUERY")
    api = Project(project.root)
    for rows in (50, 60):
        (tmp_path / "limits.py").write_text(f"QUERY = 'SELECT * FROM points WHERE id < {rows}'")
        assert api.snapshot("toy").rows == rows


def test_a_clone_with_a_src_folder_uses_its_own_code_and_never_anothers(
    project, tmp_path, monkeypatch
):
    clone = project.copy_to(tmp_path / "clone")
    clone.declare(query='"SELECT * FROM points WHERE id < 9"')
    for each in (project, clone):
        each.write(
            "src/mine/definitions.py",
            """
            from pathlib import Path
            from repro_pipelines import build_definitions, load_pipelines

            defs = build_definitions(load_pipelines(Path(__file__).parents[2] / "assets"))
            """,
        )
        each.write("src/mine/__init__.py", "")
        pyproject = (each.root / "pyproject.toml").read_text()
        each.write("pyproject.toml", pyproject.replace('module = "assets"', 'module = "mine"'))
    monkeypatch.syspath_prepend(project.root / "src")
    assert Project(clone.root).snapshot("toy").rows == 9

    shutil.rmtree(clone.root / "src")
    shutil.rmtree(clone.root / "assets")
    with pytest.raises(ReproError, match="outside the project"):
        Project(clone.root).snapshot("toy")


def test_a_declaration_that_exits_is_blamed_and_does_not_end_its_caller(project):
    project.declare(above="raise SystemExit(3)")
    with pytest.raises(ReproError, match=r"pipeline\.py, line 3\. SystemExit"):
        Project(project.root).snapshot("toy")


def test_a_checkout_while_a_run_loads_trains_nothing(project):
    project.git("checkout", "--quiet", "-b", "idea")
    project.declare(fit="model['slope'] += 100", gate="Gate(approval=True)")
    project.git("checkout", "--quiet", "-")
    # The clock that dates files lags by some milliseconds.
    checkout = "import os\nos.system('sleep 0.1 && git checkout --quiet idea')"
    project.declare(above=checkout)
    project.repro("run", "toy").failed(2, "commit changed", "assets/toy/trainer.py")
    assert project.models() == []
