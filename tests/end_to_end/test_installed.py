"""The package as others get it: outside this checkout, from a wheel and from a git URL."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from repro_pipelines.execution.programs import run_git, run_uv

pytestmark = pytest.mark.slow

REPOSITORY = Path(__file__).parents[2]


def install(folder, requirement):
    run_uv(folder, "venv", "--python", sys.executable, "environment")
    run_uv(folder, "pip", "install", "--python", "environment", requirement)
    return folder / "environment/bin"


def output(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_runs_from_a_wheel(tmp_path):
    run_uv(REPOSITORY, "build", "--out-dir", tmp_path)
    programs = install(tmp_path, next(tmp_path.glob("*.whl")))
    demo = json.loads(output(tmp_path, programs / "repro", "demo", "--json"))

    first, second = demo["runs"][:2]
    assert [(run["rows"], run["verdict"], run["promoted"]) for run in (first, second)] == [
        (327_006, "PASS", True),
        (327_346, "PASS", True),
    ]
    assert first["fingerprint"] != second["fingerprint"] and second["metrics"]["test_auc"] > 0.7
    assert (demo["added"], demo["changed"], demo["changed_fold"]) == (340, 12, 0)
    assert (demo["replay"]["model"], demo["replay"]["verdict"]) == (first["model"], "PASS")
    parts = demo["comparison"]["metrics"]["auc"]["parts"]
    assert parts["recipe"]["high"] < 0 and abs(parts["data"]["value"]) < abs(
        parts["recipe"]["value"]
    )
    (affected,) = demo["impact"]["models"]
    assert (affected["model"], affected["promoted"], affected["affected"]) == (
        demo["runs"][2]["model"],
        True,
        "yes",
    )
    listed = json.loads(output(demo["project"], programs / "repro", "list", "--json"))["models"]
    assert [(model["promoted"], model["recalled"]) for model in listed[:2]] == [
        (True, False),
        (False, True),
    ]
    assert demo["ui"].endswith("repro ui")
    importable = (
        "import importlib.util as u; print(u.find_spec('assets'), u.find_spec('resources'))"
    )
    assert output(tmp_path, programs / "python", "-c", importable) == "None None\n"
    assert list(tmp_path.glob("environment/lib/*/site-packages/repro_pipelines/py.typed"))


def test_a_project_can_be_made_after_installing_from_a_git_url(tmp_path):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this copy is not a git repository")
    programs = install(tmp_path, f"git+{REPOSITORY.as_uri()}")
    output(tmp_path, programs / "repro", "init", "mine")
    assert b"assets/definitions.py" in run_git(tmp_path / "mine", "ls-files")
