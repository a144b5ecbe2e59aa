"""Pin files: while pins/NAME.json is committed, that commit trains NAME on the snapshot that it names."""

import json
from pathlib import Path

from repro_pipelines.errors import IntegrityError, SetupError
from repro_pipelines.store.records.base import Digest, Value

FOLDER = "pins"


class Pin(Value, frozen=True):
    snapshot: Digest
    fingerprint: Digest
    rows: int


def path_of(pipeline: str) -> str:
    return f"{FOLDER}/{pipeline}.json"


def parse(content: bytes, path: str) -> Pin:
    try:
        return Pin.parse(content, path)
    except IntegrityError as error:
        raise SetupError(f"{error} Write it again with `repro pin`.") from None


def read(root: Path, pipeline: str) -> Pin | None:
    file = root / path_of(pipeline)
    return parse(file.read_bytes(), path_of(pipeline)) if file.exists() else None


def write(root: Path, pipeline: str, pin: Pin) -> None:
    (root / FOLDER).mkdir(exist_ok=True)
    (root / path_of(pipeline)).write_text(json.dumps(pin.as_json(), indent=2) + "\n")
