"""The manual's examples, as they stand.

The trainers run in test_libraries.py, and cosign in test_signatures.py.
"""

import datetime
import os
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import click
import dagster as dg
import pytest
import yaml
from projects import Project, examples, made

import repro_pipelines
from repro_pipelines import Pipeline
from repro_pipelines.cli.main import repro

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text() for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}


def follow(folder, *blocks):
    """Type the README's example into a shell, and then these blocks."""
    section = PAGES[ROOT / "README.md"].partition("## Your own pipeline")[2].partition("\n## ")[0]
    script = [
        code
        if language == "sh"
        else f"cat > {code.splitlines()[0].removeprefix('# ')} <<'END'\n{code}END"
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", section, re.DOTALL)
    ]
    identity = {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    environment = (
        os.environ | identity | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    )
    shell = ["bash", "-e", "-o", "pipefail", "-c", "\n".join([*script, *blocks])]
    subprocess.run(shell, cwd=folder, env=environment, check=True)
    return Project(folder / "wines")


@pytest.mark.slow
def test_the_readme_takes_a_new_user_to_a_promoted_model(tmp_path):
    project = follow(tmp_path)
    subprocess.run(
        [sys.executable, "-c", *examples("python", "python")], cwd=project.root, check=True
    )
    shown = project.repro("show", "quality@production")
    assert (shown["rows"], shown["verdict"]) == (1000, "PASS")


@pytest.mark.slow
def test_the_tutorial_goes_on_from_there_and_each_command_prints_what_its_comment_says(tmp_path):
    blocks = [
        re.sub(r" +# (.*)", r" | tee /dev/stderr | grep -F '\1'", block)
        for block in examples("tutorial", "sh")
    ]
    log = follow(tmp_path, *blocks).log("quality")
    decided = [entry for entry in log.entries if entry.kind != "verdict"]
    assert [entry.kind for entry in decided] == [
        *["promotion"] * 3,
        "rollback",
        "promotion",
        "recall",
        "promotion",
    ]
    assert log.production.model == decided[1].model


def test_the_launchpads_config_is_valid(project):
    launchpad = yaml.safe_load(examples("dagster", "yaml")[0].replace("NAME", "toy"))
    with project.dagster() as (definitions, _):
        assert dg.validate_run_config(
            definitions.resolve_implicit_global_asset_job_def(), launchpad
        )["ops"]


@pytest.mark.slow
def test_the_example_for_an_existing_project_and_the_component_both_train(project):
    own = (
        "import dagster as dg\nyour_definitions = "
        'dg.Definitions([dg.asset(name="report")(lambda: None)])\n'
    )
    project.write_source(project.some_rows().with_columns(churned=1), name="customers")
    project.write("assets/defs/churn/defs.yaml", examples("dagster", "yaml")[1])
    trainer = (project.root / "assets/toy/trainer.py").read_text()
    project.write("assets/churn/trainer.py", trainer.replace('run.params["ridge"]', "0"))
    project.commit()
    assert (
        made(project.materialize("snapshot", "folds", "model", name="churn"), "model")[
            "dagster/row_count"
        ]
        == 80
    )

    project.write("assets/definitions.py", own + examples("dagster", "python")[0])
    assert project.repro("run", "toy")["promoted"]


def test_every_declaration_in_the_text_can_be_made():
    names = {name: getattr(repro_pipelines, name) for name in repro_pipelines.__all__} | vars(
        datetime
    )
    kinds = (
        "Split|TimeSplit|Tolerance|Stochastic|Compute|Schedule|Command|Csv|DeltaSource|FileSource"
    )
    found = [
        code
        for text in PAGES.values()
        for code in re.findall(rf"`(?:\w+=)?((?:{kinds})\([^`]*\))`", text)
    ]
    # An ellipsis stands for the usual arguments, and a signature is no example.
    usual = {
        "TimeSplit": 'time="day", test=date(2026, 3, 1)',
        "Split": "train=0.8, test=0.2",
        "FileSource": '"t", "t"',
    }
    declared = [
        eval(code.replace("...", usual.get(code.partition("(")[0], "")), names)
        for code in found
        if not re.search(r"\(name, |\[\.\.\.\]", code)
    ]
    assert len(declared) > 15


def test_every_command_in_the_text_exists_with_its_options():
    shown = [
        line
        for text in PAGES.values()
        for line in re.findall(r"(?:^|`)repro ([a-z][^`\n|#]*)", text, re.M)
    ]
    for line in shown:
        command, words = repro, shlex.split(line.replace("[", "").replace("]", ""))
        while isinstance(command, click.Group) and words:
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known, line
    assert len(shown) > 60


def test_the_manual_names_every_command_and_field_and_its_links_lead_somewhere():
    assert [
        name for name in repro.commands if f"repro {name}" not in PAGES[ROOT / "docs/commands.md"]
    ] == []
    declared = {field.name for field in fields(Pipeline)} - {"declared_in", "loaded_at"}
    assert [name for name in declared if f"`{name}`" not in PAGES[ROOT / "docs/pipelines.md"]] == []
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [
                "",
                *(
                    re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
                    for heading in headings
                ),
            ]
            assert target.exists() and anchor in anchors, (page, path, anchor)


def test_the_python_reference_names_every_method_of_project():
    methods = [name for name in vars(repro_pipelines.Project) if not name.startswith("_")]
    reference = PAGES[ROOT / "docs/python.md"]
    assert [name for name in methods if not re.search(rf"[`.]{name}[(.]", reference)] == []
