import re
import sys
from pathlib import Path

import pytest
from servers import browser, eventually, screenshot, serving

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent


def test_the_ui_shows_the_graph_and_command_line_runs_and_materializes_everything(trained, need):
    (first,) = trained.models()
    trained.declare(retrain_on_change="False")
    trained.write_source(trained.some_rows(range(120)))
    with (
        serving(trained, BIN / "repro", "ui") as server,
        browser(need("chromium", "chromium-browser")) as page,
    ):
        page.goto(f"{server.url}/runs")
        page.get_by_text(
            trained.repro("show", first)["provenance"]["run"]["id"][:8]
        ).last.wait_for()
        screenshot(page, "runs")

        page.goto(f"{server.url}/locations/pipelines/asset-groups/toy")
        for name in ("points", "snapshot", "folds", "model", "replay", "production"):
            page.get_by_text(name, exact=True).last.wait_for()
        screenshot(page, "graph")

        page.get_by_role("button", name=re.compile("Materialize all")).click()
        run = eventually(
            lambda: server.graphql(
                "{ runsOrError(limit: 1, filter: {statuses: [STARTED]}) { ... on Runs { "
                "results { id } } } }"
            )["runsOrError"]["results"]
        )
        page.goto(f"{server.url}/runs/{run[0]['id']}")
        page.get_by_text("Success", exact=True).wait_for()
        screenshot(page, "run")
    assert trained.repro("show", "toy@production")["rows"] == 120


def test_the_launchpad_runs_experiments_and_the_asset_pages_explain_them(trained, need):
    first, pinned = trained.production(), trained.repro("snapshot", "toy")["fingerprint"][:12]
    trained.write_source(trained.some_rows(range(120)))
    trained.declare(gate='Gate(at_most={"test_mae": 0.01})', retrain_on_change="False")
    trained.repro("run", "toy").failed(1)
    with (
        serving(trained, BIN / "repro", "ui") as server,
        browser(need("chromium", "chromium-browser")) as page,
    ):
        steps = {
            "toy__snapshot": {"config": {"snapshot": pinned}},
            "toy__model": {"config": {"params": {"ridge": 9}}},
        }
        server.launch(page, "toy", {"ops": steps})
        experiment = trained.repro("show", trained.models()[0])
        assert (experiment["experiment"], experiment["rows"]) == (True, 100)
        assert (
            experiment["provenance"]["spec"]["params"] == {"ridge": 9}
            and trained.production() == first
        )

        for path, texts in {
            "snapshot": [pinned, "Columns", "kept as a version of a Delta table"],
            "model": [pinned, "metric/test_mae"],
            "replay": ["the same bytes", "PASS"],
            "production?view=checks&checkDetail=gate": ["must be at most 0.01"],
        }.items():
            page.goto(f"{server.url}/assets/toy/{path}")
            for text in texts:
                page.get_by_text(text).first.wait_for()
            screenshot(page, path.partition("?")[0])


@pytest.mark.parametrize("program", ["dg", "dagster"])
def test_dagsters_own_commands_serve_the_project(project, program):
    with serving(project, BIN / program, "dev") as server:
        assert {"points", "toy/snapshot", "toy/production"} < server.assets().keys()
    assert project.git("status", "--porcelain") == ""
