"""Ctrl-C gives one line and exit code 130, wherever it lands."""

import json
import os
import signal
import time

import pytest

SAYS_WHEN = "print('now', flush=True); time.sleep(60)"


def interrupted(process):
    """Press Ctrl-C as a terminal does, and return what is printed after it."""
    os.killpg(process.pid, signal.SIGINT)
    stdout, stderr = process.communicate(timeout=60)
    return process.returncode, stdout, stderr


def start(project, *arguments):
    def hear_ctrl_c():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    return project.start(*arguments, preexec_fn=hear_ctrl_c)


@pytest.mark.parametrize(
    "waiting",
    [
        {"above": f"import time; {SAYS_WHEN}"},
        {"above": f"import time\ndef slow(points): {SAYS_WHEN}", "query": "slow"},
        {"fit": SAYS_WHEN},
    ],
    ids=["loading", "querying", "training"],
)
def test_ctrl_c_while_a_run_waits(project, waiting):
    project.declare(**waiting)
    with start(project, "run", "toy", "--json") as process:
        assert any(line.endswith("now\n") for line in process.stderr)
        code, stdout, stderr = interrupted(process)
    assert (code, json.loads(stdout), stderr) == (130, {"error": "Interrupted."}, "Interrupted.\n")


@pytest.mark.slow
def test_ctrl_c_at_any_moment_of_a_run_leaves_a_store_that_the_next_run_completes(project):
    interruptions = 0
    for tenths in range(2, 200, 2):
        with start(project, "run", "toy") as process:
            time.sleep(tenths / 10)
            code, stdout, stderr = interrupted(process)
        if code == 0 or "promoted" in stdout:  # It had finished.
            break
        interruptions += 1
        assert (code, stderr.splitlines()[-1]) == (130, "Interrupted."), (tenths, stderr)
        assert "Traceback" not in stderr and "Error" not in stderr, (tenths, stderr)
    assert interruptions > 3
    assert project.repro("run", "toy")["promoted"] and project.repro("audit")["ok"]
    assert {verdict.verdict for verdict in project.verdicts()} == {"PASS"}
