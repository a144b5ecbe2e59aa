"""Which files a FileSource reads, and that its rows are those of its version."""

import hashlib

import polars as pl
import pytest
from deltalake import write_deltalake
from polars.testing import assert_frame_equal
from pyiceberg.catalog.sql import SqlCatalog

from repro_pipelines import DeltaSource, FileSource, FolderSource
from repro_pipelines.data.sources import ResolvedSources, source_at
from repro_pipelines.errors import DataError, TransientError
from repro_pipelines.store.records.base import digest_of


def write(file, *ids):
    file.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"id": ids}).write_parquet(file)


def ids(path, root):
    return ResolvedSources.now([FileSource("t", path)], root).rows()["id"].to_list()


@pytest.fixture
def hive(tmp_path):
    """A folder as Spark leaves it, while a second job is writing."""
    write(tmp_path / "t/country=de/part-0.snappy.parquet", 1, 2)
    write(tmp_path / "t/country=fr/part-0.snappy.parquet", 3)
    write(tmp_path / "t/_temporary/0/country=fr/part-1.snappy.parquet", 4)
    write(tmp_path / "t/.spark-staging-1/country=fr/part-1.snappy.parquet", 5)
    write(tmp_path / "t/country=fr/part-2.parquet._COPYING_", 6)
    (tmp_path / "t/_SUCCESS").touch()
    (tmp_path / "t/_metadata").write_text("summary")
    (tmp_path / "t/country=de/.part-0.snappy.parquet.crc").write_text("crc")
    return tmp_path


@pytest.mark.parametrize("path", ["t", "t/", "t/**", "t/**/*.parquet", "t/*/*"])
def test_what_spark_has_not_committed_is_not_read(hive, path):
    assert ids(path, hive) == [1, 2, 3]


def test_a_hidden_name_that_the_path_spells_out_is_read(hive):
    assert ids("t/_temporary", hive) == [4]
    assert ids("t/_temp*/**/*.parquet", hive) == [4]


def test_an_empty_file_has_no_rows_in_a_folder_and_is_an_error_in_a_glob(hive):
    (hive / "t/country=de/part-9.parquet").touch()
    assert ids("t", hive) == [1, 2, 3]
    with pytest.raises(DataError):
        ids("t/*/*.parquet", hive)


def test_a_path_without_files_is_missing(hive):
    (hive / "empty").mkdir()
    for path in ("empty", "nothing", "t/*.csv", "t/_SUCCESS/x"):
        with pytest.raises(DataError, match="Source t is missing: no file matches"):
            ids(path, hive)


def test_a_version_names_each_file_as_the_path_does_with_its_sha256(tmp_path):
    write(tmp_path / "in/a.parquet", 1)
    write(tmp_path / "in/b/c.parquet", 2)
    for path, names in {
        "./in/a.parquet": ["in/a.parquet"],
        "in/**/*.parquet": ["in/a.parquet", "in/b/c.parquet"],
        "*/*.parquet": ["in/a.parquet"],
        f"{tmp_path}/in/*/*": [f"{tmp_path}/in/b/c.parquet"],
    }.items():
        files = {name: hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() for name in names}
        version = FileSource("t", path).version(tmp_path)
        assert version.details == {"files": files}
        assert version.digest == digest_of(list(files.values()))


def test_a_renamed_partition_is_a_change_of_rows_and_a_new_one_is_an_addition(hive):
    source = FileSource("t", "t")
    first = source.version(hive)
    write(hive / "t/country=us/part-0.parquet", 3)
    second = source.version(hive)
    (hive / "t/country=de").rename(hive / "t/country=dk")
    third = source.version(hive)
    assert len({first.digest, second.digest, third.digest}) == 3
    assert source.changes(hive, first, second).only_added
    assert source.changes(hive, second, third) is None


def test_removing_one_of_two_equal_files_removes_rows(tmp_path):
    write(tmp_path / "t/a.parquet", 1)
    write(tmp_path / "t/b.parquet", 1)
    source = FileSource("t", "t")
    earlier = source.version(tmp_path)
    (tmp_path / "t/b.parquet").unlink()
    assert source.changes(tmp_path, earlier, source.version(tmp_path)) is None


@pytest.mark.parametrize("path", ["lake/t", "lake/t/**/*.parquet", "lake/t/k=1", "lake"])
def test_the_files_of_a_delta_table_are_refused(tmp_path, path):
    write_deltalake(tmp_path / "lake/t", pl.DataFrame({"id": [1], "k": [1]}), partition_by="k")
    with pytest.raises(DataError, match=r"Delta table at .*/lake/t, .* Declare it as a DeltaSou"):
        ids(path, tmp_path)
    write(tmp_path / "lake/metadata/other.pq", 7)
    assert ids("lake/**/*.pq", tmp_path) == [7]


def test_the_files_of_an_iceberg_table_are_refused(tmp_path):
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("lake")
    rows = pl.DataFrame({"id": [1]}).to_arrow()
    catalog.create_table("lake.t", rows.schema, location=f"file://{tmp_path}/t").append(rows)
    for path in ("t", "t/data", "t/data/*.parquet"):
        with pytest.raises(DataError, match="Declare it as an IcebergSource"):
            ids(path, tmp_path)


def test_the_rows_of_a_version_that_has_gone_are_an_error(hive):
    source = FileSource("t", "t")
    version = source.version(hive)
    write(hive / "t/country=fr/part-0.snappy.parquet", 9)
    with pytest.raises(TransientError, match="changed while it was being read"):
        source.rows(hive, version)


def test_rows_read_while_an_export_is_written_again_with_the_same_bytes_are_an_error(tmp_path):
    file = tmp_path / "t.parquet"
    write(file, 1, 2)
    content = file.read_bytes()
    sources = ResolvedSources.now([FileSource("t", file)], tmp_path)
    frame = sources.frames()["t"]
    file.rename(tmp_path / "old")
    file.write_bytes(content)
    sources.confirm()  # Digests cannot show what the file held in between.
    with pytest.raises(TransientError, match="changed while it was being read"):
        frame.collect()


def test_filters_limits_and_any_column_name_give_what_polars_does(tmp_path):
    rows = pl.DataFrame({"id": range(9), "^a.*$": range(9, 18), "a": range(18, 27)})
    rows.write_parquet(tmp_path / "t.parquet")
    frame = ResolvedSources.now([FileSource("t", "t.parquet")], tmp_path).frames()["t"]
    for query in (
        lambda t: t.head(4).filter(pl.col("id") > 1),
        lambda t: t.filter(pl.col("id") > 1).head(4).select("a"),
        lambda t: t.filter(pl.col("id") > 99),
        lambda t: t.select(pl.nth(2, 1)),
        lambda t: t.select(pl.len()),
        lambda t: t.join(t, on="id", maintain_order="left").select("a_right"),
    ):
        assert_frame_equal(query(frame).collect(), query(rows.lazy()).collect())


def test_a_path_is_a_delta_table_or_files_or_for_a_model_of_files_rows_of_files(hive):
    write_deltalake(hive / "delta", pl.DataFrame({"id": [1]}))
    (hive / "letters").mkdir()
    (hive / "letters/a.txt").write_text("Dear all")
    for path, usually, for_a_model_of_files in [
        ("delta", DeltaSource, DeltaSource),
        ("t", FileSource, FileSource),
        ("t/*/*.parquet", FileSource, FileSource),
        ("letters", FileSource, FolderSource),
        ("letters/a.txt", FileSource, FolderSource),
    ]:
        assert type(source_at(f"{hive}/{path}")) is usually
        assert type(source_at(f"{hive}/{path}", takes_files=True)) is for_a_model_of_files


def test_a_url_of_no_object_store_is_refused(tmp_path):
    with pytest.raises(DataError, match="a URL that starts with s3://, gs://, az://; found s4://"):
        ids("s4://lake/t", tmp_path)


def test_a_folder_that_a_glob_names_is_not_passed_over(tmp_path):
    write(tmp_path / "t/jan.parquet", 1)
    write(tmp_path / "t/feb.parquet/part-0.parquet", 2)
    with pytest.raises(DataError, match=r"feb\.parquet.*\*\*/\*\.parquet"):
        ids("t/*.parquet", tmp_path)
    assert ids("t/**/*.parquet", tmp_path) == [2, 1]


def test_a_file_that_databricks_has_marked_as_removed_is_refused(tmp_path):
    write(tmp_path / "t/part-0-tid-1-a.parquet", 1)
    write(tmp_path / "t/part-0-tid-2-b.parquet", 2)
    commit = '{"added": ["part-0-tid-2-b.parquet"], "removed": ["part-0-tid-1-a.parquet"]}'
    (tmp_path / "t/_committed_2").write_text(commit)
    with pytest.raises(DataError, match=r"tid-1-a\.parquet as removed"):
        ids("t", tmp_path)
    (tmp_path / "t/part-0-tid-1-a.parquet").unlink()
    assert ids("t", tmp_path) == [2]
