"""The worker is an input of a training, so a release that changes it changes no earlier model."""

import pytest
from projects import flip_a_byte, made, saved

from repro_pipelines.execution import workspace
from repro_pipelines.store.records.references import blob, save_blob


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Return a function that stands in for installing a release whose worker seeds differently."""

    def change_the_worker():
        source = workspace.WORKER_SOURCE.read_text()
        changed = source.replace(" random.seed(seed)", " random.seed(seed + 1)")
        assert changed != source
        (tmp_path / "worker.py").write_text(changed)
        monkeypatch.setattr(workspace, "WORKER_SOURCE", tmp_path / "worker.py")

    return change_the_worker


def train(project):
    """Train without a replay, and return the model's id."""
    assert project.materialize("snapshot", "folds", "model").success
    return project.repro("show", "toy@latest")["model"]


def test_a_model_keeps_its_worker_and_a_new_worker_trains_a_new_model(project, upgrade):
    project.declare(fit="model['draw'] = random.random()")
    old_model = train(project)
    upgrade()

    replay = project.repro("replay", old_model)
    assert (replay["verdict"], replay["match"]) == ("PASS", "identical")
    assert not made(project.materialize("model"), "model")["reused"]
    assert saved(project)["draw"] != saved(project, old_model)["draw"]

    store = project.store
    old_worker = blob(project.repro("show", old_model)["provenance"]["spec"]["worker"])
    unneeded = blob(save_blob(store, b"Nothing refers to this."))
    assert project.repro("gc", "--delete").code == 0
    assert store.exists(old_worker.path)
    assert not store.exists(unneeded.path)

    flip_a_byte(store.location / old_worker.path)
    (problem,) = project.repro("verify", old_model)["problems"]
    assert old_worker.path in problem


def test_a_fail_stands_after_the_worker_has_changed(project, upgrade):
    """The trainer goes by whether a file exists, which confinement does not hide."""
    flag = project.root.parent / "flag"
    project.declare(fit=f"model['slope'] += os.path.exists({str(flag)!r})")
    failed_model = train(project)
    flag.touch()
    project.repro("replay", failed_model).failed(1, "FAIL")
    flag.unlink()
    upgrade()

    answer = project.repro("run", "toy").failed(1, "FAIL")
    assert answer["model"] != failed_model
    assert project.production() is None
