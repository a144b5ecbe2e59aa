import os
import re
import subprocess
import sys
from pathlib import Path

from projects import Project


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

    shown = Project(tmp_path / "wines").repro("show", "quality@production")
    assert (shown["rows"], shown["verdict"]) == (1000, "PASS")
