"""Keyless signatures. Signing needs Sigstore's services, so published bundles are verified."""

import hashlib
import json
from base64 import b64decode

import pytest
from cryptography import x509

from repro_pipelines.errors import IntegrityError, SetupError
from repro_pipelines.registry.manifests import SLSA_PROVENANCE
from repro_pipelines.trust import chain, signatures
from repro_pipelines.trust.keys import Keys


def certified_identity(bundle):
    encoded = json.loads(bundle)["verificationMaterial"]["certificate"]["rawBytes"]
    certificate = x509.load_der_x509_certificate(b64decode(encoded))
    (name,) = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return name.value


@pytest.mark.parametrize("case", ["happy-path-intoto-in-dsse-v3", "rekor2-dsse-happy-path"])
def test_a_keyless_bundle_verifies_only_for_its_pinned_identity_and_issuer(
    outside_data, tmp_path, case
):
    folder = outside_data / "sigstore" / case
    bundle = (folder / "bundle.sigstore.json").read_bytes()
    trusted_root = folder / "trusted_root.json"
    pinned = {
        "identity": certified_identity(bundle),
        "issuer": "https://token.actions.githubusercontent.com",
        "trusted_root": str(trusted_root) if trusted_root.exists() else None,
    }

    def verify(content=bundle, type=SLSA_PROVENANCE, **changes):
        (tmp_path / "builder.identity.json").write_text(json.dumps(pinned | changes))
        return signatures.verify(Keys(tmp_path), "builder", type, content, case)

    digest = hashlib.sha256((folder.parent / "a.txt").read_bytes()).hexdigest()
    assert verify().subjects == {"a.txt": digest}
    payload = json.loads(bundle)["dsseEnvelope"]["payload"].encode()
    for change in (
        {"identity": "someone@example.org"},
        {"issuer": "https://issuer.example.org"},
        {"type": chain.ENTRY},
        {"content": bundle.replace(payload, b"e30=")},
    ):
        with pytest.raises(IntegrityError):
            verify(**change)


def test_keyless_signing_without_a_token_stops_before_contacting_anything(tmp_path, monkeypatch):
    monkeypatch.delenv("SIGSTORE_IDENTITY_TOKEN", raising=False)
    (tmp_path / "builder.identity.json").write_text(
        '{"identity": "ci@example.org", "issuer": "https://example.org"}'
    )
    with pytest.raises(SetupError, match="SIGSTORE_IDENTITY_TOKEN"):
        signatures.sign(Keys(tmp_path), "builder", {"a": "0" * 64}, SLSA_PROVENANCE, {})
