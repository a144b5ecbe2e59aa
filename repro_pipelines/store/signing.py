"""In-toto statements, signed with a local key and kept as Sigstore bundles.

sigstore-python signs only with Fulcio certificates, so the key-signed form of a bundle is built here.
"""

import hashlib
import json
from base64 import b64decode, b64encode
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from repro_pipelines.errors import IntegrityError
from repro_pipelines.store.keys import Keys, Role
from repro_pipelines.store.records.base import canonical

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_ECDSA = ec.ECDSA(hashes.SHA256())


def predicate_type(name: str) -> str:
    return f"urn:repro-pipelines:{name}:v1"


def sign(keys: Keys, role: Role, subjects: dict[str, str], type: str, predicate: dict[str, Any]) -> bytes:
    """A bundle in which `role` states `predicate` about `subjects`, which map names to SHA-256 digests."""
    key = keys.private(role)
    payload = canonical(
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": name, "digest": {"sha256": digest}} for name, digest in subjects.items()],
            "predicateType": type,
            "predicate": predicate,
        }
    )
    return _bundle(key.public_key(), payload, key.sign(_signed_form(payload), _ECDSA))


def verify(keys: Keys, role: Role, type: str, bundle: bytes, path: str) -> tuple[dict[str, str], bytes]:
    """The subjects and the predicate's JSON, if `role` signed exactly this bundle."""
    key = keys.public(role)

    # 1. It is a bundle.
    try:
        content = json.loads(bundle)
        hint = content["verificationMaterial"]["publicKey"]["hint"]
        payload = b64decode(content["dsseEnvelope"]["payload"])
        signature = b64decode(content["dsseEnvelope"]["signatures"][0]["sig"])
    except (ValueError, LookupError, TypeError) as error:
        raise IntegrityError(f"{path} was altered: it is not a Sigstore bundle.") from error

    # 2. It names this role's key.
    if hint != _hint(key):
        other: Role = "builder" if role == "verifier" else "verifier"
        known = keys.knows(other) and hint == _hint(keys.public(other))
        found = f"the {other}'s key" if known else f"a key that is not in {keys.folder}"
        raise IntegrityError(f"{path} must be signed with the {role}'s key, but names {found}.")

    # 3. The signature holds, and no byte outside what it covers has changed either.
    try:
        key.verify(signature, _signed_form(payload), _ECDSA)
    except InvalidSignature:
        raise IntegrityError(f"{path} was altered: the {role}'s signature does not match it.") from None
    if bundle != _bundle(key, payload, signature):
        raise IntegrityError(f"{path} was altered: its envelope is not as it was signed.")

    # 4. It is the kind of statement that was asked for.
    statement = json.loads(payload)
    if statement["predicateType"] != type:
        raise IntegrityError(f"{path} must be a {type} statement, but is a {statement['predicateType']}.")
    subjects = {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}
    return subjects, canonical(statement["predicate"])


def _signed_form(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(payload)} ".encode() + payload


def _hint(key: ec.EllipticCurvePublicKey) -> str:
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return b64encode(hashlib.sha256(der).digest()).decode()


def _bundle(key: ec.EllipticCurvePublicKey, payload: bytes, signature: bytes) -> bytes:
    return canonical(
        {
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {"publicKey": {"hint": _hint(key)}, "tlogEntries": []},
            "dsseEnvelope": {
                "payloadType": _PAYLOAD_TYPE,
                "payload": b64encode(payload).decode(),
                "signatures": [{"sig": b64encode(signature).decode()}],
            },
        }
    )
