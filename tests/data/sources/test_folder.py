"""A folder in which each file is a row."""

import os
import subprocess
import sys

import polars as pl
import pytest
from data.warehouse import Warehouse

from repro_pipelines import FileSource, FolderSource
from repro_pipelines.data import rows, snapshots
from repro_pipelines.data.diff import diff
from repro_pipelines.data.sources import ResolvedSources, listing
from repro_pipelines.data.sources.listing import disk
from repro_pipelines.data.splits import folds
from repro_pipelines.errors import DataError, TransientError
from repro_pipelines.pipeline import FOLD_COLUMN
from repro_pipelines.store.records.data import Folds

PHOTOS = FolderSource("photos", "photos")


def write(root, files):
    for path, content in files.items():
        (root / "photos" / path).parent.mkdir(parents=True, exist_ok=True)
        (root / "photos" / path).write_bytes(content)


def read(root, source=PHOTOS):
    return ResolvedSources.now([source], root).rows()


def declaration(root, **fields):
    sources = [FolderSource("photos", root / "photos")]
    return {"sources": sources, "query": "SELECT * FROM photos", "key": "path", **fields}


def test_each_file_is_a_row_in_the_order_of_paths(tmp_path):
    files = {"B.jpg": b"\xff\0", "_DSC1.jpg": b"1", "a b/é #%41.png": b"22", "a/empty": b""}
    left_by_tools = (".DS_Store", "a/Thumbs.db", "Desktop.ini", "__MACOSX/._B.jpg", ".git/HEAD")
    write(tmp_path, dict(reversed(files.items())) | dict.fromkeys(left_by_tools, b"x"))
    (tmp_path / "photos/no files").mkdir()
    table = read(tmp_path)
    assert table.schema == {"path": pl.String, "size": pl.Int64, "content": pl.Binary}
    assert table.rows() == [(path, len(content), content) for path, content in files.items()]


def test_a_glob_or_one_file_gives_paths_from_its_folder(tmp_path):
    write(tmp_path, {"a/1.jpg": b"1", "a/1.xmp": b"2", "b/2.jpg": b"3"})
    for path, paths in {"**/*.jpg": ["a/1.jpg", "b/2.jpg"], "a/1.jpg": ["1.jpg"]}.items():
        assert read(tmp_path, FolderSource("p", f"photos/{path}"))["path"].to_list() == paths


def test_a_folder_without_files_is_missing_as_an_unmounted_disk_would_be(tmp_path):
    for _ in range(2):
        with pytest.raises(DataError, match="Source photos is missing: there is no file at"):
            read(tmp_path)
        write(tmp_path, {".DS_Store": b""})


def test_the_version_changes_with_a_name_or_a_byte_and_with_nothing_else(tmp_path):
    write(tmp_path, {"a": b"1", "b": b"2"})
    first = PHOTOS.version(tmp_path)
    write(tmp_path, {"a": b"1", ".DS_Store": b""})
    assert PHOTOS.version(tmp_path).digest == first.digest
    (tmp_path / "photos/b").rename(tmp_path / "photos/c")
    renamed = PHOTOS.version(tmp_path)
    write(tmp_path, {"a": b"9"})
    edited = PHOTOS.version(tmp_path)
    write(tmp_path, {"d": b"4"})
    grown = PHOTOS.version(tmp_path)
    assert len({version.digest for version in (first, renamed, edited, grown)}) == 4


def test_paths_and_sizes_are_had_without_reading_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(disk, "SETTLED_AFTER_S", -1)
    write(tmp_path, {"a": b"1", "b": b"22", "c": b"333"})
    sources = ResolvedSources.now([PHOTOS], tmp_path)
    monkeypatch.delattr(listing.DiskFolder, "chunks")
    frame = sources.frames()["photos"]
    assert frame.filter(pl.col("size") > 1).select("path").collect().rows() == [("b",), ("c",)]
    assert frame.head(2).select("size").collect().rows() == [(1,), (2,)]
    assert frame.select(pl.len()).collect().item() == 3


def test_a_file_that_a_filter_on_paths_leaves_out_is_not_read(tmp_path):
    write(tmp_path, {"a": b"1", "b": b"22", "c": b"333"})
    frame = ResolvedSources.now([PHOTOS], tmp_path).frames()["photos"]
    assert frame.filter(pl.col("content") == b"22").select("size").collect().item() == 2
    (tmp_path / "photos/c").unlink()
    assert frame.filter(pl.col("path") < "c").collect()["content"].to_list() == [b"1", b"22"]
    assert frame.filter(pl.col("path") == "d").collect().is_empty()


def test_rows_are_those_of_the_version_or_an_error(tmp_path, monkeypatch):
    # Even where a write leaves a file's times as they were.
    monkeypatch.setattr(disk, "_stamp", lambda status: "")
    monkeypatch.setattr(disk, "SETTLED_AFTER_S", 3600)
    write(tmp_path, {"a": b"1"})
    version = PHOTOS.version(tmp_path)
    frame = PHOTOS.rows(tmp_path, version)
    write(tmp_path, {"a": b"2"})
    with pytest.raises(TransientError, match="photos/a changed while it was being read"):
        frame.collect()
    with pytest.raises(TransientError, match="Source photos changed"):
        PHOTOS.rows(tmp_path, version)


def test_files_keep_their_folds_and_a_diff_counts_them_and_no_record_names_one(tmp_path):
    warehouse = Warehouse(tmp_path)
    store = warehouse.store
    pipeline = warehouse.pipeline(**declaration(tmp_path))

    def snapshot_and_folds():
        id = folds.assign_folds(store, pipeline, snapshots.take(store, pipeline))
        snapshot = snapshots.newest(store, "toy")
        paths = rows.of_snapshot(store, snapshot).select("path")
        placed = rows.folds_of(store, Folds.load(store, id), paths, ["path"])
        return snapshot, set(placed.select("path", FOLD_COLUMN).rows())

    write(tmp_path, {f"patient-{n}.png": bytes([n]) for n in range(20)})
    first, first_folds = snapshot_and_folds()
    write(tmp_path, {"patient-0.png": b"retaken", "patient-20.png": b"", "patient-21.png": b""})
    (tmp_path / "photos/patient-1.png").unlink()
    second, second_folds = snapshot_and_folds()

    assert [path for path, _ in first_folds - second_folds] == ["patient-1.png"]
    difference = diff(store, first, second)
    assert (difference.added, difference.removed, difference.changed) == (2, 1, 1)
    for path in store.paths(""):
        assert path.endswith(".parquet") or b"patient" not in path.encode() + store.get(path)


def test_a_folder_joins_a_table_of_labels(tmp_path):
    write(tmp_path, {"a/1.png": b"1", "b/2.png": b"2", "unlabelled.png": b"3"})
    (tmp_path / "labels.csv").write_text("path,label\nb/2.png,dog\na/1.png,cat\n")
    fields = declaration(
        tmp_path,
        query="SELECT p.path, p.content, l.label FROM photos p JOIN labels l ON p.path = l.path",
    )
    fields["sources"].append(FileSource("labels", tmp_path / "labels.csv"))
    warehouse = Warehouse(tmp_path)
    stored = rows.of_snapshot(warehouse.store, warehouse.snapshot(**fields))
    assert sorted(stored.rows()) == [("a/1.png", b"1", "cat"), ("b/2.png", b"2", "dog")]


SNAPSHOT = """
import re, sys
from pathlib import Path
from repro_pipelines import FolderSource, Pipeline, Split
from repro_pipelines.data import snapshots
from repro_pipelines.store.objects import Store

root = Path(sys.argv[1])
source = FolderSource("photos", root / "photos")
fields = {"query": "SELECT * FROM photos", "key": "path", "split": Split(train=0.5, test=0.5)}
snapshots.take(Store(root / "store"), Pipeline("p", sources=[source], trainer="t", **fields))
print(re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.slow
def test_a_folder_is_snapshotted_in_less_memory_than_it_fills(tmp_path):
    write(tmp_path, {f"icons/{n}": b"icon" for n in range(2000)})
    for n in range(300):
        with (tmp_path / f"photos/scan-{n}").open("wb") as sparse:
            sparse.truncate(4 * 2**20)
    environment = os.environ | {"POLARS_MAX_THREADS": "2"}
    peak_kb = subprocess.check_output([sys.executable, "-c", SNAPSHOT, tmp_path], env=environment)
    assert int(peak_kb) < 1_000_000
