"""A trainer that reads its inputs in the order that it finds them gets one verdict everywhere."""

import tempfile

import pytest
from projects import saved

from repro_pipelines.execution.runners import local

pytestmark = pytest.mark.slow

NAMES = [f"{number:02}.txt" for number in range(30)]
INPUTS = '{"parts": "warehouse/parts"}'
MODULE = {
    "fit": """
        model["order"] = os.listdir(run.inputs["parts"])
        model["slope"] += sum(n * int(name[:2]) for n, name in enumerate(model["order"]))
        """
}
SCRIPT = """
find ../inputs -type f > $TRAINING_OUTPUT/model/order
echo '{"a": 1}' > $TRAINING_OUTPUT/metrics.json
"""
COMMAND = {"trainer": f"Command(['sh', '-c', {SCRIPT!r}])"}


def train(project, trainer):
    for name in NAMES:
        project.write(f"warehouse/parts/{name}", name)
    project.declare(inputs=INPUTS, **trainer)
    assert project.materialize("snapshot", "folds", "model").success


@pytest.mark.parametrize("trainer", [MODULE, COMMAND], ids=["module", "command"])
def test_a_model_from_a_disk_replays_in_memory(project, monkeypatch, trainer):
    train(project, trainer)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory, monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", in_memory)
        answer = project.repro("replay", "toy@latest")
    assert (answer["verdict"], answer["match"]) == ("PASS", "identical")


def test_a_verifier_that_cannot_sort_gives_an_error_and_not_a_fail(project, monkeypatch):
    """An old kernel is simulated, by a sandbox whose filter has a flag that this one refuses."""
    train(project, MODULE)
    assert saved(project)["order"] == NAMES
    python, *options, start, folder = local._SANDBOX_COMMAND
    unknown_flag = "sandbox.seccomp.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 1 << 30"
    start = start.replace("sys.exit(", f"import sandbox; {unknown_flag}; sys.exit(")
    monkeypatch.setattr(local, "_SANDBOX_COMMAND", [python, *options, start, folder])
    answer = project.repro("replay", "toy@latest").failed(1, "order of a folder's files")
    assert answer["verdict"] == "ERROR"
