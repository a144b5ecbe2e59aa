"""The order of runs and decisions, where one machine's clock is wrong.

The wrong clock is simulated: the times that Dagster and this package record are shifted.
"""

import shutil
import time
from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest
from projects import checked, made

from repro_pipelines.data import snapshots
from repro_pipelines.registry import candidates
from repro_pipelines.store import layout, sequences
from repro_pipelines.store.records import base


@contextmanager
def clock_off_by(days):
    shift = timedelta(days=days)
    real_time = time.time

    class Shifted(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + shift

    def timestamp():
        return real_time() + shift.total_seconds()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "datetime", Shifted)
        patch.setattr(time, "time", timestamp)
        patch.setattr("dagster._time.datetime", Shifted)
        yield


def run_on(project, row_count, *options):
    project.write_source(project.some_rows(range(row_count)))
    return project.repro("run", "toy", *options)


def freed(project, days):
    return set(project.repro("gc", "--older-than", days, "--promoted-too")["models"])


@pytest.mark.slow
@pytest.mark.parametrize("days", [1, -1])
def test_a_run_on_a_wrong_clock_keeps_its_place(trained, days):
    first = trained.production()
    with clock_off_by(days):
        skewed = run_on(trained, 110)
    began = candidates.newest(trained.ledger, "toy").run.began
    assert round((began - base.now()) / timedelta(days=1)) == days
    last = run_on(trained, 120)

    assert (skewed["promoted"], last["promoted"]) == (True, True)
    assert trained.repro("show", "toy@latest")["model"] == last["model"]
    assert trained.models() == [last["model"], skewed["model"], first]
    assert freed(trained, 0.5) == set()
    assert freed(trained, 0) == {first, skewed["model"]}


@pytest.mark.slow
@pytest.mark.parametrize("days", [1, -1])
def test_a_decision_on_a_wrong_clock_stands_against_earlier_runs_only(trained, days):
    run_on(trained, 110)
    trained.write_source(trained.some_rows(range(120)))
    trained.materialize("snapshot", "folds", "model", "replay")
    with clock_off_by(days):
        assert trained.repro("rollback", "toy")["promoted"]
    assert checked(trained.materialize("production"), "gate")["outcome"] == "superseded"
    assert run_on(trained, 130)["promoted"]


@pytest.mark.slow
def test_old_models_are_freed_though_an_earlier_one_is_dated_years_ahead(project):
    with clock_off_by(3650):
        run_on(project, 100)
    with clock_off_by(-40):
        old = run_on(project, 110)["model"]
    run_on(project, 120)
    assert freed(project, 30) == {old}


@pytest.mark.slow
def test_a_run_that_is_slow_to_read_its_rows_does_not_replace_a_later_one(trained, monkeypatch):
    take = snapshots.take
    later = []

    def overtaken(*arguments):
        id = take(*arguments)
        trained.write_source(trained.some_rows(range(120)))
        later.append(trained.start("run", "toy").wait())
        return id

    trained.write_source(trained.some_rows(range(110)))
    monkeypatch.setattr(snapshots, "take", overtaken)
    slow = trained.repro("run", "toy")
    assert (later, slow["rows"], slow["promoted"]) == ([0], 110, False)
    assert trained.repro("show", "toy@latest")["rows"] == 120


@pytest.mark.slow
def test_losing_the_sequence_shows_in_the_audit_and_changes_no_order(trained):
    run_on(trained, 110)
    shutil.rmtree(trained.store.location / layout.RUNS)
    trained.repro("audit").failed(1, layout.RUNS)
    assert run_on(trained, 120)["promoted"]


def test_a_second_candidate_of_one_runs_rows_comes_after_the_first(trained):
    first = candidates.newest(trained.ledger, "toy")
    second = candidates.add(trained.ledger, first.model_copy(update={"model": "0" * 64}))
    assert candidates.newest(trained.ledger, "toy") == second
    later = made(trained.materialize("model"), "model")["record"]
    assert candidates.names(trained.store, "toy") == [later, second.name, first.name]


def test_writers_at_once_take_different_numbers(store):
    taken = store.each(lambda _: sequences.take(store, layout.RUNS), range(40), at_least=8)
    assert sorted(taken) == list(range(1, 41))
