"""Training on the sources as they were at an earlier time."""

import json
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from deltalake import DeltaTable
from projects import Project as Workspace
from projects import made

from repro_pipelines import DeltaSource, FileSource, Project, Split, TimeSplit, fingerprint
from repro_pipelines.data import rows, snapshots
from repro_pipelines.data.splits.folds import assign_folds
from repro_pipelines.errors import DataError
from repro_pipelines.store.records.data import Folds, Snapshot

some_rows = Workspace.some_rows


def march(day, hour=0):
    return datetime(2026, 3, day, hour, tzinfo=UTC)


def date_commits(table, *times):
    """Make it look as if a table's commits had been written at these times."""
    for file, time in zip(sorted(table.glob("_delta_log/*.json")), times, strict=True):
        actions = [json.loads(line) for line in file.read_text().splitlines()]
        for action in actions:
            if "commitInfo" in action:
                action["commitInfo"]["timestamp"] = int(time.timestamp() * 1000)
        file.write_text("\n".join(map(json.dumps, actions)))


@pytest.fixture
def history(warehouse):
    """100 rows on 1 March, 20 more on the 2nd, and other ones on the 3rd, each at noon."""
    warehouse.write_source(some_rows(range(100, 120)), mode="append")
    warehouse.write_source(some_rows(range(50, 200)))
    date_commits(warehouse.points, march(1, 12), march(2, 12), march(3, 12))
    return warehouse


def snapshot_at(warehouse, time, **fields):
    id = snapshots.take_as_of(warehouse.store, warehouse.pipeline(**fields), time)
    return Snapshot.load(warehouse.store, id)


def folds_at(warehouse, time, **fields):
    """Return the folds of a run as of a time, or of an ordinary run."""
    store, pipeline = warehouse.store, warehouse.pipeline(**fields)
    id = snapshots.take_as_of(store, pipeline, time) if time else snapshots.take(store, pipeline)
    return Folds.load(store, assign_folds(store, pipeline, id))


@pytest.mark.parametrize(
    ("time", "ids"),
    [(march(2, 11), range(100)), (march(2, 12), range(120)), (march(9), range(50, 200))],
)
def test_a_table_is_read_as_it_was(history, time, ids):
    assert snapshot_at(history, time).fingerprint == fingerprint(some_rows(ids))
    assert snapshots.newest(history.store, "toy") is None


def test_what_cannot_be_read_as_it_was_is_an_error(history):
    some_rows().write_csv(history.folder / "notes.csv")
    with_file = [
        DeltaSource("points", history.points),
        FileSource("n", history.folder / "notes.csv"),
    ]
    for time, fields, cause in [
        (march(1), {}, "does not reach back.*starts at 2026-03-01 12:00"),
        (datetime.now(UTC) + timedelta(hours=1), {}, "still to come"),
        (march(2), {"sources": with_file}, "n keeps no history"),
        (march(2), {"query": "SELECT *, current_date AS d FROM points"}, "reads the clock"),
    ]:
        with pytest.raises(DataError, match=cause):
            snapshot_at(history, time, **fields)

    DeltaTable(history.points).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(DataError, match=r"points.*(VACUUM|gone)"):
        snapshot_at(history, march(2))


def test_a_slow_clock_lets_no_later_rows_in(history):
    date_commits(history.points, march(1, 12), march(5), march(2))
    with pytest.raises(DataError, match="clock was wrong"):
        snapshot_at(history, march(3))
    assert snapshot_at(history, march(1, 13)).rows == 100


def test_ids_have_the_folds_that_they_always_have(history):
    def fold_by_id(time):
        return dict(rows.ids_with_folds(history.store, folds_at(history, time)).iter_rows())

    now = fold_by_id(None)
    then = fold_by_id(march(2))
    assert then.keys() == set(range(100))
    assert all(then[id] == now[id] for id in range(50, 100))
    assert fold_by_id(None) == now


def test_an_earlier_time_does_not_fix_the_first_held_out_rows(history):
    split = Split(train=0.8, test=0.2, new_ids="refuse")
    folds_at(history, march(2), split=split)
    assert folds_at(history, None, split=split).counts == {"train": 120, "test": 30}


def test_rolling_windows_count_back_from_the_rows_of_that_time(history):
    fields = {
        "query": f"SELECT *, DATE '{date(2025, 1, 1)}' + id::INT AS day FROM points",
        "split": TimeSplit(time="day", test=timedelta(days=10)),
    }
    now = folds_at(history, None, **fields)
    then = rows.ids_with_folds(history.store, folds_at(history, march(2), **fields))
    assert sorted(then.filter(pl.col("fold") == "test")["id"]) == list(range(90, 100))
    assert folds_at(history, None, **fields) == now


def test_the_command_python_and_the_launchpad_give_one_experiment(project):
    project.write_source(some_rows(range(100, 120)), mode="append")
    date_commits(project.root / "warehouse/points", march(1, 12), march(2, 12))
    production = project.repro("run", "toy")["model"]

    answer = project.repro("run", "toy", "--as-of", "2026-03-02 12:30+01:00")
    assert (answer["rows"], answer["verdict"], answer["experiment"]) == (100, "PASS", True)
    assert Project(project.root).run("toy", as_of=date(2026, 3, 2)).model == answer["model"]
    launched = project.materialize("snapshot", config={"snapshot": {"as_of": "2026-03-02T11:00"}})
    assert made(launched, "snapshot")["dagster/row_count"] == 100
    project.repro("run", "toy", "--as-of", "last week").failed(2, "last week")

    assert project.production() == project.repro("run", "toy")["model"] == production
    reached = project.repro("impact", "points", "--until", "2026-03-01")["models"]
    assert [entry["model"] for entry in reached] == [answer["model"]]
    assert project.repro("audit")["problems"] == []


def test_a_recalled_version_is_refused_though_no_model_had_read_it(project):
    project.write_source(some_rows().with_columns(y=-1.0))
    project.write_source(some_rows())
    date_commits(project.root / "warehouse/points", march(1, 12), march(2, 12), march(3, 12))
    assert project.repro("run", "toy")["promoted"]
    recall = ("recall", "points", "--from-version", 1, "--to-version", 1, "--yes")
    assert project.repro(*recall).code == 0

    project.repro("run", "toy", "--as-of", "2026-03-03").failed(1, "recalled")
    assert project.repro("run", "toy", "--as-of", "2026-03-02")["verdict"] == "PASS"
