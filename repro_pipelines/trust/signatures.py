"""In-toto statements, signed with a local key and kept as Sigstore bundles.

sigstore-python signs only with Fulcio certificates, so the key-signed form of a bundle is built here.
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

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_ECDSA = ec.ECDSA(hashes.SHA256())


def predicate_type(name: str) -> str:
    return f"urn:repro-pipelines:{name}:v1"


def sign(
    keys: Keys, role: Role, subjects: dict[str, str], type: str, predicate: dict[str, Any]
) -> bytes:
    """A bundle in which `role` states `predicate` about `subjects`, which map names to SHA-256 digests."""
    payload = canonical(
        {
            "_type": "https://in-toto.io/Statement/v1",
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
    key = keys.private(role)
    hint = next(known.hint for known in keys.public if known.key == key.public_key())
    return _bundle(hint, payload, key.sign(_signed_form(payload), _ECDSA))


@dataclass(frozen=True)
class Statement:
    subjects: dict[str, str]
    predicate: bytes
    revoked: bool


def verify(
    keys: Keys, role: Role, type: str, bundle: bytes, path: str, *, even_revoked: bool = False
) -> Statement:
    """What the bundle states, if `role` signed exactly this."""
    # 1. It is a bundle.
    try:
        content = json.loads(bundle)
        is_keyless = "publicKey" not in content["verificationMaterial"]
        hint = None if is_keyless else content["verificationMaterial"]["publicKey"]["hint"]
        payload = b64decode(content["dsseEnvelope"]["payload"])
        signature = b64decode(content["dsseEnvelope"]["signatures"][0]["sig"])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise IntegrityError(f"{path} was altered: it is not a Sigstore bundle.") from error

    # 2. This role signed it, and no byte outside what the signature covers has changed either.
    revoked = False
    if is_keyless and (identity := keys.identity(role)):
        from repro_pipelines.trust import keyless

        if keyless.verify(keys.folder, identity, bundle, path) != (_PAYLOAD_TYPE, payload):
            raise IntegrityError(f"{path} does not hold an in-toto statement.")
    else:
        signer = _signer(keys, role, hint, path)
        try:
            signer.key.verify(signature, _signed_form(payload), _ECDSA)
        except InvalidSignature:
            raise IntegrityError(
                f"{path} was altered: the {role}'s signature does not match it."
            ) from None
        if bundle != _bundle(signer.hint, payload, signature):
            raise IntegrityError(f"{path} was altered: its envelope is not as it was signed.")
        if (revoked := signer.state == "revoked") and not even_revoked:
            raise RevokedError(
                f"{path} is signed with the {role}'s key {signer.id}, which is revoked."
            )

    # 3. It is the kind of statement that was asked for. Neither cosign nor sigstore-python checks this.
    statement = from_json(payload)
    if statement["predicateType"] != type:
        raise IntegrityError(
            f"{path} must be a {type} statement, but is a {statement['predicateType']}."
        )
    subjects = {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}
    return Statement(subjects, to_json(statement["predicate"]), revoked)


def _signer(keys: Keys, role: Role, hint: object, path: str) -> PublicKey:
    if not any(known.hint == hint for known in keys.public):
        keys.reread()  # Another process may just have made it.
    named = [known for known in keys.public if known.hint == hint]
    if signer := next(
        (known for known in named if known.role == role or known.state == "revoked"), None
    ):
        return signer
    if (
        not named
        and not keys.identity(role)
        and not any(known.role == role for known in keys.public)
    ):
        raise SetupError(
            f"{keys.folder} has no public key of the {role}. Copy {role}.pub there, or set REPRO_KEYS."
        )
    found = f"the {named[0].role}'s key" if named else f"a key that is not in {keys.folder}"
    raise IntegrityError(f"{path} must be signed with the {role}'s key, but names {found}.")


def _signed_form(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(payload)} ".encode() + payload


def _bundle(hint: str, payload: bytes, signature: bytes) -> bytes:
    return canonical(
        {
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {"publicKey": {"hint": hint}, "tlogEntries": []},
            "dsseEnvelope": {
                "payloadType": _PAYLOAD_TYPE,
                "payload": b64encode(payload).decode(),
                "signatures": [{"sig": b64encode(signature).decode()}],
            },
        }
    )
