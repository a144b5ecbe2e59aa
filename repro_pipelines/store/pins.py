"""Pin files. While pins/NAME.json is committed, NAME trains on the snapshot that it names."""

import json
from pathlib import Path

from repro_pipelines.errors import IntegrityError, SetupError
from repro_pipelines.store.records.base import Digest, Value

FOLDER = "pins"


class Pin(Value, frozen=True, extra="ignore"):
    """The snapshot that a pipeline is held to."""

    snapshot: Digest
    fingerprint: Digest
    rows: int


def path_of(pipeline: str) -> str:
    """Return the path of a pipeline's pin file within its project."""
    return f"{FOLDER}/{pipeline}.json"


def parse(content: bytes, path: str) -> Pin:
    """Read a pin file's content."""
    try:
        return Pin.parse(content, path)
    except IntegrityError as error:
        raise SetupError(f"{error} Write it again with `repro pin`.") from None


def read(root: Path, pipeline: str) -> Pin | None:
    """Return a pipeline's pin in the working tree, if it has one."""
    file = root / path_of(pipeline)
    return parse(file.read_bytes(), path_of(pipeline)) if file.exists() else None


def write(root: Path, pipeline: str, pin: Pin) -> None:
    """Write a pipeline's pin file into the working tree."""
    (root / FOLDER).mkdir(exist_ok=True)
    (root / path_of(pipeline)).write_text(json.dumps(pin.as_json(), indent=2) + "\n")


def remove(root: Path, pipeline: str) -> None:
    """Delete a pipeline's pin file from the working tree, if it has one."""
    (root / path_of(pipeline)).unlink(missing_ok=True)
