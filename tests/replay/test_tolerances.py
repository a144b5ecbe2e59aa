import json

import numpy as np
import pytest

from repro_pipelines.execution import hardware, workspace
from repro_pipelines.replay import matching

pytestmark = pytest.mark.slow

JITTER = "model['slope'] += random.SystemRandom().random() * 1e-4"
TOLERANCE = 'Tolerance(metrics={"mae": 0.01}, predictions=0.01)'
ALLOWING = (
    "policy",
    "--set",
    "max_metric_tolerance=0.01",
    "--set",
    "max_prediction_tolerance=0.01",
)


def test_declared_tolerances_count_only_as_far_as_the_verifiers_policy_goes(project):
    project.declare(fit=JITTER, replay=TOLERANCE)
    assert project.repro("run", "toy").failed(1, "wider than the policy's")["verdict"] == "ERROR"
    project.repro(*ALLOWING)
    answer = project.repro("run", "toy")
    assert (answer["match"], answer["promoted"], answer["trained"]) == (
        "within tolerance",
        True,
        False,
    )

    project.repro("policy", "--set", "max_metric_tolerance=0.001")
    project.repro("promote", answer["model"]).failed(1, "wider than the policy's")


@pytest.mark.parametrize(
    ("tolerance", "cause"),
    [
        ('Tolerance(metrics={"mae": 0.01}, predictions=1e-8)', "predictions"),
        ('Tolerance(metrics={"val_mae": 0.01})', "test_mae"),
    ],
)
def test_what_is_beyond_its_tolerance_or_has_none_fails(project, tolerance, cause):
    project.declare(fit=JITTER, replay=tolerance)
    project.repro(*ALLOWING)
    project.repro("run", "toy").failed(1, "FAIL", cause)


def test_honest_metrics_beside_swapped_weights_fail(project, monkeypatch):
    """The builder is made to cheat: it signs other weights than those it scored."""
    project.declare(fit=JITTER, replay='Tolerance(metrics={"mae": 0.01})')
    project.repro(*ALLOWING, "--set", "max_differing_rows=1")
    train = workspace.TrainingWorkspace.train

    def swapped(self):
        honest = train(self)
        (honest.folder / "model.json").write_text(json.dumps({"slope": 0}))
        return workspace.Trained(
            honest.folder, workspace.outputs.model_files(honest.folder), honest.metrics
        )

    with monkeypatch.context() as patch:
        patch.setattr(workspace.TrainingWorkspace, "train", swapped)
        project.materialize("snapshot", "folds", "model")
    project.repro("replay", "toy@latest").failed(1, "FAIL", "test_mae of the shipped files")


def test_a_stochastic_trainer_passes_over_its_registered_seeds(project):
    project.declare(fit=JITTER, replay='Stochastic(seeds=range(5), margins={"mae": 0.01})')
    project.repro("policy", "--set", "max_stochastic_margin=0.01")
    assert project.repro("run", "toy")["match"] == "statistically equivalent"
    provenance = project.repro("show", "toy@production")["provenance"]
    assert (
        provenance["spec"]["stochastic"]["seeds"] == [0, 1, 2, 3, 4]
        and len(provenance["samples"]) == 5
    )


@pytest.mark.parametrize(
    ("offset", "least", "most"), [(0, 0.98, 1), (1, 0.02, 0.08), (2, 0, 0.002)]
)
def test_the_equivalence_test_passes_honest_trainers_and_not_those_that_are_off(
    offset, least, most
):
    """Ten seeds, a spread of half the margin, and a builder that is off by `offset` margins."""
    random, passes = np.random.default_rng(0), 0
    for _ in range(500):
        recorded, replayed = (
            [{"val_auc": value} for value in random.normal(mean, 0.5, 10)] for mean in (offset, 0)
        )
        passes += all(
            row.same for row in matching.samples(recorded, replayed, recorded[0], {"auc": 1})
        )
    assert least <= passes / 500 <= most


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


def test_a_policy_that_makes_no_sense_is_refused(project):
    project.repro("policy", "--set", "max_tolerance=1").failed(2, "max_tolerance")
    project.repro("policy", "--set", "max_metric_tolerance=-1").failed(2, "max_metric_tolerance")


def on_other_hardware(monkeypatch):
    """Only the description is simulated."""
    here = hardware.observe()
    monkeypatch.setattr(
        hardware,
        "observe",
        lambda: here.model_copy(update={"cpu_features": ("sve",), "cpu_count": 96}),
    )


def test_a_difference_on_other_hardware_is_an_error_that_names_it_and_diagnosis_blames_the_environment(
    project, monkeypatch
):
    flag = project.root.parent / "flag"
    project.declare(fit=f"model['slope'] += os.path.exists({str(flag)!r})")
    project.materialize("snapshot", "folds", "model")
    flag.touch()
    on_other_hardware(monkeypatch)
    assert (
        project.repro("replay", "toy@latest").failed(1, "CPU features", "now 96")["verdict"]
        == "ERROR"
    )
    assert project.repro("replay", "toy@latest", "--diagnose")["cause"] == "environment"


def test_other_hardware_is_no_excuse_for_a_trainer_that_does_not_repeat_itself(
    project, monkeypatch
):
    project.declare(fit=JITTER)
    project.materialize("snapshot", "folds", "model")
    on_other_hardware(monkeypatch)
    assert (
        project.repro("replay", "toy@latest").failed(1, "two trainings here", "CPU features")[
            "verdict"
        ]
        == "FAIL"
    )


def test_the_same_result_on_other_hardware_passes_unless_the_policy_demands_the_same(
    trained, monkeypatch
):
    on_other_hardware(monkeypatch)
    assert trained.repro("replay", "toy@latest")["verdict"] == "PASS"
    trained.repro("policy", "--set", "require_same_hardware=true")
    assert trained.repro("replay", "toy@latest").failed(1, "CPU features")["verdict"] == "ERROR"


@pytest.mark.skipif(bool(hardware.observe().gpus), reason="this machine has a GPU")
def test_a_gpu_job_is_never_run_on_a_cpu(project, monkeypatch):
    project.declare(compute="Compute(gpu=True)")
    project.repro("run", "toy").failed(2, "needs a GPU")
    with monkeypatch.context() as patch:
        patch.setattr(hardware, "_gpus", lambda: [["Simulated GPU", "1.0"]])
        assert project.materialize("model").success
    assert project.repro("replay", "toy@latest").failed(1, "needs a GPU")["verdict"] == "ERROR"


def test_diagnosis_finds_a_nondeterministic_trainer_and_proposes_tolerances(project):
    project.declare(fit=JITTER)
    project.materialize("snapshot", "folds", "model")
    before, found = project.stored("**/*"), project.repro("replay", "toy@latest", "--diagnose")
    assert (found["cause"], found.code) == ("trainer", 1) and project.stored("**/*") == before
    assert 0 < found["proposal"]["predictions"] <= 4e-3 and found["proposal"]["metrics"].keys() == {
        "mae"
    }
