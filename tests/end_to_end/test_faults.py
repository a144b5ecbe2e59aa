"""Crashes, crowds and outages, on disk and on S3."""

import itertools
import os
import signal
import subprocess

import polars as pl
import pytest
from projects import finish

from repro_pipelines.store.records.decisions import Promotion

pytestmark = pytest.mark.slow

DIES_AT_A_WRITE = """
import itertools, os
from repro_pipelines.data.tables import delta_log
from repro_pipelines.store.objects import Store

def counted(write, count=itertools.count(1)):
    def wrapper(*arguments):
        result = write(*arguments)
        if "leases/" not in str(arguments[1]) and next(count) == int(os.environ["DIE_AFTER"]):
            os.kill(os.getpid(), 9)
        return result
    return wrapper

if "DIE_AFTER" in os.environ:
    Store.put, Store.create, Store.delete = map(counted, (Store.put, Store.create, Store.delete))
    delta_log.commit = counted(delta_log.commit)
"""


@pytest.fixture(params=["disk", "s3"])
def stores(request, tmp_path):
    """Where stores go."""
    return (
        str(tmp_path)
        if request.param == "disk"
        else request.getfixturevalue("s3") and "s3://bucket"
    )


def killed_after(write, project, *arguments):
    with project.start(*arguments, env=os.environ | {"DIE_AFTER": str(write)}) as process:
        process.communicate()
    assert process.returncode in (0, -signal.SIGKILL)
    return bool(process.returncode)


def test_a_run_killed_after_any_write_is_completed_by_the_next(project, stores, monkeypatch):
    project.declare(above=DIES_AT_A_WRITE)
    for write in itertools.count(1):
        monkeypatch.setenv("REPRO_STORE", f"{stores}/store{write}")
        if not killed_after(write, project, "run", "toy"):
            break
        assert project.repro("run", "toy")["promoted"], write
        assert (write, project.repro("audit")["problems"]) == (write, [])
    assert write > 25


def test_a_retraining_killed_after_any_write_leaves_production_whole_and_the_folds_as_they_were(
    project, tmp_path
):
    project.declare(above=DIES_AT_A_WRITE)
    first = project.repro("run", "toy")["model"]
    folds = project.rows_of(first)["id", "fold"]
    project.write_source(project.some_rows(range(5, 120)))
    for write in itertools.count(1):
        copy = project.copy_to(tmp_path / str(write))
        if not killed_after(write, copy, "run", "toy"):
            break
        assert copy.repro("verify", "toy@production")["ok"], write
        assert copy.repro("run", "toy")["promoted"] and copy.repro("audit")["problems"] == [], write
        assert copy.rows_of("toy@production")["id", "fold"].head(95).equals(folds.tail(95))
    assert write > 20


def test_a_collection_killed_after_any_write_loses_nothing_and_is_completed_by_the_next(
    trained, tmp_path, monkeypatch
):
    trained.repro("run", "toy", "--set", "ridge=3")
    for size in (90, 80):
        trained.write_source(trained.some_rows(range(size)))
        trained.repro("snapshot", "toy")
    # `gc` loads no declaration, so Python itself is made to load the fault.
    trained.write("../fault/sitecustomize.py", DIES_AT_A_WRITE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "fault"))
    collect = ("gc", "--delete", "--older-than=0")
    for write in itertools.count(1):
        copy = trained.copy_to(tmp_path / str(write))
        if not killed_after(write, copy, *collect):
            break
        assert copy.repro("audit")["problems"] == [], write
        assert copy.repro(*collect).code == 0 and copy.models() == [trained.production()], write
        assert (copy.repro("gc")["files"], copy.repro("audit")["problems"]) == (0, []), write
    assert write > 8


def test_eight_runs_beside_gc_lose_and_mix_nothing(project, stores, monkeypatch):
    monkeypatch.setenv("REPRO_STORE", f"{stores}/store")
    # Each process gets other rows, so that all race for the same tables, folds and logs.
    query = "lambda points: points.filter(pl.col('id') % 8 != int(os.environ.get('LEFT_OUT', 9)))"
    for name in ("toy", "twin"):
        project.declare(name, above="import os", query=query)
        project.repro("snapshot", name)
    names = ["toy"] * 6 + ["twin"] * 2
    runs = [
        project.start("run", name, "--json", env=os.environ | {"LEFT_OUT": str(n % 5)})
        for n, name in enumerate(names)
    ]
    while any(run.poll() is None for run in runs):
        assert (collected := project.repro("gc", "--delete")).code == 0, collected
    answers = [finish(run) for run in runs]

    assert [(answer.code, answer["verdict"]) for answer in answers] == [(0, "PASS")] * 8, answers
    rows = [project.rows_of(answer["model"]) for answer in answers]
    assert [set(range(8)) - set(found["id"] % 8) for found in rows] == [{n % 5} for n in range(8)]
    assert (
        pl.concat(rows[:6])["id", "fold"].n_unique() == 100
        and answers[0]["model"] == answers[5]["model"]
    )
    promotions = project.log().of(Promotion)
    assert [entry.candidate for entry in promotions] == sorted(
        entry.candidate for entry in promotions
    )
    assert [entry.replaces for entry in promotions] == [
        None,
        *(entry.model for entry in promotions[:-1]),
    ]
    assert project.repro("gc", "--delete").code == 0 and project.repro("audit")["problems"] == []


def test_a_full_disk_gives_a_clear_error_and_a_retry_succeeds(project, tmp_path, monkeypatch):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], capture_output=True
    ).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mounting a small disk needs root")
    try:
        monkeypatch.setenv("REPRO_STORE", str(disk))
        project.declare(fit="(run.model_dir / 'large').write_bytes(bytes(4_000_000))")
        project.repro("run", "toy").failed(2, "No space left")
        assert project.models() == []
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        assert project.repro("run", "toy")["promoted"] and project.repro("audit")["problems"] == []
    finally:
        subprocess.run(["umount", disk], check=True)


@pytest.mark.parametrize(
    ("lost", "cause"), [("on_s3", "s3://bucket/store"), ("on_postgres", "database")]
)
def test_a_service_that_goes_mid_run_gives_a_clear_error_and_a_retry_succeeds(
    project, request, lost, cause
):
    service = request.getfixturevalue(lost)
    project.declare(fit="print('fitting'); time.sleep(2)")
    with project.start("run", "toy", "--json") as process:
        assert "| fitting\n" in process.stderr
        service.stop()
        try:
            answer = finish(process)
        finally:
            service.start()
    answer.failed(2, cause)
    assert (
        "Traceback" not in answer.stderr
        and project.repro("audit")["problems"] == []
        and project.production() is None
    )
    assert project.repro("run", "toy")["promoted"]
