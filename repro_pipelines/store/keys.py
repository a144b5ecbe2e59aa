"""The builder's and the verifier's keys. They come from the deployment, never from the store."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from repro_pipelines.errors import SetupError
from repro_pipelines.store.objects import Store

Role = Literal["builder", "verifier"]


class Keys:
    """A folder with ROLE.pub for each role that is trusted, and ROLE.key for each that is played here."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def apart_from(cls, store: Store, folder: Path) -> Self:
        """Whoever can write to the store must not be able to replace the keys that check it."""
        if folder.resolve().is_relative_to(store.location.resolve()):
            raise SetupError(f"The keys at {folder} are inside the store. Move them, and set REPRO_KEYS.")
        return cls(folder)

    def holds(self, role: Role) -> bool:
        return os.access(self.folder / f"{role}.key", os.R_OK)

    def knows(self, role: Role) -> bool:
        return (self.folder / f"{role}.pub").exists()

    def public(self, role: Role) -> ec.EllipticCurvePublicKey:
        file = self.folder / f"{role}.pub"
        try:
            key = pem.load_pem_public_key(file.read_bytes())
        except (OSError, ValueError) as error:
            raise SetupError(
                f"Cannot read the {role}'s public key at {file}. Copy it there, or set REPRO_KEYS to its folder."
            ) from error
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise SetupError(f"{file} must hold an ECDSA P-256 key.")
        return key

    def private(self, role: Role) -> ec.EllipticCurvePrivateKey:
        """The key to sign with, made on first use. A role whose public key is here already has one."""
        file = self.folder / f"{role}.key"
        try:
            if not self.knows(role) and not file.exists():
                made = ec.generate_private_key(ec.SECP256R1())
                self._create(".gitignore", b"*\n")
                self._create(
                    file.name,
                    made.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()),
                )
            key = pem.load_pem_private_key(file.read_bytes(), password=None)
            if not self.knows(role):
                public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
                self._create(f"{role}.pub", public)
        except (OSError, TypeError, ValueError) as error:
            raise SetupError(f"Cannot sign as the {role} with {file}: {error}") from error
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != self.public(role):
            raise SetupError(f"{file} must be the ECDSA P-256 private key that matches {role}.pub.")
        return key

    def _create(self, name: str, content: bytes) -> None:
        """Write a file that only this user can read, unless another process was first."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder) as draft, suppress(FileExistsError):
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, self.folder / name)
