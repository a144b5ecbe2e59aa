"""The builder's and the verifier's keys. They come from the deployment, never from the store."""

import hashlib
import os
import tempfile
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from repro_pipelines.errors import IntegrityError, NotFoundError, SetupError, listed
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Value

Role = Literal["builder", "verifier"]
ROLES: tuple[Role, ...] = ("builder", "verifier")


@dataclass(frozen=True)
class PublicKey:
    role: Role
    state: Literal["current", "retired", "revoked"]
    key: ec.EllipticCurvePublicKey
    file: Path

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(
            self.key.public_bytes(pem.Encoding.DER, pem.PublicFormat.SubjectPublicKeyInfo)
        ).digest()

    @cached_property
    def hint(self) -> str:
        """How a signature names it."""
        return b64encode(self.digest).decode()

    @property
    def id(self) -> str:
        return self.digest.hex()[:12]


class Identity(Value, frozen=True):
    """Who signs for a role without a key, by a Sigstore certificate."""

    identity: str
    issuer: str
    trusted_root: str | None = None
    """A file beside this one. By default, the root that sigstore-python has for public Sigstore."""
    ambient: bool = False
    """Ask the platform, such as GitHub Actions, for a token. That may probe cloud metadata services."""
    trust_config: str | None = None
    """For signing against a private Sigstore."""


class Keys:
    """A folder with ROLE.pub for each trusted role, ROLE.key for each that is played here, retired/ and revoked/."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def apart_from(cls, store: Store, folder: Path) -> Self:
        """Whoever can write to the store must not be able to replace the keys that check it."""
        if store.contains(folder):
            raise SetupError(
                f"The keys at {folder} are inside the store. Move them, and set REPRO_KEYS."
            )
        return cls(folder)

    def holds(self, role: Role) -> bool:
        """Whether this process could sign as the role. A workload's identity is there for all its processes."""
        if identity := self.identity(role):
            return identity == self.identity("verifier" if role == "builder" else "builder")
        return os.access(self.folder / f"{role}.key", os.R_OK)

    def identity(self, role: Role) -> Identity | None:
        file = self.folder / f"{role}.identity.json"
        try:
            return Identity.parse(file.read_bytes(), str(file)) if file.exists() else None
        except IntegrityError as error:
            raise SetupError(str(error)) from None

    @cached_property
    def public(self) -> list[PublicKey]:
        """Revoked keys come first, so a copy left elsewhere cannot bring one back."""
        places: tuple[tuple[Literal["current", "retired", "revoked"], str], ...] = (
            ("revoked", "revoked/{}-*.pub"),
            ("current", "{}.pub"),
            ("retired", "retired/{}-*.pub"),
        )
        return [
            PublicKey(role, state, _read_public(file), file)
            for state, pattern in places
            for role in ROLES
            for file in sorted(self.folder.glob(pattern.format(role)))
        ]

    def roles_share_a_signer(self) -> bool:
        builder, verifier = (
            {key.id for key in self.public if key.role == role and key.state != "revoked"}
            for role in ROLES
        )
        identities = [
            (found.identity, found.issuer) for role in ROLES if (found := self.identity(role))
        ]
        return bool(builder & verifier) or len(set(identities)) < len(identities)

    def require_signer(self, role: Role) -> None:
        """A key that cannot sign should not cost a training first."""
        if not self.identity(role):
            self.private(role)

    def private(self, role: Role) -> ec.EllipticCurvePrivateKey:
        """The key to sign with, made on first use. A role whose public key is here already has one."""
        file, public_file = self.folder / f"{role}.key", self.folder / f"{role}.pub"
        try:
            if not public_file.exists() and not file.exists():
                made = ec.generate_private_key(ec.SECP256R1())
                self._create(".gitignore", b"*\n")
                self._create(
                    file.name,
                    made.private_bytes(
                        pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
                    ),
                )
            key = pem.load_pem_private_key(file.read_bytes(), password=None)
            if not public_file.exists():
                public = key.public_key().public_bytes(
                    pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo
                )
                self._create(public_file.name, public)
        except (OSError, TypeError, ValueError) as error:
            raise SetupError(f"Cannot sign as the {role} with {file}: {error}") from error
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != _read_public(
            public_file
        ):
            raise SetupError(
                f"{file} must be the ECDSA P-256 private key that matches {public_file.name}."
            )
        self.reread()
        if any(known.state == "revoked" and known.key == key.public_key() for known in self.public):
            raise SetupError(f"{file} is revoked. Replace it with `repro keys rotate {role}`.")
        return key

    def reread(self) -> None:
        vars(self).pop("public", None)

    def trust(self, name: str, public_key: bytes) -> None:
        self._create(name, public_key)

    def rotate(self, role: Role) -> None:
        """What the old key signed still verifies. It signs nothing more, as its private half is deleted."""
        for key in (key for key in self.public if (key.role, key.state) == (role, "current")):
            self._create(f"retired/{role}-{key.id}.pub", key.file.read_bytes())
        for suffix in ("key", "pub"):
            (self.folder / f"{role}.{suffix}").unlink(missing_ok=True)
        self.private(role)

    def revoke(self, id: str) -> None:
        """Nothing that the key signed verifies any more."""
        if not (found := [key for key in self.public if key.id == id]):
            raise NotFoundError(
                f"There is no key {id!r}. There are: {listed(key.id for key in self.public)}."
            )
        for key in found:
            self._create(f"revoked/{key.role}-{key.id}.pub", key.file.read_bytes())
            if key.state == "current" and self.holds(key.role):
                self.rotate(key.role)
            (self.folder / f"retired/{key.role}-{key.id}.pub").unlink(missing_ok=True)
        self.reread()

    def _create(self, name: str, content: bytes) -> None:
        """Write a file that only this user can read, unless another process was first."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.folder / name).parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder) as draft, suppress(FileExistsError):
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, self.folder / name)


def _read_public(file: Path) -> ec.EllipticCurvePublicKey:
    try:
        key = pem.load_pem_public_key(file.read_bytes())
    except (OSError, ValueError) as error:
        raise SetupError(f"{file} does not read as a public key: {error}") from error
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise SetupError(f"{file} must hold an ECDSA P-256 key.")
    return key
