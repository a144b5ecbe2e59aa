"""The four ways of running a pipeline, under a real daemon and webserver.

The UI's own is in test_ui.py.
"""

import sys
import time
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable
from orchestration.test_existing_project import CLEANED, OWN_ASSETS, build_cleaned
from servers import browser, eventually, screenshot, serving

from repro_pipelines.orchestration.sensors.watching import INTERVAL_S

pytestmark = pytest.mark.slow

UI = (Path(sys.executable).with_name("repro"), "ui")


def rows_in_production(project, name="toy"):
    return project.repro("show", f"{name}@production").get("rows")


def test_a_burst_makes_one_run_upkeep_none_and_a_restart_loses_and_repeats_nothing(trained):
    trained.declare("lost", sources='[DeltaSource("gone", "nowhere")]')
    trained.declare("manual", retrain_on_change="False")
    trained.repro("run", "manual")
    with serving(trained, *UI) as server:
        assert {
            server.assets()[f"toy/{stage}"] for stage in ("snapshot", "model", "production")
        } == {"FRESH"}
        for id in range(100, 200):
            trained.write_source(trained.some_rows([id]), mode="append")
        eventually(lambda: rows_in_production(trained) == 200)
        assert (server.assets()["toy/snapshot"], server.assets()["manual/snapshot"]) == (
            "FRESH",
            "STALE",
        )
        assert trained.log().production.by == "sensor repro_promotion"

        table = DeltaTable(trained.root / "warehouse/points")
        table.optimize.compact()
        table.vacuum(0, dry_run=False, enforce_retention_duration=False)
        time.sleep(3 * INTERVAL_S)
        assert server.runs("dagster/sensor_name", "repro_sources") == ["SUCCESS"]
        assert server.assets()["toy/snapshot"] == "FRESH"

    trained.write_source(trained.some_rows([200]), mode="append")
    with serving(trained, *UI) as server:
        eventually(lambda: rows_in_production(trained) == 201)
        assert server.runs("dagster/sensor_name", "repro_sources") == ["SUCCESS"] * 2


def test_a_schedule_and_a_users_own_condition_retrain_and_unchanged_data_trains_nothing(project):
    project.write("assets/defs/own.py", OWN_ASSETS)
    project.declare(schedule='Schedule("* * * * *", "Asia/Kolkata")')
    condition = "dg.AutomationCondition.any_deps_updated()"
    project.declare(
        "later", above="import dagster as dg", automation_condition=condition, **CLEANED
    )
    with serving(project, *UI) as server:
        eventually(lambda: project.production(), 180)
        build_cleaned(project)
        eventually(
            lambda: server.runs("dagster/schedule_name", "toy_schedule").count("SUCCESS") >= 2, 180
        )
        eventually(lambda: project.production("later"), 180)
        assert server.runs("dagster/sensor_name", "repro_automation") == ["SUCCESS"]
    assert [entry.kind for entry in project.log().entries] == ["verdict", "promotion"]


def test_a_recall_from_the_ui_waits_and_then_backfills_only_what_is_affected(trained, need):
    trained.write_source(trained.some_rows(), name="others")
    trained.declare(
        "apart",
        sources='[DeltaSource("others", "warehouse/others")]',
        query='"SELECT * FROM others"',
    )
    trained.repro("run", "apart")
    trained.write_source(
        trained.some_rows().with_columns(y=pl.when(pl.col("id") < 5).then(-1).otherwise("y"))
    )
    wrong = trained.repro("run", "toy")["model"]

    with serving(trained, *UI) as server, browser(need("chromium", "chromium-browser")) as page:
        config = {"source": "points", "where": "y < 0", "reason": "Signs flipped", "confirm": True}
        server.launch(page, "repro_recall", {"ops": {"recall": {"config": config}}})
        page.get_by_text("not corrected yet").first.wait_for()
        assert wrong in trained.log().recalled and server.backfills() == []
        page.goto(f"{server.url}/assets/toy/production?view=checks&checkDetail=not_recalled")
        page.get_by_text("Signs flipped").first.wait_for()
        screenshot(page, "recalled")

        trained.write_source(trained.some_rows(range(105)))
        eventually(lambda: server.backfills() == ["COMPLETED_SUCCESS"], 240)
        assert rows_in_production(trained) == 105 and trained.log().production.by.startswith(
            "backfill"
        )
        assert len(trained.log("apart").entries) == 2
        page.goto(f"{server.url}/runs?view=backfills")
        page.get_by_text("repro/incident").first.wait_for()
        screenshot(page, "backfills")


def test_a_backfill_launched_by_hand_trains_and_promotes(project):
    assets = [
        {"path": ["toy", stage]} for stage in ("snapshot", "folds", "model", "replay", "production")
    ]
    with serving(project, *UI) as server:
        server.graphql(
            (
                "mutation($p: LaunchBackfillParams!) { "
                "launchPartitionBackfill(backfillParams: $p) { __typename } }"
            ),
            p={"assetSelection": assets, "allPartitions": True},
        )
        eventually(lambda: server.backfills() == ["COMPLETED_SUCCESS"], 180)
    assert rows_in_production(project) == 100
