import random
import re
import subprocess
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from data.sources.databases import column, read, source
from services import PASSWORD

from repro_pipelines import ReproError

pytestmark = pytest.mark.slow

POINTS = 'DatabaseSource("points", "SELECT * FROM points", "WAREHOUSE_URL"{})'
UUID = "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"
RELEASED_FINGERPRINT = "8b9b29553a21b4e46ff68d595e78f690cf562342b6e8f7357ca9c01b0662ca8c"
SCHEMA = """
DROP SCHEMA public CASCADE;
CREATE SCHEMA public;
CREATE TABLE points AS
    SELECT id, id / 10.0::float8 AS x, id::float8 AS y FROM generate_series(1, 100) id;
CREATE TYPE mood AS ENUM ('sad', 'fine');
CREATE DOMAIN cash AS money;
CREATE DOMAIN petty_cash AS cash;
CREATE DOMAIN amount AS numeric(10, 2);
CREATE DOMAIN moment AS timestamp;
CREATE DOMAIN handle AS oid;
CREATE DOMAIN numbers AS int[];
CREATE TYPE pair AS (a int, "b ""c" text);
CREATE TYPE item AS (price numeric, id uuid, day date, "Sizes" int[]);
CREATE TYPE bill AS (total money);
"""


@pytest.fixture
def db(postgres, monkeypatch):
    postgres.execute(SCHEMA)
    monkeypatch.setenv("WAREHOUSE_URL", postgres.url)
    return postgres


@pytest.fixture
def psql(db, need):
    def lines(sql):
        command = [need("psql"), "-XAtq", db.url, "-c", "SET TIME ZONE 'UTC'", "-c", sql]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return done.stdout.splitlines()

    return lines


def as_printed(value):
    """Write a value as PostgreSQL does."""
    match value:
        case None:
            return ""
        case bool():
            return "t" if value else "f"
        case bytes():
            return f"\\x{value.hex()}"
        case float():
            return str(value).replace("inf", "Infinity").replace("nan", "NaN")
        case Decimal():
            return f"{value:f}"
        case date() | time():
            return str(value).replace("+00:00", "+00")
        case list():
            parts = ["NULL" if part is None else quoted(part, "{}", '\\"') for part in value]
            return "{" + ",".join(parts) + "}"
        case dict():
            return "(" + ",".join(quoted(part, "()", '""') for part in value.values()) + ")"
    return str(value)


def quoted(value, brackets, escaped_quote):
    text = as_printed(value)
    if not set(text) & set(f'{brackets}," \\'):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', escaped_quote) + '"'


READ = [
    "true",
    "(-32768)::int2",
    "9223372036854775807",
    "1.5::float4",
    "0.1::float8 + 0.2",
    "'NaN'::float8",
    "'-Infinity'::float8",
    "12345678901234567890.123",
    "1e-30::numeric",
    "1e37::numeric",
    "1.5::amount",
    "12.34::money::numeric",
    "'é 😀'",
    "'a'::char(3)",
    "'a'::varchar(3)",
    "'a'::name",
    "'fine'::mood",
    "'\\x00ff'::bytea",
    f"{UUID}::uuid",
    """'{"b":  1, "a": 2}'::json""",
    """'{"b":  1, "a": 2}'::jsonb""",
    "2147483647::oid",
    "'0001-01-01'::date",
    "'9999-12-31 23:59:59.999999'::timestamp",
    "'2026-01-02 03:04:05.678901+05:30'::timestamptz",
    "'2026-01-02 03:04:05'::moment",
    "'23:59:59.999999'::time",
    "'{}'::int[]",
    "(1, 'a b')::pair",
    "(NULL, NULL)::pair",
    f"(1.50, {UUID}, '2026-01-02', '{{1,2}}')::item",
    "NULL::item",
]
REFUSED = {
    "'infinity'::date": "NULLIF",
    "'-infinity'::date": "NULLIF",
    "'5874897-12-31'::date": "NULLIF",
    "'infinity'::timestamp": "NULLIF",
    "'-infinity'::timestamptz": "NULLIF",
    "'294276-12-31'::timestamp": "NULLIF",
    "'infinity'::moment": "NULLIF",
    "(1, NULL, 'infinity', NULL)::item": "NULLIF",
    "'24:00'::time": "24:00",
    "12.34::money": "numeric",
    "12.34::petty_cash": "numeric",
    "ROW(12.34)::bill": "numeric",
    "'{{1,2},{3,4}}'::int[]": "dimension",
    "'[0:1]={1,2}'::numbers": "start at 1",
    "(1, NULL, NULL, '{{1},{2}}')::item": "dimension",
    "4000000000::oid": "bigint",
    "4000000000::handle": "bigint",
    "'NaN'::numeric": "NaN",
    "'-Infinity'::numeric": "infinity",
    "1e38::numeric": "38 digits",
    "1e-39::numeric": "38 digits",
    "interval '1 month'": "epoch",
    "'é'::\"char\"": "UTF-8",
    "ROW(1)": "record",
    "'now'::regproc": "regproc",
    "'pg_class'::regclass": "regclass",
    "'12:00+02'::timetz": "timetz",
    "'10.0.0.1'::inet": "inet",
    "'10.0.0.0/8'::cidr": "cidr",
    "'08:00:2b:01:02:03'::macaddr": "macaddr",
    "B'101'": "bit",
    "'<a/>'::xml": "xml",
    "point(1, 2)": "point",
    "'a'::tsvector": "tsvector",
    "int4range(1, 3)": "text",
    "tstzrange('2026-01-01', 'infinity')": "text",
    "(SELECT points FROM points LIMIT 1)": "text",
}


def alone_and_in_an_array(value):
    if value.endswith("[]"):
        return [value]
    # Beside a plain NULL, a domain would become its base type.
    return [value, f"ARRAY[{value}, (SELECT {value} WHERE false)]"]


def test_each_value_is_what_psql_prints(psql):
    queries = [f"SELECT {form} AS a" for value in READ for form in alone_and_in_an_array(value)]
    values = [as_printed(rows.to_series().to_list()[0]) for rows in read(*queries)]
    printed = psql(";".join(queries))
    assert dict(zip(queries, values, strict=True)) == dict(zip(queries, printed, strict=True))


@pytest.mark.parametrize(("value", "advice"), REFUSED.items())
def test_a_value_that_would_arrive_wrong_is_refused_by_column_and_reads_as_text(
    psql, value, advice
):
    for form in alone_and_in_an_array(value):
        with pytest.raises(ReproError, match=f"'odd one'.*{re.escape(advice)}"):
            read(f'SELECT 1 AS a, {form} AS "odd one"')
    as_text = f"SELECT ({value})::text"
    assert column(as_text).to_list() == psql(as_text)


def test_an_array_of_a_domain_over_arrays_is_a_list_of_lists(db):
    sql = "SELECT ARRAY['{1,2}'::numbers, '{3}'::numbers]"
    assert column(sql).to_list() == [[[1, 2], [3]]]


def test_dates_before_the_common_era_are_right(psql):
    day, moment = "'0044-03-15 BC'::date", "'4713-01-01 10:00 BC'::timestamp"
    (rows,) = read(f"SELECT {day} AS day, {moment} AS moment")
    printed = psql(f"SELECT {day} - '1970-01-01'; SELECT extract(epoch FROM {moment}) * 1000000")
    assert rows.cast(pl.Int64).row(0) == tuple(map(Decimal, printed))


def test_numerics_take_the_largest_scale_of_the_whole_result(psql):
    draw = random.Random(1)
    numbers = [
        f"{draw.randint(-(10 ** draw.randint(0, 12)), 10**9)}e{draw.randint(-20, 4)}"
        for _ in range(500)
    ]
    sql = f"SELECT n FROM unnest('{{{','.join(numbers)}}}'::numeric[]) n ORDER BY n"
    assert column(sql).to_list() == [Decimal(line) for line in psql(sql)]

    # The padding puts the last row in a later batch.
    late = "SELECT {}, repeat('x', 2000000) FROM generate_series(1, 12) i"
    (rows,) = read(late.format("CASE i WHEN 12 THEN 0.125 ELSE 1 END"))
    assert rows.dtypes[0] == pl.Decimal(38, 3)
    assert rows.to_series().sum() == Decimal("11.125")
    with pytest.raises(ReproError, match=r"'n'.*38 digits"):
        read(late.format("CASE i WHEN 12 THEN 0.125 ELSE 1e37 END AS n"))


def test_a_result_keeps_the_types_and_the_fingerprint_that_are_on_record(db, tmp_path):
    sql = f"""SELECT 1::int2 AS a, 1.50 AS b, {UUID}::uuid AS c, '{{}}'::jsonb AS d, 7::oid AS e,
        '2026-01-02 03:04+01'::timestamptz AS f, ARRAY[1] AS g, NULL::numeric AS h,
        'sad'::mood AS i, (1, 'a')::pair AS j, '12:00'::time AS k, 'a'::char(2) AS l"""
    assert source(sql).version(tmp_path).digest == RELEASED_FINGERPRINT
    (rows,) = read(sql)
    assert rows.dtypes == [
        *(pl.Int16, pl.Decimal(38, 2), pl.String, pl.String, pl.Int32, pl.Datetime("us", "UTC")),
        *(pl.List(pl.Int32), pl.Decimal(38, 0), pl.String),
        *(pl.Struct({"a": pl.Int32, 'b "c': pl.String}), pl.Time, pl.String),
    ]
    (empty,) = read(f"{sql} WHERE false")
    assert empty.schema == {**rows.schema, "b": pl.Decimal(38, 0)}


def test_the_sessions_zone_and_encoding_change_no_value(db, monkeypatch):
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    (rows,) = read("SELECT '2026-01-02 03:04+01'::timestamptz, chr(233)")
    assert rows.row(0) == (datetime(2026, 1, 2, 2, 4, tzinfo=UTC), "é")


@pytest.mark.parametrize(
    "ending", [" -- why", ";", "; -- it's done\n", " /* a /* b; */ c */ ;;\n", "\r\n-- a; b\r\n"]
)
def test_sql_may_end_in_comments_and_semicolons(db, tmp_path, ending):
    sql = r"""SELECT ARRAY[';--', E'\';', $$';$$, $x$ $$; $x$, '\'] AS ";" """ + ending
    assert column(sql).to_list() == [[";--", "';", "';", " $$; ", "\\"]]
    assert source("SELECT 1", change_query=sql).version(tmp_path).details


def test_an_order_by_holds_beside_the_check_of_arrays(db):
    (rows,) = read("SELECT id, ARRAY[id] FROM points ORDER BY id DESC")
    assert rows["id"].to_list() == list(range(100, 0, -1))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT * FROM nowhere", "nowhere"),
        ("DELETE FROM points RETURNING id", "read-only"),
        ("COMMIT; DELETE FROM points", "one statement"),
        ("SELECT 1 AS a, 2 AS a", "two columns"),
        ("SELECT", "no columns"),
        ("SELECT 1 / (i - 9000), repeat('x', 5000) FROM generate_series(1, 9999) i", "by zero"),
        (
            "SELECT CASE i WHEN 5000 THEN pg_terminate_backend(pg_backend_pid()) END "
            "FROM generate_series(1, 9999) i",
            "failed",
        ),
    ],
)
def test_sql_that_cannot_be_used_is_explained(db, sql, cause):
    with pytest.raises(ReproError, match=cause):
        read(sql)
    assert db.execute("SELECT count(*) FROM points") == [(100,)]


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


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2"])
def test_other_tools_spellings_of_the_url_work(db, monkeypatch, scheme):
    monkeypatch.setenv("WAREHOUSE_URL", db.url.replace("postgresql", scheme))
    assert column("SELECT 1").item() == 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url.replace("pass@", "wrong@"),
        lambda url: url.replace("%25", "%"),
        lambda url: url.replace("tester:", ""),
        lambda url: url.replace("://", ":"),
        lambda url: url.replace("://", ":/"),
        lambda url: url.removeprefix("postgresql://"),
        lambda url: url.removeprefix("postgresql://tester:"),
        lambda url: f"{url}?pasword=s3cr",
        lambda url: f"{url}?sslmode=s3cr",
        lambda url: f"{url}s3cr",
    ],
)
def test_no_error_shows_the_password_of_a_mistyped_url(db, monkeypatch, capfd, spoil):
    monkeypatch.setenv("WAREHOUSE_URL", spoil(db.url))
    with pytest.raises(ReproError, match="WAREHOUSE_URL") as caught:
        read("SELECT 1")
    assert PASSWORD[:4] not in str(caught.value) + "".join(capfd.readouterr())
    assert caught.value.__cause__ is caught.value.__context__ is None


def test_a_password_that_the_server_echoes_is_hidden(db):
    with pytest.raises(ReproError, match=r'integer: "\*\*\*"') as caught:
        read(f"SELECT '{PASSWORD}'::int")
    assert caught.value.__cause__ is caught.value.__context__ is None


def test_a_pipeline_trains_from_a_database_and_its_password_is_written_nowhere(project, db):
    project.declare(sources=f"[{POINTS.format('')}]")
    first, second = project.repro("run", "toy"), project.repro("run", "toy")
    assert first["promoted"] and first["rows"] == 100 and not second["trained"]
    db.execute("UPDATE points SET y = 0 WHERE id = 1")
    assert project.repro("snapshot", "toy")["fingerprint"] != first["fingerprint"]
    impact = project.repro("impact", "points", "--where", "id = 1")
    assert impact["models"][0]["affected"] == "possibly"
    db.execute(f"DROP TABLE points; CREATE VIEW points AS SELECT '{PASSWORD}'::text::int AS id")
    failed = project.repro("snapshot", "toy")
    assert failed.failed(2, "***")
    written = b"".join(file.read_bytes() for file in project.root.rglob("*") if file.is_file())
    assert b"s3cr" not in written + (first.stderr + failed.stderr).encode()


def test_the_cheap_query_tells_the_sensor(project, db):
    project.declare(sources=f"""[{POINTS.format(', change_query="SELECT max(id) FROM points"')}]""")
    project.materialize("snapshot", "folds", "model")
    assert project.triggered(2) == []
    db.execute("INSERT INTO points VALUES (101, 0, 0)")
    assert project.triggered(2) == ["toy"]
