import bz2
import csv
import gzip
import io
import re
from datetime import UTC, date, datetime, time

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from data.sources.clean_csv import CLEAN, ROWS
from polars.testing import assert_frame_equal

from repro_pipelines import Csv, FileSource, ReproError
from repro_pipelines.errors import DataError


def column(*cells):
    """Return a file whose column `x` has these cells."""
    return "id;x\n" + "".join(f"{number};{cell}\n" for number, cell in enumerate(cells))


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
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n", 1),
        CLEAN.replace("\n", ",\n").replace("name,", "name"),
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        "\n,,,,\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN.replace(",", ", ").replace("a,  b", "a, b"),
    ],
)
def test_a_csv_as_people_save_it_gives_the_same_rows(read, saved):
    assert_frame_equal(read(saved), ROWS)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("Sales report\n" + CLEAN, "skip_rows"),
        ("Sales report,,,,\n" + CLEAN, "skip_rows"),
        (CLEAN + "3,4\n", "line 4: Expected 5 columns, got 2"),
        (CLEAN + "3,4,5,2024-01-01,x,extra\n", "Expected 5 columns, got 6"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("id;price\n1;1,5\n", "decimal"),
        ("id,country\n1,NA\n2,ZA\n", r"nulls=\[\]"),
        ("a,a\n1,2\n", "distinct name"),
        ("id,day\n1,01/02/2024\n", "YYYY-MM-DD"),
        ("id,x\n1,2.5\n2,#DIV/0!\n3,1\n", "#DIV/0!"),
        ("price, eur\n1,5\n", "space after"),
        ("id;price,eur\n1;1,5\n", "separator"),
        ("Sales report\nid;x\n1;2\n3;4\n", "skip_rows"),
        (CLEAN.encode("utf-16-le").replace("ë".encode("utf-16-le"), b"e\0"), "encoding"),
        ("id,x,\n1,2,\n3,4,5\n", "column 3 has none"),
        ("id,x\n1,2,\n3,4,5\n", "column 3 has none"),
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


@pytest.mark.parametrize(
    "cells",
    [
        ["10423", "5E1204", "12E345", "77120"],
        ["10423", "12E34"],
        ["12345678901234567", "5.0"],
        ["12345678901234567.89", "5.0"],
        ["1e-400", "5.0"],
        ["+4915112345678", "+4915112345679"],
        ["192.168.1.1", "10.0.0.12"],
        ["192.168.100.200"],
        ["2.14.1", "1.2.10", "10.0.19041"],
        ["123-45-6789"],
        ["00501", "10001", "K1A 0B1"],
    ],
)
def test_what_no_number_holds_stays_as_written(read, cells):
    assert read(column(*cells))["x"].to_list() == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e+05", "1E5", "1.2E3", "+5", "-inf"], [1e5, 1e5, 1200.0, 5.0, float("-inf")]),
        (["9007199254740992", "3.333333333333333148e-01"], [2.0**53, 1 / 3]),
        (["12345678901234567", " 5 "], [12345678901234567, 5]),
        (["TRUE", "0", "NA"], [True, False, None]),
        (["10:00", "23:59:59"], [time(10), time(23, 59, 59)]),
        (["2026/01/05"], [date(2026, 1, 5)]),
        (["05/01/2026", "13/01/2026"], [date(2026, 1, 5), date(2026, 1, 13)]),
        (["5/1/2026", "1/13/2026"], [date(2026, 5, 1), date(2026, 1, 13)]),
        (["5 Jan 2026", "6 March 2026"], [date(2026, 1, 5), date(2026, 3, 6)]),
        (["Jan 5, 2026"], [date(2026, 1, 5)]),
        (["13.01.2026 9:05", "14.01.2026"], [datetime(2026, 1, 13, 9, 5), datetime(2026, 1, 14)]),
        (
            ["1/13/2026 12:30 AM", "1/13/2026 12:30:01 PM", "1/13/2026 1:00 pm"],
            [datetime(2026, 1, 13, *clock) for clock in [(0, 30), (12, 30, 1), (13,)]],
        ),
        (["2026-01-05 10:00:00.5 UTC"], [datetime(2026, 1, 5, 10, 0, 0, 500_000, UTC)]),
        (["2026-01-05T10:00:00+05:30"], [datetime(2026, 1, 5, 4, 30, tzinfo=UTC)]),
        (["9999-12-31 23:59:59.999"], [datetime(9999, 12, 31, 23, 59, 59, 999_000)]),
    ],
)
def test_a_column_gets_the_type_that_its_values_settle(read, cells, expected):
    values = read(column(*cells, ""))["x"].to_list()
    assert values == [*expected, None]
    assert type(values[0]) is type(expected[0])


def test_one_column_settles_the_order_of_day_and_month_for_another(read):
    assert read("a,b\n01/02/2026,13/02/2026\n").row(0) == (date(2026, 2, 1), date(2026, 2, 13))


@pytest.mark.parametrize(
    ("cells", "blamed", "expected"),
    [
        (["2026-01-05", "0000-00-00", "2026-01-06"], 1, [date(2026, 1, 5), None, date(2026, 1, 6)]),
        (["0000-00-00", "13/01/2026"], 0, [None, date(2026, 1, 13)]),
        (["2026-01-05", "2026-02-30"], 1, [date(2026, 1, 5), None]),
        (["01/02/2026"], 0, [date(2026, 2, 1)]),
        (["13/01/26", "31/12/26"], 0, [date(2026, 1, 13), date(2026, 12, 31)]),
        (["5", "1,249.50"], 1, [5, 1249.5]),
        (["5", "1.249,50"], 1, [5, 1249.5]),
        (["1\u00a0249"], 0, [1249]),
        (["5", "-", "6"], 1, [5, None, 6]),
    ],
)
def test_a_refusal_names_the_cell_and_a_setting_that_reads_it(read, cells, blamed, expected):
    with pytest.raises(DataError, match=re.escape(repr(cells[blamed]))) as refusal:
        read(column(*cells))
    settings = eval(re.search(r"Csv(\(.*?\))", str(refusal.value))[0], {"Csv": dict})
    assert read(column(*cells), **settings)["x"].to_list() == expected


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["13/01/2026", "01/13/2026"], {}),
        (["01/13/2026"], {"date_format": "%d/%m/%Y"}),
        (["2026-01-05 10:00:00", "2026-01-05 10:00:00Z"], {}),
        (["2026-01-05 10:00:00 CET"], {}),
        (["1/13/2026 13:00 PM"], {}),
        (["1,5"], {"thousands": ","}),
        (["1.500"], {"decimal": ","}),
        (["1,5", "2.5"], {"decimal": ","}),
    ],
)
def test_values_that_contradict_each_other_or_the_settings_are_refused(read, cells, settings):
    with pytest.raises(DataError, match=re.escape(cells[-1])):
        read(column(*cells), **settings)


@pytest.mark.parametrize(
    "texts",
    [
        {10: '"great film'},
        {10: '"Heat" is great'},
        {10: '"great film', 500: 'on a screen of 12"'},
    ],
)
@pytest.mark.parametrize("separator", "\t|")
def test_a_stray_quote_is_refused_by_line_or_read_as_written(read, texts, separator):
    reviews = [texts.get(number, "fine") for number in range(1, 1001)]
    saved = "id\ttext\n" + "".join(f"{id}\t{text}\n" for id, text in enumerate(reviews))
    saved = saved.replace("\t", separator)
    with pytest.raises(DataError, match=r"line 11: .*quoting='none'"):
        read({"f.tsv": saved})
    assert read({"f.tsv": saved}, quoting="none")["text"].to_list() == reviews


def test_quotes_that_spark_escapes_are_refused_by_line_or_read_as_declared(read, small_blocks):
    saved = 'id,text\n1,C:\\dir\n2,"say \\"hi\\",\n\\"a\\\\b\\""\n3,""\n'
    with pytest.raises(DataError, match=r"line 3: .*quoting='backslash'"):
        read(saved)
    texts = read(saved, quoting="backslash")["text"].to_list()
    assert texts == ["C:\\dir", 'say "hi",\n"a\\b"', ""]


@pytest.mark.parametrize("separator", ",;\t|")
def test_any_text_that_python_writes_comes_back(read, small_blocks, separator):
    texts = ['5" disk', '"', "a\r\n\r\nb" * 9, "\\", 'x,"y";|', " pad ", "one\ttwo"]
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator).writerows([("i\nd", 'a "b"'), *enumerate(texts)])
    rows = read(saved.getvalue())
    assert rows.to_dict(as_series=False) == {"i\nd": list(range(7)), 'a "b"': texts}


def test_the_row_labels_of_pandas_and_r_are_a_column(read):
    frame = pd.DataFrame({"id": [7, 8], "x": [0.5, 1.5]})
    assert read(frame.to_csv()).rows(named=True)[1] == {"column0": 1, "id": 8, "x": 1.5}
    from_r = '"","mpg"\n"Mazda RX4",21\n"Valiant",NA\n'
    assert read(from_r).rows() == [("Mazda RX4", 21), ("Valiant", None)]


@pytest.mark.parametrize("separator", "\t;")
def test_a_comma_in_a_name_is_not_the_separator(read, separator):
    saved = "id|price, eur\n1|2.5\n".replace("|", separator)
    assert read(saved).rows(named=True) == [{"id": 1, "price, eur": 2.5}]


def test_a_file_may_have_no_header_or_another_encoding(read):
    headless = CLEAN.partition("\n")[2]
    assert_frame_equal(read(headless, columns=ROWS.columns), ROWS)
    for encoding in ("cp1252", "utf-16"):
        assert_frame_equal(read(CLEAN.encode(encoding), encoding=encoding), ROWS)
    with pytest.raises(DataError, match="columns="):
        read({"part-0.csv": "1,a\n2,b\n", "part-1.csv": "3,c\n4,d\n"})


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("part-00000-ab.c000.csv.gz", gzip.compress),
        ("f.TSV.BZ2", bz2.compress),
        ("f.csv.zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ],
)
def test_a_compressed_file_reads_whole_or_not_at_all(read, name, compress):
    content = CLEAN.encode()
    assert_frame_equal(read({name: compress(content[:40]) + compress(content[40:])}), ROWS)
    with pytest.raises(DataError, match=name):
        read({name: compress(content)[:-6]})


def test_the_files_of_a_glob_are_typed_as_one(read, small_blocks):
    rows = read(
        {
            "b.csv": "zip,n,at,country\n10001,9007199254740993,2026-01-05,\n",
            "empty.csv": "",
            "header.csv": "zip,n\n",
            "a.csv": "n;zip;at;country;new\n0.5;00501;2026-01-05 10:00:00.5;ZA;1\n",
        }
    )
    assert rows.rows() == [
        ("10001", "9007199254740993", datetime(2026, 1, 5), None, None),
        ("00501", "0.5", datetime(2026, 1, 5, 10, 0, 0, 500_000), "ZA", 1),
    ]
    with pytest.raises(DataError, match=r"c\.csv: column 'x' .*'many'"):
        read({"a.csv": "id,x\n1,1\n", "b.csv": "x,id\n2.5,2\n", "c.csv": "id,x\n3,many\n"})
    with pytest.raises(DataError, match=r"na\.csv: .*nulls="):
        read({"na.csv": "id,country\n1,NA\n", "za.csv": "id,country\n2,ZA\n"})


def test_a_query_may_take_some_of_the_rows_and_columns(scan, small_blocks):
    rows = scan({"f.csv": "^n$,*,m\n" + "".join(f"{n},x,{n}\n" for n in range(20))})
    assert rows.head(7).filter(pl.col("m") > 4).select(pl.nth(0)).collect().rows() == [(5,), (6,)]
    assert rows.select(pl.len()).collect().item() == 20


@pytest.mark.parametrize(
    "settings",
    [
        {"thousands": "."},
        {"date_format": "DD/MM/YYYY"},
        {"separator": "||"},
        {"quoting": False},
        {"columns": 3},
        {"encoding": "base64"},
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(settings):
    with pytest.raises(ReproError, match=f"Csv's {next(iter(settings))}"):
        Csv(**settings)


def test_settings_come_back_from_a_record_of_any_release():
    first = {"skip_rows": 1, "nulls": ["NA"], "decimal": ".", "text": []}
    assert FileSource.from_record("t", "t.csv", first).csv == Csv(skip_rows=1, nulls="NA")
    source = FileSource("t", "t.csv", csv=Csv(columns=["a"], quoting="none", encoding="latin-1"))
    assert FileSource.from_record("t", "t.csv", source.options) == source


def test_a_backslash_that_spark_may_have_doubled_needs_declaring(read):
    files = {"part-00000-ab.c000.csv": 'id,path\n1,"a\\\\b, c"\n'}
    with pytest.raises(DataError, match=r"line 2: .*may be an escape"):
        read(files)
    assert read(files, quoting="backslash")["path"].item() == "a\\b, c"
    assert read(files, quoting="double")["path"].item() == "a\\\\b, c"


def test_a_header_may_be_long_or_have_line_ends_of_its_own(read):
    assert read("a" * 100_000 + ',b\n1,""\n').rows() == [(1, "")]
    assert read('"a\nb",c\r1,2\r').rows(named=True) == [{"a\nb": 1, "c": 2}]


def test_a_tsv_is_split_on_tabs_and_bars_yield_to_commas(read):
    assert read({"f.tsv": "id\tlat,lon,alt\n1\ta,b,c\n"}).columns == ["id", "lat,lon,alt"]
    assert read("a|b|c,label\nx|y|z,1\n").columns == ["a|b|c", "label"]


def test_a_declared_null_is_one_also_as_pandas_writes_it_among_floats(read):
    assert read("id,t\n1,-999.0\n2,1.5\n", nulls=["-999"])["t"].to_list() == [None, 1.5]


def test_a_setting_that_would_do_nothing_is_refused(read):
    with pytest.raises(ReproError, match=r"names Code, but the columns are id, code"):
        read("id,code\n1,1.10\n", text=["Code"])
    with pytest.raises(ReproError, match="strptime"):
        read("day\n20260105\n", date_format="%Y%m%d")
