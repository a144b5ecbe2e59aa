"""Replays of trainers that do not repeat exactly, and replays on other hardware."""

import json

import pytest

from repro_pipelines.execution import hardware, outputs
from repro_pipelines.execution.workspace import TrainedModel, TrainingWorkspace

JITTER = "model['slope'] += random.SystemRandom().random() * 1e-4"
TOLERANCE = 'Tolerance(metrics={"mae": 0.01}, predictions=0.01)'


def allow_the_tolerance(project):
    caps = ["--set", "max_metric_tolerance=0.01", "--set", "max_prediction_tolerance=0.01"]
    assert project.repro("policy", *caps).code == 0


def simulate_other_hardware(monkeypatch):
    """Only the description is simulated."""
    other = hardware.observe().model_copy(update={"cpu_features": ("sve",), "cpu_count": 96})
    monkeypatch.setattr(hardware, "observe", lambda: other)


def test_a_trainer_within_its_tolerance_passes_and_is_promoted(project):
    project.declare(fit=JITTER, replay=TOLERANCE)
    allow_the_tolerance(project)
    answer = project.repro("run", "toy")
    assert (answer["verdict"], answer["match"]) == ("PASS", "within tolerance")
    assert answer["promoted"]


@pytest.mark.slow
def test_declared_tolerances_count_only_as_far_as_the_verifiers_policy_goes(project):
    project.declare(fit=JITTER, replay=TOLERANCE)
    assert project.repro("run", "toy").failed(1, "wider than the policy's")["verdict"] == "ERROR"
    allow_the_tolerance(project)
    answer = project.repro("run", "toy")
    assert answer["match"] == "within tolerance"
    assert answer["promoted"]
    assert not answer["trained"]

    project.repro("policy", "--set", "max_metric_tolerance=0.001")
    project.repro("promote", answer["model"]).failed(1, "wider than the policy's")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tolerance", "cause"),
    [
        ('Tolerance(metrics={"mae": 0.01}, predictions=1e-8)', "predictions"),
        ('Tolerance(metrics={"val_mae": 0.01})', "test_mae"),
    ],
)
def test_what_is_beyond_its_tolerance_or_has_none_fails(project, tolerance, cause):
    project.declare(fit=JITTER, replay=tolerance)
    allow_the_tolerance(project)
    project.repro("run", "toy").failed(1, "FAIL", cause)


@pytest.mark.slow
def test_honest_metrics_beside_swapped_weights_fail(project, monkeypatch):
    """The builder is made to cheat: it signs other weights than those it scored."""
    project.declare(fit=JITTER, replay='Tolerance(metrics={"mae": 0.01})')
    allow_the_tolerance(project)
    project.repro("policy", "--set", "max_differing_rows=1")
    train = TrainingWorkspace.train

    def train_and_swap(workspace):
        honest = train(workspace)
        (honest.folder / "model.json").write_text(json.dumps({"slope": 0}))
        return TrainedModel(honest.folder, outputs.model_files(honest.folder), honest.metrics)

    with monkeypatch.context() as patch:
        patch.setattr(TrainingWorkspace, "train", train_and_swap)
        project.materialize("snapshot", "folds", "model")
    project.repro("replay", "toy@latest").failed(1, "FAIL", "test_mae of the shipped files")


@pytest.mark.slow
def test_a_stochastic_trainer_passes_over_its_registered_seeds(project):
    project.declare(fit=JITTER, replay='Stochastic(seeds=range(5), margins={"mae": 0.01})')
    project.repro("policy", "--set", "max_stochastic_margin=0.01")
    assert project.repro("run", "toy")["match"] == "statistically equivalent"
    provenance = project.repro("show", "toy@production")["provenance"]
    assert provenance["spec"]["stochastic"]["seeds"] == [0, 1, 2, 3, 4]
    assert len(provenance["samples"]) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("require_identical", "identical files"),
        ("require_image", "signed image"),
        ("require_separate", "held both keys"),
    ],
)
def test_the_policy_can_demand_more(project, setting, cause):
    project.declare(fit="model['saved_at'] = time.time()")
    project.repro("policy", "--set", f"{setting}=true")
    assert project.repro("run", "toy").failed(1, cause)["verdict"] == "ERROR"


@pytest.mark.slow
def test_a_policy_that_makes_no_sense_is_refused(project):
    project.repro("policy", "--set", "max_tolerance=1").failed(2, "max_tolerance")
    project.repro("policy", "--set", "max_metric_tolerance=-1").failed(2, "max_metric_tolerance")


@pytest.mark.slow
def test_a_difference_on_other_hardware_is_an_error_and_diagnosis_blames_the_environment(
    project, monkeypatch
):
    flag = project.root.parent / "flag"
    project.declare(fit=f"model['slope'] += os.path.exists({str(flag)!r})")
    project.materialize("snapshot", "folds", "model")
    flag.touch()
    simulate_other_hardware(monkeypatch)
    answer = project.repro("replay", "toy@latest").failed(1, "CPU features", "now 96")
    assert answer["verdict"] == "ERROR"
    assert project.repro("replay", "toy@latest", "--diagnose")["cause"] == "environment"


@pytest.mark.slow
def test_other_hardware_is_no_excuse_for_a_trainer_that_does_not_repeat_itself(
    project, monkeypatch
):
    project.declare(fit=JITTER)
    project.materialize("snapshot", "folds", "model")
    simulate_other_hardware(monkeypatch)
    answer = project.repro("replay", "toy@latest").failed(1, "two trainings here", "CPU features")
    assert answer["verdict"] == "FAIL"


@pytest.mark.slow
def test_the_same_result_on_other_hardware_passes_unless_the_policy_demands_the_same(
    trained, monkeypatch
):
    simulate_other_hardware(monkeypatch)
    assert trained.repro("replay", "toy@latest")["verdict"] == "PASS"
    trained.repro("policy", "--set", "require_same_hardware=true")
    assert trained.repro("replay", "toy@latest").failed(1, "CPU features")["verdict"] == "ERROR"


@pytest.mark.slow
@pytest.mark.skipif(bool(hardware.observe().gpus), reason="this machine has a GPU")
def test_a_gpu_job_is_never_run_on_a_cpu(project, monkeypatch):
    project.declare(compute="Compute(gpu=True)")
    project.repro("run", "toy").failed(2, "needs a GPU")
    with monkeypatch.context() as patch:
        patch.setattr(hardware, "_gpus", lambda: [["Simulated GPU", "1.0"]])
        assert project.materialize("model").success
    assert project.repro("replay", "toy@latest").failed(1, "needs a GPU")["verdict"] == "ERROR"


@pytest.mark.slow
def test_diagnosis_finds_a_nondeterministic_trainer_and_proposes_tolerances(project):
    project.declare(fit=JITTER)
    project.materialize("snapshot", "folds", "model")
    files_before = project.stored("**/*")
    diagnosis = project.repro("replay", "toy@latest", "--diagnose")
    assert (diagnosis["cause"], diagnosis.code) == ("trainer", 1)
    assert project.stored("**/*") == files_before
    assert 0 < diagnosis["proposal"]["predictions"] <= 4e-3
    assert diagnosis["proposal"]["metrics"].keys() == {"mae"}
