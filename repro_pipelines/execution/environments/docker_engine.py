"""Reaching the Docker engine, and preparing files for it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import requests

from repro_pipelines.errors import SetupError, summary

_TIMEOUT_S = 600


@contextmanager
def connect() -> Iterator[docker.DockerClient]:
    """Yield a client of the engine. Docker's errors inside the block become a SetupError."""
    try:
        with closing(docker.from_env(timeout=_TIMEOUT_S)) as client:
            yield client
    except (docker.errors.DockerException, requests.RequestException) as error:
        reason = getattr(error, "explanation", None) or summary(error)
        raise SetupError(f"Docker: {reason}") from error


def make_world_readable(folder: Path) -> None:
    """Let a container's user read everything under the folder.

    What keeps other users out is the private folder above.
    """
    for path in folder.rglob("*"):
        read_access = 0o555 if path.is_dir() else 0o444
        path.chmod(path.stat().st_mode | read_access)
