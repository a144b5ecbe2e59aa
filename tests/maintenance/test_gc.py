import threading
import time

import pytest
from projects import flip_a_byte, made

from repro_pipelines.errors import DataError, IntegrityError
from repro_pipelines.maintenance import gc
from repro_pipelines.maintenance.audit import audit
from repro_pipelines.store import leases
from repro_pipelines.store.records.entries import Actor


def snapshots(project, *sizes):
    for size in sizes:
        project.write_source(project.some_rows(range(size)))
        yield project.repro("snapshot", "toy")["fingerprint"]


def data_files(project):
    return project.stored("tables/toy/snapshots/_data/*")


def test_gc_is_a_dry_run_until_told_and_frees_only_what_nothing_needs(trained):
    unused, pinned, newest = snapshots(trained, 90, 80, 70)
    trained.git("switch", "-c", "study")
    trained.repro("pin", "toy", pinned)
    trained.commit()
    trained.git("switch", "-")

    assert trained.repro("gc")["files"] == 1 and len(data_files(trained)) == 4
    assert trained.repro("gc", "--delete")["files"] == 1 and len(data_files(trained)) == 3
    assert (
        trained.repro("verify", "toy@production")["ok"]
        and trained.repro("diff", pinned, newest)["removed"] == 10
    )
    trained.repro("run", "toy", "--snapshot", unused).failed(2, "repro gc")
    assert list(snapshots(trained, 90)) == [unused] and trained.repro("run", "toy")["promoted"]


@pytest.mark.slow
def test_gc_removes_old_models_only_when_asked_and_never_production(trained):
    first, experiment = (
        trained.production(),
        trained.repro("run", "toy", "--set", "ridge=3")["model"],
    )
    trained.write_source(trained.some_rows(range(90)))
    second = trained.repro("run", "toy")["model"]

    assert (
        trained.repro("gc", "--delete")["models"]
        == trained.repro("gc", "--older-than", 1)["models"]
        == []
    )
    assert trained.repro("gc", "--delete", "--older-than", 0)["models"] == [experiment]
    assert trained.repro("gc", "--delete", "--older-than", 0, "--promoted-too")["models"] == [first]
    assert trained.models() == [second] and len(data_files(trained)) == 1
    assert trained.repro("replay", second)["verdict"] == "PASS"


def test_gc_leaves_a_running_job_alone_and_a_new_job_waits_for_gc(trained):
    list(snapshots(trained, 90, 80))
    running = leases.take(trained.store, leases.RUNS, "elsewhere", "toy", 60)
    assert (
        trained.repro("gc", "--delete")["busy"] == {"toy": "elsewhere"}
        and len(data_files(trained)) == 3
    )
    leases.release(trained.store, leases.RUNS, running)

    store = trained.store
    collecting = leases.take(store, leases.COLLECTIONS, "collector", None, 60)
    job = threading.Thread(target=leases.working(store, "job", "toy")(lambda: None))
    job.start()
    time.sleep(0.5)
    assert job.is_alive()
    leases.release(store, leases.COLLECTIONS, collecting)
    job.join()


def collect(project, **retention):
    actor = Actor("test", "run")
    return gc.collect(
        project.ledger, gc.Retention(**retention), actor, has_ended=lambda run: True, delete=True
    )


def test_an_old_experiment_goes_with_all_that_only_it_needed(trained):
    trained.declare(fit="model['edited'] = True")
    experiment = made(
        trained.materialize("model", config={"model": {"params": {"ridge": 3}}}), "model"
    )["model"]
    blobs = trained.stored("blobs/*")
    assert collect(trained).files == collect(trained, older_than_days=1).files == 0

    assert collect(trained, older_than_days=0, promoted_too=True).models == [experiment]
    assert trained.models() == [trained.production()]
    assert len(trained.stored("blobs/*")) == len(blobs) - 1
    assert trained.log().entries[-1].kind == "removal"
    assert vars(audit(trained.ledger)).items() >= {"problems": [], "models": 1}.items()


def test_nothing_is_freed_while_a_needed_record_is_damaged(trained):
    list(snapshots(trained, 90, 80))
    flip_a_byte(trained.stored("records/folds/*")[0])
    with pytest.raises(IntegrityError, match="was altered"):
        collect(trained)
    assert len(data_files(trained)) == 3


@pytest.mark.parametrize("days", [-1, float("nan"), 1e12])
def test_an_age_that_makes_no_sense_is_refused(days):
    with pytest.raises(DataError, match="An age is"):
        gc.Retention(older_than_days=days)
