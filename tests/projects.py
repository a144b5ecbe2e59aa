"""A user's project, and the things that users do to one."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent, indent

import dagster as dg
import polars as pl
from click.testing import CliRunner
from deltalake import write_deltalake

from repro_pipelines import api
from repro_pipelines.cli.main import repro
from repro_pipelines.project import Settings, activated, dagster_home, import_from
from repro_pipelines.scaffold import commit
from repro_pipelines.store.records.decisions import Verdict
from repro_pipelines.trust.ledger import Ledger

DECLARATION = {
    "sources": '[DeltaSource("points", "warehouse/points")]',
    "query": '"SELECT * FROM points"',
    "key": '"id"',
    "target": '"y"',
    "split": "Split(train=0.6, val=0.2, test=0.2)",
    "params": '{"ridge": 0.0}',
    "seed": "7",
}

TRAINER = """\
import json, os, random, socket, subprocess, sys, time
from pathlib import Path

import polars as pl


def fit(rows, run):
    slope = (rows["x"] * rows["y"]).sum() / ((rows["x"] ** 2).sum() + run.params["ridge"])
    model = {{"slope": slope}}
{fit}
    (run.model_dir / "model.json").write_text(json.dumps(model))


def predict(rows, model_dir):
    predictions = rows["x"] * json.loads((model_dir / "model.json").read_text())["slope"]
{predict}
    return predictions


def evaluate(rows, predictions):
    metrics = {{"mae": (rows["y"] - predictions).abs().mean()}}
{evaluate}
    return metrics
"""


class Answer(dict):
    """A command's JSON, with its exit code and stderr."""

    def __init__(self, stdout, stderr, code):
        super().__init__(json.loads(stdout))
        self.stderr, self.code = stderr, code
        assert "repro_pipelines/" not in stderr.replace(".config/repro_pipelines/", ""), stderr

    def __repr__(self):
        return f"{dict(self)} (exit {self.code})\n{self.stderr}"

    def failed(self, code, *words):
        assert self.code == code and not self.get("promoted"), self
        assert [word for word in words if word not in self["error"]] == [], self
        return self


@dataclass
class Project:
    root: Path

    def copy_to(self, root):
        return Project(Path(shutil.copytree(self.root, root, symlinks=True)))

    @staticmethod
    def some_rows(ids=range(100)):
        return pl.DataFrame({"id": ids}).with_columns(
            x=pl.col("id") / 10, y=pl.col("id") / 5 + pl.col("id") % 3
        )

    def write_source(self, rows, mode="overwrite", name="points"):
        schema_mode = "overwrite" if mode == "overwrite" else None
        write_deltalake(self.root / "warehouse" / name, rows, mode=mode, schema_mode=schema_mode)

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(dedent(text))

    def git(self, *arguments):
        return subprocess.run(
            ["git", *arguments], cwd=self.root, check=True, capture_output=True, text=True
        ).stdout

    def commit(self):
        self.git("add", "--all")
        if self.git("status", "--porcelain"):
            commit(self.root, "Change", ["."])

    def declare(self, name="toy", *, above="", fit="", predict="", evaluate="", **fields):
        """Commit a pipeline.

        Fields are Python source; so are the lines added to the trainer's functions.
        """
        fields = {"trainer": f'"assets.{name}.trainer"', **DECLARATION, **fields}
        arguments = "".join(f"    {field}={value},\n" for field, value in fields.items())
        header = f"import polars as pl\nfrom repro_pipelines import *\n{dedent(above)}\n"
        self.write(
            f"assets/{name}/pipeline.py",
            f"{header}\npipeline = Pipeline(\n    {name!r},\n{arguments})\n",
        )
        added = {"fit": fit, "predict": predict, "evaluate": evaluate}
        lines = {function: indent(dedent(text), "    ") for function, text in added.items()}
        self.write(f"assets/{name}/trainer.py", TRAINER.format(**lines))
        self.commit()

    def repro(self, *arguments):
        """Run a command in this process, which saves importing Dagster each time."""
        with chdir(self.root):
            result = CliRunner().invoke(
                repro, [*map(str, arguments), "--json"], catch_exceptions=False
            )
        return Answer(result.stdout, result.stderr, result.exit_code)

    def printed(self, *arguments):
        """What a command shows a person."""
        with chdir(self.root):
            return CliRunner().invoke(repro, arguments, catch_exceptions=False, color=True).stdout

    def start(self, *arguments, **options):
        """Start a command in a process of its own."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        return subprocess.Popen(
            [sys.executable, "-m", "repro_pipelines", *arguments], cwd=self.root, **options
        )

    @contextmanager
    def dagster(self):
        """The project's definitions and instance."""
        with (
            activated(Settings.of(self.root)),
            dg.DagsterInstance.from_config(str(dagster_home(self.root))) as instance,
        ):
            yield import_from(self.root, "assets.definitions").defs(), instance

    def materialize(self, *stages, name="toy", config=None):
        """As the UI does for a selection of assets."""
        with self.dagster() as (definitions, instance):
            return definitions.resolve_implicit_global_asset_job_def().execute_in_process(
                run_config={
                    "ops": {
                        f"{name}__{stage}": {"config": value}
                        for stage, value in (config or {}).items()
                    }
                },
                instance=instance,
                asset_selection=[dg.AssetKey([name, stage]) for stage in stages],
                raise_on_error=False,
            )

    @property
    def store(self):
        return api.Project(self.root).store

    @property
    def keys(self):
        return api.Project(self.root).keys

    @property
    def ledger(self):
        return Ledger(self.store, self.keys)

    def log(self, name="toy"):
        return self.ledger.log(name)

    def verdicts(self):
        return self.log().of(Verdict)

    def stored(self, pattern):
        """Leaving out the lease and the number that every run takes."""
        root = self.store.location
        paths = root.glob(pattern)
        return sorted(p for p in paths if p.relative_to(root).parts[0] not in ("leases", "runs"))

    def production(self, name="toy"):
        return self.log(name).production_model

    def tick(self, sensor, cursor=None):
        """One tick of a sensor."""
        with self.dagster() as (definitions, instance):
            repository = definitions.get_repository_def()
            given = {
                "instance": instance,
                "repository_def": repository,
                "resources": definitions.resources,
            }
            with dg.build_sensor_context(cursor=cursor, **given) as context:
                return repository.get_sensor_def(sensor).evaluate_tick(context)

    def triggered(self, ticks):
        """The jobs that a new source sensor asks for."""
        cursor, jobs = None, []
        for _ in range(ticks):
            data = self.tick("repro_sources", cursor)
            cursor, jobs = data.cursor, jobs + [request.job_name for request in data.run_requests]
        return jobs

    def models(self):
        return [model["model"] for model in self.repro("list")["models"]]

    def rows_of(self, model):
        assert self.repro("rows", model, "--out", self.root.parent / "rows.parquet").code == 0
        return pl.read_parquet(self.root.parent / "rows.parquet")


def examples(page, language):
    """The code blocks of a page of the manual."""
    text = (Path(__file__).parents[1] / f"docs/{page}.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def saved(project, model="toy@latest"):
    return json.loads(
        (Path(project.repro("show", model)["bundle"]) / "model/model.json").read_text()
    )


def finish(process):
    stdout, stderr = process.communicate(timeout=300)
    return Answer(stdout, stderr, process.returncode)


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def made(result, stage):
    """The metadata of a stage's materialization in a Dagster run, or None."""
    events = (event.materialization for event in result.get_asset_materialization_events())
    found = next((event for event in events if event.asset_key.path[-1] == stage), None)
    return found and {name: entry.value for name, entry in found.metadata.items()}


def checked(result, name):
    (check,) = (check for check in result.get_asset_check_evaluations() if check.check_name == name)
    return {"passed": check.passed, **{name: entry.value for name, entry in check.metadata.items()}}


def failure(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description
