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

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
    load_pem_public_key,
)

from repro_pipelines.errors import IntegrityError, NotFoundError, SetupError, listed
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Value

Role = Literal["builder", "verifier"]
ROLES: tuple[Role, ...] = ("builder", "verifier")

KeyState = Literal["current", "retired", "revoked"]

# Revoked keys come first, so a copy left elsewhere cannot bring one back.
_PUBLIC_KEY_PATTERNS: dict[KeyState, str] = {
    "revoked": "revoked/{role}-*.pub",
    "current": "{role}.pub",
    "retired": "retired/{role}-*.pub",
}


@dataclass(frozen=True)
class PublicKey:
    """A public key in the keys' folder, with the role and the state that its place gives it."""

    role: Role
    state: KeyState
    key: ec.EllipticCurvePublicKey
    file: Path

    @cached_property
    def digest(self) -> bytes:
        """The SHA-256 of the key's DER encoding."""
        encoded = self.key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return hashlib.sha256(encoded).digest()

    @cached_property
    def hint(self) -> str:
        """The name that a signature gives the key."""
        return b64encode(self.digest).decode()

    @property
    def id(self) -> str:
        """The name that people see and type."""
        return short(self.digest.hex())


class Identity(Value, frozen=True):
    """Who signs for a role without a key, by a Sigstore certificate."""

    identity: str
    issuer: str
    trusted_root: str | None = None
    """A file beside this one. By default, the root that sigstore-python has for public Sigstore."""
    ambient: bool = False
    """Ask the platform, such as GitHub Actions, for a token. That may probe cloud metadata."""
    trust_config: str | None = None
    """A file beside this one, for signing against a private Sigstore."""


class Keys:
    """A folder of keys.

    It has ROLE.pub for each role that is trusted, ROLE.key for each that is played here, and
    earlier public keys in retired/ and revoked/. A role that signs keyless has ROLE.identity.json.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def outside_store(cls, store: Store, folder: Path) -> Self:
        """Return the keys in `folder`, unless that is inside the store.

        Whoever can write to the store must not be able to replace the keys that check it.
        """
        if store.contains(folder):
            raise SetupError(
                f"The keys at {folder} are inside the store. Move them, and set REPRO_KEYS."
            )
        return cls(folder)

    @cached_property
    def public_keys(self) -> list[PublicKey]:
        """Every public key in the folder, revoked ones first. It is kept until `reread`."""
        keys = []
        for state, pattern in _PUBLIC_KEY_PATTERNS.items():
            for role in ROLES:
                for file in sorted(self.folder.glob(pattern.format(role=role))):
                    keys.append(PublicKey(role, state, _read_public_key(file), file))
        return keys

    def reread(self) -> None:
        """Forget the public keys, so that they are read from the folder when next needed."""
        vars(self).pop("public_keys", None)

    def identity(self, role: Role) -> Identity | None:
        """Return the role's keyless identity, or None if it signs with a key."""
        file = self._role_file(role, "identity.json")
        if not file.exists():
            return None
        try:
            return Identity.parse(file.read_bytes(), str(file))
        except IntegrityError as error:
            raise SetupError(str(error)) from None

    def can_sign_as(self, role: Role) -> bool:
        """Return whether this process could sign as the role.

        A workload's identity is there for all its processes, so one that both roles have is held.
        """
        if identity := self.identity(role):
            other_role: Role = "verifier" if role == "builder" else "builder"
            return identity == self.identity(other_role)
        return os.access(self._private_file(role), os.R_OK)

    def roles_share_a_signer(self) -> bool:
        """Return whether one key or one identity can sign as both the builder and the verifier."""
        shared_keys = self._unrevoked_ids("builder") & self._unrevoked_ids("verifier")
        builder = self.identity("builder")
        verifier = self.identity("verifier")
        if shared_keys:
            return True
        if builder is None or verifier is None:
            return False
        return builder.identity == verifier.identity and builder.issuer == verifier.issuer

    def require_signer(self, role: Role) -> None:
        """Refuse now if the role's key cannot sign, so that it does not cost a training first."""
        if not self.identity(role):
            self.private_key(role)

    def private_key(self, role: Role) -> ec.EllipticCurvePrivateKey:
        """Return the key that the role signs with, generating it on first use.

        A role whose public key is here already has a key, perhaps elsewhere, and gets no new one.
        """
        private_file = self._private_file(role)
        public_file = self._public_file(role)
        try:
            if not public_file.exists() and not private_file.exists():
                self._create(self.folder / ".gitignore", b"*\n")
                self._create(private_file, _generate_private_key())
            key = load_pem_private_key(private_file.read_bytes(), password=None)
            public_key = key.public_key()
            if not public_file.exists():
                pem = public_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
                self._create(public_file, pem)
        except (OSError, TypeError, ValueError) as error:
            raise SetupError(f"Cannot sign as the {role} with {private_file}: {error}") from error

        if not (
            isinstance(key, ec.EllipticCurvePrivateKey)
            and public_key == _read_public_key(public_file)
        ):
            raise SetupError(
                f"{private_file} must be the ECDSA private key that matches {public_file.name}."
            )
        self.reread()
        if any(known.state == "revoked" and known.key == public_key for known in self.public_keys):
            raise SetupError(
                f"{private_file} is revoked. Replace it with `repro keys rotate {role}`."
            )
        return key

    def trust(self, name: str, public_key: bytes) -> None:
        """Keep another public key in the folder, unless one of this name is there."""
        self._create(self.folder / name, public_key)

    def rotate(self, role: Role) -> None:
        """Retire the role's key, and generate a new one.

        What the old key signed still verifies. It signs no more, as its private half is deleted.
        """
        for key in self.public_keys:
            if key.role == role and key.state == "current":
                self._create(self._archived_file(key, "retired"), key.file.read_bytes())
        self._private_file(role).unlink(missing_ok=True)
        self._public_file(role).unlink(missing_ok=True)
        self.private_key(role)

    def revoke(self, id: str) -> None:
        """Revoke the key with this id, so that only what it forbade stays in force.

        A current key that this process holds is replaced with a new one.
        """
        matches = [key for key in self.public_keys if key.id == id]
        if not matches:
            raise NotFoundError(
                f"There is no key {id!r}. There are: {listed(key.id for key in self.public_keys)}."
            )
        for key in matches:
            self._create(self._archived_file(key, "revoked"), key.file.read_bytes())
            if key.state == "current" and self.can_sign_as(key.role):
                self.rotate(key.role)
            self._archived_file(key, "retired").unlink(missing_ok=True)
        self.reread()

    def _unrevoked_ids(self, role: Role) -> set[str]:
        return {key.id for key in self.public_keys if key.role == role and key.state != "revoked"}

    def _private_file(self, role: Role) -> Path:
        return self._role_file(role, "key")

    def _public_file(self, role: Role) -> Path:
        return self._role_file(role, "pub")

    def _role_file(self, role: Role, extension: str) -> Path:
        """Return one of a role's files. Every use of a role comes here, so it is checked here."""
        if role not in ROLES:
            raise SetupError(f"A role must be builder or verifier; found {role!r}.")
        return self.folder / f"{role}.{extension}"

    def _archived_file(self, key: PublicKey, state: Literal["retired", "revoked"]) -> Path:
        return self.folder / state / f"{key.role}-{key.id}.pub"

    def _create(self, file: Path, content: bytes) -> None:
        """Write a file that only this user can read, unless another process was first."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder) as draft, suppress(FileExistsError):
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, file)


def _generate_private_key() -> bytes:
    """Return a new ECDSA P-256 key, as unencrypted PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _read_public_key(file: Path) -> ec.EllipticCurvePublicKey:
    try:
        key = load_pem_public_key(file.read_bytes())
    except (OSError, ValueError) as error:
        raise SetupError(f"{file} does not read as a public key: {error}") from error
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise SetupError(f"{file} must hold an ECDSA key, such as one on the P-256 curve.")
    return key
