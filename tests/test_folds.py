from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from repro_pipelines import FileSource, Pipeline, ReproError, Split
from repro_pipelines.data import folds, snapshots

SPLIT = Split(train=0.7, val=0.15, test=0.15)


@pytest.fixture
def snapshot(store, tmp_path):
    def snapshot(rows, split=SPLIT, key="id"):
        rows.write_parquet(tmp_path / "rows.parquet")
        source = FileSource("t", tmp_path / "rows.parquet")
        pipeline = Pipeline("p", sources=[source], query="SELECT * FROM t", key=key, split=split, trainer="t")
        return pipeline, snapshots.take(store, pipeline)

    return snapshot


@pytest.fixture
def assign(store, snapshot):
    def assign(ids, dtype=None, **declared):
        rows = ids if isinstance(ids, pl.DataFrame) else pl.DataFrame({"id": pl.Series(list(ids), dtype=dtype)})
        found = folds.rows_with_folds(store, folds.assign(store, *snapshot(rows, **declared)))
        return {row[0] if len(row) == 2 else row[:-1]: row[-1] for row in found.iter_rows()}

    return assign


def counts(assigned):
    return [list(assigned.values()).count(fold) for fold in ("train", "val", "test")]


def test_folds_have_their_shares_also_when_rows_arrive_a_few_at_a_time(assign):
    assert counts(assign(range(100))) == [70, 15, 15]
    for size in range(101, 121):
        assigned = assign(range(size))
    assert counts(assigned) == [84, 18, 18]


def test_an_id_keeps_its_fold_when_others_come_and_when_it_leaves_and_returns(assign):
    first = assign(range(100))
    second = assign(range(50, 300))
    assert assign(range(400)).items() >= first.items() | second.items()


def test_an_id_keeps_its_fold_when_its_column_gets_wider(assign):
    assert assign(range(100), pl.Int16).items() <= assign(range(120), pl.Int64).items()


def test_the_draw_ignores_row_order_and_does_not_follow_the_key(assign, store):
    forwards = assign(range(1000))
    assert 90 < counts({id: forwards[id] for id in range(200)})[0] < 170
    for path in store.paths(""):
        store.delete(path)
    assert assign(reversed(range(1000))) == forwards


def test_a_key_may_have_several_columns(assign):
    rows = pl.DataFrame({"shop": ["a", "b"] * 20, "day": sorted([*range(20)] * 2)})
    assigned = assign(rows, key=["shop", "day"])
    assert list(assigned) == sorted(rows.rows()) and counts(assigned) == [28, 6, 6]


def test_an_empty_fold_is_refused_and_assigns_nothing(assign, store):
    with pytest.raises(ReproError, match="Fold test would be empty"):
        assign(range(3))
    assert store.paths("pipelines/p/folds") == []


def test_folds_are_redrawn_only_on_purpose(assign):
    first = assign(range(100))
    with pytest.raises(ReproError, match="lineage=2"):
        assign(range(100), split=Split(train=0.5, test=0.5))
    with pytest.raises(ReproError, match=r"the key was.*lineage=2"):
        assign(map(str, range(100)))
    assert counts(assign(range(100), split=Split(train=0.5, test=0.5, lineage=2))) == [50, 0, 50]
    assert assign(range(100)) == first


def test_concurrent_runs_agree_on_every_id(store, snapshot):
    taken = [snapshot(pl.DataFrame({"id": range(10 * n, 100 + 17 * n)})) for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        ids = list(pool.map(lambda arguments: folds.assign(store, *arguments), taken))
    seen = pl.concat(folds.rows_with_folds(store, id) for id in ids).unique()
    assert seen["id"].sort().to_list() == list(range(185))
