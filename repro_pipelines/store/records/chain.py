"""What holds a log together: each entry's place in it, its head, and its checkpoint."""

from typing import Any, NamedTuple, Self, get_args

import pydantic

from repro_pipelines.reprs import short
from repro_pipelines.store import format_1
from repro_pipelines.store.records.base import FORMAT, Digest, Format, Value
from repro_pipelines.store.records.decisions import Entry, Verdict
from repro_pipelines.store.records.entries import LogEntry


def kinds_of(entry_class: type[LogEntry]) -> tuple[str, ...]:
    """Return the values of `kind` that a class of entries has."""
    return get_args(entry_class.model_fields["kind"].annotation)


def known_kinds() -> set[str]:
    """Return every kind of entry that this release knows."""
    union, _ = get_args(Entry)
    return {kind for entry_class in get_args(union) for kind in kinds_of(entry_class)}


class Link(Value, frozen=True):
    """An entry, and its place in its log."""

    format: Format
    pipeline: str
    number: int
    previous: Digest | None
    """The digest of the signed entry before this one."""
    entry: Entry

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, document: dict[str, Any]) -> dict[str, Any]:
        return document if "format" in document else format_1.log_link(document)


class Head(Value, frozen=True):
    """How long a log is known to be, so that a deleted last entry shows."""

    pipeline: str
    number: int
    digest: Digest | None


class Outline(NamedTuple):
    """Enough of an entry to tell whether a reader needs it, and to verify it by itself."""

    kind: str
    model: str
    """The start of the id of the model that it is about, if there is one."""
    failed_key: str
    """For a FAIL, the start of the declared key that it attaches to."""
    digest: str

    @classmethod
    def of(cls, entry: Entry, digest: str) -> Self:
        """Outline an entry whose signed form has this digest."""
        failed_key = ""
        if isinstance(entry, Verdict) and entry.verdict == "FAIL":
            failed_key = entry.attached_to or ""
        return cls(entry.kind, short(getattr(entry, "model", "")), short(failed_key), digest)


class Checkpoint(Value, frozen=True):
    """The outline of a log's first entries, by which a reader skips those it does not need."""

    format: Format = FORMAT
    pipeline: str
    entries: tuple[Outline, ...]
