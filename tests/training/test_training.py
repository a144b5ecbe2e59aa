"""Whole trainings: what a trainer is given, what is published, and when nothing is."""

import hashlib
import json
from base64 import b64decode
from pathlib import Path

import pytest
from projects import made, saved

from repro_pipelines import Project, fingerprint
from repro_pipelines.execution.workspace import WORKER_SOURCE


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_the_bundle_is_named_by_its_content_and_lists_its_files(trained):
    shown = trained.repro("show", "toy@production")
    bundle = Path(shown["bundle"])
    files = {
        str(path.relative_to(bundle)): path.read_bytes()
        for path in bundle.rglob("*")
        if path.is_file()
    }
    covered_by_id = ("metrics.json", "model/model.json", "training-spec.json")
    digests = [[path, sha256(files[path])] for path in covered_by_id]
    expected_id = sha256(json.dumps(digests, separators=(",", ":")).encode())
    assert shown["model"] == bundle.name == expected_id

    index = json.loads(files.pop("files.json"))
    assert {row["path"]: (row["size"], row["sha256"]) for row in index} == {
        path: (len(data), sha256(data)) for path, data in files.items()
    }
    assert json.loads(files["_provenance.json"]) == shown["provenance"]
    assert shown["provenance"]["snapshot"]["sources"][0]["location"] == "warehouse/points"
    assert shown["provenance"]["folds"]["counts"] == {"train": 60, "val": 20, "test": 20}


def test_the_manifest_binds_everything_that_made_the_model(trained):
    (manifest,) = trained.stored("models/*.sigstore.json")
    statement = json.loads(b64decode(json.loads(manifest.read_text())["dsseEnvelope"]["payload"]))
    assert statement["predicateType"] == "https://slsa.dev/provenance/v1"
    assert "_provenance.json" in [subject["name"] for subject in statement["subject"]]

    build = statement["predicate"]["buildDefinition"]
    spec = build["externalParameters"]
    assert (spec["params"], spec["seed"]) == ({"ridge": 0.0}, 7)
    assert (spec["threads"], spec["workers"]) == (1, 1)
    assert "assets.toy.trainer" in spec["command"]

    inputs = {
        item["name"]: next(iter(item["digest"].values())) for item in build["resolvedDependencies"]
    }
    assert inputs == {
        "commit": trained.git("rev-parse", "HEAD").strip(),
        "code": spec["code"],
        "worker": sha256(WORKER_SOURCE.read_bytes()),
        "lock": sha256((trained.root / "uv.lock").read_bytes()),
        "snapshot": fingerprint(trained.some_rows()),
        "folds": fingerprint(trained.rows_of("toy@production")["id", "fold"]),
    }

    runtime = build["internalParameters"]
    assert {"polars", "scikit-learn"} < runtime["installed"].keys()
    assert "dagster" not in runtime["installed"]
    assert runtime["hardware"]["cpu_count"] >= 1

    run = statement["predicate"]["runDetails"]
    with trained.dagster() as (_, instance):
        assert instance.get_run_by_id(run["metadata"]["invocationId"]).job_name == "toy"
    shown = trained.repro("show", "toy@production")
    model, weights, metrics = run["byproducts"]
    assert model["digest"]["sha256"] == shown["model"]
    assert weights["digest"]["sha256"] == shown["weights"]
    assert metrics["annotations"] == shown["metrics"]
    assert shown["metrics"].keys() == {"val_mae", "test_mae"}


def test_the_trainer_gets_sorted_rows_seeds_and_inputs_but_no_test_fold_and_no_target(project):
    project.write_source(project.some_rows().reverse())
    project.write("warehouse/vocabulary/words.txt", "hello")
    project.declare(
        inputs='{"vocabulary": "warehouse/vocabulary"}',
        fit="""
        import numpy
        model["train"] = rows["id"].to_list()
        model["val"] = run.val["id"].to_list()
        model["files"] = sorted(os.listdir(os.environ["TRAINING_DATA"]))
        model["draws"] = [random.random(), numpy.random.random()]
        model["set"] = list({"a", "b", "c", "d"})
        model["words"] = (run.inputs["vocabulary"] / "words.txt").read_text()
        model["cpus"] = len(os.sched_getaffinity(0))
        """,
        predict='assert rows.columns == ["id", "x"]',
    )
    assert project.repro("run", "toy")["match"] == "identical"

    model = saved(project)
    rows = project.rows_of("toy@latest")
    for fold in ("train", "val"):
        assert model[fold] == sorted(rows.filter(fold=fold)["id"])
    assert model["files"] == ["train.parquet", "val.parquet"]
    assert model["draws"] == [0.32383276483316237, 0.07630828937395717]
    assert (model["words"], model["cpus"]) == ("hello", 1)

    project.write("warehouse/vocabulary/words.txt", "changed")
    assert not made(project.materialize("model"), "model")["reused"]
    assert saved(project)["words"] == "changed"


def test_nothing_is_trained_when_nothing_changed_or_after_an_unrelated_commit(trained):
    (model,) = trained.models()
    unchanged = trained.repro("run", "toy")
    trained.write("README.md", "Notes")
    trained.commit()
    trained.write("scratch.py", "# not committed, and not the pipeline's")
    trained.write_source(trained.some_rows().reverse())
    after_commit = trained.repro("run", "toy")

    for answer in (unchanged, after_commit):
        assert (answer["model"], answer.code) == (model, 0)
        assert answer["promoted"]
        assert not answer["trained"]
        assert "Training" not in answer.stderr
        assert "Replaying" not in answer.stderr
    assert [entry.kind for entry in trained.log().entries] == ["verdict", "promotion"]


@pytest.mark.slow
def test_code_outside_the_trainers_folder_must_be_declared(project):
    project.write("shared/scale.py", "FACTOR = 2")
    project.declare(fit="import shared.scale")
    project.repro("run", "toy").failed(2, "No module named 'shared'", "code=[...]")
    project.declare(fit="import shared.scale", code='["assets/toy", "shared"]')
    assert project.repro("run", "toy")["promoted"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"fit": "(run.model_dir / 'link').symlink_to('model.json')"}, "model/link must be"),
        ({"evaluate": "metrics['mae'] = float('nan')"}, "test_mae must be a finite number"),
    ],
)
def test_a_trainer_that_fails_gives_one_clear_error_and_publishes_nothing(trained, change, words):
    stored_before = trained.stored("models/**/*")
    trained.declare(**change)
    trained.repro("run", "toy").failed(2, words)
    assert trained.stored("models/**/*") == stored_before
    assert len(trained.log().entries) == 2


def test_the_trainers_output_reaches_the_terminal_and_dagsters_log(project):
    project.declare(fit="print('epoch 1 of 1'); print('a warning', file=sys.stderr); 1 / 0")
    answer = project.repro("run", "toy").failed(2, "ZeroDivisionError: division by zero")
    with project.dagster() as (_, instance):
        logged = "\n".join(entry.user_message for entry in instance.all_logs(answer["run"]))
    for text in (answer.stderr, logged):
        assert "| epoch 1 of 1" in text
        assert "| a warning" in text
        assert 'File "assets/toy/trainer.py", line' in text
        assert "worker.py" not in text


def test_any_program_can_be_a_trainer(project):
    project.write(
        "assets/toy/train.sh",
        """
        cksum < "$TRAINING_DATA/train.parquet" > "$TRAINING_OUTPUT/model/sum %41 é.txt"
        echo "{\\"seed\\": $TRAINING_SEED}" > "$TRAINING_OUTPUT/metrics.json"
        """,
    )
    project.declare(trainer='Command(["sh", "assets/toy/train.sh"])')
    answer = project.repro("run", "toy")
    assert answer["metrics"] == {"seed": 7}
    assert (answer["match"], answer["promoted"]) == ("identical", True)
    assert len(project.stored("models/*/model/sum %41 é.txt")) == 1


def test_a_publication_that_was_interrupted_is_completed_by_the_next_run(trained):
    (model,) = trained.models()
    for file in (*trained.stored("models/*.sigstore.json"), *trained.stored("models/*/files.json")):
        file.unlink()
    assert trained.models() == []
    assert made(trained.materialize("model"), "model")["reused"]
    assert trained.repro("verify", model)["ok"]


def test_the_cpu_level_is_in_the_spec_and_lets_no_fail_go(project):
    project.declare(fit="model['kernels'] = os.environ.get('OPENBLAS_CORETYPE')")
    spec = Project(project.root).bundle(project.repro("run", "toy")["model"]).provenance.spec
    assert saved(project)["kernels"] == ("Haswell" if spec.cpu == "x86-64-v3" else None)
    assert (spec.cpu == "x86-64-v3") == (spec.environment.platform == "linux-x86_64")
    assert spec.model_copy(update={"cpu": "native"}).declared_key == spec.declared_key

    project.declare(
        fit="model['kernels'] = os.environ.get('OPENBLAS_CORETYPE')",
        compute='Compute(cpu="native")',
    )
    assert project.repro("run", "toy")["verdict"] == "PASS"
    assert saved(project)["kernels"] is None
