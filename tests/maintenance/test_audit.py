import shutil

import pytest
from deltalake import DeltaTable
from projects import flip_a_byte

from repro_pipelines.data import rows
from repro_pipelines.maintenance.audit import audit
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger


def cut_short(file):
    file.write_bytes(file.read_bytes()[:50])


def test_no_damaged_or_deleted_file_goes_unreported(trained, tmp_path):
    trained.write_source(trained.some_rows(range(110)))
    trained.repro("run", "toy")
    public = Keys(
        shutil.copytree(
            trained.keys.folder, tmp_path / "public", ignore=shutil.ignore_patterns("*.key")
        )
    )
    store, missed = trained.store, []
    assert vars(audit(Ledger(store, public))) == {
        "replays": {},
        "canaries": [],
        "problems": [],
        "orphans": [],
        "models": 2,
        "files": len(store.paths("")),
    }

    dispensable = ("leases/", "index/plain-models/")  # Without its note, a model is opened.
    files = [store.location / path for path in store.paths("") if not path.startswith(dispensable)]
    for file in files:
        original = file.read_bytes()
        # Index entries are empty. A Delta commit has notes that no reader needs, so it is cut short
        # instead.
        damage = cut_short if "_delta_log" in file.parts else flip_a_byte
        for harm in (damage, type(file).unlink)[not original :]:
            harm(file)
            missed += [] if audit(Ledger(store, public)).problems else [(harm.__name__, str(file))]
        file.write_bytes(original)
    assert len(files) > 45 and missed == []


def test_orphans_and_strangers_are_listed(trained):
    orphan = "blobs/e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    trained.store.put(orphan, b"")
    found = trained.repro("audit")
    assert (found["ok"], found["orphans"]) == (True, [orphan])
    trained.store.put("notes.txt", b"")
    trained.repro("audit").failed(1, "notes.txt has no place")


def vacuum(project):
    table = DeltaTable(project.root / "warehouse/points")
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)


def test_a_pinned_reference_needs_its_source_version_and_an_unneeded_one_does_not(project):
    project.declare(pin='"reference"')
    project.repro("snapshot", "toy")
    project.repro("pin", "toy")
    project.write_source(project.some_rows(range(5)))
    assert project.repro("audit")["ok"]

    vacuum(project)
    project.repro("audit").failed(1, "pin file", "reference to points at version 0", "VACUUM")
    (project.root / "pins/toy.json").unlink()
    assert project.repro("audit")["ok"]


@pytest.mark.slow
def test_a_models_reference_is_read_once_and_fails_the_audit_when_it_is_gone(project, monkeypatch):
    project.declare(pin='"reference"')
    first = project.repro("run", "toy")
    second = project.repro("run", "toy", "--snapshot", first["fingerprint"], "--set", "ridge=3")
    project.repro("pin", "toy")
    project.write_source(project.some_rows(range(50)))

    reads = []
    batches = rows.batches
    monkeypatch.setattr(rows, "batches", lambda *given: reads.append(given) or batches(*given))
    assert (project.repro("audit")["ok"], len(reads)) == (True, 1)

    vacuum(project)
    answer = project.repro("audit").failed(1, "VACUUM", first["model"][:12], second["model"][:12])
    assert len(answer["problems"]) == 1
    shutil.rmtree(project.root / "warehouse/points")
    project.repro("audit").failed(1, "points is missing")
    project.write_source(project.some_rows())
    project.repro("audit").failed(1, "recreated")


@pytest.mark.slow
def test_a_store_is_clean_after_gc_and_the_scheduled_job_fails_on_damage(trained):
    trained.repro("run", "toy", "--set", "ridge=3")
    for size in (90, 80):
        trained.write_source(trained.some_rows(range(size)))
        trained.repro("snapshot", "toy")
    assert trained.repro("gc", "--delete", "--older-than", 0)["files"] > 1

    def scheduled():
        with trained.dagster() as (definitions, instance):
            job = definitions.resolve_schedule_def("repro_audit_schedule").job
            return job.execute_in_process(instance=instance, raise_on_error=False).success

    assert scheduled(), trained.repro("audit")
    flip_a_byte(trained.stored("blobs/*")[0])
    assert not scheduled()
