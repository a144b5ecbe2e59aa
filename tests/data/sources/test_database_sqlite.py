import sqlite3
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import polars as pl
import pytest
from data.sources.databases import column, read, source

from repro_pipelines import ReproError
from repro_pipelines.data.sources.database.transaction import transaction
from repro_pipelines.errors import TransientError

LONGER_THAN_A_BATCH = 2000


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", f"sqlite:///{tmp_path}/my shop.db")
    with closing(sqlite3.connect(tmp_path / "my shop.db", isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, loose)")
        yield connection


def insert(db, values):
    db.execute("BEGIN")
    db.executemany("INSERT INTO t (loose) VALUES (?)", [(value,) for value in values])
    db.execute("COMMIT")


@pytest.mark.parametrize("repeats", [1, LONGER_THAN_A_BATCH])
@pytest.mark.parametrize(
    ("first", "last", "dtype"),
    [
        (None, 2**63 - 1, pl.Int64),
        (None, 0.1 + 0.2, pl.Float64),
        (None, "é\0a", pl.String),
        (None, b"\xff", pl.Binary),
        (None, None, pl.Int64),
        (2**53, 0.5, pl.Float64),
        (float("inf"), 1, pl.Float64),
    ],
)
def test_a_columns_type_comes_from_all_of_its_values(db, first, last, dtype, repeats):
    values = [first] * repeats + [last]
    insert(db, values)
    result = column("SELECT loose FROM t ORDER BY id")
    assert result.dtype == dtype
    assert result.to_list() == values


def test_integers_among_text_are_text(db):
    insert(db, [2**62 + 1] * LONGER_THAN_A_BATCH + ["A12", 7])
    expected = db.execute("SELECT CAST(loose AS TEXT) FROM t ORDER BY id DESC").fetchall()
    assert read("SELECT loose FROM t ORDER BY id DESC")[0].rows() == expected


@pytest.mark.parametrize("repeats", [1, LONGER_THAN_A_BATCH])
@pytest.mark.parametrize(
    ("first", "last", "cause"),
    [
        (0.1 + 0.2, "", "reals and text"),
        ("n/a", 1234567.891, "reals and text"),
        (0.5, 2**53 + 1, "would round"),
        (2**63 - 1, 0.5, "would round"),
        (b"1", 1, "blobs and integers"),
        ("a", b"a", "blobs and text"),
    ],
)
def test_a_mix_that_no_type_holds_is_refused_by_column(db, first, last, cause, repeats):
    insert(db, [first] * repeats + [last])
    with pytest.raises(ReproError, match=f"'loose'.*{cause}.*CAST"):
        read("SELECT * FROM t")


def test_a_union_does_not_round_integers_to_the_type_of_its_first_part(db):
    db.execute("CREATE TABLE prices (price REAL)")
    sql = f"WITH p AS (SELECT * FROM prices) SELECT * FROM p UNION SELECT {2**53 + 1} ORDER BY 1"
    assert column(sql).to_list() == [2**53 + 1]
    db.execute("INSERT INTO prices VALUES (0.5)")
    with pytest.raises(ReproError, match="would round"):
        read(sql)


def test_text_that_is_not_utf_8_is_refused_by_column(db):
    with pytest.raises(ReproError, match=r"'a'.*UTF-8"):
        read("SELECT CAST(x'ff' AS TEXT) AS a")


def test_columns_have_the_names_that_sqlite_gives_even_with_no_rows(db):
    sql = 'SELECT ID, t.loose, id + 1, 2 AS "*", 3 AS "a ""b" FROM t'
    names = [name for name, *_ in db.execute(sql).description]
    assert read(sql)[0].schema == dict.fromkeys(names, pl.Int64)


@pytest.mark.parametrize("ending", [" -- why", ";", "; -- it's done\n", " /* a /* b; */ ;"])
def test_sql_may_end_in_comments_and_semicolons(db, tmp_path, ending):
    sql = "WITH q AS (SELECT ';--' AS [a;'], 1 AS `;`) SELECT * FROM q" + ending
    assert read(sql)[0].to_dicts() == [{"a;'": ";--", ";": 1}]
    assert source("SELECT 1", change_query=sql).version(tmp_path).details


def test_a_pragma_can_be_the_cheap_query(db, tmp_path):
    watched = source("SELECT 1", change_query="PRAGMA user_version;")
    before = watched.version(tmp_path)
    db.execute("PRAGMA user_version = 2")
    assert watched.version(tmp_path).digest != before.digest


@pytest.mark.parametrize(
    "sql", ["DELETE FROM t RETURNING id", "SELECT 1; DELETE FROM t", "SELECT nothing FROM t", "--"]
)
def test_sql_that_is_no_query_is_refused_and_changes_nothing(db, sql):
    insert(db, [1])
    with pytest.raises(ReproError, match="ource s0"):
        read(sql)
    assert db.execute("SELECT count(*) FROM t").fetchall() == [(1,)]


def test_a_relative_path_starts_at_the_project_and_no_file_is_created(db, tmp_path, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", "sqlite:///my%20shop.db")
    assert read("SELECT * FROM t", root=tmp_path)[0].columns == ["id", "loose"]
    monkeypatch.setenv("WAREHOUSE_URL", "sqlite:///other.db")
    with pytest.raises(ReproError, match="no file"):
        read("SELECT 1", root=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["my shop.db"]


@pytest.mark.slow
def test_a_writers_lock_is_worth_another_try(db):
    db.execute("BEGIN EXCLUSIVE")
    # Locks belong to processes, so the reader runs in another.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(TransientError):
        pool.submit(read, "SELECT * FROM t").result()


def test_queries_see_one_moment_while_another_process_writes(db, tmp_path):
    db.execute("PRAGMA journal_mode = WAL")
    db.close()
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
    writer = [sys.executable, "-c", script, tmp_path / "my shop.db", "INSERT INTO t VALUES (1, 1)"]
    with transaction("s", "WAREHOUSE_URL", tmp_path) as database:
        before = database.fetch("s", "SELECT * FROM t").fingerprint
        subprocess.run(writer, check=True)
        assert database.fetch("s", "SELECT * FROM t").fingerprint == before
    assert read("SELECT * FROM t")[0].height == 1
