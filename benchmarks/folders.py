"""A folder of small files against DVC and Oxen, in one run: python benchmarks/folders.py [FILES]

Each tool runs as a process of its own on its own copy of the files, with empty caches, and its
start-up counts. Scratch files go under TMPDIR; the default of 50,000 files needs 3 GB there.
"""

import os
import random
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from timing import process, row, seconds, table

os.environ["OTEL_SDK_DISABLED"] = "true"

FILE_BYTES = 20_000
FILES_PER_FOLDER = 1000
UV_TOOL = (sys.executable, "-m", "uv", "tool", "run")
OXEN = (*UV_TOOL, "--from", "oxenai", "python", "-c")


class Tool(NamedTuple):
    """The commands that prepare a folder and that record its files, and where they are kept."""

    prepare: tuple
    record: tuple
    store: str


TOOLS = {
    "repro_pipelines": Tool(
        (sys.executable, "-c", "import repro_pipelines.data.snapshots"),
        (sys.executable, Path(__file__).resolve(), "--snapshot"),
        "store",
    ),
    "dvc add": Tool(
        (*UV_TOOL, "dvc", "init", "--no-scm"), (*UV_TOOL, "dvc", "add", "photos"), ".dvc"
    ),
    "Oxen, add and commit": Tool(
        (*OXEN, "import oxen.user; oxen.user.config_user('b', 'b@example.com'); oxen.init('.')"),
        (*OXEN, "import oxen; repo = oxen.Repo('.'); repo.add('photos'); repo.commit('Add')"),
        ".oxen",
    ),
}


class Result(NamedTuple):
    first: float
    first_cpu: float
    later: float
    growth: float


def snapshot():
    """Do what the snapshot asset does, its counts of changed rows included."""
    from repro_pipelines import FolderSource, Pipeline, Split
    from repro_pipelines.data import snapshots
    from repro_pipelines.data.diff import diff
    from repro_pipelines.store.objects import Store

    pipeline = Pipeline(
        "p",
        sources=[FolderSource("photos", Path.cwd() / "photos")],
        query="SELECT * FROM photos",
        key="path",
        split=Split(train=0.8, test=0.2),
        trainer="t",
    )
    store = Store(Path.cwd() / "store")
    previous = snapshots.newest(store, "p")
    snapshots.take(store, pipeline)
    if previous:
        diff(store, previous, snapshots.newest(store, "p"))


def write_file(folder, number):
    """Write random bytes, which compress as little as a JPEG's."""
    file = folder / f"photos/{number // FILES_PER_FOLDER:03}/{number:06}.jpg"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(random.Random(number).randbytes(FILE_BYTES))


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(tool, folder, count):
    for variable in ("REPRO_CACHE", "DVC_SITE_CACHE_DIR", "OXEN_CONFIG_DIR"):
        os.environ[variable] = str(folder / "caches" / variable)
    work = folder / "work"
    for number in range(count):
        write_file(work, number)
    process(*tool.prepare, cwd=work)()
    # No tool pays for writing these files out, or for their being too new to trust their times.
    os.sync()
    time.sleep(3)

    record = process(*tool.record, cwd=work)
    cpu_before = cpu_seconds()
    first = seconds(record, 1)
    first_cpu = cpu_seconds() - cpu_before
    stored = size(work / tool.store)
    assert stored > count * FILE_BYTES, "the tool has kept no copy of the files"
    write_file(work, count)
    later = seconds(record, 1)
    growth = size(work / tool.store) / stored - 1
    shutil.rmtree(folder)
    return Result(first, first_cpu, later, growth)


def main(count):
    with tempfile.TemporaryDirectory() as scratch:
        results = {name: measure(TOOLS[name], Path(scratch, "tool"), count) for name in TOOLS}
    ours = results["repro_pipelines"]
    table(
        f"{count:,} files of 20 kB (targets: 2x the faster peer at first, and 1% of growth)",
        "tool",
        "first (s)",
        "CPU (s)",
        "ours is",
        "one more file (s)",
        "ours is",
        "store grows",
    )
    for name, result in results.items():
        first_ratio = "" if result is ours else f"{result.first / ours.first:.1f}x"
        later_ratio = "" if result is ours else f"{result.later / ours.later:.1f}x"
        growth = f"{result.growth:.3%}"
        row(name, result.first, result.first_cpu, first_ratio, result.later, later_ratio, growth)


if __name__ == "__main__":
    if sys.argv[1:] == ["--snapshot"]:
        snapshot()
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
