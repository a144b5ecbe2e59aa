"""Dagster's real webserver and daemon, and a real browser, for the slow tests."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SCREENSHOTS = Path(__file__).parents[1] / "test-results"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.5)
    return result


@dataclass
class Server:
    url: str

    def graphql(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(
            f"{self.url}/graphql", body, {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request, timeout=60) as response:
            answer = json.load(response)
        assert "errors" not in answer, answer
        return answer["data"]

    def runs(self, tag, value):
        """The statuses of the runs with this tag."""
        query = (
            "query($f: RunsFilter) { runsOrError(filter: $f) { ... on Runs { results { "
            "status } } } }"
        )
        found = self.graphql(query, f={"tags": [{"key": tag, "value": value}]})["runsOrError"][
            "results"
        ]
        return [run["status"] for run in found]

    def start(self, job, config=None, *, location="pipelines", asset=None):
        """Launch a job, or one asset of it, as the UI does.

        `config` is by step. Returns the run's id.
        """
        selector = {
            "repositoryLocationName": location,
            "repositoryName": "__repository__",
            "jobName": job,
        }
        selector |= {"assetSelection": [{"path": asset}]} if asset else {}
        steps = {step: {"config": own} for step, own in (config or {}).items()}
        launched = (
            "launchRun(executionParams: $p) { __typename ... on LaunchRunSuccess { run { id } } }"
        )
        answer = self.graphql(
            f"mutation($p: ExecutionParams!) {{ {launched} }}",
            p={"selector": selector, "runConfigData": {"ops": steps}},
        )
        assert "run" in answer["launchRun"], answer
        return answer["launchRun"]["run"]["id"]

    def status(self, run):
        asking = "query($id: ID!) { runOrError(runId: $id) { ... on Run { status } } }"
        return self.graphql(asking, id=run)["runOrError"]["status"]

    def backfills(self):
        found = self.graphql(
            "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }"
        )
        return [backfill["status"] for backfill in found["partitionBackfillsOrError"]["results"]]

    def launch(self, page, job, config):
        """Type this config into the job's Launchpad, launch it, and wait for its success."""
        page.goto(f"{self.url}/locations/pipelines/jobs/{job}/playground")
        page.locator(".CodeMirror").first.click()
        page.keyboard.press("Control+A")
        page.keyboard.insert_text(json.dumps(config))
        screenshot(page, f"launchpad-{job}")
        page.get_by_role("button", name="Launch Run").click()
        page.wait_for_url("**/runs/*")
        page.get_by_text("Success", exact=True).wait_for()

    def assets(self):
        with suppress(OSError):
            nodes = self.graphql("{ assetNodes { assetKey { path } staleStatus } }")["assetNodes"]
            return {"/".join(node["assetKey"]["path"]): node["staleStatus"] for node in nodes}
        return {}


@contextmanager
def serving(project, *command):
    """Run a command that serves the project's UI, and end it with all that it started."""
    port = free_port()
    with (project.root.parent / "server.log").open("a") as log:
        process = subprocess.Popen(
            [*command, "--port", str(port)],
            cwd=project.root,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        server = Server(f"http://127.0.0.1:{port}")
        eventually(lambda: process.poll() is not None or server.assets())
        assert process.poll() is None, (project.root.parent / "server.log").read_text()
        yield server
    finally:
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            started = psutil.Process(process.pid).children(recursive=True)
            os.kill(process.pid, signal.SIGINT)
            for straggler in psutil.wait_procs([psutil.Process(process.pid), *started], timeout=20)[
                1
            ]:
                straggler.kill()
        process.wait()


@contextmanager
def browser(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with playwright.chromium.launch(executable_path=chromium, args=[only_loopback]) as launched:
            page = launched.new_page(viewport={"width": 1900, "height": 950})
            page.set_default_timeout(60_000)
            yield page


def screenshot(page, name):
    page.wait_for_timeout(1000)
    page.screenshot(path=SCREENSHOTS / f"{name}.png")
