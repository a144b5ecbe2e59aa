"""The signatures and keys that a promoted model rests on."""

import stat
from pathlib import Path

import pytest
from projects import flip_a_byte

from repro_pipelines.errors import IntegrityError
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger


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
        for harm in (flip_a_byte, Path.unlink):
            harm(file)
            trained.repro("verify", model).failed(1, file.name)
        file.write_bytes(original)
    assert trained.repro("verify", model)["ok"]


def test_no_byte_of_a_signed_entry_can_change_unnoticed(trained):
    (file,) = trained.stored("pipelines/toy/log/head.json")
    original = file.read_bytes()
    store = trained.store
    keys = trained.keys
    for position in range(len(original)):
        altered = bytearray(original)
        altered[position] ^= 1
        file.write_bytes(altered)
        with pytest.raises(IntegrityError):
            Ledger(store, keys).log("toy")


def test_a_model_from_an_unknown_builder_does_not_verify(trained, tmp_path, monkeypatch):
    (model,) = trained.models()
    Keys(tmp_path / "others").private_key("builder")
    monkeypatch.setenv("REPRO_KEYS", str(tmp_path / "others"))
    trained.repro("verify", model).failed(1, "a key that is not in")


@pytest.mark.slow
def test_keys_are_made_on_first_use_private_and_outside_the_project(project, tmp_path, monkeypatch):
    monkeypatch.delenv("REPRO_KEYS")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    assert project.repro("run", "toy")["promoted"]
    folder = tmp_path / "config/repro_pipelines/keys"
    private_paths = (folder, folder / "builder.key", folder / "verifier.key")
    assert [stat.S_IMODE(path.stat().st_mode) for path in private_paths] == [0o700, 0o600, 0o600]
    assert (folder / "builder.pub").read_text() != (folder / "verifier.pub").read_text()
    assert project.git("status", "--porcelain") == ""
    project_files = [path for path in project.root.rglob("*") if path.is_file()]
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in project_files)

    monkeypatch.setenv("REPRO_KEYS", ".repro/store/keys")
    project.repro("run", "toy").failed(2, "inside the store")
