import dagster as dg
import polars as pl
import pytest
from projects import checked

from repro_pipelines.orchestration import private
from repro_pipelines.store.records.decisions import Recall
from repro_pipelines.store.records.incidents import Incident
from repro_pipelines.trust.ledger import Ledger

pytestmark = pytest.mark.slow

WRONG = ("points", "--where", "y < 0", "--reason", "Signs flipped")


def flipped(project, ids, count=100):
    return project.some_rows(range(count)).with_columns(
        y=pl.when(pl.col("id").is_in(ids)).then(-1).otherwise("y")
    )


@pytest.fixture
def tainted(trained):
    """The model in production was made from wrong rows. The one before it was not."""
    trained.good = trained.production()
    trained.write_source(flipped(trained, [3, 4]))
    trained.bad = trained.repro("run", "toy")["model"]
    return trained


def test_a_recall_shows_its_plan_and_changes_nothing_until_told(tainted):
    before = tainted.stored("**/*")
    plan = tainted.repro("recall", *WRONG)
    assert [entry["model"] for entry in plan["models"]] == [tainted.bad]
    assert (plan["applied"], plan["waiting_for"], plan["retrain"]) == (False, ["points"], [])
    assert tainted.stored("**/*") == before


def test_a_recall_bars_flags_and_waits_and_then_replaces(tainted):
    assert tainted.repro("recall", *WRONG, "--yes")["backfills"] == {}
    assert (
        tainted.repro("show", "toy@production")["recalled"]
        and not tainted.repro("verify", tainted.bad)["ok"]
    )
    with tainted.dagster() as (_, instance):
        key = dg.AssetCheckKey(dg.AssetKey(["toy", "production"]), "not_recalled")
        assert not instance.get_latest_asset_check_evaluation_record(key).evaluation.passed
    wrong_rows = tainted.repro("run", "toy").failed(1, "recalled", "Signs flipped")["fingerprint"]

    assert tainted.repro("rollback", "toy")["model"] == tainted.good
    tainted.repro("rollback", "toy", "--to", tainted.bad).failed(1, "recalled")
    tainted.repro("promote", tainted.bad).failed(1, "recalled")

    # Neither new rows nor half a correction put the source right.
    tainted.write_source(tainted.some_rows([100]), mode="append")
    tainted.repro("run", "toy").failed(1, "recalled")
    tainted.write_source(flipped(tainted, [4], 101))
    assert tainted.repro("recall", *WRONG, "--yes")["waiting_for"] == ["points"]

    tainted.write_source(tainted.some_rows(range(101)))
    done = tainted.repro("recall", *WRONG, "--yes")
    replacement = tainted.repro("show", "toy@production")
    assert (done.code, replacement["rows"], replacement["recalled"]) == (0, 101, False)
    assert checked(tainted.materialize("production"), "not_recalled")["passed"]
    with tainted.dagster() as (_, instance):
        assert private.backfill_state(instance, done["backfills"]["toy"]) == "done"

    assert tainted.repro("recall", *WRONG, "--yes")["backfills"] == done["backfills"]
    assert not tainted.repro("show", "toy@production")["recalled"]
    tainted.repro("run", "toy", "--snapshot", wrong_rows).failed(1, "recalled")


def test_without_a_condition_appending_corrects_nothing_unless_a_person_says_so(tainted):
    arguments = ("recall", "points", "--from-version", 1, "--yes")
    tainted.repro(*arguments)
    tainted.write_source(tainted.some_rows([100]), mode="append")
    assert tainted.repro(*arguments)["waiting_for"] == ["points"]
    assert tainted.repro(*arguments, "--corrected")["retrain"] == ["toy"]
    assert tainted.repro("show", "toy@production")["rows"] == 101


def test_a_model_that_the_wrong_rows_never_reached_is_reinstated(project):
    project.declare(query='"SELECT * FROM points WHERE id > 10"')
    project.write_source(flipped(project, [3]))
    model = project.repro("run", "toy")["model"]
    project.write_source(project.some_rows())
    assert project.repro("recall", *WRONG, "--yes")["models"][0]["affected"] == "possibly"
    shown = project.repro("show", "toy@production")
    assert (shown["model"], shown["recalled"]) == (model, False)
    assert [entry.kind for entry in project.log().entries][-2:] == ["recall", "reinstatement"]


def test_a_chain_of_warm_starts_is_replaced_from_its_root(tainted):
    tainted.write_source(tainted.some_rows(), name="other")
    other = {
        "sources": '[DeltaSource("other", "warehouse/other")]',
        "query": '"SELECT * FROM other"',
    }
    for name, parent in (("kid", "toy"), ("grand", "kid")):
        tainted.declare(name, warm_start=f'"{parent}@production"', **other)
        assert tainted.repro("run", name)["promoted"]
    waiting = tainted.repro("recall", *WRONG, "--yes")
    assert (waiting.code, waiting["retrain"]) == (0, [])

    tainted.write_source(tainted.some_rows(range(101)))
    done = tainted.repro("recall", *WRONG, "--yes")
    assert (done.code, done["retrain"]) == (0, ["toy", "kid", "grand"])
    for name in done["retrain"]:
        assert not tainted.repro("show", f"{name}@production")["recalled"]


def test_an_interrupted_recall_is_finished_by_running_it_again(tainted, monkeypatch):
    tainted.write_source(tainted.some_rows(range(110)))
    append = Ledger.append

    def cut_off(ledger, pipeline, entry):
        if isinstance(entry, Recall):
            raise RuntimeError("cut off")
        return append(ledger, pipeline, entry)

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "append", cut_off)
        tainted.repro("recall", *WRONG, "--yes").failed(2, "cut off")
    assert tainted.repro("recall", *WRONG, "--yes").code == 0
    assert len(tainted.log("_shared").of(Incident)) == 1 and tainted.log().recalled.keys() == {
        tainted.bad
    }
    assert tainted.repro("show", "toy@production")["rows"] == 110
