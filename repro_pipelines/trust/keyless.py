"""Signing with a Sigstore certificate in place of a key.

This module is imported only for a role that has an identity file.
"""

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
    """Sign an in-toto statement as `signer`, and return the bundle.

    This contacts Sigstore, and enters the statement in its transparency log.
    """
    try:
        token = _identity_token(signer)
        context = SigningContext.from_trust_config(_trust_config(folder, signer))
        with context.signer(token) as session:
            bundle = session.sign_dsse(dsse.Statement(payload)).to_json().encode()
    except (SigstoreError, OSError) as error:
        raise SetupError(f"Cannot sign as {signer.identity}: {summary(error)}") from error
    verify(folder, signer, bundle, "The new signature")  # The token may have been someone else's.
    return bundle


def verify(folder: Path, signer: Identity, bundle: bytes, path: str) -> tuple[str, bytes]:
    """Return the bundle's payload type and payload, if `signer` signed it. This uses no network."""
    if signer.trusted_root:
        trusted_root = TrustedRoot.from_file(str(folder / signer.trusted_root))
        verifier = Verifier(trusted_root=trusted_root)
    else:
        verifier = Verifier.production(offline=True)
    try:
        expected = policy.Identity(identity=signer.identity, issuer=signer.issuer)
        return verifier.verify_dsse(Bundle.from_json(bundle), expected)
    except (SigstoreError, ValueError) as error:
        raise IntegrityError(
            f"{path} is not signed by {signer.identity}: {summary(error)}"
        ) from error


def _identity_token(signer: Identity) -> oidc.IdentityToken:
    """Return an OIDC token from the pinned issuer. The platform is asked only if `ambient`."""
    raw_token = os.environ.get("SIGSTORE_IDENTITY_TOKEN")
    if not raw_token and signer.ambient:
        raw_token = oidc.detect_credential()
    if not raw_token:
        raise SetupError(
            f"Signing as {signer.identity} needs an OIDC token in SIGSTORE_IDENTITY_TOKEN."
        )
    token = oidc.IdentityToken(raw_token)
    if token.federated_issuer != signer.issuer:
        raise SetupError(
            f"The token is from {token.federated_issuer}, and {signer.issuer} is pinned."
        )
    return token


def _trust_config(folder: Path, signer: Identity) -> ClientTrustConfig:
    """Return the configuration of the signer's private Sigstore, or else of the public one."""
    if signer.trust_config:
        return ClientTrustConfig.from_json((folder / signer.trust_config).read_text())
    return ClientTrustConfig.production()
