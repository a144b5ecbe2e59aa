"""Seeded random tables of nested types, held to the promises about storage and fingerprints."""

import random
import shutil
from datetime import date, time, timedelta
from decimal import Decimal

import polars as pl
import pytest
from data.tables.test_tables import EVERY_TYPE, write

from repro_pipelines import fingerprint
from repro_pipelines.data import tables

LEAVES = {
    pl.Boolean: lambda r: r.random() < 0.5,
    pl.Int8: lambda r: r.randint(-128, 127),
    pl.UInt8: lambda r: r.randint(0, 255),
    pl.UInt64: lambda r: r.getrandbits(64),
    pl.Float64: lambda r: r.choice([r.random(), float("nan"), float("inf"), 5e-324]),
    pl.String: lambda r: "".join(r.choices("ab\0é", k=r.randint(0, 3))),
    pl.Binary: lambda r: r.randbytes(r.randint(0, 2)),
    pl.Date: lambda r: date.fromordinal(r.randint(1, 10**6)),
    pl.Time: lambda r: time(r.randrange(24), 0, 0, r.randrange(10**6)),
    pl.Duration("us"): lambda r: timedelta(microseconds=r.randint(-(10**12), 10**12)),
    pl.Datetime("ns", "Asia/Kolkata"): lambda r: r.getrandbits(60),
    pl.Decimal(12, 3): lambda r: Decimal(r.randint(-(10**9), 10**9)).scaleb(-3),
    pl.Enum(["z", "a", "m"]): lambda r: r.choice("zam"),
    pl.Categorical: lambda r: r.choice("qrs"),
}


def some_column(r, size, depth=0):
    kind = r.choice(["leaf"] * (1 + 2 * depth) + ["list", "array", "struct"])
    if kind == "leaf":
        dtype, draw = r.choice(list(LEAVES.items()))
        column = pl.Series([draw(r) for _ in range(size)], dtype=dtype)
    elif kind == "struct":
        column = pl.DataFrame({name: some_column(r, size, depth + 1) for name in "ba"}).to_struct()
    else:
        pairs = pl.DataFrame(
            {"row": sorted([*range(size)] * 2), "item": some_column(r, size * 2, depth + 1)}
        )
        column = pairs.group_by("row", maintain_order=True).agg("item")["item"]
        column = (
            column.list.to_array(2)
            if kind == "array"
            else column.list.head(pl.lit(pl.Series(r.choices(range(3), k=size))))
        )
    return column.gather(
        pl.Series([None if r.random() < 0.2 else row for row in range(size)], dtype=pl.UInt32)
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_random_table_round_trips_ignores_order_and_shows_every_changed_cell(store, seed):
    r = random.Random(seed)
    rows = pl.DataFrame({"id": range(12), **{f"c{n}": some_column(r, 12) for n in range(4)}})
    found = fingerprint(rows)

    back = tables.read(store, write(store, rows)[1])
    assert (
        back.schema == rows.schema
        and repr(back.to_dicts()) == repr(rows.to_dicts())
        and fingerprint(back) == found
    )
    assert (
        fingerprint(rows.sample(fraction=1, shuffle=True, seed=seed)[r.sample(rows.columns, 5)])
        == found
    )
    assert fingerprint(pl.concat([rows, rows[3]])) != found
    for name in rows.columns[1:]:
        for row, other in (r.sample(range(12), 2) for _ in range(4)):
            changed = rows.with_columns(
                rows[name].gather([other if n == row else n for n in range(12)])
            )
            assert (fingerprint(changed) == found) == (
                repr(rows[name].to_list()[row]) == repr(rows[name].to_list()[other])
            )


def test_every_type_reaches_the_trainer_as_the_query_gave_it(project):
    rows = pl.concat([pl.DataFrame(EVERY_TYPE)] * 10).hstack(project.some_rows(range(20)))
    (project.root / "warehouse/rows.bin").write_bytes(rows.serialize())
    project.declare(
        query="lambda points: pl.DataFrame.deserialize('warehouse/rows.bin').sort('id', descending=True)",
        fit="(run.model_dir / 'seen.bin').write_bytes(rows.serialize())",
    )
    assert (answer := project.repro("run", "toy")).code == 0, answer
    seen = pl.DataFrame.deserialize(project.stored("models/*/model/seen.bin")[0])
    assert seen.schema == rows.schema and seen.height == 12 and seen.equals(rows[seen["id"]])


def test_category_codes_do_not_depend_on_how_the_rows_arrived(project):
    project.write_source(
        project.some_rows().with_columns(kind=(pl.col("id") * 7 % 10).cast(pl.String))
    )
    weights = set()
    for descending in (False, True):
        project.declare(
            query=f"lambda points: points.sort('kind', descending={descending}).cast({{'kind': pl.Categorical}})",
            code='["assets/toy/trainer.py"]',
            fit="model['codes'] = rows['kind'].to_physical().to_list()",
        )
        project.materialize("snapshot", "folds", "model")
        weights.add(project.repro("show", "toy@latest")["weights"])
        shutil.rmtree(project.store.location)
    assert len(weights) == 1
