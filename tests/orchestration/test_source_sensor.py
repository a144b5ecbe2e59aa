"""Tick by tick. test_daemon.py has the same sensor under Dagster's daemon."""

import os
import shutil

import dagster as dg
from deltalake import DeltaTable

from repro_pipelines.orchestration.sensors import watching


class Sensor:
    def __init__(self, project):
        self.project, self.cursor = project, None

    def runs(self, ticks=1):
        """The jobs that these ticks ask for.

        Each is a new load of the project, as after a restart.
        """
        asked = []
        for _ in range(ticks):
            self.last = self.project.tick("repro_sources", self.cursor)
            self.cursor = self.last.cursor
            asked += [request.job_name for request in self.last.run_requests]
        return asked

    def reported(self):
        with self.project.dagster() as (_, instance):
            return len(instance.fetch_materializations(dg.AssetKey("points"), limit=1000).records)


def test_a_burst_of_commits_makes_one_run_and_upkeep_makes_none(trained):
    sensor = Sensor(trained)
    assert sensor.runs(2) == [] and sensor.reported() == 1
    for id in range(100, 200):
        trained.write_source(trained.some_rows([id]), mode="append")
        assert id % 20 != 19 or sensor.runs() == []
    assert sensor.runs(3) == ["toy"]

    reported, table = sensor.reported(), DeltaTable(trained.root / "warehouse/points")
    table.optimize.compact()
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert table.version() > 101 and sensor.runs(2) == [] and sensor.reported() == reported


def test_a_recreated_table_is_noticed_though_no_sensor_was_running(trained):
    shutil.rmtree(trained.root / "warehouse/points")
    trained.write_source(trained.some_rows(range(50)))
    assert Sensor(trained).runs(3) == ["toy"]


def test_a_change_is_not_lost_to_a_snapshot_and_not_repeated_after_a_run(trained):
    sensor = Sensor(trained)
    trained.write_source(trained.some_rows(range(110)))
    trained.repro("snapshot", "toy")
    assert sensor.runs(2) == ["toy"]
    trained.write_source(trained.some_rows(range(120)))
    trained.repro("run", "toy")
    assert sensor.runs(2) == []


def test_a_source_that_never_rests_still_gets_its_run(trained, monkeypatch):
    monkeypatch.setattr(watching, "_LONGEST_BURST_S", 0)
    trained.write_source(trained.some_rows([100]), mode="append")
    assert Sensor(trained).runs() == ["toy"]


def test_a_source_that_is_missing_or_hangs_stops_no_other(project, monkeypatch):
    monkeypatch.setattr(watching, "_ANSWER_WITHIN_S", 2)
    project.declare("lost", sources='[DeltaSource("gone", "nowhere")]')
    project.declare("stuck", sources='[FileSource("slow", "slow.csv")]')
    version, (waiting, release) = watching.sources.current_version, os.pipe()
    monkeypatch.setattr(
        watching.sources,
        "current_version",
        lambda s, root: os.read(waiting, 1) if s.name == "slow" else version(s, root),
    )
    sensor = Sensor(project)
    assert sensor.runs(2) == []
    assert (
        "gone is missing" in sensor.last.skip_message
        and "slow does not answer" in sensor.last.skip_message
    )
    project.write_source(project.some_rows([100]), mode="append")
    assert sensor.runs(2) == ["toy"]
    os.close(release)


def test_a_scheduled_pipeline_is_marked_stale_but_not_run(project):
    project.declare(schedule='Schedule("0 3 * * *", "Asia/Tokyo")')
    sensor = Sensor(project)
    sensor.runs()
    project.write_source(project.some_rows([100]), mode="append")
    assert sensor.runs(2) == [] and sensor.reported() == 2
    with project.dagster() as (definitions, _):
        schedule = definitions.resolve_schedule_def("toy_schedule")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 3 * * *", "Asia/Tokyo")


def test_a_schedule_that_cannot_work_is_refused(project):
    project.declare(schedule='"daily"')
    project.repro("run", "toy").failed(2, "not a cron line")
    project.declare(schedule='Schedule("0 3 * * *", "Mars/Olympus")')
    project.repro("run", "toy").failed(2, "not a time zone")
