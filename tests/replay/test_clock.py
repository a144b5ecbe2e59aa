"""The verifier's clock is moved, so a model that depends on the date fails at once."""

import json
import os
import subprocess
import sys
from datetime import timedelta
from textwrap import dedent

import pytest

from repro_pipelines.replay import clock

OFFSET = timedelta(days=500)
BY_DATE = "import datetime; model['slope'] += datetime.date.today().toordinal() / 1e6"
# Each gives seconds since 1970, and some only to the day.
READINGS = """
import calendar, datetime as dt, json, logging, multiprocessing, subprocess, sys, time, zoneinfo
import joblib, numpy as np, pandas as pd

os.chdir("/")
with multiprocessing.get_context("spawn").Pool(1) as pool:
    spawned = pool.apply(time.time)
child = subprocess.check_output([sys.executable, "-c", "import time; print(time.time())"])
print(json.dumps({
    "time": time.time(),
    "time_ns": time.time_ns() / 1e9,
    "clock_gettime": time.clock_gettime(time.CLOCK_REALTIME),
    "clock_gettime_ns": time.clock_gettime_ns(time.CLOCK_REALTIME) / 1e9,
    "gmtime": calendar.timegm(time.gmtime()),
    "localtime": time.mktime(time.localtime(None)),
    "ctime": time.mktime(time.strptime(time.ctime())),
    "asctime": time.mktime(time.strptime(time.asctime())),
    "strftime": time.mktime(time.strptime(time.strftime("%Y %j"), "%Y %j")),
    "date.today": time.mktime(dt.date.today().timetuple()),
    "datetime.today": dt.datetime.today().timestamp(),
    "now": dt.datetime.now().timestamp(),
    "now in a zone": dt.datetime.now(tz=dt.timezone(dt.timedelta(hours=5))).timestamp(),
    "utcnow": dt.datetime.utcnow().timestamp(),
    "logging": logging.makeLogRecord({}).created,
    "pandas now": pd.Timestamp.now().timestamp(),
    "pandas today": pd.to_datetime("today").timestamp(),
    "numpy now": np.datetime64("now").astype(float),
    "numpy today": np.datetime64("today", "s").astype(float),
    "spawned": spawned,
    "joblib": joblib.Parallel(n_jobs=2)([joblib.delayed(time.time)()])[0],
    "child": float(child),
}))
"""


@pytest.fixture
def python(tmp_path):
    """Return what some source prints in this Python, as a job's command with a moved clock."""
    code = tmp_path / "code"
    code.mkdir()
    moved = clock.install_hook(tmp_path, OFFSET)

    def run(source, variables=moved):
        return subprocess.run(
            [sys.executable, "-c", f"import os\n{dedent(source)}"],
            cwd=code,
            env={"PATH": os.environ["PATH"], "PYTHONPATH": ".", "TZ": "UTC", **variables},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            timeout=60,
        ).stdout

    return run


def test_predictions_that_are_the_builders_are_not_made_again(trained, monkeypatch):
    monkeypatch.setattr(clock, "predictions_that_move", lambda *_: pytest.fail("They were."))
    assert trained.repro("replay", "toy@production")["match"] == "identical"


@pytest.mark.slow
def test_predictions_that_depend_on_the_date_fail_though_the_metrics_do_not(project):
    project.declare(
        predict="import datetime; predictions *= datetime.date.today().year",
        evaluate="metrics = {'positive': (predictions > 0).mean()}",
    )
    project.repro("run", "toy").failed(1, "FAIL", "predictions", "depends on the clock")


def test_every_usual_way_to_read_the_date_is_moved(python):
    real = float(python("import time; print(time.time())", {}))
    readings = json.loads(python(READINGS))
    days_ahead = {name: (value - real) / 86400 for name, value in readings.items()}
    assert days_ahead == pytest.approx(dict.fromkeys(readings, OFFSET.days), abs=1.01)


def test_nothing_else_changes_with_the_clock(python, tmp_path):
    (tmp_path / "code/sitecustomize.py").write_text("print('The project has its own.')")
    source = """
        import datetime as dt, pickle, time
        from datetime import datetime

        class Stopwatch:
            read = time.time
            convert = time.gmtime

        class Moment(datetime):
            pass

        print(type(Stopwatch().read()), Stopwatch().convert(0), time.strftime("%Y", time.gmtime(0)))
        print(type(datetime.now()), type(Moment.now()), type(dt.date.today()), time.ctime(0))
        print(pickle.dumps([time.time_ns, datetime.now, dt.date.today, datetime(2020, 1, 1)]))
        print(time.clock_gettime(time.CLOCK_MONOTONIC) - time.monotonic() < 1)
        """
    assert python(source) == python(source, {})


def test_timeouts_and_sleeps_last_as_long_as_ever(python):
    source = """
        import asyncio, multiprocessing, threading, time

        started = time.time()
        time.sleep(0.05)
        threading.Event().wait(0.05)
        multiprocessing.Semaphore(0).acquire(timeout=0.05)
        multiprocessing.Event().wait(0.05)
        asyncio.run(asyncio.sleep(0.05))
        print(time.time() - started)
        """
    assert 0.24 < float(python(source)) < 20


@pytest.mark.slow
@pytest.mark.parametrize(
    "trainer",
    [
        {"fit": BY_DATE},
        {"fit": "import numpy; model['slope'] += numpy.datetime64('today').astype(float) / 1e6"},
        {"predict": "predictions += time.gmtime().tm_year"},
    ],
)
def test_a_model_that_depends_on_the_date_fails_its_first_replay(project, trainer):
    project.declare(**trainer)
    project.repro("run", "toy").failed(1, "FAIL", "depends on the clock")
    diagnosis = project.repro("replay", "toy@latest", "--diagnose")
    assert (diagnosis["cause"], diagnosis["proposal"]) == ("clock", None)


@pytest.mark.slow
def test_a_trainer_that_only_notes_the_date_passes(project):
    noting = """
        import datetime, zipfile
        print("Trained at", time.ctime())
        model["trained_on"] = str(datetime.date.today())
        with zipfile.ZipFile(run.model_dir / "notes.zip", "w") as archive:
            archive.writestr("notes", "none")
        """
    project.declare(fit=noting)
    answer = project.repro("run", "toy")
    assert (answer["verdict"], answer["match"], answer["promoted"]) == ("PASS", "equivalent", True)


@pytest.mark.slow
def test_the_clock_is_not_blamed_unless_the_real_time_gives_a_match(project):
    project.declare(fit=f"{BY_DATE}; model['slope'] += random.SystemRandom().random()")
    assert "clock" not in project.repro("run", "toy").failed(1, "FAIL", "randomness")["error"]


@pytest.mark.slow
def test_a_trainer_that_stops_only_at_a_later_date_is_an_error_that_names_the_clock(project):
    project.declare(fit="assert time.time() - os.stat('.').st_mtime < 86400, 'no recent rows'")
    answer = project.repro("run", "toy").failed(1, "no recent rows", "clock")
    assert answer["verdict"] == "ERROR"
