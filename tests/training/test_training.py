import hashlib
import json
from base64 import b64decode
from pathlib import Path

import pytest
from projects import made, saved

from repro_pipelines import fingerprint
from repro_pipelines.execution import worker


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
    named = sorted(
        [path, sha256(files[path])]
        for path in ("model/model.json", "training-spec.json", "metrics.json")
    )

    assert (
        shown["model"] == bundle.name == sha256(json.dumps(named, separators=(",", ":")).encode())
    )
    index = json.loads(files.pop("files.json"))
    assert {row["path"]: (row["size"], row["sha256"]) for row in index} == {
        path: (len(data), sha256(data)) for path, data in files.items()
    }
    assert json.loads(files["_provenance.json"]) == shown["provenance"]
    assert shown["provenance"]["snapshot"]["sources"][0]["location"] == "warehouse/points"
    assert shown["provenance"]["folds"]["counts"] == {"train": 60, "val": 20, "test": 20}


def test_the_manifest_binds_everything_that_made_the_model(trained):
    shown, rows = trained.repro("show", "toy@production"), trained.rows_of("toy@production")
    (manifest,) = trained.stored("models/*.sigstore.json")
    statement = json.loads(b64decode(json.loads(manifest.read_text())["dsseEnvelope"]["payload"]))
    build, run = statement["predicate"]["buildDefinition"], statement["predicate"]["runDetails"]
    inputs = {
        item["name"]: next(iter(item["digest"].values())) for item in build["resolvedDependencies"]
    }
    spec, runtime = build["externalParameters"], build["internalParameters"]

    assert statement["predicateType"] == "https://slsa.dev/provenance/v1"
    assert "_provenance.json" in [subject["name"] for subject in statement["subject"]]
    assert inputs == {
        "commit": trained.git("rev-parse", "HEAD").strip(),
        "code": spec["code"],
        "worker": sha256(Path(worker.__file__).read_bytes()),
        "lock": sha256((trained.root / "uv.lock").read_bytes()),
        "snapshot": fingerprint(trained.some_rows()),
        "folds": fingerprint(rows["id", "fold"]),
    }
    assert (spec["params"], spec["seed"], spec["threads"], spec["workers"]) == (
        {"ridge": 0.0},
        7,
        1,
        1,
    )
    assert "assets.toy.trainer" in spec["command"]
    assert {"polars", "scikit-learn"} < runtime["installed"].keys() and "dagster" not in runtime[
        "installed"
    ]
    assert runtime["hardware"]["cpu_count"] >= 1
    with trained.dagster() as (_, instance):
        assert instance.get_run_by_id(run["metadata"]["invocationId"]).job_name == "toy"
    model, weights, metrics = run["byproducts"]
    assert (model["digest"]["sha256"], weights["digest"]["sha256"]) == (
        shown["model"],
        shown["weights"],
    )
    assert metrics["annotations"] == shown["metrics"] and shown["metrics"].keys() == {
        "val_mae",
        "test_mae",
    }


def test_the_trainer_gets_sorted_rows_seeds_and_inputs_but_no_test_fold_and_no_target(project):
    project.write_source(project.some_rows().reverse())
    project.write("warehouse/vocabulary/words.txt", "hello")
    project.declare(
        inputs='{"vocabulary": "warehouse/vocabulary"}',
        fit="""
        import numpy
        model |= {"train": rows["id"].to_list(), "val": run.val["id"].to_list()}
        model |= {"files": sorted(os.listdir(os.environ["TRAINING_DATA"]))}
        model |= {"draws": [random.random(), numpy.random.random()], "set": list({"a", "b", "c", "d"})}
        model |= {"words": (run.inputs["vocabulary"] / "words.txt").read_text(), "cpus": len(os.sched_getaffinity(0))}
        """,
        predict='assert rows.columns == ["id", "x"]',
    )
    answer = project.repro("run", "toy")
    model, rows = saved(project), project.rows_of("toy@latest")

    assert answer["match"] == "identical"
    for fold in ("train", "val"):
        assert model[fold] == sorted(rows.filter(fold=fold)["id"])
    assert model["files"] == ["train.parquet", "val.parquet"]
    assert model["draws"] == [0.32383276483316237, 0.07630828937395717]
    assert (model["words"], model["cpus"]) == ("hello", 1)

    project.write("warehouse/vocabulary/words.txt", "changed")
    assert project.repro("run", "toy")["trained"] and saved(project)["words"] == "changed"


def test_nothing_is_trained_when_nothing_changed_or_after_an_unrelated_commit(trained):
    (model,) = trained.models()
    again = trained.repro("run", "toy")
    trained.write("README.md", "Notes")
    trained.commit()
    trained.write("scratch.py", "# not committed, and not the pipeline's")
    trained.write_source(trained.some_rows().reverse())
    for answer in (again, trained.repro("run", "toy")):
        assert (answer["model"], answer["trained"], answer["promoted"], answer.code) == (
            model,
            False,
            True,
            0,
        )
        assert "Training" not in answer.stderr and "Replaying" not in answer.stderr
    assert [entry.kind for entry in trained.log().entries] == ["verdict", "promotion"]


@pytest.mark.parametrize(
    "path", ["assets/toy/trainer.py", "assets/toy/pipeline.py", "assets/toy/new é.py", "uv.lock"]
)
def test_uncommitted_changes_are_refused_by_name(trained, path):
    with (trained.root / path).open("a") as file:
        file.write("\n# edited\n")
    trained.repro("run", "toy").failed(2, "uncommitted changes", path)


def test_a_declaration_outside_the_code_must_be_committed_too(trained):
    trained.declare(code='["assets/toy/trainer.py"]')
    with (trained.root / "assets/toy/pipeline.py").open("a") as file:
        file.write("# edited\n")
    trained.repro("run", "toy").failed(2, "assets/toy/pipeline.py")


def test_a_stale_lock_is_refused(trained, monkeypatch):
    monkeypatch.setenv("UV_FROZEN", "1")
    text = (trained.root / "pyproject.toml").read_text()
    trained.write("pyproject.toml", text.replace('"polars', '"joblib", "polars'))
    trained.commit()
    trained.repro("run", "toy").failed(2, "uv.lock is stale", "uv lock")


def test_training_takes_the_commit_whatever_git_is_told_to_hide(project):
    project.write(".gitattributes", "assets/toy/extra.py export-ignore")
    project.write("assets/toy/extra.py", "VALUE = 'committed'")
    project.declare(fit="from assets.toy.extra import VALUE; model['value'] = VALUE")
    project.git("update-index", "--assume-unchanged", "assets/toy/extra.py")
    project.write("assets/toy/extra.py", "VALUE = 'edited'")
    assert project.materialize("snapshot", "folds", "model").success
    assert saved(project)["value"] == "committed"


def test_code_outside_the_trainers_folder_must_be_declared(project):
    project.write("shared/scale.py", "FACTOR = 2")
    project.declare(fit="import shared.scale")
    project.repro("run", "toy").failed(2, "No module named 'shared'", "code=[...]")
    project.declare(fit="import shared.scale", code='["assets/toy", "shared"]')
    assert project.repro("run", "toy")["promoted"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"fit": "raise ValueError('no luck')"}, ["ValueError: no luck"]),
        ({"fit": "return"}, ["saved no model"]),
        ({"fit": "os.kill(os.getpid(), 11)"}, ["Segmentation fault"]),
        (
            {"fit": "(run.model_dir / 'link').symlink_to('/etc/hostname')"},
            ["model/link", "not a link"],
        ),
        ({"fit": "run.model_dir.joinpath(*'d' * 40).mkdir(parents=True)"}, ["limit of 32 folders"]),
        (
            {"fit": "[(run.model_dir / str(n)).touch() for n in range(10_001)]"},
            ["limit of 10,000 files"],
        ),
        ({"fit": "open(run.model_dir / 'sparse', 'w').truncate(10**11)"}, ["limit of 50 GB"]),
        ({"evaluate": "metrics = {str(n): 1 for n in range(10**5)}"}, ["limit of 1,000,000 bytes"]),
        ({"predict": "predictions = predictions[:3]"}, ["each of 20 rows; it returned 3"]),
        ({"evaluate": "metrics = None"}, ["evaluate must return", "None"]),
        ({"evaluate": "metrics = {}"}, ["evaluate must return", "not empty"]),
        (
            {"evaluate": "metrics['mae'] = float('nan')"},
            ["test_mae must be a finite number", "NaN"],
        ),
        ({"evaluate": "metrics['mae'] = None"}, ["test_mae must be a finite number"]),
        ({"trainer": '"assets.toy.nowhere"'}, ["assets/toy/nowhere.py"]),
        (
            {"trainer": 'Command(["sh", "-c", "touch $TRAINING_OUTPUT/model/m"])'},
            ["metrics.json is missing"],
        ),
        ({"trainer": 'Command(["no-such-program"])'}, ["Cannot start no-such-program"]),
    ],
)
def test_a_trainer_that_fails_gives_one_clear_error_and_publishes_nothing(trained, change, words):
    before = trained.stored("models/**/*")
    trained.declare(**change)
    trained.repro("run", "toy").failed(2, *words)
    assert trained.stored("models/**/*") == before
    assert len(trained.log().entries) == 2


def test_the_trainers_output_reaches_the_terminal_and_dagsters_log(project):
    project.declare(fit="print('epoch 1 of 1'); print('a warning', file=sys.stderr); 1 / 0")
    answer = project.repro("run", "toy")
    with project.dagster() as (_, instance):
        logged = "\n".join(entry.user_message for entry in instance.all_logs(answer["run"]))
    for text in (answer.stderr, logged):
        assert "| epoch 1 of 1" in text and "| a warning" in text
        assert 'File "assets/toy/trainer.py", line' in text and "worker.py" not in text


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
    assert (answer["metrics"], answer["match"], answer["promoted"]) == (
        {"seed": 7},
        "identical",
        True,
    )
    assert len(project.stored("models/*/model/sum %41 é.txt")) == 1


def test_a_publication_that_was_interrupted_is_completed_by_the_next_run(trained):
    (model,) = trained.models()
    for file in (*trained.stored("models/*.sigstore.json"), *trained.stored("models/*/files.json")):
        file.unlink()
    assert trained.models() == []
    assert made(trained.materialize("model"), "model")["reused"]
    assert trained.repro("verify", model)["ok"]
