import os
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from data.sources.databases import column, read, source
from projects import examples
from uv import find_uv_bin

from repro_pipelines import ReproError
from repro_pipelines.errors import TransientError

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("duckdb") / "my shop.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute("CREATE TABLE t AS SELECT range AS id FROM range(3)")
    return path


@pytest.fixture
def db(file, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", f"duckdb:///{file}")
    return file


def nested(value):
    """Return SQL for a value alone, and inside each type that nests others."""
    return [value, f"[{value}, NULL]", f"{{'a': {value}}}", f"MAP {{1: {value}}}"]


READ = {
    "true": True,
    "false": False,
    f"{10**38 - 1}::HUGEINT": Decimal(10**38 - 1),
    "(-5)::HUGEINT": Decimal(-5),
    "5::UHUGEINT": Decimal(5),
    f"{2**64 - 1}::UBIGINT": 2**64 - 1,
    "1.25": Decimal("1.25"),
    "'infinity'::DOUBLE": float("inf"),
    "'b'::ENUM('b', 'a')": "b",
    f"'{UUID}'::UUID": UUID,
    "'{\"a\": 1}'::JSON": '{"a": 1}',
    "'\\xFF'::BLOB": b"\xff",
    "DATE '9999-12-31'": date(9999, 12, 31),
    "TIMESTAMP_S '2026-01-02 03:04:05'": datetime(2026, 1, 2, 3, 4, 5),
    "TIMESTAMPTZ '2026-01-02 03:04:00+05:30'": datetime(2026, 1, 1, 21, 34, tzinfo=UTC),
    "TIME '23:59:59.999999'": time(23, 59, 59, 999999),
    "[true, false]::BOOLEAN[2]": [True, False],
    "NULL::HUGEINT[2]": None,
    "NULL": None,
}


def test_values_arrive_exactly_at_any_depth(db):
    queries = [f"SELECT {', '.join(nested(value))} FROM t" for value in READ]
    for expected, rows in zip(READ.values(), read(*queries), strict=True):
        assert rows.rows() == [(expected, [expected, None], {"a": expected}, {1: expected})] * 3


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (f"{10**38}::HUGEINT", "38 digits"),
        (f"{2**128 - 1}::UHUGEINT", "38 digits"),
        ("123::BIGNUM", "bignum"),
        ("'infinity'::DATE", "NULLIF"),
        ("'-infinity'::TIMESTAMPTZ", "NULLIF"),
        ("'infinity'::TIMESTAMP_S", "NULLIF"),
        ("'-infinity'::TIMESTAMP_NS", "NULLIF"),
        ("TIME '24:00:00'", "24:00"),
        ("TIMETZ '12:00:00+02'", "time_tz"),
        ("INTERVAL 1 MONTH", "epoch"),
        ("union_value(a := 1)", "union"),
        ("'101'::BIT", "bit"),
        ("1::VARIANT", "variant"),
    ],
)
def test_a_value_that_would_arrive_wrong_is_refused_by_column(db, value, advice):
    for form in (value, f"{{'a': [MAP {{1: {value}}}]}}"):
        with pytest.raises(ReproError, match=f"'odd one'.*{advice}"):
            read(f'SELECT 1 AS a, {form} AS "odd one"')


def test_an_empty_result_has_its_types(db):
    (rows,) = read("SELECT id, uuid() AS u, [true] AS l, 'a'::ENUM('a') AS e FROM t WHERE false")
    assert rows.schema == {"id": pl.Int64, "u": pl.String, "l": pl.List(pl.Boolean), "e": pl.String}


def test_sql_may_end_in_comments_and_semicolons(db):
    assert column("FROM t; -- it's done").to_list() == [0, 1, 2]


def test_an_error_after_the_first_rows_is_not_the_end_of_the_result(db):
    with pytest.raises(ReproError, match="too far"):
        read("SELECT CASE WHEN range < 300000 THEN 1 ELSE error('too far') END FROM range(400000)")


def test_the_file_is_neither_changed_nor_created(db, monkeypatch):
    before = db.read_bytes()
    monkeypatch.setenv("WAREHOUSE_URL", "duckdb:///my shop.duckdb")
    assert read("FROM t", root=db.parent)[0].height == 3
    with pytest.raises(ReproError, match="read-only"):
        read("DELETE FROM t", root=db.parent)
    monkeypatch.setenv("WAREHOUSE_URL", "duckdb:///other.duckdb")
    with pytest.raises(ReproError, match="no file"):
        read("SELECT 1", root=db.parent)
    assert list(db.parent.iterdir()) == [db] and db.read_bytes() == before


@pytest.mark.slow
def test_the_machines_time_zone_and_calendar_change_no_value(db, tmp_path):
    sql = """SELECT t, t::DATE AS day, year(t) AS year, t::TEXT AS text
        FROM (SELECT TIMESTAMPTZ '2026-01-01 23:00:00' AS t)"""
    script = (
        "import pathlib, sys, repro_pipelines as rp\n"
        "print(rp.DatabaseSource('s', sys.argv[1], 'WAREHOUSE_URL').version(pathlib.Path()).digest)"
    )
    elsewhere = os.environ | {"TZ": "Asia/Bangkok", "LC_ALL": "th_TH.UTF-8"}
    digest = subprocess.check_output([sys.executable, "-c", script, sql], env=elsewhere, text=True)
    assert digest.strip() == source(sql).version(tmp_path).digest
    moment = datetime(2026, 1, 1, 23, tzinfo=UTC)
    assert read(sql)[0].row(0) == (moment, moment.date(), 2026, "2026-01-01 23:00:00+00")


@pytest.mark.slow
def test_a_writers_lock_is_worth_another_try(db):
    script = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, db], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(TransientError, match="open for writing"):
            read("FROM t")
        writer.communicate(b"\n")
    assert read("FROM t")[0].height == 3


def dbt_run(project):
    """Have dbt build the table `visits`, and the view `points` of it, in warehouse/shop.duckdb."""
    # Later releases of dbt-core download a part of themselves from outside the package index.
    dbt = [find_uv_bin(), "tool", "run", "--from", "dbt-core<1.11", "--with", "dbt-duckdb", "dbt"]
    folder = project.root / "warehouse"
    project.write("warehouse/dbt_project.yml", "{name: shop, profile: shop}")
    project.write(
        "warehouse/profiles.yml",
        "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb}}}",
    )
    project.write(
        "warehouse/models/visits.sql",
        "{{ config(materialized='table') }} SELECT range AS id FROM range(100)",
    )
    project.write(
        "warehouse/models/points.sql",
        "SELECT id, id / 10 AS x, id::DOUBLE AS y, sum(id) AS total FROM {{ ref('visits') }} "
        "GROUP BY id",
    )
    quiet = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
    subprocess.run([*dbt, "run"], cwd=folder, env=os.environ | quiet, check=True)


@pytest.mark.slow
def test_the_manuals_source_trains_on_what_dbt_built_and_the_sensor_sees_a_new_row(project):
    dbt_run(project)
    project.write(".env", "DBT_URL=duckdb:///warehouse/shop.duckdb\n")
    project.declare(above=examples("databases", "python")[1], sources="[points]")
    run = project.repro("run", "toy")
    assert run["promoted"] and run["rows"] == 100
    assert project.triggered(2) == []
    matching = project.repro("impact", "points", "--where", "id = 1")
    assert [model["affected"] for model in matching["models"]] == ["yes"]

    with duckdb.connect(project.root / "warehouse/shop.duckdb") as connection:
        connection.execute("INSERT INTO visits VALUES (100)")
    assert project.triggered(2) == ["toy"]
