import re
import sys
from pathlib import Path

import pytest
from servers import browser, eventually, screenshot, serving

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent


def test_the_ui_shows_the_graph_and_command_line_runs_and_materializes_everything(trained, need):
    (first,) = trained.models()
    trained.write_source(trained.some_rows(range(120)))
    with serving(trained, BIN / "repro", "ui") as server, browser(need("chromium", "chromium-browser")) as page:
        page.goto(f"{server.url}/runs")
        page.get_by_text(trained.repro("show", first)["provenance"]["run"]["id"][:8]).last.wait_for()
        screenshot(page, "runs")

        page.goto(f"{server.url}/locations/pipelines/asset-groups/toy")
        for name in ("points", "snapshot", "folds", "model", "replay", "production"):
            page.get_by_text(name, exact=True).last.wait_for()
        screenshot(page, "graph")

        page.get_by_role("button", name=re.compile("Materialize all")).click()
        run = eventually(
            lambda: server.graphql(
                "{ runsOrError(limit: 1, filter: {statuses: [STARTED]}) { ... on Runs { results { id } } } }"
            )["runsOrError"]["results"]
        )
        page.goto(f"{server.url}/runs/{run[0]['id']}")
        page.get_by_text("Success", exact=True).wait_for()
        screenshot(page, "run")
    assert trained.repro("show", "toy@production")["rows"] == 120


@pytest.mark.parametrize("program", ["dg", "dagster"])
def test_dagsters_own_commands_serve_the_project(project, program):
    with serving(project, BIN / program, "dev") as server:
        assert {"points", "toy/snapshot", "toy/production"} < server.assets().keys()
    assert project.git("status", "--porcelain") == ""
