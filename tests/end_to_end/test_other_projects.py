"""Projects that are not as `repro init` made them, and names that are not tidy."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from projects import Project, made

from repro_pipelines.execution.programs import run_uv

pytestmark = pytest.mark.slow


def test_a_baked_project_trains_without_git_and_refuses_changed_files(project):
    project.repro("bake")
    commit = project.git("rev-parse", "HEAD").strip()
    shutil.rmtree(project.root / ".git")
    assert project.repro("run", "toy")["promoted"]
    assert project.repro("show", "toy@production")["provenance"]["commit"] == commit
    with (project.root / "assets/toy/trainer.py").open("a") as file:
        file.write("# edited\n")
    project.repro("run", "toy").failed(2, "differ from the baked commit", "assets/toy/trainer.py")
    (project.root / ".repro-baked.json").unlink()
    project.repro("run", "toy").failed(2, "repro bake")


@pytest.mark.parametrize("lock", ["requirements.txt", "pylock.toml"])
def test_a_project_without_uv_gives_a_hashed_lock(project, lock):
    project.write("wanted.in", "polars")
    run_uv(
        project.root,
        "pip",
        "compile",
        "wanted.in",
        "--generate-hashes",
        "--python",
        sys.executable,
        "-o",
        lock,
    )
    project.git("rm", "-q", "uv.lock", "pyproject.toml")
    project.commit()
    assert project.repro("run", "toy")["promoted"]
    assert (
        "scikit-learn"
        not in project.repro("show", "toy@production")["provenance"]["runtime"]["installed"]
    )


def test_requirements_without_hashes_are_refused(project):
    project.git("rm", "-q", "uv.lock")
    project.write("requirements.txt", "polars==2.2.0")
    project.commit()
    project.repro("run", "toy").failed(2, "polars==2.2.0", "without a hash")


def test_a_project_may_be_a_folder_of_a_larger_repository(project):
    shutil.move(project.root / ".git", project.root.parent / ".git")
    Project(project.root.parent).commit()
    assert project.repro("run", "toy")["promoted"]


def test_paths_with_spaces_quotes_and_other_letters_work(project, tmp_path):
    odd = Project(project.root.rename(tmp_path / 'Zoë\'s "new" 50% #1 [a]'))
    shutil.move(odd.root / "warehouse/points", odd.root / "warehouse/it's ünï ..x")
    path = "warehouse/../warehouse/it's ünï ..x"
    odd.declare(
        sources=f"[DeltaSource('points', {path!r})]", fit='(run.model_dir / "it\'s ü ..").touch()'
    )
    answer = odd.repro("run", "toy")
    assert answer["promoted"], answer
    assert odd.repro("audit")["ok"]


@pytest.mark.parametrize(
    "change",
    [
        {"code": '["../elsewhere"]'},
        {"inputs": '{"../up": "uv.lock"}'},
        {"sources": '[DeltaSource("../t", "t")]'},
    ],
)
def test_a_name_or_path_that_would_leave_its_place_is_refused(project, change):
    project.declare(**change)
    project.repro("run", "toy").failed(2, "../")


def test_users_text_is_never_given_to_dagster_as_markdown(project):
    text = "![x](//example.org/x) <b>*bold*</b>"
    project.declare(
        params=repr({"ridge": 0, "note": text}),
        query=repr(f"SELECT *, '{text}' AS \"{text}\" FROM points"),
    )
    result = project.materialize("snapshot", "folds", "model", "replay", "production")
    events = [event.materialization for event in result.get_asset_materialization_events()]
    shown = [*events, *result.get_asset_check_evaluations()]
    assert text in str(made(result, "model")["params"])
    assert not any(
        type(entry).__name__.startswith("Markdown")
        for event in shown
        for entry in event.metadata.values()
    )
    with project.dagster() as (definitions, _):
        assert text not in str(
            [item.description for item in (*definitions.resolve_all_asset_specs(), *shown)]
        )


def test_builder_and_verifier_each_define_their_own_half(project, monkeypatch):
    monkeypatch.setenv("REPRO_ROLE", "builder")
    built = project.repro("run", "toy")
    assert (built.code, built["verdict"], built["promoted"]) == (0, None, False)
    monkeypatch.setenv("REPRO_ROLE", "verifier")
    (request,) = project.tick("repro_replay").run_requests
    config = {"replay": request.run_config["ops"]["toy__replay"]["config"]}
    assert made(project.materialize("replay", config=config), "replay")["model"] == built["model"]
    assert len(project.tick("repro_promotion").run_requests) == 1
    monkeypatch.setenv("REPRO_ROLE", "builder")
    project.repro("promote", built["model"]).failed(2, "REPRO_ROLE", "production of toy")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["policy", "--set", "require_image=false", "--reason", "caf\udce9"], "not UTF-8"),
        (["run", "toy", "--set", "note=caf\udce9"], "not UTF-8"),
        (["run", "toy", "--set", f"note={'[' * 199}{']' * 199}"], "would not read back"),
    ],
)
def test_what_would_not_read_back_is_never_stored(project, arguments, cause):
    project.declare(params='{"ridge": 0, "note": ""}')
    project.repro(*arguments).failed(2, cause)
    assert project.models() == [] and project.repro("audit")["ok"]


def test_nothing_that_a_person_names_is_written_into_the_store(trained):
    trained.some_rows().write_parquet(trained.root / "warehouse/new.parquet")
    before, inside = trained.stored("**/*"), "warehouse/../.repro/store/mine"
    trained.repro("export", "toy@latest", inside).failed(2, "inside the store")
    trained.repro("rows", "toy@latest", "--out", f"{inside}.parquet").failed(2, "inside the store")
    trained.repro("predict", "toy@latest", "--input=warehouse/new.parquet", "--out", inside).failed(
        2, "inside the"
    )
    assert trained.stored("**/*") == before


def test_a_reason_cannot_add_a_line_to_the_history_or_drive_the_terminal(trained):
    trained.repro("recall", "points", "--yes", "--reason", "Wrong\n2027-01-01 promotion\x1b[2J")
    *_, last = lines = trained.printed("history", "toy").splitlines()
    assert len(lines) == 4 and last.endswith(r"Wrong\n2027-01-01 promotion\x1b[2J")


def test_the_stack_refuses_a_path_that_docker_would_misread(tmp_path):
    (folder := tmp_path / 'a "b":c').mkdir()
    done = subprocess.run(
        [Path(__file__).parents[2] / "deploy/up", folder], capture_output=True, text=True
    )
    assert done.returncode == 2 and "cannot mount" in done.stderr
