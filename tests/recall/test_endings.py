"""What ends a recall, what does not, and what opens it again."""

import shutil
from datetime import UTC, datetime

import polars as pl
import pytest
from deltalake import DeltaTable
from recalls import (
    ALL,
    BY_CONDITION,
    FROM_1,
    Fault,
    Scope,
    date_last_commit,
    follow_up,
    may_train,
    recall,
    snapshot,
)

from repro_pipelines.errors import DataError
from repro_pipelines.store.records.incidents import DEFAULT_REASON

ONLY_1 = Fault("points", Scope(from_version=1, to_version=1), None)


def rows(project, ids=range(100), wrong=()):
    y = pl.when(pl.col("id").is_in(list(wrong))).then(-1).otherwise("y")
    return project.some_rows(ids).with_columns(y=y, loaded=0)


def table(project):
    return DeltaTable(project.root / "warehouse/points")


@pytest.fixture
def broken(project):
    """Version 0 is right, and version 1 has a wrong row. Both have been read."""
    snapshot(project)
    project.write_source(rows(project, wrong=[3]))
    snapshot(project)
    return project


def append_from_a_slow_clock(project):
    project.write_source(rows(project, [100]), mode="append")
    date_last_commit(project.root / "warehouse/points", datetime(2020, 1, 1, tzinfo=UTC))


def recreate(project):
    shutil.rmtree(project.root / "warehouse/points")
    project.write_source(rows(project, range(101), wrong=[3]))


def rename(project):
    project.declare(sources='[DeltaSource("dots", "./warehouse/points/")]', query='"FROM dots"')
    recreate(project)


ROUTINE_LOADS = {
    "the same rows again": lambda project: project.write_source(rows(project, wrong=[3])),
    "other rows deleted": lambda project: table(project).delete("id > 90"),
    "a new stamp": lambda project: table(project).update({"loaded": "1"}),
    "an append from a slow clock": append_from_a_slow_clock,
    "a new table": recreate,
    "a new name and table": rename,
}


@pytest.mark.parametrize("load", ROUTINE_LOADS)
@pytest.mark.parametrize("fault", [BY_CONDITION, FROM_1, ONLY_1], ids=["where", "from", "range"])
def test_no_routine_load_ends_a_recall(broken, fault, load):
    incident = recall(broken, fault).incident
    ROUTINE_LOADS[load](broken)
    plan = follow_up(broken, incident)
    assert plan.waiting_for == ["points"] and not may_train(broken)
    assert "has changed since the recall" in plan.summary and "--corrected`" in plan.summary


def test_a_condition_ends_it_on_a_version_with_rows_and_opens_it_again(broken):
    incident = recall(broken, BY_CONDITION).incident
    table(broken).delete()
    assert follow_up(broken, incident).waiting_for == ["points"]
    broken.write_source(rows(broken))
    assert follow_up(broken, incident).waiting_for == [] and may_train(broken)
    broken.write_source(rows(broken, [100]), mode="append")
    assert may_train(broken)

    broken.write_source(rows(broken, [101], wrong=[101]), mode="append")
    assert not may_train(broken)
    assert follow_up(broken, incident).waiting_for == ["points"]
    table(broken).delete("y < 0")
    assert recall(broken, BY_CONDITION).incident.id == incident.id and may_train(broken)


@pytest.mark.parametrize("then", ["nothing", "append", "update", "run and reload"])
def test_restoring_a_wrong_version_undoes_the_correction(broken, then):
    recall(broken, FROM_1)
    broken.write_source(rows(broken))
    recall(broken, ALL, corrected=True)
    assert may_train(broken)

    table(broken).restore(1)
    if then == "run and reload":
        assert not may_train(broken)
        recreate(broken)
    elif then == "append":
        broken.write_source(rows(broken, [100]), mode="append")
    elif then == "update":
        table(broken).update({"loaded": "1"})
    assert not may_train(broken)

    broken.write_source(rows(broken, range(102)))
    recall(broken, ALL, corrected=True)
    assert may_train(broken)


def test_loading_a_recalled_snapshots_rows_again_is_covered(broken):
    broken.write_source(rows(broken))
    recall(broken, FROM_1, corrected=True)
    broken.write_source(rows(broken, wrong=[3]))
    assert not may_train(broken)


def test_a_backup_from_before_the_correction_is_covered(broken, tmp_path):
    shutil.copytree(broken.root / "warehouse/points", tmp_path / "backup")
    broken.write_source(rows(broken))
    recall(broken, FROM_1, corrected=True)
    shutil.rmtree(broken.root / "warehouse/points")
    shutil.copytree(tmp_path / "backup", broken.root / "warehouse/points")
    for id in (100, 101):
        broken.write_source(rows(broken, [id]), mode="append")
    assert not may_train(broken)


def test_a_last_version_ends_it_if_the_next_commit_rewrote_rows(broken):
    table(broken).update({"y": "1.0"}, predicate="id = 3")
    broken.write_source(rows(broken, [100]), mode="append")
    later = snapshot(broken)
    plan = recall(broken, ONLY_1)
    assert plan.waiting_for == [] and not plan.state.covers(later.sources[0])
    broken.write_source(rows(broken, [101]), mode="append")
    assert may_train(broken)


@pytest.mark.parametrize("load", ["the same rows again", "an append from a slow clock"])
def test_a_range_has_no_end_if_the_next_commit_left_the_rows(broken, load):
    ROUTINE_LOADS[load](broken)
    later = snapshot(broken)
    broken.write_source(rows(broken))
    plan = recall(broken, ONLY_1)
    assert plan.waiting_for == ["points"] and "the range has no end" in plan.summary
    assert recall(broken, ONLY_1, corrected=True).state.covers(later.sources[0])


def test_only_a_person_can_vouch_for_a_commit_that_came_after_the_recall(broken):
    incident = recall(broken, ONLY_1).incident
    broken.write_source(rows(broken))
    assert follow_up(broken, incident).waiting_for == ["points"]
    assert recall(broken, ONLY_1).waiting_for == []


def test_a_finished_recall_that_is_typed_again_covers_all_since_its_correction(broken):
    broken.write_source(rows(broken))
    recall(broken, FROM_1, corrected=True)
    corrected = snapshot(broken)
    assert recall(broken, FROM_1).waiting_for == []

    broken.write_source(rows(broken, wrong=[4]))
    wrong_again = snapshot(broken)
    plan = recall(broken, FROM_1)
    assert plan.waiting_for == ["points"]
    assert plan.state.covers(wrong_again.sources[0])
    assert not plan.state.covers(corrected.sources[0])


def test_one_command_ends_both_the_first_and_the_second_recall_of_a_fault(broken):
    broken.write_source(rows(broken))
    first = recall(broken, FROM_1, corrected=True)
    assert may_train(broken)
    broken.write_source(rows(broken, range(101)))
    assert recall(broken, FROM_1, corrected=True).incident.id != first.incident.id

    table(broken).restore(1)
    assert not may_train(broken)
    broken.write_source(rows(broken, range(102)))
    for _ in range(2):
        assert not recall(broken, FROM_1, corrected=True).is_new
    assert may_train(broken)


@pytest.mark.parametrize("is_fixed_since", [False, True])
@pytest.mark.parametrize("fault", [BY_CONDITION, FROM_1], ids=["where", "from"])
def test_giving_a_recall_again_takes_back_a_premature_correction(broken, fault, is_fixed_since):
    (wrong,) = snapshot(broken).sources
    recall(broken, fault)
    assert not recall(broken, ALL, corrected=True).state.covers(wrong)
    if is_fixed_since:
        broken.write_source(rows(broken))
    assert recall(broken, fault).state.covers(wrong)


@pytest.mark.parametrize("reason", [DEFAULT_REASON, "Reloaded"])
def test_a_bare_correction_recalls_nothing_more_however_often_it_is_given(broken, reason):
    incident = recall(broken, FROM_1).incident
    broken.write_source(rows(broken))
    for id in (100, 101):
        plan = recall(broken, ALL, reason, corrected=True)
        assert (plan.incident.id, plan.waiting_for) == (incident.id, [])
        broken.write_source(rows(broken, [id]), mode="append")
        assert may_train(broken)
    assert recall(broken, ALL, "Another fault", corrected=True).is_new


def test_a_condition_that_no_longer_fits_asks_for_a_person_once(broken):
    broken.write_source(rows(broken))
    recall(broken, BY_CONDITION)
    broken.write_source(rows(broken).with_columns(pl.col("y").cast(pl.String)))
    assert not may_train(broken)
    recall(broken, ALL, corrected=True)
    table(broken).delete("id > 90")
    assert may_train(broken)


def test_a_bare_correction_asks_which_of_two_recalls_it_ends(broken):
    recall(broken, FROM_1)
    recall(broken, BY_CONDITION)
    with pytest.raises(DataError, match=r"(?s)2 recalls.*--from-version 1.*--where 'y < 0'"):
        recall(broken, ALL, corrected=True)
    recall(broken, FROM_1, corrected=True)
    assert not may_train(broken)


def test_a_version_that_never_existed_is_refused(broken):
    with pytest.raises(DataError, match="no version 10"):
        recall(broken, Fault("points", Scope(from_version=10), None))


@pytest.fixture
def exported(project):
    rows(project, wrong=[3]).write_csv(project.root / "warehouse/t.csv")
    project.declare(sources='[FileSource("points", "warehouse/t.csv")]')
    snapshot(project)
    return project


@pytest.mark.parametrize("fault", [BY_CONDITION, ALL], ids=["where", "all"])
@pytest.mark.parametrize("line", ["100,1.0,2.0,0\n", "100,1.0,2.0,0.5\n"])
def test_a_line_added_to_a_file_ends_nothing(exported, fault, line):
    incident = recall(exported, fault).incident
    with (exported.root / "warehouse/t.csv").open("a") as file:
        file.write(line)
    assert follow_up(exported, incident).waiting_for == ["points"] and not may_train(exported)


@pytest.mark.parametrize("fault", [BY_CONDITION, ALL], ids=["where", "all"])
def test_a_correction_may_come_under_a_new_file_name(exported, fault):
    recall(exported, fault)
    (exported.root / "warehouse/t.csv").rename(exported.root / "warehouse/old.csv")
    rows(exported).write_csv(exported.root / "warehouse/fixed.csv")
    exported.declare(sources='[FileSource("points", "warehouse/fixed.csv")]')
    assert recall(exported, fault, corrected=fault is ALL).waiting_for == []
    assert may_train(exported)

    exported.declare(
        sources='[FileSource("old", "warehouse/old.csv")]', query='"FROM old LIMIT 50"'
    )
    assert not may_train(exported)


def test_the_file_that_a_correction_replaced_stays_covered_until_it_is_vouched_for(exported):
    exported.declare("old", sources='[FileSource("old", "warehouse/t.csv")]', query='"FROM old"')
    recall(exported)
    rows(exported).write_csv(exported.root / "warehouse/fixed.csv")
    exported.declare(sources='[FileSource("points", "warehouse/fixed.csv")]')
    recall(exported, corrected=True)
    rows(exported, range(101), wrong=[3]).write_csv(exported.root / "warehouse/t.csv")
    assert not may_train(exported, "old") and may_train(exported)

    rows(exported, range(101)).write_csv(exported.root / "warehouse/t.csv")
    assert not recall(exported, Fault("old", Scope(), None), corrected=True).is_new
    rows(exported, range(102)).write_csv(exported.root / "warehouse/t.csv")
    assert may_train(exported, "old") and may_train(exported)


def test_a_reader_of_one_partition_sees_the_fault_return_to_the_whole(project):
    def export(wrong):
        (project.root / "warehouse/h/c=de").mkdir(parents=True, exist_ok=True)
        rows(project, wrong=wrong).write_parquet(project.root / "warehouse/h/c=de/0.parquet")

    export([3])
    project.declare(sources='[FileSource("points", "warehouse/h")]')
    project.declare("de", sources='[FileSource("de", "warehouse/h/c=de")]', query='"FROM de"')
    export([])
    recall(project, Fault("points", Scope(), "c = 'de' AND y < 0"))
    assert may_train(project, "de")
    export([4])
    assert not may_train(project, "de")


def test_a_correction_may_be_a_setting(project):
    project.write("t.csv", "id;x;y\n" + "".join(f"{id};1.100;{id}\n" for id in range(50)))
    project.declare(sources='[FileSource("points", "t.csv")]')
    snapshot(project)
    incident = recall(project, Fault("points", Scope(), "x < 2")).incident
    project.declare(sources='[FileSource("points", "t.csv", csv=Csv(decimal=",", thousands="."))]')
    assert follow_up(project, incident).waiting_for == [] and may_train(project)
