"""The types that a trainer is given, and how a table stores them."""

import shutil

import polars as pl
import pytest
from data.every_type import EVERY_TYPE

from repro_pipelines.data.rows import of_snapshot


@pytest.mark.slow
def test_every_type_reaches_the_trainer_as_the_query_gave_it(project):
    rows = pl.concat([pl.DataFrame(EVERY_TYPE)] * 10).hstack(project.some_rows(range(20)))
    (project.root / "warehouse/rows.bin").write_bytes(rows.serialize())
    read_rows = "pl.DataFrame.deserialize('warehouse/rows.bin')"
    project.declare(
        query=f"lambda points: {read_rows}.sort('id', descending=True)",
        fit="(run.model_dir / 'rows.bin').write_bytes(rows.serialize())",
    )
    answer = project.repro("run", "toy")
    assert answer.code == 0, answer

    (file,) = project.stored("models/*/model/rows.bin")
    training_rows = pl.DataFrame.deserialize(file)
    assert training_rows.schema == rows.schema
    assert training_rows.height == 12
    assert training_rows.equals(rows[training_rows["id"]])


def test_category_codes_do_not_depend_on_how_the_rows_arrived(project):
    kind = (pl.col("id") * 7 % 10).cast(pl.String)
    project.write_source(project.some_rows().with_columns(kind=kind))
    weights = set()
    for descending in (False, True):
        in_order = f"points.sort('kind', descending={descending})"
        project.declare(
            query=f"lambda points: {in_order}.cast({{'kind': pl.Categorical}})",
            code='["assets/toy/trainer.py"]',
            fit="model['codes'] = rows['kind'].to_physical().to_list()",
        )
        project.materialize("snapshot", "folds", "model")
        weights.add(project.repro("show", "toy@latest")["weights"])
        shutil.rmtree(project.store.location)
    assert len(weights) == 1


def test_struct_fields_that_differ_only_in_case_are_stored_and_come_back(warehouse):
    point = {"a": 1, "A": -0.5, "a_": "x"}
    nested = {"b": [point, None], "B": point}
    rows = pl.DataFrame({"id": [0, 1], "point": [point, None], "nested": [nested, None]})
    rows = rows.with_columns(pair=pl.concat_list("point", "point").list.to_array(2))
    snapshot = warehouse.snapshot_of(rows)

    stored = of_snapshot(warehouse.store, snapshot)
    assert (stored.schema, stored.to_dicts()) == (rows.schema, rows.to_dicts())
    assert warehouse.read_with_delta(snapshot)["point"][0] == {"a": 1, "A_": -0.5, "a__": "x"}
