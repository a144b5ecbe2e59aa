"""The data path against its peers, in one run: python benchmarks/data.py [SECTION ...]

Sections: fingerprint, snapshot, shapes, churn, large. Scratch files go under TMPDIR;
`large` needs 15 GB there.
"""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import polars_hash
from deltalake import DeltaTable, write_deltalake
from timing import BIN, process, row, seconds, table

from repro_pipelines import DeltaSource, Pipeline, Split, fingerprint
from repro_pipelines.data import rows, snapshots
from repro_pipelines.data.diff import diff
from repro_pipelines.data.splits import folds
from repro_pipelines.store.objects import Store

KEY = ["l_orderkey", "l_linenumber"]


def lineitem(folder):
    if not (folder / "lineitem.parquet").exists():
        process(
            BIN / "tpchgen-cli", "parquet", "-s", 1, "--tables=lineitem", f"--output-dir={folder}"
        )()
    return pl.read_parquet(folder / "lineitem.parquet").sample(fraction=1, shuffle=True, seed=0)


def uuids(count, seed=0):
    digits = pl.Series(
        np.frombuffer(np.random.default_rng(seed).bytes(16 * count).hex().encode(), "S32")
    )
    return digits.cast(pl.String).str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")


# The peers. Each gives one digest that ignores row order.


def python_loop(frame):
    lines = (
        frame.write_csv(include_header=False).encode().splitlines()
    )  # Far faster than encoding in Python.
    digests = sorted(hashlib.sha256(line).digest() for line in lines)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def with_duckdb(arrow):
    import duckdb

    joined = ", ".join(f"coalesce({name}::varchar, chr(0))" for name in arrow.column_names)
    hashed = f"SELECT sha256(concat_ws(chr(31), {joined})) AS h FROM t"
    return (
        duckdb.connect()
        .register("t", arrow)
        .sql(f"SELECT sha256(string_agg(h, '' ORDER BY h)) FROM ({hashed})")
        .fetchall()
    )


def with_pandas(frame):
    import pandas as pd

    return hashlib.sha256(
        np.sort(pd.util.hash_pandas_object(frame, index=False).to_numpy()).data
    ).hexdigest()


def with_polars_hash(frame):
    digests = frame.select(polars_hash.hash_rows(pl.all()).chash.sha2_256().sort()).to_series()
    return hashlib.sha256(digests.to_arrow().buffers()[2]).hexdigest()


def fingerprint_section(folder):
    frame = lineitem(folder)
    arrow = frame.to_arrow()
    # pandas gets native types, as Decimal and date objects would slow it tenfold.
    native = frame.cast({pl.Decimal: pl.Float64, pl.Date: pl.Datetime}).to_pandas()
    ours = seconds(lambda: fingerprint(frame))
    table(
        "Fingerprint of lineitem, 6.0M shuffled rows, in memory",
        "method",
        "seconds",
        "ours is",
        "target",
    )
    row("repro_pipelines", ours, "", "")
    for name, work, repeats, target in (
        ("Python loop", lambda: python_loop(frame), 1, "5x"),
        ("DuckDB", lambda: with_duckdb(arrow), 3, "5x"),
        ("pandas (64 bits, not cryptographic)", lambda: with_pandas(native), 3, "3x"),
        ("plain polars-hash", lambda: with_polars_hash(frame), 3, "2x"),
    ):
        theirs = seconds(work, repeats)
        row(name, theirs, f"{theirs / ours:.1f}x", target)


class Bench:
    """A source table, our store, and the peer's copy."""

    def __init__(self, folder, frame, key):
        self.folder, self.frame, self.key = Path(tempfile.mkdtemp(dir=folder)), frame, key
        source = DeltaSource("t", self.folder / "source")
        split = Split(train=0.7, val=0.15, test=0.15)
        self.pipeline = Pipeline(
            "p", sources=[source], query="SELECT * FROM t", key=key, split=split, trainer="t"
        )
        if frame is not None:
            write_deltalake(source.path, frame)

    @property
    def store(self):
        return Store(self.folder / "store")

    def ours(self):
        """What the snapshot asset does, its counts of changed rows included."""
        previous = snapshots.newest(self.store, "p")
        id = snapshots.take(self.store, self.pipeline)
        if previous:
            diff(self.store, previous, snapshots.newest(self.store, "p"))
        return id

    def peer(self):
        frame = pl.DataFrame(DeltaTable(self.folder / "source").scan())
        with_polars_hash(frame)
        write_deltalake(self.folder / "peer", frame, mode="overwrite")

    def clear(self):
        shutil.rmtree(self.folder / "store", ignore_errors=True)

    def change(self, seed):
        """340 new rows, and 12 corrected ones, anywhere."""
        frame, first = self.frame, self.key[0]
        new = frame.head(340)
        fresh = (
            uuids(new.height, seed + 1)
            if new[first].dtype == pl.String
            else pl.int_range(new.height) + 10**9 * (seed + 1)
        )
        column = next(name for name in frame.columns if name not in self.key)
        where = np.random.default_rng(seed).choice(frame.height, 12, replace=False)
        corrected = frame[column].clone().scatter(np.sort(where), -1 - seed)
        self.frame = pl.concat(
            [frame.with_columns(corrected), new.with_columns(fresh.alias(first))]
        )
        write_deltalake(self.folder / "source", self.frame, mode="overwrite")

    def size(self, name):
        return sum(
            file.stat().st_size for file in (self.folder / name).rglob("*") if file.is_file()
        )

    def measure(self, label, repeats=3):
        first, peer = seconds(self.ours, repeats, self.clear), seconds(self.peer, repeats)
        unchanged, times, growth = seconds(self.ours), [], None
        for seed in range(repeats):
            before = self.size("store")
            self.change(seed)
            times.append(seconds(self.ours, 1))
            growth = growth or self.size("store") / before - 1
        later, peer_later = sorted(times)[repeats // 2], seconds(self.peer, repeats)
        row(
            label,
            first,
            f"{peer / first:.1f}x",
            later,
            f"{peer_later / later:.1f}x",
            f"{growth:.1%}",
            unchanged,
        )
        shutil.rmtree(self.folder)


SNAPSHOT_HEADER = (
    "table",
    "first (s)",
    "ours is",
    "after change (s)",
    "ours is",
    "store grows",
    "unchanged (s)",
)


def snapshot_section(folder):
    frame = lineitem(folder)
    table(
        "Snapshots against plain polars-hash and a Delta overwrite (targets 1.3x, 2x, 5%)",
        *SNAPSHOT_HEADER,
    )
    Bench(folder, frame, KEY).measure("lineitem, integer keys")
    Bench(folder, frame.with_columns(id=uuids(frame.height)), ["id"]).measure("lineitem, UUID keys")

    bench, sizes = Bench(folder, frame, KEY), []
    dvc = ("-m", "uv", "tool", "run", "dvc")
    process(sys.executable, *dvc, "init", "--no-scm", cwd=bench.folder)()
    for seed in range(2):
        bench.frame.write_parquet(bench.folder / "rows.parquet")
        process(sys.executable, *dvc, "add", "rows.parquet", cwd=bench.folder)()
        sizes.append(bench.size(".dvc/cache"))
        bench.change(seed)
    row(
        "DVC, the same change to one Parquet file",
        "",
        "",
        "",
        "",
        f"{sizes[1] / sizes[0] - 1:.1%}",
        "",
    )


def shapes_section(folder):
    random = np.random.default_rng(0)

    def numbered(count, **columns):
        return pl.DataFrame(
            {"id": np.arange(count), "label": random.integers(0, 9, count), **columns}
        )

    words = (
        pl.Series(random.integers(0, 20_000, 200_000 * 400))
        .cast(pl.String)
        .reshape((-1, 400))
        .arr.join(" ")
    )
    vectors = pl.Series(random.random((200_000, 384), np.float32)).cast(pl.List(pl.Float32))
    table("Other shapes", *SNAPSHOT_HEADER)
    for label, frame in (
        (
            "50,000 rows of 1,000 columns",
            numbered(50_000, **{f"c{n}": random.random(50_000) for n in range(998)}),
        ),
        ("200,000 texts of 2 kB", numbered(200_000, text=words)),
        ("200,000 embeddings of 384 floats", numbered(200_000, vector=vectors)),
        ("1,000 rows", numbered(1000, x=random.random(1000))),
    ):
        Bench(folder, frame, ["id"]).measure(label)


def churn_section(folder):
    bench = Bench(folder, lineitem(folder), KEY)

    def read():
        return seconds(lambda: rows.of_snapshot(bench.store, snapshots.newest(bench.store, "p")), 5)

    bench.ours()
    for seed in range(100):
        bench.change(seed)
        bench.ours()
        DeltaTable(bench.folder / "source").vacuum(
            0, dry_run=False, enforce_retention_duration=False
        )
    churned = read()
    bench.clear()
    bench.ours()
    table(
        "Reading 6M rows after 100 small changes",
        "after changes (s)",
        "fresh (s)",
        "ratio",
        "target",
    )
    row(churned, fresh := read(), f"{churned / fresh:.2f}x", "1.5x")


def large_section(folder):
    bench, frame, found = Bench(folder, None, KEY), lineitem(folder), []
    for copy in range(10):
        write_deltalake(
            bench.folder / "source",
            frame.with_columns(pl.col(KEY[0]) + copy * 10**7),
            mode="append",
        )
        if copy in (0, 9):
            bench.clear()
            done = subprocess.run(
                [sys.executable, __file__, "--once", bench.folder],
                check=True,
                stdout=subprocess.PIPE,
            )
            found.append([float(figure) for figure in done.stdout.split()])
    table(
        "Snapshot and folds, in a process of their own",
        "rows",
        "seconds",
        "peak GB",
        "time against 6M",
        "target",
    )
    row("6M", *found[0], "", "")
    row("60M", *found[1], f"{found[1][0] / found[0][0]:.1f}x", "12x, 4 GB")


def once(folder):
    bench = Bench(folder, None, KEY)
    bench.folder = folder
    bench.pipeline = replace(bench.pipeline, sources=[DeltaSource("t", folder / "source")])
    taken = seconds(lambda: folds.assign_folds(bench.store, bench.pipeline, bench.ours()), 1)
    # Unlike ru_maxrss, this does not start from the parent's peak.
    peak = next(
        line
        for line in Path("/proc/self/status").read_text().splitlines()
        if line.startswith("VmHWM")
    )
    print(taken, int(peak.split()[1]) * 1024 / 1e9)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        sys.exit(once(Path(sys.argv[2])))
    with tempfile.TemporaryDirectory() as scratch:
        for section in sys.argv[1:] or ("fingerprint", "snapshot", "shapes", "churn", "large"):
            globals()[f"{section}_section"](Path(scratch))
