"""Reading queries from whichever database WAREHOUSE_URL names."""

from pathlib import Path

from repro_pipelines import DatabaseSource
from repro_pipelines.data.sources import database


def source(sql, name="s", **fields):
    return DatabaseSource(name, sql, "WAREHOUSE_URL", **fields)


def read(*queries, root=None):
    """Read the queries together, and return the rows of each."""
    sources = [source(sql, f"s{number}") for number, sql in enumerate(queries)]
    results = database.read(sources, root or Path.cwd())
    return [rows.scan().collect() for _, rows in results.values()]


def column(sql):
    """Return the only column of a query."""
    (rows,) = read(sql)
    return rows.to_series()
