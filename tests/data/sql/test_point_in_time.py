"""The manual's point-in-time training set, against the same rule in plain Python."""

import random
from collections import Counter
from datetime import datetime, timedelta

import polars as pl
from projects import examples

from repro_pipelines.data import rows, snapshots
from repro_pipelines.data.splits.folds import assign_folds
from repro_pipelines.store.records.data import Folds, Snapshot

WINDOW = timedelta(days=30)


def events(seed, count):
    draw = random.Random(seed)
    start = datetime(2025, 1, 1)
    days = range(360)
    return sorted(
        {(draw.randrange(40), start + timedelta(draw.choice(days))) for _ in range(count)}
    )


def next_month(time):
    return datetime(time.year + time.month // 12, time.month % 12 + 1, 1)


def test_features_come_from_before_each_question_and_labels_from_after(project):
    orders = events(1, 500)
    accounts = [(*event, float(number)) for number, event in enumerate(events(2, 200))]
    for name, columns, values in [
        ("orders", ["customer", "ordered_at"], orders),
        ("accounts", ["customer", "recorded_at", "balance"], accounts),
    ]:
        project.write_source(pl.DataFrame(values, columns, orient="row"), name=name)

    expected = []
    questions = Counter((customer, next_month(time)) for customer, time in orders)
    for (customer, asked_at), count in sorted(questions.items()):
        if asked_at + WINDOW > max(time for _, time in orders):
            continue
        balances = [x for who, time, x in accounts if who == customer and time < asked_at]
        later = [t for who, t in orders if who == customer and asked_at <= t < asked_at + WINDOW]
        expected.append((customer, asked_at, count, balances[-1] if balances else None, not later))

    file = project.root / "assets/churn/pipeline.py"
    names = {"__file__": str(file)}
    exec(compile(*examples("sql", "python"), file, "exec"), names)
    store = project.store
    id = snapshots.take(store, names["churn"])
    assert sorted(rows.of_snapshot(store, Snapshot.load(store, id)).rows()) == expected
    assert Folds.load(store, assign_folds(store, names["churn"], id)).counts.keys() == {
        "train",
        "gap",
        "test",
    }
