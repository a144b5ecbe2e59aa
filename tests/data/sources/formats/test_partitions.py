from datetime import date, datetime

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pyarrow import parquet

from repro_pipelines import Csv
from repro_pipelines.data.sources import formats
from repro_pipelines.errors import DataError

NULL = "__HIVE_DEFAULT_PARTITION__"
ROWS = pl.DataFrame(
    {
        "id": [1, 2, 3],
        "city": ["São Paulo", "a/b=c%+", None],
        "day": [date(2026, 1, 5), date(2026, 1, 6), date(2026, 1, 6)],
        "share": [0.5, 1.0, -2.0],
    }
)
KEYS = ["city", "day", "share"]


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: ROWS.write_parquet(folder, partition_by=KEYS),
        lambda folder: parquet.write_to_dataset(ROWS.to_arrow(), folder, KEYS),
        lambda folder: duckdb.from_arrow(ROWS.to_arrow()).write_parquet(folder, partition_by=KEYS),
        lambda folder: duckdb.from_arrow(ROWS.to_arrow()).write_csv(folder, partition_by=KEYS),
    ],
)
def test_a_partitioned_folder_reads_as_the_table_that_was_written(tmp_path, write):
    write(str(tmp_path))
    paths = filter(lambda path: path.is_file(), tmp_path.rglob("*"))
    files = {path.relative_to(tmp_path).as_posix(): path for path in paths}
    assert_frame_equal(formats.scan("t", files, Csv()).sort("id").collect(), ROWS)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2", NULL, "-10"], [2, None, -10]),
        (["01", "12"], ["01", "12"]),
        (["1", "x"], ["1", "x"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1", "1.0"], ["1", "1.0"]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["NA", "null", "true"], ["NA", "null", "true"]),
        (["2026-01-05 10%3A00%3A00"], [datetime(2026, 1, 5, 10)]),
        ([NULL], [None]),
    ],
)
def test_a_partition_column_has_the_type_that_holds_all_its_values(read, texts, expected):
    rows = read({f"in/p={text}/id=0.csv": "id\n1\n2\n" for text in texts})
    assert rows.columns == ["id", "p"]
    assert repr(rows["p"].to_list()) == repr([value for value in expected for _ in range(2)])


def test_a_column_that_some_files_also_hold_is_read_once(read):
    rows = read({"n=1/a.jsonl": '{"id": 1}', "n=2/a.csv": "n,id,new\n2,2,x\n", "n=3/a.csv": "id\n"})
    assert rows.to_dicts() == [{"id": 1, "new": None, "n": 1}, {"id": 2, "new": "x", "n": 2}]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a=1/f.csv", "f.csv"], "same partition columns"),
        (["a=1/f.csv", "b=1/f.csv"], "same partition columns"),
        (["a=1/a=2/f.csv"], "two folders"),
        (["a=%FF/f.csv"], "UTF-8"),
        (["id=2/f.csv"], "'id' both in its path and inside"),
        ([f"id={NULL}/f.csv"], "'id' both in its path and inside"),
    ],
)
def test_folders_that_contradict_each_other_or_their_files_are_refused(read, names, cause):
    with pytest.raises(DataError, match=cause):
        read(dict.fromkeys(names, "id\n1\n"))


@pytest.mark.parametrize("name", ["p", "new"])
def test_a_query_of_only_a_column_that_a_file_lacks_still_has_that_files_rows(scan, name):
    rows = scan({"p=1/a.csv": "id\n1\n2\n", "p=2/a.csv": "id,new\n3,2\n"}).select(name)
    expected = {"p": [1, 1, 2], "new": [None, None, 2]}[name]
    for engine in ("streaming", "in-memory"):
        assert rows.collect(engine=engine)[name].to_list() == expected
