"""Statements signed with a key: directly, then through whole runs and the real cosign."""

import hashlib
import json
import subprocess
from base64 import b64decode, b64encode

import pytest
from projects import examples

from repro_pipelines.errors import IntegrityError, SetupError
from repro_pipelines.registry.manifests import SLSA_PROVENANCE
from repro_pipelines.trust import chain, signatures
from repro_pipelines.trust.keys import Keys

TYPE = signatures.predicate_type("test")
SUBJECTS = {"model.json": "a" * 64, "metrics.json": "b" * 64}
PREDICATE = {"verdict": "FAIL"}


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path / "keys")


@pytest.fixture
def bundle(keys):
    """A statement that the builder has signed."""
    return signatures.sign(keys, "builder", SUBJECTS, TYPE, PREDICATE)


def verify(keys, bundle, role="builder", type=TYPE):
    return signatures.verify(keys, role, type, bundle, "bundle.json")


def test_a_signed_statement_verifies_and_reads_back(keys, bundle):
    statement = verify(Keys(keys.folder), bundle)
    assert statement.subjects == SUBJECTS
    assert json.loads(statement.predicate) == PREDICATE
    assert not statement.revoked


def test_one_roles_signature_does_not_count_as_the_others(keys, bundle):
    keys.private_key("verifier")
    with pytest.raises(IntegrityError, match="verifier's key, but names the builder's key"):
        verify(keys, bundle, role="verifier")


def test_a_statement_of_another_type_is_refused(keys, bundle):
    with pytest.raises(IntegrityError, match=f"must be a {SLSA_PROVENANCE} statement"):
        verify(keys, bundle, type=SLSA_PROVENANCE)


def test_an_unknown_key_is_bad_setup_only_while_the_role_has_no_key_here(bundle, tmp_path):
    other_keys = Keys(tmp_path / "other")
    with pytest.raises(SetupError, match=r"Copy builder\.pub there"):
        verify(other_keys, bundle)
    other_keys.private_key("builder")
    with pytest.raises(IntegrityError, match="a key that is not in"):
        verify(other_keys, bundle)


def test_a_key_that_another_process_has_just_made_is_found(keys):
    reader = Keys(keys.folder)
    assert reader.public_keys == []
    bundle = signatures.sign(keys, "builder", SUBJECTS, TYPE, PREDICATE)
    assert verify(reader, bundle).subjects == SUBJECTS


def test_a_changed_statement_is_refused(keys, bundle):
    payload = json.loads(bundle)["dsseEnvelope"]["payload"].encode()
    changed = b64encode(b64decode(payload).replace(b"FAIL", b"PASS"))
    with pytest.raises(IntegrityError, match="signature does not match"):
        verify(keys, bundle.replace(payload, changed))


def test_a_change_outside_what_the_signature_covers_is_refused(keys, bundle):
    with pytest.raises(IntegrityError, match="envelope is not as it was signed"):
        verify(keys, bundle + b"\n")


def test_no_byte_of_a_bundle_can_change(keys, bundle):
    for position in range(len(bundle)):
        changed = bytearray(bundle)
        changed[position] ^= 1
        with pytest.raises(IntegrityError):
            verify(keys, bytes(changed))


@pytest.mark.parametrize("content", [b"", b"{}", b"[]", b'{"verificationMaterial": 1}'])
def test_what_is_no_bundle_is_refused(keys, content):
    with pytest.raises(IntegrityError, match="not a Sigstore bundle"):
        verify(keys, content)


def key_id(project, role, state):
    listed = project.repro("keys", "list")["keys"]
    return next(key["id"] for key in listed if key["role"] == role and key["state"] == state)


@pytest.mark.slow
@pytest.mark.parametrize("role", ["builder", "verifier"])
def test_models_verify_under_a_retired_key_and_not_under_a_revoked_one_until_signed_anew(
    trained, own_keys, role
):
    model = trained.production()
    trained.repro("keys", "rotate", role)
    assert trained.repro("verify", model)["ok"]
    assert trained.repro("replay", model)["verdict"] == "PASS"

    trained.repro("keys", "revoke", key_id(trained, role, "retired"))
    trained.repro("keys", "revoke", key_id(trained, role, "current"))
    trained.repro("verify", model).failed(1, "revoked")
    assert not trained.repro("audit")["ok"]

    assert trained.repro("run", "toy")["promoted"]
    assert trained.repro("verify", "toy@production")["ok"]
    assert trained.repro("audit")["problems"] == []


@pytest.mark.slow
def test_revoking_the_verifiers_key_lifts_no_fail_and_no_policy(project, own_keys):
    project.declare(fit="model['slope'] += random.SystemRandom().random()")
    project.repro("run", "toy").failed(1, "FAIL")
    project.repro("policy", "--set", "require_image=true")
    project.repro("keys", "revoke", key_id(project, "verifier", "current"))
    project.repro("run", "toy").failed(1, "Set it again")
    assert project.repro("show", "toy@latest")["verdict"] == "FAIL"


@pytest.mark.slow
def test_the_real_cosign_verifies_manifests_and_verdicts(trained, need, tmp_path):
    cosign = need("cosign")
    (tmp_path / "root.json").write_text(
        '{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'
    )
    model = trained.production()
    (manifest,) = trained.stored("models/*.sigstore.json")
    (verdict,) = trained.stored("pipelines/toy/log/00000001.json")
    (weights,) = trained.stored("models/*/model/model.json")
    weights_digest = hashlib.sha256(weights.read_bytes()).hexdigest()

    def verifies(role, bundle, type, digest):
        command = [
            cosign,
            "verify-blob-attestation",
            f"--key={trained.keys.folder}/{role}.pub",
            f"--bundle={bundle}",
            f"--type={type}",
            "--insecure-ignore-tlog",
            "--trusted-root=root.json",
            f"--digest={digest}",
            "--digestAlg=sha256",
        ]
        return subprocess.run(command, cwd=tmp_path).returncode == 0

    assert verifies("builder", manifest, SLSA_PROVENANCE, weights_digest)
    assert verifies("verifier", verdict, chain.ENTRY, model)
    assert not verifies("verifier", manifest, SLSA_PROVENANCE, weights_digest)
    assert not verifies("builder", manifest, SLSA_PROVENANCE, "0" * 64)

    (tmp_path / "models").symlink_to(manifest.parent)
    (tmp_path / "builder.pub").symlink_to(trained.keys.folder / "builder.pub")
    documented = examples("operations", "sh")[0]
    script = documented.replace("/ID", f"/{model}").replace("cosign", cosign)
    subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True)
