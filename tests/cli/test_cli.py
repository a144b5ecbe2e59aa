import os
import shutil
import subprocess
import sys

import polars as pl
import pytest
from projects import Project, finish

from repro_pipelines import (
    fingerprint,
)
from repro_pipelines.cli import models


def test_init_makes_a_committed_project_with_no_pipeline(tmp_path):
    assert Project(tmp_path).repro("init", "My Projé").code == 0
    project = Project(tmp_path / "My Projé")
    project.write("warehouse/table", "")
    project.repro("run", "nothing").failed(2, "no pipeline 'nothing'")
    assert project.repro("list") == {"models": []}
    assert project.git("status", "--porcelain") == ""
    lock = (project.root / "uv.lock").read_text()
    assert '"scikit-learn"' in lock and '"polars"' in lock and "repro-pipelines" not in lock


def test_init_replaces_no_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text("mine")
    Project(tmp_path).repro("init", ".").failed(2, "already has pyproject.toml")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_outside_a_project_a_command_says_so(tmp_path):
    Project(tmp_path).repro("list").failed(2, "not in a project", "repro init")


def test_commands_work_from_a_subfolder_and_print_only_json(project):
    project.declare(above="print('loading')")
    answer = finish(Project(project.root / "assets/toy").start("snapshot", "toy", "--json"))
    assert answer["rows"] == 100 and "loading" in answer.stderr
    finish(project.start("run", "toy", "--set", "ridge", "--json")).failed(2, "PARAM=VALUE")


def test_reading_needs_only_the_store_and_the_public_keys_and_imports_no_dagster(trained, tmp_path):
    shutil.copytree(
        trained.keys.folder, tmp_path / "public", ignore=shutil.ignore_patterns("*.key")
    )
    environment = os.environ | {
        "REPRO_STORE": str(trained.store.location),
        "REPRO_KEYS": str(tmp_path / "public"),
    }
    (model,) = trained.models()
    for arguments in (["list"], ["show", model[:6]], ["verify", "toy@production"]):
        command = [sys.executable, "-X", "importtime", "-m", "repro_pipelines", *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
        )
        assert model[:12] in done.stdout
        assert " dagster" not in done.stderr and " polars" not in done.stderr


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("zzz", "found none"),
        ("", "found none"),
        ("../x@latest", "no pipeline"),
        ("toy@best", "toy@production or"),
    ],
)
def test_a_model_that_is_not_there_is_named(trained, model, cause):
    trained.repro("show", model).failed(2, cause)


def test_an_argument_that_is_not_text_is_refused(project):
    finish(project.start("impact", "points", "--where", b"city = 'K\xf6ln'", "--json")).failed(
        2, "not UTF-8"
    )


def test_a_long_list_shows_the_newest_and_production_and_says_what_it_leaves_out(
    trained, monkeypatch
):
    monkeypatch.setattr(models, "_NEWEST", 1)
    for ridge in (1, 2):
        trained.materialize("model", config={"model": {"params": {"ridge": ridge}}})
    newest, middle, production = (model[:12] for model in trained.models())
    *rows, note = trained.printed("list", "toy").splitlines()[1:]
    assert [row[:12] for row in rows] == [newest, production] and "1 older" in note
    assert middle in trained.printed("list", "--all")


def test_the_store_follows_a_dotenv_file(project):
    project.write(".env", "REPRO_STORE=../elsewhere")
    assert project.repro("snapshot", "toy")["table"].startswith(
        str(project.root.parent / "elsewhere")
    )
    assert project.store.location == project.root.parent / "elsewhere"


def test_a_store_bound_only_in_code_is_refused_as_reading_commands_would_miss_it(project):
    with (project.root / "resources/__init__.py").open("a") as file:
        file.write("store = StoreResource(location=str(ROOT / 'other'))\n")
    project.repro("snapshot", "toy").failed(2, "REPRO_STORE")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"split": "Split(train=0.5, test=0.4)"}, ["assets/toy/pipeline.py, line", "add up to 1"]),
        (
            {"above": "import nowhere"},
            ["assets/toy/pipeline.py, line 3", "No module named 'nowhere'"],
        ),
        ({"above": "def broken(:"}, ["SyntaxError", "pipeline.py, line 3"]),
    ],
)
def test_a_declaration_that_does_not_load_is_blamed_by_line(project, change, words):
    project.declare(**change)
    project.repro("run", "toy").failed(2, *words)


def test_an_ambiguous_csv_file_can_be_answered_for_on_the_command_line(trained):
    trained.write("warehouse/new.csv", "id;x;note\n1;0,5;NA\n2;1,5;N\n")
    assert (
        "--csv FIELD=VALUE"
        in trained.repro("fingerprint", "warehouse/new.csv").failed(2, "decimal").stderr
    )
    trained.repro("fingerprint", "warehouse/new.csv", "--csv", "comma=1").failed(
        2, "no setting comma"
    )

    answers = ("--csv", "decimal=,", "--csv", "nulls=NA")
    expected = fingerprint(pl.DataFrame({"id": [1, 2], "x": [0.5, 1.5], "note": [None, "N"]}))
    assert trained.repro("fingerprint", "warehouse/new.csv", *answers)["fingerprint"] == expected
    scored = trained.repro(
        "predict", "toy@latest", "--input=warehouse/new.csv", "--out=warehouse/scores", *answers
    )
    assert scored["input_fingerprint"] == expected
