"""Make format-1.tar.xz and format-1.json: a project and a store as release 0.1.0 left them.

This is the fixture's method, and it runs only on that release (commit c8afbaa):

    RELEASE/.venv/bin/python make_format_1.py OUTPUT_FOLDER

The fixture is never made again, since every later release must open these very bytes.
"""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import Path

import polars as pl
from deltalake import DeltaTable
from repro_pipelines.store.log import SHARED, Log

from repro_pipelines import Project
from repro_pipelines.store import images
from repro_pipelines.store.records.base import save_blob
from repro_pipelines.store.records.model import Image
from repro_pipelines.store.records.trust import Incident

HOME = Path("/tmp/format-1")
ROOT = HOME / "project"
FLAG = HOME / "unlucky"
"""While this file exists, the unlucky trainers give other weights. So their FAILs would now pass."""

TRAINER = """\
import json, math, os, random, time

import polars as pl


def fit(rows, run):
    products = math.fsum(x * y for x, y in rows["x", "y"].iter_rows())
    model = {{"slope": products / (math.fsum(x * x for x in rows["x"]) + run.params["ridge"])}}
    {fit}
    (run.model_dir / "model.json").write_text(json.dumps(model, sort_keys=True))


def predict(rows, model_dir):
    return rows["x"] * json.loads((model_dir / "model.json").read_text())["slope"]


def evaluate(rows, predictions):
    return {{"mae": math.fsum((rows["y"] - predictions).abs()) / rows.height}}
"""
# This model holds all that its trainer could observe, so it replays only if none of that changes.
WITNESS = """import numpy, sys
    own_folders = ("HOME", "TMPDIR", "PATH")
    model["variables"] = {name: value for name, value in os.environ.items() if name not in own_folders}
    model["draws"] = [random.random(), numpy.random.random(), rows["id"].sample(3).to_list(), hash("a")]
    model["rows"] = [rows["id"].to_list(), run.val["id"].to_list(), str(rows.schema), rows.n_chunks()]
    model["arguments"] = [sys.argv, sorted(os.listdir("../data")), str(run.model_dir)]
    model["words"] = (run.inputs["words"] / "words.txt").read_text()
    model["slope"] += random.random() / 1000"""
STEPS = """parent = json.loads((run.warm_start / "model.json").read_text()) if run.warm_start else {}
    model["steps"] = parent.get("steps", 0) + 1"""
UNLUCKY = f'model["slope"] += os.path.exists("{FLAG}")'
JITTER = 'model["slope"] += random.SystemRandom().random() * 1e-5'
COMMAND = (
    """cd $TRAINING_OUTPUT; echo $TRAINING_SEED > model/seed; echo '{"size": 1}' > metrics.json"""
)
SCHEMA = """import pandera.polars as pa
class Rows(pa.DataFrameModel):
    y: float = pa.Field(ge=0)
"""


def shell(*command):
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)


def repro(*arguments, code=0):
    command = [sys.executable, "-m", "repro_pipelines", *map(str, arguments), "--json"]
    done = subprocess.run(
        command, cwd=ROOT if ROOT.exists() else HOME, capture_output=True, text=True
    )
    assert done.returncode == code, (arguments, done.stdout, done.stderr)
    return json.loads(done.stdout)


def materialize(name, *stages):
    selection = ",".join(f"{name}/{stage}" for stage in stages)
    shell(
        sys.executable,
        "-m",
        "dagster",
        "asset",
        "materialize",
        "-m",
        "assets.definitions",
        "--select",
        selection,
    )


def write(path, text):
    (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / path).write_text(text)


def commit():
    shell("git", "add", "--all")
    shell("git", "commit", "--message", "Change")


def rows(count, negative=()):
    table = pl.DataFrame({"id": range(count)}).with_columns(
        x=pl.col("id") / 8, y=pl.col("id") / 4 + pl.col("id") % 3
    )
    return table.with_columns(
        y=pl.when(pl.col("id").is_in(list(negative))).then(-77.5).otherwise("y")
    )


def load(name, table):
    table.write_delta(ROOT / "warehouse" / name, mode="overwrite")


def declare(name, source="points", *, fit="", above="", **fields):
    usual = {
        "sources": f'[DeltaSource("{source}", "warehouse/{source}")]',
        "query": f'"SELECT * FROM {source}"',
        "key": '"id"',
        "target": '"y"',
        "split": "Split(train=0.6, val=0.2, test=0.2)",
        "trainer": f'"assets.{name}.trainer"',
        "params": '{"ridge": 0}',
        "seed": "7",
    }
    arguments = "".join(f"    {field}={value},\n" for field, value in (usual | fields).items())
    header = f"from datetime import timedelta\nfrom repro_pipelines import *\n{above}"
    write(
        f"assets/{name}/pipeline.py",
        f"{header}\npipeline = Pipeline(\n    {name!r},\n{arguments})\n",
    )
    write(f"assets/{name}/trainer.py", TRAINER.format(fit=fit))
    commit()


def fail(name):
    materialize(name, "snapshot", "folds", "model")
    FLAG.touch()
    verdict = repro("replay", f"{name}@latest", code=1)
    FLAG.unlink()
    assert verdict["verdict"] == "FAIL"
    return verdict["model"]


def use_every_feature():
    """Return the models by what each one is there to show."""
    named = {}

    def run(label, name, *options):
        named[label] = repro("run", name, *options)["model"]

    load("points", rows(40))
    write("warehouse/words/words.txt", "hello")
    declare(
        "main",
        fit=WITNESS,
        inputs='{"words": "warehouse/words"}',
        gate='Gate(at_most={"test_mae": 2}, max_rise={"mae": 1})',
        predictions='Predictions(query="SELECT id, x FROM points WHERE id < 5", to="warehouse/scores")',
    )
    run("first", "main")
    named["removed"] = repro("run", "main", "--set", "ridge=9")["model"]
    for count in (39, 38):
        load("points", rows(count))
        repro("snapshot", "main")
    load("points", rows(40))
    repro("snapshot", "main")
    assert repro("gc", "--delete", "--older-than", 0)["models"] == [named["removed"]]

    declare("warm", fit=STEPS, warm_start='"production"')
    run("cold start", "warm")
    repro("keys", "rotate", "builder")
    repro("keys", "rotate", "verifier")
    load("points", rows(50))
    run("warm start", "warm")
    run("rolled back", "main")
    run("experiment", "main", "--set", "ridge=3")
    repro("compare", named["first"], named["experiment"], "--attribute")
    repro("rollback", "main", "--reason", "Alerts fired")
    materialize("main", "predictions")

    rows(50).write_csv(ROOT / "warehouse/sheet.csv", separator=";")
    sheet = '[FileSource("sheet", "warehouse/sheet.csv", csv=Csv(nulls=["NA"]))]'
    declare("kfold", "sheet", sources=sheet, split="Split(k=3, test=0.2)")
    run("k folds", "kfold")
    repro("pin", "kfold")
    commit()
    repro("run", "kfold")

    with sqlite3.connect(ROOT / "warehouse/shop.db") as database:
        database.execute("CREATE TABLE sales (id INTEGER, x REAL, y REAL)")
        database.executemany("INSERT INTO sales VALUES (?, ?, ?)", rows(30).rows())
    write("warehouse/folds.csv", "id,fold\n0,test\n1,val\n2,train\n")
    declare(
        "refit",
        "sales",
        sources='[DatabaseSource("sales", "SELECT * FROM sales", "SHOP_URL")]',
        split='Split(train=0.6, val=0.2, test=0.2, start_from=FileSource("old", "warehouse/folds.csv"))',
        refit_trainval=True,
        refit_full=True,
    )
    run("refit", "refit")

    load("days", rows(30).with_columns(day=pl.date(2026, 1, 1) + pl.duration(days="id")))
    declare(
        "command",
        "days",
        sources='[DeltaSource("days", "warehouse/days", upstream="marts/days")]',
        split='TimeSplit(time="day", test=timedelta(days=5), gap=timedelta(days=1))',
        trainer=f"Command({['sh', '-c', COMMAND]})",
    )
    run("command", "command")

    declare("tolerant", fit=JITTER, replay='Tolerance(metrics={"mae": 0.01}, predictions=0.01)')
    repro("run", "tolerant", code=1)
    caps = ("max_metric_tolerance", "max_prediction_tolerance", "max_stochastic_margin")
    repro("policy", *(f"--set={cap}=0.01" for cap in caps))
    run("tolerance", "tolerant")
    declare("stochastic", fit=JITTER, replay='Stochastic(seeds=range(5), margins={"mae": 0.01})')
    run("stochastic", "stochastic")

    declare(
        "reference", query='"SELECT id, CAST(x AS INTEGER) AS x, y FROM points"', pin='"reference"'
    )
    run("reference", "reference")

    declare("unlucky", fit=UNLUCKY, replay='Tolerance(metrics={"mae": 0}, predictions=0)')
    named["failed"] = fail("unlucky")
    declare("unlucky_child", fit=UNLUCKY, warm_start='"reference@production"')
    named["failed warm start"] = fail("unlucky_child")

    load("fixed", rows(30, negative=[3]))
    declare("closed", "fixed")
    run("recalled, closed", "closed")
    declare("spared", "fixed", query='"SELECT * FROM fixed WHERE id > 5"')
    run("reinstated", "spared")
    recall = ("recall", "fixed", "--where", "y < 0", "--reason", "Signs flipped", "--yes")
    repro(*recall)
    DeltaTable(ROOT / "warehouse/fixed").update({"y": "0.75"}, predicate="id = 3")
    repro(*recall)
    named["replacement"] = repro("show", "closed@production")["model"]

    load("broken", rows(30, negative=[4]))
    declare("open", "broken")
    run("recalled, open", "open")
    declare("checked", "broken", above=SCHEMA, schema="Rows")
    repro("snapshot", "checked", code=1)
    repro(
        "recall",
        "broken",
        "--from-version",
        0,
        "--where",
        "y = -77.5",
        "--reason",
        "Sensor fault",
        "--yes",
    )
    return named


def claim_an_image(project):
    """No registry outlives the fixture, so the release records an image that was never built."""
    spec = project.bundle("main@production").provenance.spec
    image = Image(
        reference=f"registry.example.org/training@sha256:{'0' * 64}",
        platform="linux/amd64",
        builder="Docker",
        evidence=save_blob(project.store, b"{}"),
    )
    images.claim(project.store, "main", spec.code, spec.environment, image)


def golden_values(project, named):
    models = {}
    for status in project.models():
        provenance = status.bundle.provenance
        can_predict = provenance.spec.module and not status.recalled
        probe = pl.DataFrame({"x": [1.0, 2.5]})
        models[provenance.model] = {
            "pipeline": provenance.spec.pipeline,
            "training_key": provenance.training_key,
            "weights": provenance.weights,
            "manifest": status.bundle.manifest,
            "code": provenance.spec.code,
            "snapshot_identity": provenance.snapshot.identity,
            "fingerprint": provenance.snapshot.fingerprint,
            "folds_fingerprint": provenance.folds.fingerprint,
            "source_states": [source.state for source in provenance.snapshot.sources],
            "verdict": status.verdict and status.verdict.verdict,
            "promoted": status.promoted,
            "experiment": status.experiment,
            "recalled": status.recalled,
            "rows": hashlib.sha256(
                repr(project.rows(provenance.model).rows()).encode()
            ).hexdigest(),
            "predictions": project.load_model(provenance.model).predict(probe).to_list()
            if can_predict
            else None,
        }
    logs = {
        name: Log.read(project.store, project.keys, name)
        for name in project.store.children("pipelines")
    }
    return {
        "named": named,
        "models": models,
        "logs": {name: [entry.kind for entry in log.entries] for name, log in logs.items()},
        "incidents": {incident.source: incident.id for incident in logs[SHARED].of(Incident)},
        "impact": {
            source: sorted(m.model for m in project.impact(source))
            for source in ("points", "fixed", "days")
        },
        "files": project.audit().files,
    }


def without_owner(member):
    """Leave out private keys, caches, git's and Dagster's own files, and who made them."""
    if Path(member.name).name in (".git", "dagster", "__pycache__") or member.name.endswith(".key"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(output):
    shutil.rmtree(HOME, ignore_errors=True)
    (HOME / "dagster").mkdir(parents=True)
    (HOME / "dagster/dagster.yaml").write_text("telemetry: {enabled: false}\n")
    os.environ |= {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    os.environ |= {
        "REPRO_KEYS": str(HOME / "keys"),
        "REPRO_USER": "test",
        "DAGSTER_HOME": str(HOME / "dagster"),
    }
    os.environ |= {"SHOP_URL": "sqlite:///warehouse/shop.db"}
    repro("init", ROOT)
    named = use_every_feature()
    project = Project(ROOT)
    claim_an_image(project)
    audit = project.audit()
    assert (audit.problems, audit.orphans) == ([], []), audit
    (output / "format-1.json").write_text(
        json.dumps(golden_values(project, named), indent=1, sort_keys=True) + "\n"
    )
    with tarfile.open(output / "format-1.tar.xz", "w:xz") as archive:
        for name in ("project", "keys"):
            archive.add(HOME / name, name, filter=without_owner)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
