"""Training images: built once from a commit, known only by digest, and signed with cosign."""

import json
import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import docker
import requests

from repro_pipelines.errors import IntegrityError, SetupError, summary
from repro_pipelines.execution.code import trees
from repro_pipelines.execution.environments import virtualenv
from repro_pipelines.execution.programs import run_cosign
from repro_pipelines.reprs import short
from repro_pipelines.store import images
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import canonical, digest_of, now
from repro_pipelines.store.records.model import IMAGE_BY_DIGEST, Environment, Image
from repro_pipelines.store.records.references import save_blob
from repro_pipelines.trust.keys import Keys
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)

PUBLIC_KEY = "image.pub"
PACKAGES = "/opt/training"
LABEL = "repro-pipelines.contents"

# Nothing is run during the build, so it needs no network and no credentials.
_DOCKERFILE = """\
ARG BASE
FROM $BASE
COPY packages {packages}/lib/python{python}/site-packages
COPY code /job/code
"""


@contextmanager
def engine() -> Iterator[docker.DockerClient]:
    try:
        with closing(docker.from_env(timeout=600)) as client:
            yield client
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise SetupError(
            f"Docker: {getattr(error, 'explanation', None) or summary(error)}"
        ) from error


def build(
    ledger: Ledger,
    pipeline: str,
    code: str,
    environment: Environment,
    *,
    repository: str,
    base: str,
    key: str,
) -> Image:
    if not re.fullmatch(IMAGE_BY_DIGEST, f"{repository}@sha256:{'0' * 64}"):
        raise SetupError(
            f"Expected a repository with no tag or digest, such as registry/team/name; found {repository!r}."
        )
    if existing := images.find(ledger.store, pipeline, code, environment):
        verified(existing.reference, ledger.keys, code, environment)
        log.info("This code and these packages have an image already.")
        return existing
    if not (ledger.keys.folder / PUBLIC_KEY).exists():
        ledger.keys.trust(PUBLIC_KEY, run_cosign("public-key", "--key", key))

    with engine() as client, tempfile.TemporaryDirectory(prefix="repro-") as name:
        context, tag, started = (
            Path(name),
            f"{pipeline}-{short(digest_of(code, environment.as_json()))}",
            now(),
        )
        log.info("Building an image on %s.", base)
        contents = _write_context(ledger.store, context, code, environment)
        image, output = client.images.build(
            path=name,
            tag=f"{repository}:{tag}",
            buildargs={"BASE": base},
            labels={LABEL: json.dumps(contents)},
            rm=True,
        )
        log.info("Pushing it to %s.", repository)
        reference = f"{repository}@{_push(client, repository, tag)}"
        with _offline() as (trusted_root, signing_config):
            run_cosign("sign", "--yes", "--key", key, *trusted_root, *signing_config, reference)
        builder = f"Docker {client.version()['Version']} on {client.info()['Name']}"
        evidence = {
            "build": {
                "started": started.isoformat(),
                "base": client.images.get(base).id,
                "output": list(output),
            },
            **verified(reference, ledger.keys, code, environment),
        }
    platform = f"{image.attrs['Os']}/{image.attrs['Architecture']}"
    record = Image(
        reference=reference,
        platform=platform,
        builder=builder,
        evidence=save_blob(ledger.store, canonical(evidence)),
    )
    return images.claim(ledger.store, pipeline, code, environment, record)


def _write_context(
    store: Store, context: Path, code: str, environment: Environment
) -> dict[str, Any]:
    trees.unpack(store, code, context / "code")
    machine = environment.platform.partition("-")[2].replace("arm64", "aarch64")
    target = ("--target=packages", f"--python-platform={machine}-manylinux_2_28")
    virtualenv.sync(
        store, environment, context, *target, "--python", virtualenv.interpreter_for(environment)
    )
    (context / "Dockerfile").write_text(
        _DOCKERFILE.format(packages=PACKAGES, python=environment.python)
    )
    open_to_all(context)
    return {
        "code": code,
        "environment": environment.as_json(),
        "installed": virtualenv.installed_in(context / "packages"),
    }


def open_to_all(folder: Path) -> None:
    """For the container's own user. What keeps others out is the private folder above."""
    for path in folder.rglob("*"):
        path.chmod(path.stat().st_mode | (0o555 if path.is_dir() else 0o444))


def _push(client: docker.DockerClient, repository: str, tag: str) -> str:
    """The digest as the registry reports it."""
    for event in client.images.push(repository, tag, stream=True, decode=True):
        if "error" in event:
            raise SetupError(f"Cannot push to {repository}: {event['error']}")
    return str(client.images.get_registry_data(f"{repository}:{tag}").id)


@contextmanager
def _offline() -> Iterator[tuple[list[str], list[str]]]:
    """Options that name no Sigstore service, so that cosign contacts none."""
    with tempfile.TemporaryDirectory() as folder:
        root, config = Path(folder, "root.json"), Path(folder, "config.json")
        root.write_text(
            '{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'
        )
        config.write_text('{"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"}')
        yield [f"--trusted-root={root}"], [f"--signing-config={config}"]


def verified(reference: str, keys: Keys, code: str, environment: Environment) -> dict[str, Any]:
    """Check the image against the registry, and pull it. Returns the evidence."""
    # 1. It is named by digest.
    if not re.fullmatch(IMAGE_BY_DIGEST, reference):
        raise IntegrityError(f"Only an image named by its digest is run; found {reference!r}.")
    if not (keys.folder / PUBLIC_KEY).exists():
        raise SetupError(
            f"Copy the public key that images are signed with to {keys.folder / PUBLIC_KEY}."
        )

    # 2. That digest is signed.
    with _offline() as (trusted_root, _):
        try:
            options = [
                "--key",
                str(keys.folder / PUBLIC_KEY),
                "--insecure-ignore-tlog",
                *trusted_root,
            ]
            signatures = json.loads(run_cosign("verify", *options, reference))
        except SetupError as error:
            raise IntegrityError(f"The signature of {reference} does not verify. {error}") from None

    # 3. The registry serves that digest, and the engine has it.
    with engine() as client:
        served = client.images.get_registry_data(reference).attrs["Descriptor"]
        image = client.images.pull(reference)
    digest = reference.partition("@")[2]
    if served["digest"] != digest or not any(
        name.endswith(digest) for name in image.attrs["RepoDigests"]
    ):
        raise IntegrityError(f"{reference} has drifted: the registry serves {served['digest']}.")

    # 4. It holds this code and these packages.
    contents = json.loads(image.labels.get(LABEL, "{}"))
    if (contents.get("code"), contents.get("environment")) != (code, environment.as_json()):
        raise IntegrityError(
            f"{reference} is an image of other code or packages. Run `repro image build`."
        )
    return {"signatures": signatures, "registry": served, "image": image.id, "contents": contents}
