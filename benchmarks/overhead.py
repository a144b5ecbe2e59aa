"""What a run costs, as whole processes on the demo's data: python benchmarks/overhead.py"""

import itertools
import os
import sys
import tempfile
from pathlib import Path

from timing import BIN, in_turn, process, row, table

from repro_pipelines.cli import demo_data
from repro_pipelines.cli.scaffold import commit, create_project

NAME = "late_arrival"
TREES_IN_A_MINUTE = 4200

BARE = """
import sys, tempfile, types
from pathlib import Path
import polars as pl
from assets.late_arrival import trainer

frames = {name: pl.scan_delta(f"warehouse/{name}") for name in ("flights", "weather")}
rows = pl.SQLContext(frames).execute(Path("query.sql").read_text()).collect().sample(fraction=1, shuffle=True)
train, size = rows.head(int(rows.height * 0.7)), int(rows.height * 0.15)
params = {"max_depth": 6, "max_iter": int(sys.argv[1])}
run = types.SimpleNamespace(params=params, seed=7, model_dir=Path(tempfile.mkdtemp(dir=".repro")))
trainer.fit(train, run)
for part in (rows.tail(size), rows.tail(2 * size).head(size)):
    trainer.evaluate(part, trainer.predict(part.drop("late"), run.model_dir))
"""
EMPTY_JOB = """
import dagster as dg
assets = [dg.asset(name=f"a{n}", deps=[f"a{n - 1}"] if n else [])(lambda: None) for n in range(5)]
dg.materialize(assets, instance=dg.DagsterInstance.from_config(".repro/dagster"))
"""


def main(root):
    warehouse, declaration = demo_data.load(root / "warehouse"), root / f"assets/{NAME}/pipeline.py"
    original, versions = declaration.read_text(), itertools.count()
    (root / "query.sql").write_text(original.split('"""')[3])

    def repro(*arguments):
        return process(BIN / "repro", *arguments, cwd=root)

    def change():
        warehouse.update(warehouse.corrections.with_columns(distance=1000 + next(versions)))

    repro("run", NAME)()
    table("Against the same work without this package", "what", "ours (s)", "theirs (s)", "ratio", "target")
    for label, trees, repeats, target in (
        ("a one-minute training", TREES_IN_A_MINUTE, 3, "1.15x"),
        ("the demo pipeline", 60, 5, "2x"),
    ):
        declaration.write_text(original.replace('"max_iter": 60', f'"max_iter": {trees}'))
        commit(root, f"Fit {trees} trees", [declaration])
        # The bare script gets one thread too, so that both do the same training.
        bare = process("env", "OMP_NUM_THREADS=1", sys.executable, "-c", BARE, trees, cwd=root)
        ours, once = in_turn(repro("run", NAME), bare, repeats, change)
        row(f"{label}, against a bare script twice", ours, 2 * once, f"{ours / once / 2:.2f}x", target)
    ours, theirs = in_turn(repro("run", NAME), process(sys.executable, "-c", EMPTY_JOB, cwd=root), 9)
    row("nothing changed, against five empty assets", ours, theirs, f"{ours / theirs:.2f}x", "1.3x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REPRO_KEYS"] = f"{scratch}/keys"
        main(create_project(Path(scratch, "demo"), [NAME]))
