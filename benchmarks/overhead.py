"""What a run costs, as whole processes on the demo's data: python benchmarks/overhead.py"""

import itertools
import os
import sys
import tempfile
from pathlib import Path

from timing import BIN, in_turn, process, row, seconds, table

from repro_pipelines.cli import demo_data
from repro_pipelines.scaffold import commit, create_project

NAME = "late_arrival"

BARE = """
import sys, tempfile, types
from pathlib import Path
import polars as pl
from assets.late_arrival import trainer

frames = {name: pl.scan_delta(f"warehouse/{name}") for name in ("flights", "weather")}
# In key order, as a pipeline's trainer gets them. The order changes how long these trees take by a
# tenth.
rows = pl.SQLContext(frames).execute(Path("query.sql").read_text()).sort("flight_id").collect()
draw = rows["flight_id"].hash() % 100
params = {"max_depth": 6, "max_iter": int(sys.argv[1])}
run = types.SimpleNamespace(params=params, seed=7, model_dir=Path(tempfile.mkdtemp(dir=".repro")))
trainer.fit(rows.filter(draw < 70), run)
for part in (rows.filter(draw.is_between(70, 84)), rows.filter(draw >= 85)):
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

    def bare(trees):
        """It gets one thread too, so that both do the same training."""
        return process("env", "OMP_NUM_THREADS=1", sys.executable, "-c", BARE, trees, cwd=root)

    repro("run", NAME)()
    few, many = seconds(bare(60), 1), seconds(bare(1060), 1)
    in_a_minute = 60 + round(1000 * (60 - few) / (many - few))
    table(
        "Against the same work without this package",
        "what",
        "ours (s)",
        "theirs (s)",
        "ratio",
        "target",
    )
    cases = ("the demo pipeline", 60, 5, "2x"), ("a one-minute training", in_a_minute, 3, "1.15x")
    for label, trees, repeats, target in cases:
        declaration.write_text(
            original.replace('"max_iter": 60', f'"max_iter": {trees}') + f"# {label}\n"
        )
        commit(root, f"Fit {trees} trees", [declaration])
        ours, once = in_turn(repro("run", NAME), bare(trees), repeats, change)
        row(
            f"{label}, against a bare script twice",
            ours,
            2 * once,
            f"{ours / once / 2:.2f}x",
            target,
        )
    ours, theirs = in_turn(
        repro("run", NAME), process(sys.executable, "-c", EMPTY_JOB, cwd=root), 9
    )
    row("nothing changed, against five empty assets", ours, theirs, f"{ours / theirs:.2f}x", "1.3x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REPRO_KEYS"] = f"{scratch}/keys"
        main(create_project(Path(scratch, "demo"), [NAME]))
