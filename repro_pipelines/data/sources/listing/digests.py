"""The SHA-256 of files, remembered across processes so that an unchanged file is read once.

The cache holds no file's name. One that is lost, damaged or cannot be written only costs time.
"""

import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from repro_pipelines.data import parallel
from repro_pipelines.data.sources.listing.folders import CHUNK_BYTES, File, Folder
from repro_pipelines.data.sources.listing.selection import Selection
from repro_pipelines.project import Settings
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records.base import digest_of

_FILES_PER_BATCH = 1024


def digests_of(selection: Selection, root: Path) -> dict[str, str]:
    """Return the SHA-256 of each selected file by its path, in the order of the files."""
    name = digest_of(str(selection.folder), selection.glob)
    cache = Settings.of(root).cache / "digests" / name
    remembered = _load(cache)
    keys = {file.path: _key(file) for file in selection.files if file.is_settled}
    digests = {path: remembered[key] for path, key in keys.items() if key in remembered}
    unknown = [file for file in selection.files if file.path not in digests]
    try:
        for path, digest in _read_digests(selection.folder, unknown):
            digests[path] = digest
    finally:  # What was read before an error need not be read again.
        current = {key: digests[path] for path, key in keys.items() if path in digests}
        if current != remembered:
            _save(cache, current)
    return {file.path: digests[file.path] for file in selection.files}


def _key(file: File) -> str:
    return sha256(f"{file.stamp}\0{file.path}".encode())


def _read_digests(folder: Folder, files: Sequence[File]) -> Iterator[tuple[str, str]]:
    """Yield each file's path and digest."""

    def digest(file: File) -> tuple[str, str]:
        hasher = hashlib.sha256()
        for chunk in folder.chunks(file):
            hasher.update(chunk)
        return file.path, hasher.hexdigest()

    # On disk, a task for each small file would cost more than reading it.
    tasks = in_batches(files, _FILES_PER_BATCH if folder.overlap == 1 else 1)
    for batch in parallel.streamed(lambda task: list(map(digest, task)), tasks, folder.overlap):
        yield from batch


def in_batches(files: Sequence[File], most_files: int) -> Iterator[list[File]]:
    """Yield the same files in batches of a few megabytes. A larger file is a batch by itself."""
    batch: list[File] = []
    batch_bytes = 0
    for file in files:
        if batch and (len(batch) == most_files or batch_bytes + file.size > CHUNK_BYTES):
            yield batch
            batch = []
            batch_bytes = 0
        batch.append(file)
        batch_bytes += file.size
    if batch:
        yield batch


def _load(cache: Path) -> dict[str, str]:
    """Return the digests in a cache file, or none unless it is just as it was written."""
    try:
        checksum, _, content = cache.read_bytes().partition(b"\n")
    except OSError:
        return {}
    return dict(json.loads(content)) if checksum == sha256(content).encode() else {}


def _save(cache: Path, digests: dict[str, str]) -> None:
    content = json.dumps(digests).encode()
    draft = cache.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        cache.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(sha256(content).encode() + b"\n" + content)
            draft.replace(cache)
        finally:
            draft.unlink(missing_ok=True)
