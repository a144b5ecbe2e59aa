"""Feature queries go from Delta tables into a snapshot, and must give PostgreSQL's answers."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pydantic
import pytest
from adbc_driver_postgresql import dbapi
from data.warehouse import Warehouse

from repro_pipelines import DeltaSource
from repro_pipelines.data import rows

QUERIES = Path(__file__).with_name("feature_queries.sql").read_text().strip().split("\n\n")[1:]


def shop():
    random = np.random.default_rng(0)

    def moments(count, most_days):
        offsets = random.choice(most_days * 86_400, count, replace=False)
        return pl.Series(offsets * 10**6).cast(pl.Duration("us"))

    def with_nulls(values):
        return pl.Series(values).set(pl.Series(random.random(len(values)) < 0.1), None)

    signup = (datetime(2024, 1, 1) + moments(120, 500)).dt.date()
    customers = pl.DataFrame(
        {
            "id": range(120),
            "signup": signup,
            "label_date": (signup + moments(120, 700)).dt.date(),
            "visits": random.integers(0, 40, 120, dtype=np.int32),
            "income": with_nulls(random.uniform(10_000, 90_000, 120)),
            "plan": with_nulls(random.choice(["free", "pro", "team"], 120).tolist()),
            "email": [f"User{n}é@example.{('org', 'com')[n % 2]}" for n in range(120)],
        }
    )
    placed = datetime(2025, 1, 1) + moments(600, 365)
    orders = pl.DataFrame(
        {
            "id": range(600),
            "customer": random.integers(0, 110, 600),
            "product": random.choice(["a", "b", "c"], 600).tolist(),
            "quantity": random.integers(1, 6, 600, dtype=np.int32),
            "points": random.integers(10**9, 2 * 10**9, 600, dtype=np.int32),
            "price": pl.Series([Decimal(int(n)) / 100 for n in random.integers(1, 9999, 600)]),
            "placed": placed,
            "shipped": with_nulls(placed + moments(600, 5)),
            "paid_at": placed.dt.replace_time_zone("UTC"),
        }
    ).cast({"price": pl.Decimal(9, 2)})
    months = pl.datetime_range(date(2025, 2, 1), date(2026, 2, 1), "1mo", eager=True)
    periods = pl.DataFrame({"valid_from": months[:-1], "valid_to": months[1:]})
    rates = periods.join(pl.DataFrame({"product": ["a", "b"]}), how="cross")
    rates = rates.with_columns(rate=random.random(rates.height))
    return {"customers": customers, "orders": orders, "rates": rates}


@pytest.fixture(scope="module")
def both(postgres, tmp_path_factory):
    """The same tables as Delta sources, and in a schema of PostgreSQL's."""
    folder = tmp_path_factory.mktemp("shop")
    with dbapi.connect(postgres.url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.executescript(
            "CREATE SCHEMA shop; SET search_path = shop; "
            "SET timezone = 'UTC'; SET intervalstyle = iso_8601"
        )
        for name, table in shop().items():
            table.write_delta(folder / name)
            cursor.adbc_ingest(name, table.to_arrow())
        yield [DeltaSource(name, folder / name) for name in shop()], cursor


def as_ours(theirs, ours):
    """Return a value from PostgreSQL's JSON in a form that equals ours if it is the same."""
    if theirs is None:
        return None
    if isinstance(ours, float):
        return pytest.approx(float(theirs), rel=1e-9)
    if isinstance(ours, timedelta):  # DuckDB rounds a mean of intervals more coarsely.
        duration = pydantic.TypeAdapter(timedelta).validate_python(theirs)
        return pytest.approx(duration, abs=timedelta(microseconds=50))
    if isinstance(ours, date | time):
        return pydantic.TypeAdapter(type(ours)).validate_python(theirs)
    return theirs


@pytest.mark.slow
@pytest.mark.parametrize("query", QUERIES, ids=lambda query: query[:70])
def test_a_feature_query_gives_what_postgres_gives(both, tmp_path, query):
    sources, cursor = both
    sql, _, in_their_dialect = query.partition("\n-- postgres\n")
    warehouse = Warehouse(tmp_path)
    snapshot = warehouse.snapshot(sources=sources, query=sql)
    ours = rows.of_snapshot(warehouse.store, snapshot).sort("id").to_dicts()

    cursor.execute(f"SELECT json_agg(a.* ORDER BY id)::text FROM ({in_their_dialect or sql}) a")
    theirs = json.loads(cursor.fetchone()[0], parse_float=Decimal)
    assert len(ours) == len(theirs)
    for our_row, their_row in zip(ours, theirs, strict=True):
        assert our_row == {name: as_ours(value, our_row[name]) for name, value in their_row.items()}
