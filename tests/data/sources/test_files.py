import json
from datetime import date

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

from repro_pipelines import Csv, FileSource, fingerprint
from repro_pipelines.data import sources
from repro_pipelines.data.sources.formats.csv_files import read_csv
from repro_pipelines.errors import DataError

CLEAN = 'id,zip,price,day,name\n1,00501,1.5,2024-01-02,Zoë\n2,10001,,2024-02-01,"a, b"\n'
ROWS = pl.DataFrame(
    {
        "id": [1, 2],
        "zip": ["00501", "10001"],
        "price": [1.5, None],
        "day": [date(2024, 1, 2), date(2024, 2, 1)],
        "name": ["Zoë", "a, b"],
    }
)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "f.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_csv(tmp_path / "f.csv", Csv(**options))

    return read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("a; b", "a, b"),
        CLEAN.replace(",", "\t").replace("a\t b", "a, b"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace(",,", ',"",'),
        CLEAN + ",,,,\n\n",
        CLEAN.replace("id,zip", "id , zip"),
        CLEAN.rstrip(),
        CLEAN + "  \n",
    ],
)
def test_a_csv_as_people_save_it_gives_the_same_rows(read, saved):
    assert_frame_equal(read(saved), ROWS)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("Sales report\n" + CLEAN, "skip_rows"),
        ("Sales report,,,,\n" + CLEAN, "skip_rows"),
        (CLEAN + "3,4\n", "Expected 5 columns, got 2"),
        (CLEAN + "3,4,5,2024-01-01,x,extra\n", "Expected 5 columns, got 6"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("id;price\n1;1,5\n", "decimal"),
        ("id,country\n1,NA\n2,ZA\n", r"nulls=\[\]"),
        ("a,a\n1,2\n", "distinct name"),
        ("id,day\n1,01/02/2024\n", "YYYY-MM-DD"),
        ("id,x\n1,2.5\n2,#DIV/0!\n3,1\n", "#DIV/0!"),
        ("id, name\n1, Bo\n", "space after"),
        ("", "header"),
    ],
)
def test_a_csv_that_cannot_be_read_with_certainty_names_the_cause(read, saved, cause):
    with pytest.raises(DataError, match=cause):
        read(saved)


def test_the_declared_answers_settle_an_ambiguous_csv(read):
    assert_frame_equal(read("Sales report\n" + CLEAN, skip_rows=1), ROWS)
    assert read("id;price\n1;1,5\n", decimal=",")["price"].to_list() == [1.5]
    assert read("id;price\n1;1,5\n", text=["price"])["price"].to_list() == ["1,5"]
    assert read("c\nNA\nZA\n", nulls=[])["c"].to_list() == ["NA", "ZA"]
    assert read("c\nNA\nZA\n", nulls=["NA"])["c"].to_list() == [None, "ZA"]


def test_quotes_make_an_empty_text_unless_everything_has_them(read):
    assert read('id,name\n1,""\n2,\n')["name"].to_list() == ["", None]
    assert read('"id","name"\n"1",""\n"2","x"\n')["name"].to_list() == [None, "x"]


def test_no_digit_of_a_number_is_lost(read):
    assert read("x\n" + "1\n" * 100_000 + "1.5\n")["x"][-1] == 1.5
    assert read("id\n123456789012345678901\n")["id"].to_list() == ["123456789012345678901"]
    assert read("id\n9223372036854775807\n")["id"].to_list() == [2**63 - 1]


def test_one_table_has_one_fingerprint_as_delta_parquet_and_csv(project):
    project.write_source(ROWS, name="rows")
    ROWS.write_parquet(project.root / "rows [1].parquet")
    project.write("rows.csv", CLEAN)
    for path in ("warehouse/rows", "rows [1].parquet", "rows.csv"):
        assert project.repro("fingerprint", path) == {"fingerprint": fingerprint(ROWS), "rows": 2}


def test_a_file_that_is_not_what_its_name_says_is_refused(project):
    project.write("rows.parquet", CLEAN)
    project.repro("fingerprint", "rows.parquet").failed(2, "rows.parquet")
    project.repro("fingerprint", "uv.lock").failed(2, "Parquet or CSV")


def test_files_of_one_glob_may_widen_numbers_but_must_not_disagree(tmp_path):
    def rows():
        return sources.ResolvedSources.now([FileSource("parts", "*.csv")], tmp_path).rows()

    (tmp_path / "a.csv").write_text("id,x\n1,1\n")
    (tmp_path / "b.csv").write_text("x,id\n2.5,2\n")
    assert rows().rows() == [(1, 1.0), (2, 2.5)]
    (tmp_path / "c.csv").write_text("id,x\n3,many\n")
    with pytest.raises(DataError, match="disagree on column 'x'"):
        rows()


def test_a_delta_table_on_s3_is_snapshotted_and_watched(project, s3):
    project.declare(sources='[DeltaSource("points", "s3://bucket/points")]')
    project.some_rows().write_delta("s3://bucket/points")
    model = project.repro("run", "toy")["model"]
    (seen,) = project.repro("show", model)["provenance"]["snapshot"]["sources"]
    assert (seen["version"], seen["table_id"]) == (
        "0",
        DeltaTable("s3://bucket/points").metadata().id,
    )
    project.some_rows([100]).write_delta("s3://bucket/points", mode="append")
    assert project.triggered(2) == ["toy"]


def test_a_changed_file_is_noticed_by_the_sensor(project):
    project.declare(sources='[FileSource("points", "warehouse/*.csv")]')
    project.some_rows().write_csv(project.root / "warehouse/a.csv")
    project.materialize("snapshot", "folds", "model")
    (project.root / "warehouse/a.csv").touch()
    assert project.triggered(2) == []
    project.some_rows([100]).write_csv(project.root / "warehouse/b.csv")
    assert project.triggered(2) == ["toy"]


def test_delta_tables_from_other_writers_read_whole(outside_data):
    for name, expected in json.loads((outside_data / "delta/expected.json").read_text()).items():
        reading = sources.ResolvedSources.now(
            [sources.source_at(str(outside_data / "delta" / name))], outside_data
        )
        rows, (seen,) = reading.rows(), reading.versions
        assert seen.version == str(expected["version"]) and seen.table_id
        assert (name, rows.height, rows.columns) == (name, expected["rows"], expected["columns"])
