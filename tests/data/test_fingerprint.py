from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from data.reference_fingerprint import reference_fingerprint

from repro_pipelines import ReproError, fingerprint
from repro_pipelines.data.fingerprint import ascending

THREE = [{"id": 1, "name": "ada"}, {"id": 2, "name": None}, {"id": 3, "name": "é"}]


def test_three_rows_in_any_order_give_one_fingerprint_and_a_fourth_changes_it():
    (only,) = {fingerprint(pl.DataFrame(list(order))) for order in permutations(THREE)}
    assert fingerprint(pl.DataFrame([*THREE, {"id": 4, "name": "bo"}])) != only


def test_the_golden_vectors_hold():
    assert (
        fingerprint(pl.DataFrame(THREE))
        == "29d8ea41241e25ed4832d4ad52b5b9acf2eba2d2826d6a04364821adfe72c6bb"
    )
    assert (
        fingerprint(pl.DataFrame(THREE).clear())
        == "484ef15a799c226eb3d511eae51339ec3d40a8c3b8490a65789cb48cd66bb2f9"
    )


def test_the_fast_path_agrees_with_the_definition_on_every_kind_of_value():
    row = {
        "bool": True,
        "int": -(2**63),
        "float": -0.0,
        "nan": float("nan"),
        "text": "x" * 200,
        "bytes": b"\0",
        "date": date(1969, 1, 1),
        "time": time(1, 2, 3, 4),
        "instant": datetime(2020, 1, 1, tzinfo=UTC),
        "span": timedelta(days=-1),
        "decimal": Decimal("120.50"),
        "list": [1, None],
        "struct": {"b": 1, "a": [{"c": 2.5}]},
    }
    rows = [row, dict.fromkeys(row), row]
    fields = {name: [] for name in row} | {"struct": [["b", []], ["a", [["c", []]]]]}
    assert fingerprint(pl.DataFrame(rows)) == reference_fingerprint(rows, fields)


def test_the_fast_path_agrees_with_the_definition_across_batches_and_duplicates():
    rows = pl.DataFrame({"n": np.random.default_rng(0).integers(0, 30_000, 40_000)})
    assert fingerprint(rows) == reference_fingerprint(rows.to_dicts(), {"n": []})


def test_digests_that_share_their_first_eight_bytes_still_sort():
    digests = [bytes(8) + bytes([last]) * 24 for last in (3, 1, 0, 2)]
    assert list(ascending(np.frombuffer(b"".join(digests), "V32"))) == [2, 1, 3, 0]


def test_the_container_does_not_matter():
    rows = pl.DataFrame(THREE)
    same = [
        rows.lazy(),
        rows.select("name", "id"),
        rows.cast({"id": pl.UInt8, "name": pl.Categorical}),
        pl.concat([rows[:1], rows[1:]], rechunk=False),
        pa.Table.from_pylist(THREE),
        pa.Table.from_pylist(THREE).to_reader(),
        pd.DataFrame(THREE),
        pd.DataFrame(THREE).iloc[[2, 0, 1]],
        pd.DataFrame(THREE).set_index("id"),
    ]
    assert [fingerprint(other) for other in same] == [fingerprint(rows)] * len(same)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": ["ab"], "b": ["c"]}, {"a": ["a"], "b": ["bc"]}),
        ({"a": [None, "x"]}, {"a": ["", "x"]}),
        ({"a": [None, 1.0]}, {"a": [float("nan"), 1.0]}),
        ({"a": [1]}, {"a": [1, 1]}),
        ({"a": [1, 1, 2]}, {"a": [1, 2, 2]}),
        ({"a": [1], "b": [2]}, {"a": [2], "b": [1]}),
        ({"a": [1, 2], "b": [3, 4]}, {"a": [1, 2], "b": [4, 3]}),
        ({"a": [1]}, {"b": [1]}),
        ({"a": [1]}, {"a": ["1"]}),
        ({"a": [{"x": 1}]}, {"a": [{"y": 1}]}),
        ({"a": [[1], [2, 3]]}, {"a": [[1, 2], [3]]}),
        ({"^a$": [1], "*": [1]}, {"^a$": [2], "*": [1]}),
    ],
)
def test_tables_that_differ_have_different_fingerprints(one, other):
    assert fingerprint(pl.DataFrame(one)) != fingerprint(pl.DataFrame(other))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([1, 2], "found a list"),
        (pl.DataFrame({"a": [object()]}), "Object"),
        (pl.DataFrame(), "no columns"),
    ],
)
def test_what_is_not_a_table_is_refused(value, cause):
    with pytest.raises(ReproError, match=cause):
        fingerprint(value)


def test_a_pandas_index_that_repeats_a_column_counts_once():
    frame = pd.DataFrame(THREE)
    assert fingerprint(frame.set_index("id", drop=False)) == fingerprint(frame)
    with pytest.raises(ReproError, match="id"):
        fingerprint(frame.set_index(pd.Index([7, 8, 9], name="id")))


def test_an_offset_that_is_no_zone_counts_as_the_same_instant():
    frame = pd.DataFrame({"at": pd.to_datetime(["2026-01-05 10:00+05:30"])})
    in_utc = fingerprint(pl.DataFrame({"at": [datetime(2026, 1, 5, 4, 30, tzinfo=UTC)]}))
    assert fingerprint(frame) == fingerprint(pa.table(frame)) == in_utc
    assert frame["at"][0].hour == 10


def test_a_time_of_day_among_the_dates_of_a_pandas_column_is_not_dropped():
    with pytest.raises(ReproError, match="'at' mixes dates and timestamps"):
        fingerprint(pd.DataFrame({"at": [date(2026, 1, 5), datetime(2026, 1, 5, 10)]}))
