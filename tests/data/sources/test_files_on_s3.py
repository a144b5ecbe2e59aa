"""File and folder sources on a real S3 server."""

import gc
import tempfile

import polars as pl
import pyarrow.fs
import pytest
from obstore.store import S3Store

from repro_pipelines import FileSource, FolderSource, fingerprint
from repro_pipelines.data.paths import fingerprint_path
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.data.sources.listing.bucket import BucketFolder
from repro_pipelines.errors import DataError, TransientError

pytestmark = pytest.mark.slow


@pytest.fixture
def put(s3, tmp_path, monkeypatch):
    """Write objects, and the same files under tmp_path/disk."""
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))

    def put(objects):
        for key, content in objects.items():
            S3Store("bucket").put(key, content)
            (tmp_path / "disk" / key).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "disk" / key).write_bytes(content)

    return put


def read(source, root):
    return ResolvedSources.now([source], root).rows()


def test_objects_give_the_rows_and_digest_that_the_same_files_do(put, tmp_path):
    names = ["a.csv", "b [1].csv", "é #+.csv", "x/c.csv", "_temporary/0/d.csv", ".e.csv"]
    put({f"t/{name}": f"id\n{number}\n".encode() for number, name in enumerate(names)})
    put({"t2/f.csv": b"id\n9\n", "h/at=00%3A00/g.csv": b"id\n7\n", "h/_SUCCESS": b""})
    for path in ("t", "t/", "t/*.csv", "t/b [1].csv", "t*/**/*.csv", "h", "h/at=00%3A00"):
        for kind in (FileSource, FolderSource):
            remote = ResolvedSources.now([kind("t", f"s3://bucket/{path}")], tmp_path)
            local = ResolvedSources.now([kind("t", f"disk/{path}")], tmp_path)
            assert remote.rows().equals(local.rows())
            assert remote.versions[0].version == local.versions[0].version
    assert read(FileSource("t", "s3://bucket/t"), tmp_path)["id"].to_list() == [0, 1, 3, 2]
    with pytest.raises(DataError, match=r"no file matches s3://bucket/t/\*.parquet"):
        read(FileSource("t", "s3://bucket/t/*.parquet"), tmp_path)


def test_a_consoles_folder_marker_is_no_file(put, s3, tmp_path):
    put({"photos/a/1.png": b"1", "photos/empty.png": b""})
    console = pyarrow.fs.S3FileSystem(
        endpoint_override=s3.environment["AWS_ENDPOINT_URL"],
        access_key=s3.environment["AWS_ACCESS_KEY_ID"],
        secret_key=s3.environment["AWS_SECRET_ACCESS_KEY"],
        region=s3.environment["AWS_REGION"],
    )
    for folder in ("a", "no files"):
        console.create_dir(f"bucket/photos/{folder}")
    rows = read(FolderSource("p", "s3://bucket/photos"), tmp_path)
    assert rows["path"].to_list() == ["a/1.png", "empty.png"]


def test_an_object_is_read_again_only_if_its_etag_changes(put, tmp_path, monkeypatch):
    source = FileSource("t", "s3://bucket/t")
    put({"t/a.csv": b"id\n1\n", "t/b.csv": b"id\n2\n"})
    first = source.version(tmp_path)
    reads = []
    chunks = BucketFolder.chunks
    monkeypatch.setattr(
        BucketFolder, "chunks", lambda folder, file: reads.append(file.path) or chunks(folder, file)
    )
    put({"t/a.csv": b"id\n1\n", "t/b.csv": b"id\n3\n"})
    assert source.version(tmp_path).digest != first.digest
    assert reads == ["b.csv"]
    with pytest.raises(TransientError, match="changed while it was being read"):
        source.rows(tmp_path, first)


def test_copies_last_as_long_as_a_frame_that_reads_them(put, tmp_path, monkeypatch):
    rows = pl.DataFrame({"id": [1, 2]})
    rows.write_parquet(tmp_path / "t.parquet")
    put({"t.parquet": (tmp_path / "t.parquet").read_bytes()})
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    sources = ResolvedSources.now([FileSource("t", "s3://bucket/t.parquet")], tmp_path)
    frame = sources.frames()["t"].filter(pl.col("id") > 0)
    gc.collect()
    assert frame.collect().equals(rows) and frame.collect().equals(rows)
    del frame
    gc.collect()
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_url_may_be_a_delta_table_or_files_but_not_a_delta_tables_files(put, tmp_path):
    rows = pl.DataFrame({"id": [1], "k": [1]})
    rows.write_delta("s3://bucket/delta", delta_write_options={"partition_by": "k"})
    put({"t/a.csv": b"id,k\n1,1\n"})
    for path in ("delta", "t", "t/a.csv", "t/*.csv"):
        assert fingerprint_path(f"s3://bucket/{path}", {}).fingerprint == fingerprint(rows)
    for path in ("delta", "delta/*/*.parquet", "delta/k=1/*.parquet"):
        with pytest.raises(DataError, match="Declare it as a DeltaSource"):
            read(FileSource("t", f"s3://bucket/{path}"), tmp_path)


def test_wrong_credentials_are_not_taken_for_missing_files(put, tmp_path, monkeypatch):
    put({"t/a.csv": b"id\n1\n"})
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    for path in ("t", "t/a.csv", "t/*.csv"):
        with pytest.raises(DataError, match="Check AWS_SECRET_ACCESS_KEY"):
            read(FileSource("t", f"s3://bucket/{path}"), tmp_path)
