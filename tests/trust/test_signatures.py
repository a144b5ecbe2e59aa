import hashlib
import json
import subprocess
from base64 import b64decode

import pytest
from cryptography import x509
from projects import examples

from repro_pipelines.errors import IntegrityError, SetupError
from repro_pipelines.registry.manifests import SLSA_PROVENANCE
from repro_pipelines.trust import log, signatures
from repro_pipelines.trust.keys import Keys

pytestmark = pytest.mark.slow


def key_of(project, role, state):
    return next(
        key["id"]
        for key in project.repro("keys", "list")["keys"]
        if (key["role"], key["state"]) == (role, state)
    )


@pytest.mark.parametrize("role", ["builder", "verifier"])
def test_models_verify_under_a_retired_key_and_not_under_a_revoked_one_until_signed_anew(
    trained, own_keys, role
):
    model = trained.production()
    trained.repro("keys", "rotate", role)
    assert (
        trained.repro("verify", model)["ok"] and trained.repro("replay", model)["verdict"] == "PASS"
    )

    trained.repro("keys", "revoke", key_of(trained, role, "retired"))
    trained.repro("keys", "revoke", key_of(trained, role, "current"))
    trained.repro("verify", model).failed(1, "revoked")
    assert not trained.repro("audit")["ok"]

    assert (
        trained.repro("run", "toy")["promoted"] and trained.repro("verify", "toy@production")["ok"]
    )
    assert trained.repro("audit")["problems"] == []


def test_revoking_the_verifiers_key_lifts_no_fail_and_no_policy(project, own_keys):
    project.declare(fit="model['slope'] += random.SystemRandom().random()")
    project.repro("run", "toy").failed(1, "FAIL")
    project.repro("policy", "--set", "require_image=true")
    project.repro("keys", "revoke", key_of(project, "verifier", "current"))
    project.repro("run", "toy").failed(1, "Set it again")
    assert project.repro("show", "toy@latest")["verdict"] == "FAIL"


def test_the_real_cosign_verifies_manifests_and_verdicts(trained, need, tmp_path):
    (tmp_path / "root.json").write_text(
        '{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'
    )
    model, (manifest,) = trained.production(), trained.stored("models/*.sigstore.json")

    def verifies(role, bundle, type, digest):
        options = [
            f"--key={trained.keys.folder}/{role}.pub",
            f"--bundle={bundle}",
            f"--type={type}",
        ]
        options += [
            "--insecure-ignore-tlog",
            "--trusted-root=root.json",
            f"--digest={digest}",
            "--digestAlg=sha256",
        ]
        return not subprocess.run(
            [need("cosign"), "verify-blob-attestation", *options], cwd=tmp_path
        ).returncode

    digest = hashlib.sha256(trained.stored("models/*/model/model.json")[0].read_bytes()).hexdigest()
    assert verifies("builder", manifest, SLSA_PROVENANCE, digest)
    assert verifies(
        "verifier", *trained.stored("pipelines/toy/log/00000001.json"), log.ENTRY, model
    )
    assert not verifies("verifier", manifest, SLSA_PROVENANCE, digest)
    assert not verifies("builder", manifest, SLSA_PROVENANCE, "0" * 64)

    (tmp_path / "models").symlink_to(manifest.parent)
    (tmp_path / "builder.pub").symlink_to(trained.keys.folder / "builder.pub")
    documented = (
        examples("operations", "sh")[0]
        .replace("/ID", f"/{model}")
        .replace("cosign", need("cosign"))
    )
    subprocess.run(["sh", "-c", documented], cwd=tmp_path, check=True)


@pytest.mark.parametrize("case", ["happy-path-intoto-in-dsse-v3", "rekor2-dsse-happy-path"])
def test_a_keyless_bundle_verifies_only_for_its_pinned_identity_and_issuer(
    outside_data, tmp_path, case
):
    folder = outside_data / "sigstore" / case
    bundle = (folder / "bundle.sigstore.json").read_bytes()
    certificate = x509.load_der_x509_certificate(
        b64decode(json.loads(bundle)["verificationMaterial"]["certificate"]["rawBytes"])
    )
    (name,) = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    pinned = {"identity": name.value, "issuer": "https://token.actions.githubusercontent.com"}
    pinned["trusted_root"] = next(map(str, folder.glob("trusted_root.json")), None)

    def verify(content=bundle, type=SLSA_PROVENANCE, **changes):
        (tmp_path / "builder.identity.json").write_text(json.dumps(pinned | changes))
        return signatures.verify(Keys(tmp_path), "builder", type, content, case)

    assert verify().subjects == {
        "a.txt": hashlib.sha256((folder.parent / "a.txt").read_bytes()).hexdigest()
    }
    payload = json.loads(bundle)["dsseEnvelope"]["payload"].encode()
    for wrong in (
        {"identity": "someone@example.org"},
        {"issuer": "https://issuer.example.org"},
        {"type": log.ENTRY},
        {"content": bundle.replace(payload, b"e30=")},
    ):
        with pytest.raises(IntegrityError):
            verify(**wrong)


def test_keyless_signing_without_a_token_stops_before_contacting_anything(tmp_path, monkeypatch):
    monkeypatch.delenv("SIGSTORE_IDENTITY_TOKEN", raising=False)
    (tmp_path / "builder.identity.json").write_text(
        '{"identity": "ci@example.org", "issuer": "https://example.org"}'
    )
    with pytest.raises(SetupError, match="SIGSTORE_IDENTITY_TOKEN"):
        signatures.sign(Keys(tmp_path), "builder", {"a": "0" * 64}, SLSA_PROVENANCE, {})
