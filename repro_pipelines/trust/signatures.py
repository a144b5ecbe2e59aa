"""In-toto statements, signed with a local key and kept as Sigstore bundles.

sigstore-python signs only with Fulcio certificates, so the key-signed form of a bundle is built
here.
"""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic_core import from_json, to_json

from repro_pipelines.errors import IntegrityError, RevokedError, SetupError
from repro_pipelines.store.records.base import canonical
from repro_pipelines.trust.keys import Keys, PublicKey, Role

_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_ECDSA = ec.ECDSA(hashes.SHA256())


@dataclass(frozen=True)
class Statement:
    """What a verified bundle states."""

    subjects: dict[str, str]
    """The SHA-256 digest of each subject, by name."""
    predicate: bytes
    """The predicate, as JSON."""
    revoked: bool
    """Whether the key that signed it has been revoked."""


@dataclass(frozen=True)
class _Envelope:
    """The parts of a bundle, not yet verified."""

    is_keyless: bool
    key_hint: object
    payload: bytes
    signature: bytes


def predicate_type(name: str) -> str:
    """Return the URI of one of this package's kinds of statement."""
    return f"urn:repro-pipelines:{name}:v1"


def sign(
    keys: Keys, role: Role, subjects: dict[str, str], type: str, predicate: dict[str, Any]
) -> bytes:
    """Return a bundle in which `role` states `predicate` about `subjects`.

    `subjects` maps names to SHA-256 digests, and `type` is the predicate's URI.
    """
    payload = canonical(
        {
            "_type": _STATEMENT_TYPE,
            "subject": [
                {"name": name, "digest": {"sha256": digest}} for name, digest in subjects.items()
            ],
            "predicateType": type,
            "predicate": predicate,
        }
    )
    if identity := keys.identity(role):
        from repro_pipelines.trust import keyless

        return keyless.sign(keys.folder, identity, payload)

    private_key = keys.private_key(role)
    hint = next(known.hint for known in keys.public_keys if known.key == private_key.public_key())
    signature = private_key.sign(_pre_authentication_encoding(payload), _ECDSA)
    return _encode_bundle(hint, payload, signature)


def verify(
    keys: Keys, role: Role, type: str, bundle: bytes, path: str, *, even_revoked: bool = False
) -> Statement:
    """Return what the bundle states, if `role` signed exactly this. An error calls it `path`.

    A revoked key's signature raises RevokedError, unless `even_revoked` is set.
    """
    # 1. It is a bundle.
    envelope = _parse_bundle(bundle, path)

    # 2. This role signed it.
    revoked = False
    if envelope.is_keyless and (identity := keys.identity(role)):
        from repro_pipelines.trust import keyless

        payload_type, payload = keyless.verify(keys.folder, identity, bundle, path)
        if payload_type != _PAYLOAD_TYPE or payload != envelope.payload:
            raise IntegrityError(f"{path} does not hold an in-toto statement.")
    else:
        signer = _find_signer(keys, role, envelope.key_hint, path)
        _verify_signature(signer, role, envelope, path)
        # No byte outside what the signature covers has changed either.
        if bundle != _encode_bundle(signer.hint, envelope.payload, envelope.signature):
            raise IntegrityError(f"{path} was altered: its envelope is not as it was signed.")
        revoked = signer.state == "revoked"
        if revoked and not even_revoked:
            raise RevokedError(
                f"{path} is signed with the {role}'s key {signer.id}, which is revoked."
            )

    # 3. It is the kind of statement that was asked for. Neither cosign nor sigstore-python checks.
    statement = from_json(envelope.payload)
    if statement["predicateType"] != type:
        raise IntegrityError(
            f"{path} must be a {type} statement, but is a {statement['predicateType']}."
        )
    subjects = {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}
    return Statement(subjects, to_json(statement["predicate"]), revoked)


def _parse_bundle(bundle: bytes, path: str) -> _Envelope:
    try:
        content = json.loads(bundle)
        material = content["verificationMaterial"]
        is_keyless = "publicKey" not in material
        return _Envelope(
            is_keyless=is_keyless,
            key_hint=None if is_keyless else material["publicKey"]["hint"],
            payload=b64decode(content["dsseEnvelope"]["payload"]),
            signature=b64decode(content["dsseEnvelope"]["signatures"][0]["sig"]),
        )
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise IntegrityError(f"{path} was altered: it is not a Sigstore bundle.") from error


def _find_signer(keys: Keys, role: Role, hint: object, path: str) -> PublicKey:
    """Return the key that the hint names, if it is the role's or has been revoked for any role."""
    if not any(key.hint == hint for key in keys.public_keys):
        keys.reread()  # Another process may just have made it.
    matches = [key for key in keys.public_keys if key.hint == hint]
    for key in matches:
        if key.role == role or key.state == "revoked":
            return key

    if matches:
        named_key = f"the {matches[0].role}'s key"
    elif keys.identity(role) or any(key.role == role for key in keys.public_keys):
        named_key = f"a key that is not in {keys.folder}"
    else:
        raise SetupError(
            f"{keys.folder} has no public key of the {role}. "
            f"Copy {role}.pub there, or set REPRO_KEYS."
        )
    raise IntegrityError(f"{path} must be signed with the {role}'s key, but names {named_key}.")


def _verify_signature(signer: PublicKey, role: Role, envelope: _Envelope, path: str) -> None:
    signed_bytes = _pre_authentication_encoding(envelope.payload)
    try:
        signer.key.verify(envelope.signature, signed_bytes, _ECDSA)
    except InvalidSignature:
        raise IntegrityError(
            f"{path} was altered: the {role}'s signature does not match it."
        ) from None


def _pre_authentication_encoding(payload: bytes) -> bytes:
    """Return the bytes that DSSE signs for this payload."""
    return f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(payload)} ".encode() + payload


def _encode_bundle(hint: str, payload: bytes, signature: bytes) -> bytes:
    """Return the one form in which a key-signed bundle is stored."""
    return canonical(
        {
            "mediaType": _BUNDLE_TYPE,
            "verificationMaterial": {"publicKey": {"hint": hint}, "tlogEntries": []},
            "dsseEnvelope": {
                "payloadType": _PAYLOAD_TYPE,
                "payload": b64encode(payload).decode(),
                "signatures": [{"sig": b64encode(signature).decode()}],
            },
        }
    )
