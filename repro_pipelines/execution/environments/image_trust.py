"""Signing a training image with cosign, and verifying one before it runs."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from repro_pipelines.errors import IntegrityError, SetupError
from repro_pipelines.execution.environments import docker_engine
from repro_pipelines.execution.programs import run_cosign
from repro_pipelines.store.records.model import IMAGE_BY_DIGEST, Environment
from repro_pipelines.trust.keys import Keys

PUBLIC_KEY = "image.pub"
CONTENTS_LABEL = "repro-pipelines.contents"

# These name no Sigstore service, so that cosign contacts none.
_EMPTY_TRUSTED_ROOT = '{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'
_EMPTY_SIGNING_CONFIG = '{"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"}'


class ImageContents(TypedDict):
    """What an image holds, as the JSON of its label says."""

    code: str
    environment: dict[str, Any]
    installed: dict[str, str]


@dataclass(frozen=True)
class ImageEvidence:
    """What verifying an image showed. It is stored with a new image under these names."""

    signatures: Any
    """What `cosign verify` printed."""
    registry: dict[str, Any]
    """The descriptor that the registry served."""
    image: str
    """The engine's id of the image."""
    contents: ImageContents


def trust_key(keys: Keys, key: str) -> None:
    """Keep the public half of this cosign key with the others, unless one is there already."""
    if not (keys.folder / PUBLIC_KEY).exists():
        keys.trust(PUBLIC_KEY, run_cosign("public-key", "--key", key))


def sign(reference: str, key: str) -> None:
    """Sign the image in its registry with this cosign key."""
    with (
        _file_option("--trusted-root", _EMPTY_TRUSTED_ROOT) as trusted_root,
        _file_option("--signing-config", _EMPTY_SIGNING_CONFIG) as signing_config,
    ):
        run_cosign("sign", "--yes", "--key", key, trusted_root, signing_config, reference)


def verify(reference: str, keys: Keys, code: str, environment: Environment) -> ImageEvidence:
    """Check the image against its signature and its registry, pull it, and return the evidence."""
    # 1. It is named by digest.
    if not re.fullmatch(IMAGE_BY_DIGEST, reference):
        raise IntegrityError(f"Only an image named by its digest is run; found {reference!r}.")

    # 2. That digest is signed.
    signatures = _verify_signature(reference, keys.folder / PUBLIC_KEY)

    # 3. The registry serves that digest, and the engine has it.
    with docker_engine.connect() as client:
        descriptor = client.images.get_registry_data(reference).attrs["Descriptor"]
        image = client.images.pull(reference)
    digest = reference.partition("@")[2]
    is_pulled = any(name.endswith(digest) for name in image.attrs["RepoDigests"])
    if descriptor["digest"] != digest or not is_pulled:
        raise IntegrityError(
            f"{reference} has drifted: the registry serves {descriptor['digest']}."
        )

    # 4. It holds this code and these packages.
    contents = json.loads(image.labels.get(CONTENTS_LABEL, "{}"))
    if contents.get("code") != code or contents.get("environment") != environment.as_json():
        raise IntegrityError(
            f"{reference} is an image of other code or packages. Run `repro image build`."
        )
    return ImageEvidence(signatures, registry=descriptor, image=image.id, contents=contents)


def _verify_signature(reference: str, public_key: Path) -> Any:
    """Return cosign's account of the image's signatures, if this key made one."""
    if not public_key.exists():
        raise SetupError(f"Copy the public key that images are signed with to {public_key}.")
    with _file_option("--trusted-root", _EMPTY_TRUSTED_ROOT) as trusted_root:
        try:
            output = run_cosign(
                "verify", "--key", public_key, "--insecure-ignore-tlog", trusted_root, reference
            )
        except SetupError as error:
            raise IntegrityError(f"The signature of {reference} does not verify. {error}") from None
    return json.loads(output)


@contextmanager
def _file_option(option: str, content: str) -> Iterator[str]:
    """Yield `option=FILE`, for a temporary file with this content."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "option.json")
        file.write_text(content)
        yield f"{option}={file}"
