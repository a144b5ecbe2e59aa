import pandera.polars as pa
import polars as pl
import pytest
from projects import Project, checked, failure, made

from repro_pipelines.data import snapshots, validation
from repro_pipelines.errors import CheckError, DataError, DeclarationError, SetupError

SCHEMA = """
import pandera.polars as pa

class Rows(pa.DataFrameModel):
    x: float = pa.Field(ge=0)
"""


def x_at_least(lowest, **options):
    return pa.DataFrameSchema({"x": pa.Column(float, pa.Check.ge(lowest))}, **options)


def x_below(limit):
    """Return a schema whose digest is the same for every limit."""

    def small(data):
        return data.lazyframe.select(pl.col("x") < limit)

    return pa.DataFrameSchema({"x": pa.Column(float, pa.Check(small))})


def test_a_snapshot_that_failed_its_schema_shows_its_rows_and_is_never_trained_on(project):
    bad_row = project.some_rows([-7])
    project.declare(schema="Rows", above=SCHEMA)
    project.write_source(bad_row, mode="append")

    result = project.materialize("snapshot", "folds", "model")
    check = checked(result, "schema")
    assert not check["passed"]
    assert not made(result, "folds")
    assert [row.data for row in check["failing_rows"].records] == [
        {
            "key": "-7",
            "column": "x",
            "check": "greater_than_or_equal_to(0)",
            "value": str(bad_row["x"].item()),
        }
    ]

    assert "never be trained on" in failure(project.materialize("folds", "model"))
    assert "needs toy/folds" in failure(project.materialize("model"))
    project.repro("run", "toy").failed(1, "row -7: x fails")
    project.declare()
    prefix = made(result, "snapshot")["fingerprint"][:12]
    project.repro("run", "toy", "--snapshot", prefix).failed(1, "row -7")
    assert project.models() == []


def test_no_record_holds_a_failing_value_or_key_though_the_error_and_the_check_show_them(project):
    key = "person-to-erase"
    value = "-123.456789"
    rows = project.some_rows().cast({"id": pl.String})
    project.write_source(pl.concat([rows, pl.DataFrame({"id": key, "x": float(value), "y": 0.0})]))
    project.declare(schema="Rows", above=SCHEMA)

    (shown,) = checked(project.materialize("snapshot"), "schema")["failing_rows"].records
    assert (shown.data["key"], shown.data["value"]) == (key, value)
    project.repro("snapshot", "toy").failed(1, f"row {key}: x fails", value)

    for folder in ("records", "pipelines"):
        texts = [path.read_text() for path in project.stored(f"{folder}/**/*") if path.is_file()]
        assert texts
        assert [text for text in texts if key in text or value in text] == []


def test_each_failing_check_shows_however_many_rows_fail_the_first(warehouse):
    columns = {"x": pa.Column(float, pa.Check.lt(0)), "id": pa.Column(int, pa.Check.ne(99))}
    snapshot = warehouse.snapshot(schema=pa.DataFrameSchema(columns))
    with pytest.raises(CheckError, match=r"(?s)101 time\(s\).*row 99: id fails"):
        validation.require_passed(warehouse.store, snapshot)


def test_a_stricter_schema_is_held_against_unchanged_rows(warehouse):
    passed = warehouse.snapshot(schema=x_at_least(0))
    snapshots.require_usable(warehouse.store, passed, warehouse.pipeline(schema=x_at_least(0)))

    with pytest.raises(SetupError, match="changed its schema"):
        snapshots.require_usable(warehouse.store, passed, warehouse.pipeline(schema=x_at_least(1)))
    with pytest.raises(CheckError, match=r"10 time\(s\)"):
        validation.require_passed(warehouse.store, warehouse.snapshot(schema=x_at_least(1)))


def test_a_check_written_as_a_function_is_run_every_time(warehouse):
    passed = warehouse.snapshot(schema=x_below(100))
    failed = warehouse.snapshot(schema=x_below(5))
    assert passed.validation.failure_count == 0
    assert failed.validation.schema_digest == passed.validation.schema_digest
    with pytest.raises(CheckError, match="fails small"):
        validation.require_passed(warehouse.store, failed)


def test_a_schema_of_built_in_checks_lets_the_snapshot_be_reused(project):
    project.declare(schema="Rows", above=SCHEMA)
    project.repro("snapshot", "toy")
    assert "No source has changed" in project.repro("snapshot", "toy").stderr


@pytest.mark.parametrize(
    ("schema", "option"),
    [
        (x_at_least(0, drop_invalid_rows=True), "drop_invalid_rows"),
        (pa.DataFrameSchema({"x": pa.Column(float, default=0.0)}), "default"),
        (pa.DataFrameSchema({"x": pa.ParsedColumn(float, parser=abs, source="x")}), "parser"),
        (
            pa.DataFrameSchema({"point": pa.Column(x_at_least(0, drop_invalid_rows=True))}),
            "drop_invalid_rows",
        ),
    ],
)
def test_a_schema_that_would_hide_bad_rows_by_changing_them_is_refused(warehouse, schema, option):
    with pytest.raises(DeclarationError, match=f"changes rows with {option}"):
        validation.validate(warehouse.pipeline(schema=schema), Project.some_rows())


class Repairing(pa.DataFrameModel):
    id: int
    x: float = pa.Field(ge=0)

    class Config:
        coerce = True
        strict = "filter"


def one_column(dtype, name="x", **options):
    return pa.DataFrameSchema({name: pa.Column(dtype, **options)})


CLEAN = pl.DataFrame({"id": [1, 2], "x": [0.1, 3.7]})
TEXT = CLEAN.cast({"x": pl.String})
LEAKY = CLEAN.with_columns(leak=1)
REPAIRS = {
    "Config.coerce": (Repairing, TEXT, "casts 'x' from String to Float64"),
    "Config.strict": (Repairing, LEAKY, "drops 'leak'"),
    "schema coerce": (x_at_least(0, coerce=True), TEXT, "casts 'x'"),
    "schema strict": (x_at_least(0, strict="filter"), CLEAN, "drops 'id'"),
    "schema dtype": (pa.DataFrameSchema(dtype=int, coerce=True), CLEAN, "casts 'x'"),
    "column coerce": (one_column(int, coerce=True), CLEAN, "casts 'x' from Float64 to Int64"),
    "lost digits": (one_column(pl.Float32, coerce=True), CLEAN, "casts 'x'"),
    "regex": (one_column(float, "^x.*$", regex=True, coerce=True), TEXT, "casts 'x'"),
    "zone": (
        one_column(pl.Datetime("us", "Asia/Tokyo"), coerce=True),
        CLEAN.cast({"x": pl.Datetime("us")}),
        "casts 'x'",
    ),
}


@pytest.mark.parametrize("name", REPAIRS)
def test_rows_that_pass_only_as_a_repaired_copy_are_refused(warehouse, name):
    schema, rows, change = REPAIRS[name]
    with pytest.raises(DataError, match=f"pass only after its schema {change}.*in the query"):
        validation.validate(warehouse.pipeline(schema=schema), rows)


def test_a_missing_column_that_the_schema_would_coerce_is_named(warehouse):
    with pytest.raises(DataError, match='unable to find column "x"'):
        validation.validate(warehouse.pipeline(schema=Repairing), CLEAN.drop("x"))


@pytest.mark.parametrize("rows", [CLEAN, CLEAN.cast({"id": pl.Int32})], ids=["same", "narrower"])
def test_a_schema_that_could_repair_passes_rows_that_need_no_repair(warehouse, rows):
    snapshot = warehouse.snapshot_of(rows, schema=Repairing)
    assert snapshot.validation.failure_count == 0
    assert warehouse.read_with_delta(snapshot).equals(rows)
