"""Recalls and snapshots without Dagster, which makes them quick."""

import re
import uuid
from contextlib import contextmanager

from repro_pipelines import load_pipelines
from repro_pipelines.data import snapshots
from repro_pipelines.project import Settings, activated
from repro_pipelines.recall.declared import Declared
from repro_pipelines.recall.plans import Planner, carry_out
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.registry import lineage
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.registry.screening import Screening
from repro_pipelines.store.records.data import Snapshot
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.incidents import DEFAULT_REASON, Scope

ACTOR = Actor("test", "run")
ALL = Fault("points", Scope(), None)
FROM_1 = Fault("points", Scope(from_version=1), None)
BY_CONDITION = Fault("points", Scope(), "y < 0")


@contextmanager
def pipelines_of(project):
    with activated(Settings.of(project.root)):
        yield {pipeline.name: pipeline for pipeline in load_pipelines("assets")}


def _carried_out(project, make_plan):
    ledger = project.ledger
    actor = Actor("test", str(uuid.uuid4()))
    with pipelines_of(project) as pipelines:
        plan = make_plan(Planner(ledger, Declared(list(pipelines.values())), actor))
    assert carry_out(ledger, plan, actor)
    return plan


def recall(project, fault=ALL, reason=DEFAULT_REASON, **options):
    """What a person's command records."""
    return _carried_out(project, lambda planner: planner.recall(fault, reason, **options))


def follow_up(project, incident):
    """What the sensor's run records."""
    return _carried_out(project, lambda planner: planner.follow_up(incident.id))


def snapshot(project, name="toy"):
    with pipelines_of(project) as pipelines:
        id = snapshots.take(project.store, pipelines[name], screen=Screening(project.ledger))
    return Snapshot.load(project.store, id)


def may_train(project, name="toy"):
    """Whether a snapshot of the sources as they are now gets past the incidents."""
    made_from = lineage.of_snapshot(snapshot(project, name))
    return not Recalled(project.ledger).causes_of_training(made_from)


def date_last_commit(table, time):
    """Give a Delta table's newest commit the time that a writer's wrong clock would have."""
    commit = max((table / "_delta_log").glob("*.json"))
    stamp = f'"timestamp":{int(time.timestamp() * 1000)}'
    commit.write_text(re.sub(r'"timestamp":\d+', stamp, commit.read_text()))
