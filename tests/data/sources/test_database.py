"""What holds for every database: order, scratch files, drivers and secrets."""

import gc
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import adbc_driver_sqlite
import polars as pl
import pyarrow as pa
import pytest
import yaml
from data.sources.databases import column, read, source
from data.warehouse import Warehouse

from repro_pipelines import DatabaseSource, ReproError, fingerprint
from repro_pipelines.data.sources import database
from repro_pipelines.data.sources.database import (
    columns,
    dialects,
    drivers,
    secrets,
    spool,
    statements,
)


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", f"sqlite:///{tmp_path}/shop.db")
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA synchronous = OFF; CREATE TABLE t (id); INSERT INTO t VALUES (2), (3), (1)"
        )
        yield connection


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT id FROM t", [1, 2, 3]),
        ("SELECT id FROM t order /* newest first */ by id DESC; -- done", [3, 2, 1]),
        ("SELECT * FROM (SELECT id FROM t ORDER BY id DESC LIMIT 2)", [2, 3]),
        ("SELECT id FROM t WHERE id <> 'ORDER BY' -- ORDER BY", [1, 2, 3]),
    ],
)
def test_rows_are_sorted_unless_the_sql_orders_them(db, sql, expected):
    assert column(sql).to_list() == expected


@pytest.mark.parametrize("bytes_in_memory", [2**20, 4000])
def test_the_same_rows_have_one_order_however_they_came(monkeypatch, bytes_in_memory):
    monkeypatch.setattr(spool, "BYTES_SORTED_AT_ONCE", bytes_in_memory)
    number = pl.int_range(600)
    rows = pl.select(
        (number % 2).replace(1, None).alias("*"),
        pl.when(number % 3 > 0).then(pl.concat_list(number % 3, None)).alias("^list$"),
        pl.struct(a=(number % 5) / (number % 5), b=None).alias("struct"),
        (number % 70).cast(pl.String).str.zfill(20).alias("text"),
    )
    results = [
        spool.SpooledRows(rows.sample(fraction=1, shuffle=True, seed=seed).iter_slices(90), False)
        for seed in (1, 2)
    ]
    for result in results:
        assert result.fingerprint == fingerprint(rows)
        assert result.scan().collect().equals(rows.sort(pl.all(), nulls_last=True))


@pytest.mark.parametrize(
    "nest", [lambda n: n, lambda n: [n], lambda n: {"a": n}, lambda n: [{"a": [n]}]]
)
def test_decimals_widen_across_batches_at_any_depth_or_are_refused(nest):
    def spooled(*numerals):
        frames = [pl.DataFrame({"n": [nest(Decimal(numeral))]}) for numeral in numerals]
        return spool.SpooledRows(frames, True).scan().collect()["n"].to_list()

    assert spooled("1", "0.125", "2.5") == [nest(Decimal(n)) for n in ("1", "0.125", "2.5")]
    with pytest.raises(ReproError, match=r"'n'.*38 digits"):
        spooled("1" * 37, "0.125")


def test_the_rows_can_be_scanned_again_and_their_scratch_goes_with_them(db, tmp_path):
    def open_files():
        gc.collect()
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    read("SELECT 1")  # Libraries open some files of their own, once.
    before = open_files()
    rows = (
        database.read([source("SELECT id FROM t")], tmp_path)["s"][1]
        .scan()
        .filter(pl.col("id") > 1)
    )
    db.execute("DELETE FROM t")
    assert open_files() == before + 1
    assert pl.concat([rows, rows]).collect()["id"].to_list() == [2, 3, 2, 3]
    assert rows.collect().height == 2
    del rows
    assert open_files() == before


@pytest.mark.parametrize("change_query", [None, "SELECT count(*) FROM t"])
def test_a_version_gives_its_rows_until_they_change(db, tmp_path, change_query):
    watched = source("SELECT id FROM t", change_query=change_query)
    version = watched.version(tmp_path)
    assert watched.rows(tmp_path, version).collect().height == 3
    db.execute("INSERT INTO t VALUES (4)")
    assert watched.version(tmp_path).digest != version.digest
    with pytest.raises(ReproError, match="changed while"):
        watched.rows(tmp_path, version)


def test_a_snapshot_records_the_rows_fingerprint_and_not_the_url(db, tmp_path):
    snapshot = Warehouse(tmp_path).snapshot(sources=[source("SELECT id FROM t", "points")])
    assert snapshot.sources[0].version == fingerprint(pl.DataFrame({"id": [1, 2, 3]}))
    assert "shop.db" not in repr(snapshot)


@pytest.mark.parametrize("vendor_is_known", [True, False])
def test_a_driver_is_found_by_its_manifest(db, tmp_path, monkeypatch, vendor_is_known):
    library = Path(adbc_driver_sqlite.__file__).with_name("libadbc_driver_sqlite.so")
    (tmp_path / "acme.toml").write_text(f"manifest_version = 1\n[Driver]\nshared = '{library}'\n")
    monkeypatch.setenv("ADBC_DRIVER_PATH", str(tmp_path))
    monkeypatch.setenv("WAREHOUSE_URL", f"acme:file:{tmp_path}/shop.db")
    if not vendor_is_known:
        monkeypatch.setattr(dialects, "_BY_VENDOR", {})
        assert column("DELETE FROM t RETURNING id").len() == 3  # It is never committed.
    assert column("SELECT id FROM t;").to_list() == [1, 2, 3]

    monkeypatch.setenv("WAREHOUSE_URL", f"acme://#uri={quote(f'file:{tmp_path}/shop.db')}")
    assert column("SELECT count(*) FROM t").item() == 3


OVERFLOW = {
    "adbc.snowflake.sql.client_option.max_timestamp_precision": "nanoseconds_error_on_overflow"
}


@pytest.mark.parametrize(
    ("url", "arguments"),
    [
        ("acme+tls://u:p@host/db?a=1", {"uri": "acme+tls://u:p@host/db?a=1"}),
        (
            "acme:grpc+tls://host#key=a+b%26=",
            {"uri": "grpc+tls://host", "db_kwargs": {"key": "a+b&="}},
        ),
        ("bigquery://#a=1&b=2", {"db_kwargs": {"a": "1", "b": "2"}}),
        ("snowflake://u:p@account/db", {"uri": "u:p@account/db", "db_kwargs": OVERFLOW}),
    ],
)
def test_a_drivers_package_is_given_its_uri_and_options(tmp_path, monkeypatch, url, arguments):
    """The package is a stand-in, since these databases cannot run here."""
    calls = {}

    def package(name):
        def connect(**given):
            calls[name] = given
            return closing(sqlite3.connect(":memory:"))

        return SimpleNamespace(connect=connect)

    monkeypatch.setattr(drivers, "find_spec", bool)
    monkeypatch.setattr(drivers, "import_module", package)
    with drivers.connect(url, tmp_path):
        name = f"adbc_driver_{re.match('[a-z]+', url).group()}.dbapi"
        assert calls == {name: {"autocommit": True, **arguments}}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([0], pa.timestamp("us", "+05:30")), pl.Datetime("us", "UTC")),
        (pa.array([0], pa.date64()), pl.Date),
        (pa.array([Decimal("1.5")], pa.decimal256(20, 1)), pl.Decimal(20, 1)),
        (pa.array([Decimal("1.5")], pa.decimal64(5, 1)), pl.Decimal(5, 1)),
        (pa.array([["a"]], pa.large_list(pa.string_view())), pl.List(pl.String)),
        (pa.array([[0], None, [1, 2]]).slice(1), pl.List(pl.Int64)),
        (pa.array([[0], None, [1]], pa.list_(pa.int8(), 1)).slice(1), pl.Array(pl.Int8, 1)),
    ],
)
def test_the_types_of_other_drivers_keep_their_values(values, expected):
    converted = columns.as_frame(pa.record_batch({"a": values}))["a"]
    assert (converted.dtype, converted.to_list()) == (expected, values.to_pylist())


def test_a_decimal_that_is_too_wide_is_refused_by_column():
    with pytest.raises(ReproError, match=r"'a'.*decimal256\(76, 38\)"):
        columns.as_frame(pa.record_batch({"a": pa.array([1], pa.decimal256(76, 38))}))


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "hunter2://x",
        "hunter2:me@host/db",
        "me:hunter2@host/db",
        "acme://me:hunter2@[host/db",
        "sqlite://me:hunter2@/shop.db",
        "duckdb:///md:shop?token=hunter2",
        "host=here password=hunter2",
    ],
)
def test_no_part_of_a_url_that_cannot_be_used_is_shown(monkeypatch, url):
    monkeypatch.setenv("WAREHOUSE_URL", url)
    with pytest.raises(ReproError, match="WAREHOUSE_URL") as caught:
        read("SELECT 1")
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is caught.value.__context__ is None


@pytest.mark.parametrize(
    ("url", "echo"),
    [
        ("acme://me:p%40ss%2fword@host/db", "p%40ss%2Fword"),
        ("acme://me:p%40ss%2fword@host/db", "p@ss/word"),
        ("acme://me:p@ss:word@host/db", "p@ss:word"),
        ("acme://me:/word@host/db", "/word"),
        ("acme:grpc://me:a b@host", "a+b"),
        ("acme://0123456789abcdef@host", "0123456789abcdef"),
        ("acme://host?sslmode=require&sslpassword=a+b", "a b"),
        ("acme://host?Token=a1;b#c", "a1;b#c"),
        ("acme:host;PWD=abc;UID=me", "abc"),
        ("acme://host?t=0123456789abcdef", "0123456789abcdef"),
        ("acme://#header=Bearer%200123456789abcdef", "0123456789abcdef"),
        ("acme://#key=BEGIN%0A0123456789abcdef%0AEND", "BEGIN\\n0123456789abcdef\\nEND"),
    ],
)
def test_a_secret_that_a_driver_echoes_is_hidden_however_it_is_spelled(url, echo):
    message = f"host refuses '{echo}', as I require"
    assert secrets.hidden(message, url) == "host refuses '***', as I require"


@pytest.mark.slow
def test_a_component_reads_a_database_and_impact_looks_at_its_rows(project, db):
    db.execute("DELETE FROM t")
    db.executemany("INSERT INTO t VALUES (?)", [(id,) for id in range(100)])
    attributes = {
        "name": "shop",
        "sources": [
            {
                "type": "database",
                "name": "sales",
                "sql": "SELECT id, id / 10.0 AS x, id * 1.0 AS y FROM t; -- all of them",
                "url_env": "WAREHOUSE_URL",
            }
        ],
        "query": "SELECT * FROM sales",
        "key": "id",
        "target": "y",
        "split": {"train": 0.8, "test": 0.2},
        "trainer": "assets.toy.trainer",
        "params": {"ridge": 0},
    }
    component = {"type": "repro_pipelines.PipelineComponent", "attributes": attributes}
    project.write("assets/defs/shop/defs.yaml", yaml.safe_dump(component))
    project.commit()
    project.materialize("snapshot", "folds", "model", name="shop")
    (model,) = project.repro("impact", "sales", "--where", "id = 1")["models"]
    assert model["affected"] == "yes"


@pytest.mark.slow
def test_declaring_a_database_imports_no_driver():
    script = "import sys; from repro_pipelines import DatabaseSource; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"duckdb", "adbc_driver_manager.dbapi"}.isdisjoint(modules)


def test_a_url_in_place_of_a_variables_name_is_refused_unrepeated():
    with pytest.raises(ReproError, match="not the URL itself") as caught:
        DatabaseSource("t", "SELECT 1", "postgresql://user:hunter2@localhost/db")
    assert "hunter2" not in str(caught.value)


def test_a_query_that_depends_on_order_gets_the_rows_sorted(db, warehouse):
    sources = [source("SELECT * FROM (SELECT id FROM t ORDER BY id DESC LIMIT 3)")]
    numbered = warehouse.snapshot(sources=sources, query="SELECT id, row_number() OVER () n FROM s")
    assert numbered.fingerprint == fingerprint(pl.DataFrame({"id": [1, 2, 3], "n": [1, 2, 3]}))


@pytest.mark.parametrize(
    ("sql", "is_ordered"),
    [("((SELECT 1 ORDER BY 1));", True), ("(SELECT 1 ORDER BY 1) UNION (SELECT 2)", False)],
)
def test_a_query_in_parentheses_keeps_its_order(sql, is_ordered):
    assert statements.has_order_by(sql, statements.POSTGRESQL) == is_ordered
