"""The types that a trainer is given, through whole runs."""

import shutil

import polars as pl
import pytest
from data.every_type import EVERY_TYPE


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
