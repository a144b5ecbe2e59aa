import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

from projects import Project

from repro_pipelines import Pipeline
from repro_pipelines.cli import repro


def test_the_readme_takes_a_new_user_to_a_promoted_model(tmp_path):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    section = readme.partition("## Your own pipeline")[2].partition("\n## ")[0]
    script = [
        code if language == "sh" else f"cat > {code.splitlines()[0].removeprefix('# ')} <<'END'\n{code}END"
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", section, re.DOTALL)
    ]
    identity = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    environment = os.environ | identity | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-e", "-c", "\n".join(script)], cwd=tmp_path, env=environment, check=True)

    # The manual's Python example continues from there.
    manual = (Path(__file__).parents[1] / "docs/commands.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    subprocess.run([sys.executable, "-c", example], cwd=tmp_path / "wines", check=True)

    shown = Project(tmp_path / "wines").repro("show", "quality@production")
    assert (shown["rows"], shown["verdict"]) == (1000, "PASS")


def test_the_manual_names_every_command_and_field_and_its_links_lead_somewhere():
    root = Path(__file__).parents[1]
    pages = {page: page.read_text() for page in (root / "README.md", *root.glob("docs/*.md"))}
    assert [name for name in repro.commands if f"repro {name}" not in pages[root / "docs/commands.md"]] == []
    declared = [field.name for field in fields(Pipeline) if field.name != "declared_in"]
    assert [name for name in declared if f"`{name}`" not in pages[root / "docs/pipelines.md"]] == []
    for page, text in pages.items():
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            headings = re.findall(r"^#+ (.*)", pages.get(target, ""), re.MULTILINE)
            assert target.exists() and anchor in [
                "",
                *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings),
            ], (page, path, anchor)
