"""Whatever rows a model scores, `predict` gets what training gave it, or the call is refused."""

import shutil
from datetime import date

import polars as pl
import pytest
from projects import failure, flip_a_byte

from repro_pipelines import load_model
from repro_pipelines.errors import DataError
from repro_pipelines.execution.workspace import TrainingWorkspace

pytestmark = pytest.mark.slow

# It does without `bonus` in silence, fails without `x`, and never reads `id`, `zip` or `day`.
LENIENT = """
types = {"id": pl.Int64, "x": pl.Float32, "bonus": pl.Int16, "zip": pl.String, "day": pl.Date}
assert list(rows.schema.items()) == [item for item in types.items() if item[0] in rows.columns]
if "bonus" in rows.columns:
    predictions += rows["bonus"].fill_null(0)
"""
BY_POSITION = "predictions += pl.int_range(rows.height, eager=True)"


def typed_rows(project, ids):
    """Only one row in a thousand has a bonus."""
    return project.some_rows(ids).with_columns(
        pl.col("x").cast(pl.Float32),
        bonus=pl.when(pl.col("id") % 1000 == 501).then(7).cast(pl.Int16),
        zip=pl.format("{}", pl.col("id") + 10_000),
        day=date(2026, 1, 5),
    )


@pytest.fixture(scope="module")
def _lenient(_template, tmp_path_factory):
    project = _template.copy_to(tmp_path_factory.mktemp("lenient") / "project")
    project.write_source(typed_rows(project, range(6000)))
    project.declare(predict=LENIENT, gate='Gate(max_rise={"mae": 100})')
    assert project.repro("run", "toy")["promoted"]
    return project


@pytest.fixture
def lenient(_lenient, tmp_path):
    return _lenient.copy_to(tmp_path / "project")


@pytest.fixture
def rows(lenient):
    return typed_rows(lenient, [503, 501, 502]).drop("y")


@pytest.fixture
def model(lenient):
    with load_model("toy@production", lenient.root) as model:
        yield model


def test_pandas_and_csv_give_the_scores_of_the_training_types(lenient, model, rows):
    expected = model.predict(rows)
    frame = rows.to_pandas().assign(extra=[1, "mixed", object()], y="not known yet")
    assert frame["bonus"].dtype == float
    assert model.predict(frame.set_index("id")).equals(expected)

    rows.write_csv(lenient.root / "new.csv")
    assert lenient.repro("predict", "toy@latest", "--input", "new.csv", "--out", "scores").code == 0
    assert pl.read_delta(lenient.root / "scores")["prediction"].equals(expected)


def test_a_word_that_may_be_null_in_a_csv_column_of_text_must_be_declared(lenient):
    lenient.write("new.csv", "id,x,bonus,zip,day\n1,0.5,,NA,\n2,0.5,,123,\n")
    predict = ("predict", "toy@latest", "--input", "new.csv", "--out", "scores")
    lenient.repro(*predict).failed(2, "'zip'", "--csv nulls=NA")
    assert lenient.repro(*predict, "--csv", "nulls=NA").code == 0


def test_a_lossy_cast_is_refused_by_the_columns_name_and_without_its_values(model, rows):
    with pytest.raises(DataError, match=r"'bonus' is Float64.* Int16.* 3 of its values") as error:
        model.predict(rows.with_columns(bonus=12.75))
    assert "12.75" not in str(error.value)


def test_only_columns_that_change_no_score_may_be_missing(lenient, rows):
    with load_model("toy@production", lenient.root) as model:
        assert model.predict(rows["x", "bonus"]).equals(model.predict(rows))
        for _ in range(2):
            with pytest.raises(DataError, match=r"lack bonus, .* changes its scores"):
                model.predict(rows.drop("bonus"))
        with pytest.raises(DataError, match=r"lack x, zip, .* predict fails"):
            model.predict(rows.drop("x", "zip"))


def test_a_set_of_missing_columns_is_checked_once(model, rows, monkeypatch):
    model.predict(rows.drop("zip"))
    score = TrainingWorkspace.score
    calls = []

    def counted(*arguments, **keywords):
        calls.append(arguments)
        return score(*arguments, **keywords)

    monkeypatch.setattr(TrainingWorkspace, "score", counted)
    model.predict(rows.drop("zip"))
    assert len(calls) == 1


def test_the_command_the_asset_and_the_gate_refuse_a_missing_column_too(lenient, rows):
    rows.drop("bonus").write_parquet(lenient.root / "new.parquet")
    predict = ("predict", "toy@latest", "--input", "new.parquet", "--out", "scores")
    lenient.repro(*predict).failed(2, "lack bonus")

    lenient.write_source(typed_rows(lenient, range(6000)).drop("bonus"))
    lenient.declare(
        gate='Gate(max_rise={"mae": 100})',
        predictions='Predictions(query="SELECT * FROM points", to="scores")',
    )
    assert "lack bonus" in failure(lenient.materialize("predictions"))
    lenient.repro("run", "toy").failed(1, "cannot be compared", "lack bonus")
    assert not (lenient.root / "scores").exists()


def test_the_sample_has_no_target_and_is_kept_and_verified_with_its_model(lenient, model):
    file = lenient.store.location / model.provenance.sample.path
    assert lenient.repro("gc", "--delete").code == 0
    sample = pl.read_parquet(file)
    assert sample.columns == ["id", "x", "bonus", "zip", "day"]
    assert sample.height <= 256
    flip_a_byte(file)
    assert "was altered" in str(lenient.repro("verify", "toy@production")["problems"])


def test_a_service_that_cannot_read_the_tables_gets_no_training_row(lenient):
    shutil.rmtree(lenient.store.location / "tables")
    assert not any(file.read_bytes()[:4] == b"PAR1" for file in lenient.stored("blobs/*"))
    rows = typed_rows(lenient, [501, 502])
    with load_model("toy@production", lenient.root) as model:
        assert model.predict(rows.drop("id")).equals(model.predict(rows))
        with pytest.raises(DataError, match=r"lack day, .* cannot be read"):
            model.predict(rows.drop("day"))


def test_scores_that_depend_on_the_order_need_the_key_which_may_repeat(project):
    project.declare(predict=BY_POSITION)
    project.repro("run", "toy")
    rows = pl.DataFrame({"id": [2, 1, 1, 1, 1], "x": [0.0, 0.1, 0.2, 0.3, 0.4]})
    with load_model("toy@production", project.root) as model:
        scores = model.predict(rows)
        assert scores[0] == 4
        assert model.predict(rows.reverse()).equals(scores.reverse())
        with pytest.raises(DataError, match=r"lack id, .* order of rows"):
            model.predict(rows.drop("id"))


def test_a_reference_pin_stores_no_sample_and_needs_its_rows_to_do_without_a_column(project):
    project.write_source(typed_rows(project, range(6000)))
    project.declare(predict=LENIENT, pin='"reference"')
    project.repro("run", "toy")
    rows = typed_rows(project, [501, 502])
    with load_model("toy@production", project.root) as model:
        assert model.provenance.sample_rows is None
        expected = model.predict(rows)
        assert model.predict(rows.drop("zip")).equals(expected)
        with pytest.raises(DataError, match="changes its scores"):
            model.predict(rows.drop("bonus"))

        shutil.rmtree(project.root / "warehouse")
        assert model.predict(rows.drop("id")).equals(expected)
        with pytest.raises(DataError, match=r"lack day, .* cannot be read"):
            model.predict(rows.drop("day"))
