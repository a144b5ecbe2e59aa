"""A recall's decisions, without Dagster. test_recall.py has whole recalls with their backfills."""

import json
from base64 import b64decode

import polars as pl

from repro_pipelines import load_pipelines
from repro_pipelines.data import snapshots
from repro_pipelines.errors import CheckError
from repro_pipelines.project import Settings, activated
from repro_pipelines.recall.plans import Recalls
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.store.records.data import Snapshot
from repro_pipelines.store.records.decisions import Actor, Incident, Reinstatement, Scope

ACTOR = Actor("test", "run")
THE_ROW_OF_77 = Fault("points", Scope(), "id = 77 AND y > 0")


def plan(recalls, fault=THE_ROW_OF_77, **options):
    return recalls.plan(fault, "Wrong sign", ACTOR, downstream=None, **options)


def recall(project, fault=THE_ROW_OF_77, **options):
    recalls = Recalls(project.ledger)
    planned = plan(recalls, fault, **options)
    assert recalls.apply(planned, ACTOR)
    return planned


def may_train(project):
    """Whether a snapshot of the source as it is now gets past the incidents."""
    with activated(Settings.of(project.root)):
        id = snapshots.take(project.store, *load_pipelines("assets"))
    try:
        Incidents.read(project.ledger).require_clear(Snapshot.load(project.store, id))
    except CheckError:
        return False
    return True


def test_a_recall_bars_the_model_and_the_source_until_the_wrong_rows_have_changed(trained):
    first = recall(trained)
    assert (first.waiting_for, first.retrain) == (["points"], [])
    assert trained.log().recalled.keys() == {trained.production()}

    trained.write_source(trained.some_rows([100]), mode="append")
    assert recall(trained).waiting_for == ["points"] and not may_train(trained)

    negated = pl.when(pl.col("id") == 77).then(-pl.col("y")).otherwise("y")
    trained.write_source(trained.some_rows().with_columns(y=negated))
    last = recall(trained)
    assert (last.incident.id, last.waiting_for, last.retrain) == (first.incident.id, [], ["toy"])
    assert may_train(trained)
    assert trained.log().recalled.keys() == {trained.production()}


def test_without_a_condition_only_a_person_can_call_an_append_a_correction(trained):
    everything = Fault("points", Scope(), None)
    recall(trained, everything)
    trained.write_source(trained.some_rows([100]), mode="append")
    assert recall(trained, everything).waiting_for == ["points"]
    assert recall(trained, everything, corrected=True).retrain == ["toy"]


def test_a_recall_carries_on_while_its_model_is_in_production_though_its_rows_are_right(trained):
    everything = Fault("points", Scope(), None)
    model = trained.production()
    recall(trained, everything)
    trained.write_source(trained.some_rows())
    recall(trained, everything, corrected=True)
    assert may_train(trained)

    again = recall(trained, everything)
    assert ([entry.model for entry in again.models], again.retrain) == ([model], ["toy"])

    trained.ledger.append("toy", Reinstatement(model=model, **ACTOR.says("The same rows")))
    done = recall(trained, everything)
    assert (done.models, done.retrain, trained.log().recalled) == ([], [], {})


def test_another_condition_is_another_incident(trained):
    other = Fault("points", Scope(), "id = 3")
    assert recall(trained).incident.id != recall(trained, other).incident.id


def test_two_people_who_recall_the_same_at_once_record_one_incident(trained):
    slower = Recalls(trained.ledger)
    slower_plan = plan(slower)
    recorded = recall(trained).incident
    assert not slower.apply(slower_plan, ACTOR)
    assert plan(slower).incident.id == recorded.id
    assert len(trained.ledger.shared_log.of(Incident)) == 1


def test_the_condition_is_in_no_signed_entry_and_outlives_gc(trained):
    recall(trained)
    for entry in trained.stored("pipelines/*/log/*"):
        payload = b64decode(json.loads(entry.read_bytes())["dsseEnvelope"]["payload"])
        assert b"id = 77" not in payload

    assert trained.repro("gc", "--delete").code == 0 and trained.repro("audit")["orphans"] == []
    (incident,) = trained.ledger.shared_log.of(Incident)
    assert incident.read_where(trained.store) == THE_ROW_OF_77.where
    (text,) = trained.stored("erasable/*")
    text.unlink()
    trained.repro("audit").failed(1, text.name)
    assert not may_train(trained)


def test_the_sensor_continues_a_waiting_recall_with_its_condition(trained):
    recall(trained)
    first = trained.tick("repro_corrections")
    (request,) = trained.tick("repro_corrections", first.cursor).run_requests
    assert request.run_config["ops"]["recall"]["config"]["where"] == THE_ROW_OF_77.where
