import sqlite3
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from services import PASSWORD

from repro_pipelines import DatabaseSource, ReproError
from repro_pipelines.data.sources import database

POINTS = 'DatabaseSource("points", "SELECT * FROM points", "WAREHOUSE_URL"{})'


@pytest.fixture
def db(postgres, monkeypatch):
    postgres.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    postgres.execute(
        "CREATE TABLE points AS SELECT id, id / 10.0::float8 AS x, id::float8 AS y FROM "
        "generate_series(1, 100) id"
    )
    monkeypatch.setenv("WAREHOUSE_URL", postgres.url)
    return postgres


def read(*queries):
    found = database.read(
        [DatabaseSource(f"s{n}", sql, "WAREHOUSE_URL") for n, sql in enumerate(queries)], Path.cwd()
    )
    return [rows for _, rows in found.values()]


def test_a_pipeline_trains_from_a_database_and_its_password_is_written_nowhere(project, db):
    project.declare(sources=f"[{POINTS.format('')}]")
    first, second = project.repro("run", "toy"), project.repro("run", "toy")
    assert first["promoted"] and first["rows"] == 100 and not second["trained"]
    db.execute("UPDATE points SET y = 0 WHERE id = 1")
    assert project.repro("snapshot", "toy")["fingerprint"] != first["fingerprint"]
    assert (
        project.repro("impact", "points", "--where", "id = 1")["models"][0]["affected"]
        == "possibly"
    )
    written = b"".join(file.read_bytes() for file in project.root.rglob("*") if file.is_file())
    assert b"s3cr" not in written + first.stderr.encode()


def test_sources_of_one_database_are_read_at_one_moment_while_another_connection_writes(db):
    db.execute("CREATE TABLE a AS SELECT 0 AS n; CREATE TABLE b AS SELECT 0 AS n")
    done = threading.Event()

    def transfer():
        while not done.is_set():
            db.execute("BEGIN; UPDATE a SET n = n + 1; UPDATE b SET n = n - 1; COMMIT")

    writer = threading.Thread(target=transfer)
    writer.start()
    try:
        seen = [
            [rows.item() for rows in read("SELECT n FROM a, pg_sleep(0.2)", "SELECT n FROM b")]
            for _ in range(4)
        ]
    finally:
        done.set()
        writer.join()
    assert [sum(pair) for pair in seen] == [0] * 4 and seen[-1] != seen[0]


def test_values_arrive_exactly(db):
    (rows,) = read(
        """SELECT 12345678901234567890.123::numeric AS price,
        'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid AS id,
        '2026-01-02 03:04:05.678901+01'::timestamptz AS at, '2026-01-02'::date AS day,
        ARRAY[1, 2] AS list,
        '{"a": 1}'::jsonb AS doc, NULL::numeric AS none, 'NaN'::float8 AS nan,
        '\\x00'::bytea AS raw"""
    )
    assert rows.drop("nan").row(0) == (
        Decimal("12345678901234567890.123"),
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        datetime(2026, 1, 2, 2, 4, 5, 678901, UTC),
        date(2026, 1, 2),
        [1, 2],
        '{"a": 1}',
        None,
        b"\0",
    )
    assert rows["nan"].is_nan().all()


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT * FROM nowhere", "nowhere"),
        ("DELETE FROM points RETURNING id", "read-only"),
        ("SELECT 1 AS a, 2 AS a", "two columns"),
        ("SELECT 'NaN'::numeric AS a", "cast column 'a'"),
        ("SELECT interval '1 month' AS a", "cast column 'a'"),
        ("SELECT '10.0.0.1'::inet AS a", "cast column 'a'"),
    ],
)
def test_sql_that_cannot_be_used_is_explained(db, sql, cause):
    with pytest.raises(ReproError, match=cause):
        read(sql)
    assert db.execute("SELECT count(*) FROM points") == [(100,)]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url.replace("pass@", "wrong@"),
        lambda url: url.replace("%25", "%"),
        lambda url: url[13:],
    ],
)
def test_no_error_shows_the_password(db, monkeypatch, spoil):
    monkeypatch.setenv("WAREHOUSE_URL", spoil(db.url))
    with pytest.raises(ReproError, match="WAREHOUSE_URL") as caught:
        read("SELECT 1")
    assert PASSWORD[:4] not in str(caught.value) and caught.value.__cause__ is None


def test_a_url_in_place_of_a_variables_name_is_refused_unrepeated():
    with pytest.raises(ReproError, match="not the URL itself") as caught:
        DatabaseSource("t", "SELECT 1", "postgresql://user:hunter2@localhost/db")
    assert "hunter2" not in str(caught.value)


def test_the_cheap_query_tells_the_sensor(project, db):
    project.declare(sources=f"""[{POINTS.format(', change_query="SELECT max(id) FROM points"')}]""")
    project.materialize("snapshot", "folds", "model")
    assert project.triggered(2) == []
    db.execute("INSERT INTO points VALUES (101, 0, 0)")
    assert project.triggered(2) == ["toy"]


def test_sqlite_reads_too(tmp_path, monkeypatch):
    with sqlite3.connect(tmp_path / "my.db") as connection:
        connection.executescript(
            "CREATE TABLE t (id INTEGER, name TEXT); INSERT INTO t VALUES (1, 'a'), (2, NULL)"
        )
    monkeypatch.setenv("WAREHOUSE_URL", f"sqlite:///{tmp_path}/my.db")
    assert read("SELECT * FROM t")[0].equals(pl.DataFrame({"id": [1, 2], "name": ["a", None]}))
