import os
import subprocess
import sys

import duckdb
import numpy as np
import polars as pl
import pytest

from repro_pipelines import fingerprint
from repro_pipelines.data.sql import SqlError, syntax
from repro_pipelines.errors import DataError

T = pl.DataFrame({"id": [1, 2], "arm": ["random", "now"], "now": [1, 2]})


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM t JOIN '{file}' USING (id)",
        "SELECT * FROM read_ndjson('{file}')",
        "SELECT * FROM read_parquet /* x */ ('{file}')",
        "SELECT (SELECT count(*) FROM \"READ_TEXT\"('{file}')) FROM t",
        "SELECT * FROM query('SELECT now()')",
        "SELECT * FROM glob('*')",
        "SELECT * FROM information_schema.tables",
        'SELECT * FROM (WITH "{file}" AS (SELECT 1) SELECT 1), "{file}"',
        "SELECT * FROM t; SELECT 1",
        "COPY t TO '{file}'",
        "SET threads = 8",
        "",
    ],
)
def test_sql_reads_its_sources_and_nothing_else(run, tmp_path, sql):
    T.write_parquet(tmp_path / "labels.parquet")
    with pytest.raises(DataError, match=r"FileSource|one SELECT|disabled by configuration"):
        run(sql.format(file=tmp_path / "labels.parquet"), t=T)


def test_a_pivot_is_told_to_list_its_values(run):
    with pytest.raises(DataError, match="must list its values"):
        run("PIVOT t ON arm USING count(*)", t=T)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM t -- for now",
        "/* today */ SELECT * FROM t WHERE arm = 'random'; -- read_csv('x')",
        "SELECT id, now, t.now AS today FROM T",
        "SELECT age(DATE '2026-01-02', DATE '2026-01-01') AS a",
        "SELECT * FROM t USING SAMPLE 50% (bernoulli, 7)",
    ],
)
def test_words_in_comments_texts_and_names_read_no_clock(prepare, sql):
    result = prepare(sql, t=T)
    assert result.is_repeatable
    assert result.collect().schema == result.schema


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT CURRENT_DATE",
        "SELECT id FROM t WHERE id IN (SELECT year(main.NOW()))",
        "SELECT ago(INTERVAL 1 DAY)",
        "SELECT age(TIMESTAMP '2000-01-01') > INTERVAL 1 DAY",
        "SELECT (TIMESTAMP '2000-01-01').age() > INTERVAL 1 DAY",
        "SELECT list_transform([1], lambda x: random())",
        "SELECT uuid()",
        "SELECT * FROM t TABLESAMPLE 50%",
        "SELECT * FROM t USING SAMPLE 1 ROWS",
    ],
)
def test_the_clock_and_random_draws_are_found_wherever_they_are(prepare, sql):
    assert not prepare(sql, t=T).is_repeatable


def test_every_function_that_duckdb_calls_volatile_is_known():
    volatile = "stability = 'VOLATILE' OR macro_definition ILIKE '%current_timestamp%'"
    names = duckdb.sql(f"SELECT function_name FROM duckdb_functions() WHERE {volatile}").fetchall()
    give_one_answer = {"current_query", "error", "setseed", "sleep_ms", "write_log"}
    show_internals = {"stats", "vector_type"}
    need_a_sequence = {"currval", "nextval", "setval"}
    known = syntax.CLOCK_FUNCTIONS | syntax.UNREPEATABLE_FUNCTIONS
    assert {name for (name,) in names} - known == give_one_answer | show_internals | need_a_sequence


@pytest.mark.parametrize(
    ("sql", "is_order_free"),
    [
        ("SELECT id + 1 AS n FROM t LEFT JOIN u USING (id) WHERE id > 0 ORDER BY 1", True),
        ("SELECT id FROM t UNION ALL SELECT id FROM u", True),
        ("SELECT sum(id / 3) FROM t", False),
        ("SELECT geomean(id) FROM t", False),
        ("SELECT DISTINCT ON (arm) * FROM t", False),
        ("SELECT row_number() OVER () FROM t", False),
        ("SELECT id FROM t LIMIT 1", False),
        ("SELECT t.id FROM t ASOF JOIN u ON t.id >= u.id", False),
        ("SELECT t.id FROM t POSITIONAL JOIN u", False),
        ("SELECT (SELECT first(id) FROM u) FROM t", False),
    ],
)
def test_only_what_cannot_depend_on_order_is_order_free(prepare, sql, is_order_free):
    assert prepare(sql, t=T, u=T).is_order_free == is_order_free


def floats(count, groups):
    values = np.random.default_rng(0).lognormal(0, 9, count)
    return pl.DataFrame({"x": values}).with_columns(id=pl.int_range(count) * 7919 % groups)


SUMS = "SELECT id, sum(x) AS total, stddev(x) AS spread, first(x) AS x FROM t GROUP BY id"


def test_sums_of_floats_do_not_depend_on_how_rows_are_batched(run):
    rows = floats(400_000, 150_000)
    in_pieces = pl.concat([part.lazy() for part in rows.iter_slices(33_333)])
    assert fingerprint(run(SUMS, t=rows)) == fingerprint(run(SUMS, t=in_pieces))


@pytest.mark.slow
def test_one_version_has_one_fingerprint_on_any_number_of_cores_and_in_any_zone(tmp_path):
    for part in floats(800_000, 200_000).iter_slices(100_000):
        part.write_delta(tmp_path / "t", mode="append")
    sql = f"SELECT *, hour(to_timestamp(id)) AS h, year(to_timestamp(id)) AS y FROM ({SUMS})"
    script = (
        "import pathlib, repro_pipelines as rp\n"
        "from repro_pipelines.data import query, sources\n"
        "held = sources.ResolvedSources.now([rp.DeltaSource('t', 't')], pathlib.Path.cwd())\n"
        f"print(rp.fingerprint(query.Result.of({sql!r}, held).collect()))"
    )
    machines = [
        {"POLARS_MAX_THREADS": "1", "TZ": "UTC"},
        {"POLARS_MAX_THREADS": "2", "TZ": "Asia/Kolkata"},
        {"POLARS_MAX_THREADS": "8", "LC_ALL": "th_TH.UTF-8"},
    ]
    command = [sys.executable, "-c", script]
    outputs = {subprocess.check_output(command, cwd=tmp_path, env=os.environ | m) for m in machines}
    assert len(outputs) == 1


@pytest.mark.slow
def test_joins_and_aggregates_larger_than_memory_spill(prepare):
    count = 1_500_000
    rows = floats(count, count).with_columns(text=pl.col("x").cast(pl.String).str.pad_end(60))
    sql = """
        SELECT count(*) AS n, sum(total) AS total, max(text) AS text
        FROM (SELECT t.id, sum(t.x + u.x) AS total, u.text FROM t JOIN t u USING (id) GROUP BY ALL)
    """
    result = prepare(sql, memory_gb=0.1, t=rows)
    first = result.collect()
    assert rows.estimated_size("gb") > 0.1
    assert first.row(0) == (count, pytest.approx(2 * rows["x"].sum()), rows["text"].max())
    assert [result.collect().row(0) for _ in range(3)] == [first.row(0)] * 3


def test_work_that_cannot_spill_says_what_to_raise(prepare):
    sql = "SELECT len(list(range)) AS n FROM range(100_000_000)"
    with pytest.raises(DataError, match=r"more than 0\.05 GB.*query_memory_gb"):
        prepare(sql, memory_gb=0.05, t=T).collect()


def test_a_source_that_fails_half_way_gives_its_own_error_and_no_short_result(run):
    def fail(rows):
        raise OSError("the disk is gone")

    rows = pl.concat([T.lazy(), T.lazy().map_batches(fail)])
    with pytest.raises(DataError, match="the disk is gone"):
        run("SELECT id FROM t WHERE id > 0", t=rows)


def test_rows_are_counted_without_a_column(run):
    assert run("SELECT count(*) AS n FROM t, t u", t=T).item() == 4


@pytest.mark.parametrize(
    "condition",
    ["true LIMIT 0", "true UNION SELECT 1", "true; SELECT 1", "x >", "day > current_date - 7"],
)
def test_a_condition_is_nothing_more_and_always_means_the_same(condition):
    syntax.require_condition("x > 1 -- wrong since the reload")
    with pytest.raises(SqlError):
        syntax.require_condition(condition)
