from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from repro_pipelines import FileSource, ReproError, Split, TimeSplit
from repro_pipelines.data import spill
from repro_pipelines.data.rows import with_folds
from repro_pipelines.data.splits import folds

LETTERS = {"train": "T", "val": "V", "test": "X", "gap": "."}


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
    assert list(assigned) == sorted(rows.rows())
    assert counts(assigned) == [28, 6, 6]


def test_an_empty_fold_is_refused_and_assigns_nothing(assign, store):
    with pytest.raises(ReproError, match="would be empty"):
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
        ids = list(pool.map(lambda arguments: folds.assign_folds(store, *arguments), taken))
    assignments = pl.concat(with_folds(store, id) for id in ids).unique()
    assert assignments["id"].sort().to_list() == list(range(185))


def test_partitions_change_none_of_the_promises(assign, monkeypatch):
    monkeypatch.setattr(spill, "ROWS_PER_PARTITION", 200)
    first = assign(range(1000))
    second = assign(range(500, 2000))
    assert counts(first) == [700, 150, 150]
    assert counts(second) == pytest.approx([1050, 225, 225], abs=3)
    assert assign(range(2000)).items() == first.items() | second.items()


def test_k_folds_are_equal_beside_a_test_share(assign):
    sizes = Counter(assign(range(100), split=Split(k=4, test=0.2)).values())
    assert sizes == {"fold1": 20, "fold2": 20, "fold3": 20, "fold4": 20, "test": 20}


def test_each_stratum_has_the_shares_also_after_more_rows(assign):
    for size in (400, 800):
        rows = pl.DataFrame({"id": range(size)}).with_columns(
            rare=pl.when(pl.col("id") % 20 == 0).then(True)
        )
        assigned = assign(rows, split=Split(train=0.7, val=0.15, test=0.15, stratify="rare"))
        rare = {id: assigned[id] for id in range(0, size, 20)}
        assert counts(rare) == [len(rare) * percent // 100 for percent in (70, 15, 15)]


def test_no_group_is_ever_in_two_folds(assign):
    def rows(ids):
        return pl.DataFrame({"id": ids}).with_columns(user=pl.col("id") % 50)

    split = Split(train=0.6, val=0.2, test=0.2, group="user")
    first = assign(rows(range(200)), split=split)
    assign(rows([id for id in range(200) if id % 50 > 9]), split=split)
    later = assign(rows(range(1000, 1300)), split=split)
    assert counts(first) == [120, 40, 40]
    assert all(fold == first[id % 50] for id, fold in later.items())

    other = next(id for id in first if first[id] != first[0])
    with pytest.raises(ReproError, match="a group would be in two folds"):
        assign(rows(range(200)).with_columns(pl.col("user").replace(0, other)), split=split)
    with pytest.raises(ReproError, match="has nulls"):
        assign(rows(range(200)).with_columns(pl.col("user").replace(0, None)), split=split)


def days(count, **columns):
    return pl.DataFrame({"id": range(count)}).with_columns(
        day=pl.lit(date(2026, 1, 1)) + pl.duration(days="id"), **columns
    )


def letters(assigned):
    return "".join(LETTERS[fold] for fold in assigned.values())


def test_fixed_time_windows_keep_a_gap(assign):
    split = TimeSplit(
        time="day", val=date(2026, 1, 6), test=date(2026, 1, 10), gap=timedelta(days=1)
    )
    assert letters(assign(days(11), split=split)) == "TTTT.VVV.XX"
    assert letters(assign(days(13), split=split)) == "TTTT.VVV.XXXX"


def test_a_cut_off_without_a_zone_is_in_the_columns(assign):
    hours = pl.datetime_range(
        datetime(2026, 1, 1, 22), datetime(2026, 1, 2, 1), "1h", time_zone="Asia/Tokyo", eager=True
    )
    rows = pl.DataFrame({"id": range(4), "at": hours})
    assert letters(assign(rows, split=TimeSplit(time="at", test=date(2026, 1, 2)))) == "TTXX"
    zoned = TimeSplit(time="at", test=datetime(2026, 1, 1, 16, tzinfo=UTC), lineage=2)
    assert letters(assign(rows, split=zoned)) == "TTTX"


def test_rolling_windows_move_rows_only_towards_train(assign):
    split = TimeSplit(
        time="day", val=timedelta(days=2), test=timedelta(days=3), gap=timedelta(days=1)
    )
    assert letters(assign(days(10), split=split)) == "TTT.VV.XXX"
    assert letters(assign(days(14), split=split)) == "TTTTTTT.VV.XXX"
    assert letters(assign(days(13), split=split)) == "TTTTTTT.VV.XX"
    redated = days(14).with_columns(pl.col("day").replace(date(2026, 1, 1), date(2026, 1, 13)))
    with pytest.raises(ReproError, match="ids 0 would move away from train"):
        assign(redated, split=split)


def test_group_and_time_together_test_only_on_new_groups(assign):
    split = TimeSplit(time="day", test=timedelta(days=4), group="user")
    users = pl.Series(list("aabbacdc" + "ceef"))
    assert letters(assign(days(8, user=users[:8]), split=split)) == "TTTT.XXX"
    assert letters(assign(days(12, user=users), split=split)) == "TTTTTTTT.XXX"


def test_existing_folds_can_be_imported_and_the_rule_for_new_ids_is_explicit(assign, tmp_path):
    def split(rule):
        return Split(
            train=0.5, test=0.5, start_from=FileSource("old", tmp_path / "old.csv"), new_ids=rule
        )

    (tmp_path / "old.csv").write_text("id,fold\n0,test\n1,test\n2,train\n9,test\n")
    assert assign(range(3), split=split("refuse")) == {0: "test", 1: "test", 2: "train"}
    with pytest.raises(ReproError, match="Ids such as 3, 4 have no fold"):
        assign(range(5), split=split("refuse"))
    assert letters(assign(range(10), split=split("train"))) == "XXTTTTTTTX"
    assert counts(assign(range(20), split=split("assign"))) == [10, 0, 10]

    for text, cause in (
        ("0,train", "moves ids 0"),
        ("0,holdout", "name holdout"),
        ("0,test\n0,train", "more than one"),
    ):
        (tmp_path / "old.csv").write_text(f"id,fold\n{text}\n")
        with pytest.raises(ReproError, match=cause):
            assign(range(20), split=split("assign"))
