"""Signing with a Sigstore certificate in place of a key. Imported only for a role that has an identity file."""

import os
from pathlib import Path

from sigstore import dsse, oidc
from sigstore.errors import Error as SigstoreError
from sigstore.models import Bundle, ClientTrustConfig, TrustedRoot
from sigstore.sign import SigningContext
from sigstore.verify import Verifier, policy

from repro_pipelines.errors import IntegrityError, SetupError, summary
from repro_pipelines.trust.keys import Identity


def sign(folder: Path, signer: Identity, payload: bytes) -> bytes:
    """Contacts Sigstore, and enters the statement in its transparency log."""
    raw = os.environ.get("SIGSTORE_IDENTITY_TOKEN")
    try:
        if not (raw := raw or (oidc.detect_credential() if signer.ambient else None)):
            raise SetupError(
                f"Signing as {signer.identity} needs an OIDC token in SIGSTORE_IDENTITY_TOKEN."
            )
        token = oidc.IdentityToken(raw)
        if token.federated_issuer != signer.issuer:
            raise SetupError(
                f"The token is from {token.federated_issuer}, and {signer.issuer} is pinned."
            )
        own = signer.trust_config and ClientTrustConfig.from_json(
            (folder / signer.trust_config).read_text()
        )
        with SigningContext.from_trust_config(own or ClientTrustConfig.production()).signer(
            token
        ) as session:
            bundle = session.sign_dsse(dsse.Statement(payload)).to_json().encode()
    except (SigstoreError, OSError) as error:
        raise SetupError(f"Cannot sign as {signer.identity}: {summary(error)}") from error
    verify(folder, signer, bundle, "The new signature")  # The token may have been someone else's.
    return bundle


def verify(folder: Path, signer: Identity, bundle: bytes, path: str) -> tuple[str, bytes]:
    """The payload's type and the payload. This uses no network."""
    if signer.trusted_root:
        verifier = Verifier(trusted_root=TrustedRoot.from_file(str(folder / signer.trusted_root)))
    else:
        verifier = Verifier.production(offline=True)
    try:
        expected = policy.Identity(identity=signer.identity, issuer=signer.issuer)
        return verifier.verify_dsse(Bundle.from_json(bundle), expected)
    except (SigstoreError, ValueError) as error:
        raise IntegrityError(
            f"{path} is not signed by {signer.identity}: {summary(error)}"
        ) from error
