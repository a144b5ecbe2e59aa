"""A source's version as its kind gives it, and as it is recorded."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from repro_pipelines.data.sources.built_in import BuiltInSource, PathSource
from repro_pipelines.data.sources.kinds import connector_of
from repro_pipelines.errors import DataError, ReproError, summary
from repro_pipelines.pipeline import Source, Version
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.data import SourceVersion

_SHA256 = re.compile(r"[0-9a-f]{64}")


def current_version(source: Source, root: Path) -> SourceVersion:
    """Return the record of the version that a source is at now."""
    with explained(f"The version of {source.name}, at {source.location},"):
        return as_record(source, source.version(root), root)


def as_record(source: Source, version: Version, root: Path) -> SourceVersion:
    """Return the record of a source's version."""
    if not isinstance(version, Version):
        raise DataError(
            f"Source {source.name} must give a Version; found a {type(version).__name__}."
        )
    details = dict(version.details)
    digest = version.digest
    if not _SHA256.fullmatch(digest):  # It becomes part of paths, and is shortened there.
        details["digest"] = digest
        digest = digest_of(digest)
    is_built_in = isinstance(source, BuiltInSource)
    files = details.pop("files", None) if is_built_in else None
    marker = details.pop("marker", None) if is_built_in else None

    if version.number is None:
        name = digest
        changed_in = marker or digest
    else:
        name = str(version.number)
        changed_in = name if version.changed_in is None else str(version.changed_in)
    return SourceVersion(
        name=source.name,
        connector=connector_of(source),
        location=source.location,
        version=name,
        version_kind=_version_kind(source, version),
        changed_in=changed_in,
        changed_at=version.changed_at,
        commit=None if version.number is None else digest,
        table_id=version.identity,
        files=files,
        details=details,
        options=_options_of(source),
        resolved=source.real_location(root) if isinstance(source, PathSource) else None,
        passes=(),
    )


def _options_of(source: Source) -> dict[str, Any] | None:
    """Return what decides a source's rows, beside its version.

    For a user's own kind, that is a digest of its fields and of the files that define it.
    """
    if not source.own_classes():
        assert isinstance(source, BuiltInSource)
        return source.options
    modules = [sys.modules.get(kind.__module__) for kind in source.own_classes()]
    files = [getattr(module, "__file__", None) for module in modules]
    code = [sha256(Path(file).read_bytes()) for file in files if file]
    return {"definition": digest_of(repr(source), code)}


def _version_kind(source: Source, version: Version) -> str:
    by_connector = {"delta": "delta-version", "database": "rows-fingerprint"}
    general = "content-digest" if version.number is None else "sequence-number"
    return by_connector.get(connector_of(source), general)


def from_record(record: SourceVersion) -> Version:
    """Return the version that a source gave. A Delta version of format 1 has an empty digest."""
    details = dict(record.details)
    if record.files is not None:
        details["files"] = record.files
    digest = (record.commit or "") if record.is_numbered else record.version
    return Version(
        digest=details.pop("digest", digest),
        identity=record.table_id,
        number=int(record.version) if record.is_numbered else None,
        changed_in=int(record.changed_in) if record.is_numbered else None,
        changed_at=record.changed_at,
        details=details,
    )


@contextmanager
def explained(subject: str) -> Iterator[None]:
    """Turn whatever a source's library raises into an error that says what does not read."""
    try:
        yield
    except ReproError:
        raise
    except Exception as error:  # An Arrow stream raises the bare class.
        raise DataError(f"{subject} does not read: {summary(error)}") from error
