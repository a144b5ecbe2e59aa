"""Building training images: once from a commit, known only by digest, and signed."""

import json
import logging
import re
import tempfile
from dataclasses import asdict
from pathlib import Path

import docker

from repro_pipelines.errors import SetupError
from repro_pipelines.execution.code import trees
from repro_pipelines.execution.environments import docker_engine, image_trust, virtualenv
from repro_pipelines.execution.environments.image_trust import ImageContents
from repro_pipelines.reprs import short
from repro_pipelines.store import images
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import canonical, digest_of, now
from repro_pipelines.store.records.model import IMAGE_BY_DIGEST, Environment, Image
from repro_pipelines.store.records.references import save_blob
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)

PACKAGES_PREFIX = "/opt/training"

# Nothing is run during the build, so it needs no network and no credentials.
_DOCKERFILE = """\
ARG BASE
FROM $BASE
COPY packages {prefix}/lib/python{python}/site-packages
COPY code /job/code
"""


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
    """Build, push and sign an image of this code and environment, and record it in the store.

    If they have an image already, that one is verified and returned.
    """
    _require_bare_repository(repository)
    if existing := images.find(ledger.store, pipeline, code, environment):
        image_trust.verify(existing.reference, ledger.keys, code, environment)
        log.info("This code and these packages have an image already.")
        return existing
    image_trust.trust_key(ledger.keys, key)

    tag = f"{pipeline}-{short(digest_of(code, environment.as_json()))}"
    with docker_engine.connect() as client, tempfile.TemporaryDirectory(prefix="repro-") as context:
        started = now()
        log.info("Building an image on %s.", base)
        contents = _write_context(ledger.store, Path(context), code, environment)
        image, build_output = client.images.build(
            path=context,
            tag=f"{repository}:{tag}",
            buildargs={"BASE": base},
            labels={image_trust.CONTENTS_LABEL: json.dumps(contents)},
            rm=True,
        )
        log.info("Pushing it to %s.", repository)
        reference = _push(client, repository, tag)
        image_trust.sign(reference, key)
        builder = f"Docker {client.version()['Version']} on {client.info()['Name']}"
        build_details = {
            "started": started.isoformat(),
            "base": client.images.get(base).id,
            "output": list(build_output),
        }

    evidence = image_trust.verify(reference, ledger.keys, code, environment)
    record = Image(
        reference=reference,
        platform=f"{image.attrs['Os']}/{image.attrs['Architecture']}",
        builder=builder,
        evidence=save_blob(ledger.store, canonical({"build": build_details, **asdict(evidence)})),
    )
    return images.claim(ledger.store, pipeline, code, environment, record)


def _require_bare_repository(repository: str) -> None:
    """Refuse a name that a digest cannot be added to."""
    any_digest = "0" * 64
    if not re.fullmatch(IMAGE_BY_DIGEST, f"{repository}@sha256:{any_digest}"):
        raise SetupError(
            "Expected a repository with no tag or digest, such as registry/team/name; "
            f"found {repository!r}."
        )


def _write_context(
    store: Store, context: Path, code: str, environment: Environment
) -> ImageContents:
    """Write the code, the packages and the Dockerfile into `context`, and say what it holds."""
    trees.unpack(store, code, context / "code")
    machine = environment.platform.partition("-")[2].replace("arm64", "aarch64")
    virtualenv.install_packages(
        store,
        environment,
        context,
        "--target=packages",
        f"--python-platform={machine}-manylinux_2_28",
        f"--python={virtualenv.interpreter_for(environment)}",
    )
    dockerfile = _DOCKERFILE.format(prefix=PACKAGES_PREFIX, python=environment.python)
    (context / "Dockerfile").write_text(dockerfile)
    docker_engine.make_world_readable(context)
    return ImageContents(
        code=code,
        environment=environment.as_json(),
        installed=virtualenv.installed_versions(context / "packages"),
    )


def _push(client: docker.DockerClient, repository: str, tag: str) -> str:
    """Push the tag, and return the image's name by the digest that the registry reports."""
    for event in client.images.push(repository, tag, stream=True, decode=True):
        if "error" in event:
            raise SetupError(f"Cannot push to {repository}: {event['error']}")
    digest = client.images.get_registry_data(f"{repository}:{tag}").id
    return f"{repository}@{digest}"
