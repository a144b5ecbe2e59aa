"""Every feature through every door: python benchmarks/features.py [small] [large] [s3]

The rows are TPC-H orders, joined with their customers. The trainer only averages, so the
times are this package's.
"""

import itertools
import os
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from deltalake import write_deltalake
from timing import BIN, process, row, seconds, table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import services
from projects import Project as Workspace
from servers import free_port, serving

from repro_pipelines import Project, fingerprint
from repro_pipelines.scaffold import create_project

SCALES = {"small": 0.001, "large": 4, "s3": 1}
ROUND_TRIP_S = 0.02

DECLARATION = """
from repro_pipelines import DeltaSource, Pipeline, Split

price = Pipeline(
    name="price",
    sources=[DeltaSource(name, f"warehouse/{name}") for name in ("orders", "customer")],
    query="SELECT o.*, c_mktsegment, c_nationkey "
    "FROM orders o JOIN customer ON o_custkey = c_custkey",
    key="o_orderkey",
    target="o_totalprice",
    split=Split(train=0.7, val=0.15, test=0.15, stratify="o_orderpriority"),
    trainer="assets.price.trainer",
    params={"by": "c_nationkey"},
    retrain_on_change=False,
)
"""
TRAINER = """
import polars as pl


def fit(rows, run):
    means = rows.group_by(run.params["by"]).agg(mean=pl.col("o_totalprice").mean().round(2))
    means.sort(run.params["by"]).write_parquet(run.model_dir / "means.parquet")


def predict(rows, model_dir):
    means = pl.read_parquet(model_dir / "means.parquet")
    joined = rows.join(means, on=means.columns[0], how="left", maintain_order="left")
    return joined["mean"].fill_null(0)


def evaluate(rows, predictions):
    return {"mae": (rows["o_totalprice"].cast(pl.Float64) - predictions).abs().mean()}
"""


@dataclass
class Feature:
    label: str
    command: list
    python: object = None
    dagster: dict | None = None
    """What the UI launches: a job or one asset, and its config."""
    before: object = lambda: None


def set_up(folder, scale):
    workspace = Workspace(create_project(folder / "project"))
    process(
        BIN / "tpchgen-cli",
        "parquet",
        "-s",
        scale,
        "--tables=orders,customer",
        f"--output-dir={folder}",
    )()
    for name in ("orders", "customer"):
        write_deltalake(
            workspace.root / "warehouse" / name, pl.read_parquet(folder / f"{name}.parquet")
        )
    workspace.write("assets/price/pipeline.py", DECLARATION)
    workspace.write("assets/price/trainer.py", TRAINER)
    workspace.commit()
    return workspace


def features(workspace):
    root, project, now = workspace.root, Project(workspace.root), "price@production"
    some, batches = pl.scan_delta(root / "warehouse/orders").head(100).collect(), itertools.count(1)

    def append():
        more = some.with_columns(pl.col("o_orderkey") + 10**9 * next(batches))
        write_deltalake(root / "warehouse/orders", more, mode="append")

    for _ in range(2):
        append()
        process(BIN / "repro", "run", "price", cwd=root)()
    new, old = (model.bundle.id for model in project.models())
    rows, loaded = project.rows(new).drop("fold"), project.load_model(new)
    rows.write_parquet(root / "warehouse/rows.parquet")
    scored = {
        "model": new,
        "input": str(root / "warehouse/rows.parquet"),
        "out": str(root / "warehouse/scores"),
    }
    where = "o_orderdate < '1992-02-01'"

    def job(name, **config):
        return {"job": f"repro_{name}", "config": {name: config}}

    def asset(stage, **config):
        return {"asset": ["price", stage], "config": {f"price__{stage}": config}}

    return rows.height, [
        Feature("`--help`", ["--help"]),
        Feature("`show`", ["show", now], lambda: project.show(now)),
        Feature("`list`", ["list"], project.models),
        Feature("`history`", ["history", "price"], lambda: project.history("price")),
        Feature("`verify`", ["verify", new], lambda: project.verify(new)),
        Feature("`audit`", ["audit"], project.audit, job("audit")),
        Feature(
            "`impact`",
            ["impact", "orders"],
            lambda: project.impact("orders"),
            job("recall", source="orders"),
        ),
        Feature(
            "`impact --where`",
            ["impact", "orders", "--where", where],
            lambda: project.impact("orders", where=where),
            job("recall", source="orders", where=where),
        ),
        Feature(
            "`fingerprint`", ["fingerprint", "warehouse/rows.parquet"], lambda: fingerprint(rows)
        ),
        Feature(
            "`rows`", ["rows", new, "--out", "warehouse/out.parquet"], lambda: project.rows(new)
        ),
        Feature("`diff`", ["diff", old, new], lambda: project.diff(old, new)),
        Feature("`compare`", ["compare", old, new], lambda: project.compare(old, new)),
        Feature(
            "`predict`",
            ["predict", new, "--input", scored["input"], "--out", scored["out"]],
            lambda: loaded.predict(rows),
            job("predict", **scored),
        ),
        Feature("`predict`, of 10 rows", [], lambda: loaded.predict(rows.head(10))),
        Feature("`try`", ["try", "price"], lambda: project.try_("price")),
        Feature(
            "`replay`", ["replay", new], lambda: project.replay(new), asset("replay", model=new)
        ),
        Feature(
            "`promote`",
            ["promote", new],
            lambda: project.promote(new),
            asset("production", model=new, approve=True),
        ),
        Feature("`gc`", ["gc"], project.gc, job("gc")),
        Feature(
            "`run`, nothing changed",
            ["run", "price"],
            lambda: project.run("price"),
            {"job": "price", "config": {}},
        ),
        Feature(
            "`run`, 100 new rows",
            ["run", "price"],
            lambda: project.run("price"),
            {"job": "price", "config": {}},
            append,
        ),
        Feature(
            "`snapshot`, 100 new rows",
            ["snapshot", "price"],
            lambda: project.snapshot("price"),
            asset("snapshot"),
            append,
        ),
    ]


def launch(server, config, job="__ASSET_JOB", asset=None):
    """From the click in the UI to the run's success."""
    run = server.start(job, config, asset=asset)
    while (status := server.status(run)) != "SUCCESS":
        assert status not in ("FAILURE", "CANCELED"), (job, asset)
        time.sleep(0.1)


def measure(size, folder):
    workspace = set_up(folder, SCALES[size])
    workspace.write("assets/defs/empty.py", "import dagster as dg\n\n@dg.asset\ndef empty(): ...\n")
    count, wanted = features(workspace)
    times = {
        feature.label: [
            seconds(process(BIN / "repro", *feature.command, cwd=workspace.root), 3, feature.before)
            if feature.command
            else "",
            seconds(feature.python, 3, feature.before) if feature.python else "",
        ]
        for feature in wanted
    }
    table(f"{size}: {count:,} rows", "feature", "command line (s)", "Python (s)", "Dagster (s)")
    # The server starts only now, so that it takes no time from the other doors.
    with serving(workspace, BIN / "repro", "ui") as server:
        row("an empty asset", "", "", seconds(lambda: launch(server, {}, asset=["empty"]), 5))
        for feature in wanted:
            ui = feature.dagster and seconds(
                lambda f=feature: launch(server, **f.dagster), 3, feature.before
            )
            row(feature.label, *times[feature.label], ui or "")


@contextmanager
def on_s3(folder):
    """MinIO, as far away as S3 is from a machine in its region."""
    program = shutil.which("minio", path=f"{os.environ['PATH']}:{BIN}/../../.tools/conda/bin")
    with services.minio(program, folder / "minio") as minio:
        relay = [
            sys.executable,
            Path(__file__).with_name("distance.py"),
            port := free_port(),
            minio.port,
            ROUND_TRIP_S,
        ]
        with services.running(services.Minio([*map(str, relay)], port)) as distant:
            os.environ |= distant.environment | {"REPRO_STORE": "s3://bucket/store"}
            yield
    del os.environ["REPRO_STORE"]


if __name__ == "__main__":
    os.environ.pop("REPRO_STORE", None)
    for size in sys.argv[1:] or SCALES:
        with (
            tempfile.TemporaryDirectory() as scratch,
            on_s3(Path(scratch)) if size == "s3" else nullcontext(),
        ):
            os.environ["REPRO_KEYS"] = f"{scratch}/keys"
            measure(size, Path(scratch))
