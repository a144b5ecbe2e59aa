"""A recall's plan, without Dagster. test_recall.py has whole recalls with their backfills."""

import json
from base64 import b64decode

from recalls import ACTOR, ALL, Fault, Scope, may_train, recall

from repro_pipelines.recall.declared import Declared
from repro_pipelines.recall.plans import Planner, carry_out
from repro_pipelines.store.records.decisions import Reinstatement
from repro_pipelines.store.records.incidents import Incident

THE_ROW_OF_77 = Fault("points", Scope(), "id = 77 AND y > 0")


def test_a_recall_bars_the_model_and_waits_to_retrain_until_the_source_is_right(trained):
    first = recall(trained, THE_ROW_OF_77)
    assert (first.waiting_for, first.retrain) == (["points"], [])
    assert trained.log().recalled.keys() == {trained.production()}

    trained.write_source(trained.some_rows(range(77)))
    last = recall(trained, THE_ROW_OF_77)
    assert (last.incident.id, last.waiting_for, last.retrain) == (first.incident.id, [], ["toy"])
    assert may_train(trained)
    assert trained.log().recalled.keys() == {trained.production()}


def test_a_pipeline_that_no_longer_reads_the_source_does_not_wait_for_it(trained):
    trained.write_source(trained.some_rows(range(50)), name="other")
    trained.declare(sources='[DeltaSource("other", "warehouse/other")]', query='"FROM other"')
    plan = recall(trained)
    assert (plan.waiting_for, plan.retrain) == (["points"], ["toy"])
    assert may_train(trained)


def test_a_recall_carries_on_while_its_model_is_in_production_though_its_rows_are_right(trained):
    model = trained.production()
    incident = recall(trained).incident
    recall(trained, corrected=True)
    assert may_train(trained)

    again = recall(trained, corrected=True)
    assert ([entry.model for entry in again.models], again.retrain) == ([model], ["toy"])

    said = ACTOR.says("The same rows")
    trained.ledger.append("toy", Reinstatement(model=model, incidents=(incident.id,), **said))
    done = recall(trained, corrected=True)
    assert (done.models, done.retrain, trained.log().recalled) == ([], [], {})


def test_another_condition_is_another_incident(trained):
    other = Fault("points", Scope(), "id = 3")
    assert recall(trained, THE_ROW_OF_77).incident.id != recall(trained, other).incident.id


def test_two_people_who_recall_the_same_at_once_record_one_incident(trained):
    slower = trained.ledger
    slower_plan = Planner(slower, Declared(), ACTOR).recall(ALL, "Wrong")
    recorded = recall(trained, ALL, "Wrong").incident
    assert not carry_out(slower, slower_plan, ACTOR)
    assert Planner(slower, Declared(), ACTOR).recall(ALL, "Wrong").incident.id == recorded.id
    assert len(trained.ledger.shared_log.of(Incident)) == 1


def test_the_condition_is_in_no_signed_entry_and_outlives_gc(trained):
    recall(trained, THE_ROW_OF_77)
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


def test_what_a_correction_removed_outlives_gc(trained):
    trained.write_source(trained.some_rows(range(50)))
    recall(trained, corrected=True)
    assert trained.repro("gc", "--delete").code == 0
    trained.write_source(trained.some_rows([50]), mode="append")
    assert may_train(trained)


def test_the_sensor_looks_again_at_a_recall_that_waits_or_that_a_run_saw_undone(trained):
    def requested_incidents():
        first = trained.tick("repro_corrections")
        requests = trained.tick("repro_corrections", first.cursor).run_requests
        return [request.run_config["ops"]["recall"]["config"]["incident"] for request in requests]

    incident = recall(trained, THE_ROW_OF_77).incident
    assert requested_incidents() == [incident.id]
    assert "--corrected" in trained.tick("repro_corrections").skip_message

    trained.write_source(trained.some_rows(range(77)))
    recall(trained, THE_ROW_OF_77)
    trained.write_source(trained.some_rows([77]), mode="append")
    assert requested_incidents() == []
    assert not may_train(trained)
    assert requested_incidents() == [incident.id]
