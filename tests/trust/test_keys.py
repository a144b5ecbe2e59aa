"""A folder of keys: first use, rotation, revocation, and keeping the roles apart."""

import json
import shutil
import stat

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from repro_pipelines.errors import NotFoundError, RevokedError, SetupError
from repro_pipelines.trust import signatures
from repro_pipelines.trust.keys import ROLES, Keys

TYPE = signatures.predicate_type("test")


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path / "keys")


def sign(keys, role="builder"):
    return signatures.sign(keys, role, {"model": "0" * 64}, TYPE, {})


def verify(keys, bundle, role="builder", **options):
    return signatures.verify(keys, role, TYPE, bundle, "bundle.json", **options)


def states(keys):
    return {key.id: key.state for key in keys.public_keys}


def test_a_key_is_made_on_first_use_for_its_owner_alone_and_then_kept(keys):
    public_key = keys.private_key("builder").public_key()
    assert Keys(keys.folder).private_key("builder").public_key() == public_key
    assert [(key.role, key.state) for key in keys.public_keys] == [("builder", "current")]
    assert keys.can_sign_as("builder")
    assert not keys.can_sign_as("verifier")
    assert stat.S_IMODE(keys.folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((keys.folder / "builder.key").stat().st_mode) == 0o600
    assert (keys.folder / ".gitignore").read_text() == "*\n"


def test_a_public_key_alone_verifies_but_neither_signs_nor_is_replaced(keys):
    bundle = sign(keys)
    (keys.folder / "builder.key").unlink()
    assert not keys.can_sign_as("builder")
    with pytest.raises(SetupError, match="Cannot sign as the builder"):
        keys.require_signer("builder")
    assert not verify(Keys(keys.folder), bundle).revoked


def test_a_private_key_must_match_its_public_key(keys):
    for role in ROLES:
        keys.private_key(role)
    shutil.copyfile(keys.folder / "verifier.pub", keys.folder / "builder.pub")
    with pytest.raises(SetupError, match=r"that matches builder\.pub"):
        keys.private_key("builder")


def test_keys_inside_the_store_are_refused(store):
    with pytest.raises(SetupError, match="inside the store"):
        Keys.outside_store(store, store.location / "keys")


@pytest.mark.parametrize("role", ROLES)
def test_after_a_rotation_old_signatures_verify_and_a_new_key_signs(keys, role):
    old_bundle = sign(keys, role)
    (old_key,) = keys.public_keys
    keys.rotate(role)
    assert sorted(states(keys).values()) == ["current", "retired"]
    assert states(keys)[old_key.id] == "retired"
    assert keys.private_key(role).public_key() != old_key.key
    assert not verify(keys, old_bundle, role).revoked


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("retired", [False, True])
def test_a_revoked_keys_signatures_are_refused_and_a_new_key_signs(keys, role, retired):
    bundle = sign(keys, role)
    (old_key,) = keys.public_keys
    if retired:
        keys.rotate(role)
    keys.revoke(old_key.id)

    assert sorted(key.state for key in keys.public_keys) == ["current", "revoked"]
    with pytest.raises(RevokedError, match=old_key.id):
        verify(keys, bundle, role)
    assert verify(keys, bundle, role, even_revoked=True).revoked
    assert not verify(keys, sign(keys, role), role).revoked


def test_restoring_a_revoked_key_from_a_backup_does_not_bring_it_back(keys, tmp_path):
    bundle = sign(keys)
    backup = shutil.copytree(keys.folder, tmp_path / "backup")
    keys.revoke(keys.public_keys[0].id)
    shutil.copytree(backup, keys.folder, dirs_exist_ok=True)

    restored = Keys(keys.folder)
    with pytest.raises(RevokedError):
        verify(restored, bundle)
    with pytest.raises(SetupError, match="repro keys rotate builder"):
        sign(restored)


def test_revoking_an_unknown_key_lists_the_known_ones(keys):
    keys.private_key("builder")
    with pytest.raises(NotFoundError, match=keys.public_keys[0].id):
        keys.revoke("unknown")


def test_one_key_for_both_roles_is_noticed(keys):
    for role in ROLES:
        keys.private_key(role)
    assert not keys.roles_share_a_signer()
    shutil.copyfile(keys.folder / "builder.pub", keys.folder / "verifier.pub")
    assert Keys(keys.folder).roles_share_a_signer()


@pytest.mark.parametrize(("verifier", "shared"), [("ci", True), ("review", False)])
def test_one_identity_for_both_roles_is_noticed(tmp_path, verifier, shared):
    for role, name in (("builder", "ci"), ("verifier", verifier)):
        identity = {"identity": f"{name}@example.org", "issuer": "https://example.org"}
        (tmp_path / f"{role}.identity.json").write_text(json.dumps(identity))
    assert Keys(tmp_path).roles_share_a_signer() == shared
    assert Keys(tmp_path).can_sign_as("builder") == shared


@pytest.mark.parametrize("role", ["Builder", "x", "../builder", None])
@pytest.mark.parametrize(
    "method", [Keys.rotate, Keys.private_key, Keys.require_signer, Keys.can_sign_as, Keys.identity]
)
def test_an_unknown_role_is_refused_and_writes_nothing(keys, tmp_path, method, role):
    with pytest.raises(SetupError, match=f"must be builder or verifier; found {role!r}"):
        method(keys, role)
    assert not list(tmp_path.iterdir())


def install(keys, private_key):
    keys.folder.mkdir()
    pem = private_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (keys.folder / "builder.key").write_bytes(pem)


def test_a_key_on_another_curve_signs_and_verifies(keys):
    install(keys, ec.generate_private_key(ec.SECP384R1()))
    assert not verify(keys, sign(keys)).revoked


def test_a_key_of_another_algorithm_is_refused(keys):
    install(keys, ed25519.Ed25519PrivateKey.generate())
    with pytest.raises(SetupError, match="must be the ECDSA private key"):
        sign(keys)
