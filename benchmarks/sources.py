"""A first snapshot from each kind of source and query, in one run: python benchmarks/sources.py

The peer reads the same rows with the source's own library, and then hashes and overwrites as in
data.py. The PostgreSQL row needs Debian's server.
"""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl
from adbc_driver_postgresql import dbapi
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from timing import BIN, in_turn, process, row, table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import services

sys.path.pop(0)  # The tests have a `data` too.
from data import with_polars_hash

from repro_pipelines import DatabaseSource, DeltaSource, FileSource, IcebergSource, Pipeline, Split
from repro_pipelines.data import snapshots
from repro_pipelines.store.objects import Store

EVERY_ROW = "SELECT * FROM orders"
QUERIES = {
    "a join": "SELECT o.*, c_acctbal FROM orders o JOIN customer ON o_custkey = c_custkey",
    "a window": """
        SELECT *, sum(o_totalprice) OVER (PARTITION BY o_custkey ORDER BY o_orderkey) AS so_far
        FROM orders
    """,
    "an aggregate": """
        SELECT min(o_orderkey) AS o_orderkey, stddev(o_totalprice) AS spread
        FROM orders GROUP BY o_custkey
    """,
}


def measure(folder, label, sources, read, query=EVERY_ROW):
    """Time our first snapshot against `read`, a hash and an overwrite."""
    split = Split(train=0.8, test=0.2)
    pipeline = Pipeline(
        "p", sources=sources, query=query, key="o_orderkey", split=split, trainer="t"
    )

    def clear():
        for name in ("store", "cache"):
            shutil.rmtree(folder / name, ignore_errors=True)

    def peer():
        frame = pl.DataFrame(read())
        with_polars_hash(frame)
        write_deltalake(folder / "peer", frame, mode="overwrite", schema_mode="overwrite")

    ours, theirs = in_turn(
        lambda: snapshots.take(Store(folder / "store"), pipeline), peer, 3, clear
    )
    row(label, ours, theirs, f"{theirs / ours:.1f}x")


def delta_and_sql(folder, orders):
    tables = {"orders": orders, "customer": pl.read_parquet(folder / "customer.parquet")}
    for name, rows in tables.items():
        write_deltalake(folder / name, rows)
    sources = [DeltaSource(name, folder / name) for name in tables]
    measure(folder, "Delta", sources, lambda: DeltaTable(folder / "orders").scan())

    def with_duckdb(sql):
        connection = duckdb.connect()
        for name in tables:
            connection.read_parquet(DeltaTable(folder / name).file_uris()).create_view(name)
        return connection.sql(sql).pl()

    for label, sql in QUERIES.items():
        measure(folder, f"Delta, with {label}", sources, lambda sql=sql: with_duckdb(sql), sql)


def iceberg(folder, orders):
    uri = f"sqlite:///{folder}/catalog.db"
    os.environ["PYICEBERG_CATALOG__LAKE__URI"] = uri
    catalog = SqlCatalog("lake", uri=uri, warehouse=(folder / "lake").as_uri())
    catalog.create_namespace("shop")
    catalog.create_table("shop.orders", orders.to_arrow().schema).append(orders.to_arrow())
    source = IcebergSource("orders", "shop.orders", catalog="lake")
    measure(folder, "Iceberg", [source], lambda: catalog.load_table(source.table).scan().to_arrow())


def files(folder, orders):
    by_month = orders.with_columns(month=pl.col("o_orderdate").dt.truncate("1mo"))
    by_month.write_parquet(folder / "hive", partition_by="month")
    orders.write_csv(folder / "orders.csv")
    orders.write_ndjson(folder / "orders.jsonl")
    for label, name, read in (
        ("Parquet, in 80 Hive folders", "hive", pl.read_parquet),
        ("CSV", "orders.csv", lambda path: pl.read_csv(path, try_parse_dates=True)),
        ("JSON Lines", "orders.jsonl", pl.read_ndjson),
    ):
        path = folder / name
        measure(folder, label, [FileSource("orders", path)], lambda r=read, p=path: r(p))


def duckdb_file(folder, orders):
    with duckdb.connect(folder / "shop.duckdb") as connection:
        connection.from_arrow(orders.to_arrow()).create("orders")

    def read():
        with duckdb.connect(folder / "shop.duckdb", read_only=True) as connection:
            return connection.sql(EVERY_ROW).pl()

    os.environ["SHOP_URL"] = f"duckdb:///{folder}/shop.duckdb"
    measure(folder, "a DuckDB file", [DatabaseSource("orders", EVERY_ROW, "SHOP_URL")], read)


@contextmanager
def cursor_of(url):
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        yield cursor


def postgresql(folder, orders):
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    with services.postgres(str(initdb)) as server, cursor_of(server.url) as cursor:
        cursor.adbc_ingest("orders", orders.to_arrow())

        def read():
            cursor.execute(EVERY_ROW)
            return cursor.fetch_arrow_table()

        os.environ["SHOP_URL"] = server.url
        measure(folder, "PostgreSQL", [DatabaseSource("orders", EVERY_ROW, "SHOP_URL")], read)


def main(folder):
    os.environ["REPRO_CACHE"] = str(folder / "cache")
    tables = "--tables=orders,customer"
    process(BIN / "tpchgen-cli", "parquet", "-s", 1, tables, f"--output-dir={folder}")()
    orders = pl.read_parquet(folder / "orders.parquet").cast({pl.Decimal: pl.Float64})
    table("A first snapshot of 1.5M TPC-H orders", "source", "ours (s)", "peer (s)", "ours is")
    for section in (delta_and_sql, iceberg, files, duckdb_file, postgresql):
        section(folder, orders.sample(fraction=1, shuffle=True, seed=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
