import shutil
import stat

import pytest
from projects import checked, flip_a_byte, made

from repro_pipelines.errors import IntegrityError
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger


@pytest.fixture
def replayed(trained):
    """A model that has a PASS, and has not been through the gate."""
    shutil.rmtree(trained.store.location / "pipelines/toy/log")
    assert trained.materialize("replay").success
    return trained


def refusal(project, **config):
    result = project.materialize("production", config={"production": config})
    decision = checked(result, "gate")
    assert not decision["passed"] and not made(result, "production")
    return decision["reason"]


@pytest.mark.parametrize(
    "pattern",
    [
        "tables/toy/snapshots/_data/*",
        "tables/toy/folds-1/_data/*",
        "models/*/model/model.json",
        "models/*/metrics.json",
        "models/*/_provenance.json",
        "models/*.sigstore.json",
    ],
)
def test_a_changed_byte_is_named_by_the_gate_the_replay_and_verify(replayed, pattern):
    (file,) = replayed.stored(pattern)
    flip_a_byte(file)
    cause = f"{file.name} was altered"
    assert cause in refusal(replayed)
    assert cause in replayed.repro("verify", "toy@latest").failed(1)["problems"][0]
    assert replayed.repro("replay", "toy@latest").failed(1, cause)["verdict"] == "ERROR"
    assert replayed.log().production is None


def test_verify_notices_damage_to_or_loss_of_each_file_that_a_model_needs(trained):
    (model,) = trained.models()
    patterns = (
        "models/**/*",
        "blobs/*",
        "records/*/*",
        "tables/*/*/_data/*",
        "pipelines/toy/log/*",
    )
    files = [file for pattern in patterns for file in trained.stored(pattern) if file.is_file()]
    assert len(files) > 15
    for file in files:
        original = file.read_bytes()
        for harm in (flip_a_byte, type(file).unlink):
            harm(file)
            trained.repro("verify", model).failed(1, file.name)
        file.write_bytes(original)
    assert trained.repro("verify", model)["ok"]


def test_no_byte_of_a_signed_entry_can_change_unnoticed(trained):
    (file,) = trained.stored("pipelines/toy/log/head.json")
    original, store, keys = file.read_bytes(), trained.store, trained.keys
    for position in range(len(original)):
        file.write_bytes(
            original[:position] + bytes([original[position] ^ 1]) + original[position + 1 :]
        )
        with pytest.raises(IntegrityError):
            Ledger(store, keys).log("toy")


@pytest.mark.parametrize("name", ["model/extra.py", ".hidden", "model/extra#1"])
def test_an_extra_file_in_the_bundle_is_refused(replayed, name):
    (replayed.stored("models/*/model")[0].parent / name).write_text("print()")
    assert f"{name} is an extra file" in refusal(replayed)


def test_another_models_verdict_does_not_count(trained):
    (first,) = trained.models()
    trained.write_source(trained.some_rows(range(120)))
    trained.materialize("snapshot", "folds", "model")
    assert f"about another model, {first[:12]}" in refusal(trained)

    log = trained.store.location / "pipelines/toy/log"
    shutil.copy(log / "00000001.json", log / "00000003.json")
    assert "does not belong in its place" in refusal(trained)


def test_a_verdict_about_another_manifest_does_not_count(replayed):
    for path in ("models", "pipelines/toy/trained"):
        shutil.rmtree(replayed.store.location / path)
    assert made(replayed.materialize("model"), "model")["model"] == replayed.verdicts()[0].model
    assert "another manifest" in refusal(replayed)


def test_a_verdict_signed_with_the_builders_key_does_not_count(replayed, tmp_path, monkeypatch):
    verdict, twins = replayed.verdicts()[0], tmp_path / "twins"
    shutil.copytree(replayed.keys.folder, twins)
    for suffix in ("key", "pub"):
        shutil.copy(twins / f"builder.{suffix}", twins / f"verifier.{suffix}")
    shutil.rmtree(replayed.store.location / "pipelines/toy/log")
    assert Ledger(replayed.store, Keys(twins)).append_if_unchanged("toy", verdict)

    assert "must be signed with the verifier's key, but names the builder's key" in refusal(
        replayed
    )
    monkeypatch.setenv("REPRO_KEYS", str(twins))
    assert "signed with the builder's key" in refusal(replayed)


def test_a_model_from_an_unknown_builder_does_not_verify(trained, tmp_path, monkeypatch):
    (model,) = trained.models()
    Keys(tmp_path / "others").private_key("builder")
    monkeypatch.setenv("REPRO_KEYS", str(tmp_path / "others"))
    trained.repro("verify", model).failed(1, "a key that is not in")


@pytest.mark.parametrize(
    ("gate", "cause"),
    [
        ('at_most={"test_mae": 0.01}', "must be at most 0.01"),
        ('at_least={"val_mae": 100}', "must be at least 100"),
        ('at_least={"test_auc": 0.5}', "metric test_auc is missing"),
    ],
)
def test_a_model_that_misses_a_threshold_leaves_production_as_it_was(trained, gate, cause):
    (first,) = trained.models()
    trained.declare(gate=f"Gate({gate})")
    assert trained.repro("run", "toy").failed(1, cause)["verdict"] == "PASS"
    assert trained.log().production.model == first


def test_an_experiment_is_recorded_and_replayed_but_never_promoted(trained):
    (first,), old = trained.models(), trained.repro("snapshot", "toy")["fingerprint"]
    tuned = trained.repro("run", "toy", "--set", "ridge=50")
    assert (tuned.code, tuned["verdict"], tuned["promoted"]) == (
        0,
        "PASS",
        False,
    ) and "experiment" in tuned["reason"]
    assert trained.repro("show", tuned["model"])["provenance"]["spec"]["params"] == {"ridge": 50}
    assert "experiment" in refusal(trained, model=tuned["model"])
    assert trained.repro("show", "toy@latest")["model"] == first

    trained.write_source(trained.some_rows(range(120)))
    second = trained.repro("run", "toy")["model"]
    pinned = trained.repro("run", "toy", "--snapshot", old[:12])
    assert (pinned["model"], pinned["rows"], pinned["promoted"]) == (first, 100, False)
    assert (
        made(trained.materialize("model", "replay", "production"), "production")["model"] == second
    )


def test_a_mistyped_override_is_refused(trained):
    trained.repro("run", "toy", "--set", "rigde=1").failed(2, "no parameter rigde", "ridge")
    trained.repro("run", "toy", "--snapshot", "ffff").failed(2, "Expected one snapshot")


def test_data_that_changes_back_brings_its_model_back_without_training(trained):
    (first,) = trained.models()
    trained.write_source(trained.some_rows(range(120)))
    trained.repro("run", "toy")
    trained.write_source(trained.some_rows())
    answer = trained.repro("run", "toy")
    assert (answer["model"], answer["trained"], answer["promoted"]) == (first, False, True)


def test_keys_are_made_on_first_use_private_and_outside_the_project(project, tmp_path, monkeypatch):
    monkeypatch.delenv("REPRO_KEYS")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    assert project.repro("run", "toy")["promoted"]
    folder = tmp_path / "config/repro_pipelines/keys"
    modes = [
        stat.S_IMODE(path.stat().st_mode)
        for path in (folder, folder / "builder.key", folder / "verifier.key")
    ]
    assert modes == [0o700, 0o600, 0o600]
    assert (folder / "builder.pub").read_text() != (folder / "verifier.pub").read_text()
    assert project.git("status", "--porcelain") == ""
    assert not any(
        b"PRIVATE KEY" in path.read_bytes() for path in project.root.rglob("*") if path.is_file()
    )

    monkeypatch.setenv("REPRO_KEYS", ".repro/store/keys")
    project.repro("run", "toy").failed(2, "inside the store")
