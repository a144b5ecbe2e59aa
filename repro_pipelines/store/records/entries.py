"""What every entry of a signed log has."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Self, TypedDict

import pydantic

from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Value, now
from repro_pipelines.store.records.references import Reference, erasables_in


class Authorship(TypedDict):
    """The fields that every log entry has."""

    by: str
    run: str
    at: datetime
    reason: str


@dataclass(frozen=True)
class Actor:
    """Who is acting, and in which Dagster run."""

    name: str
    run: str

    def says(self, reason: str) -> Authorship:
        """Return the fields of a log entry that this actor makes now."""
        return {"by": self.name, "run": self.run, "at": now(), "reason": reason}


class LogEntry(Value, frozen=True):
    """What every entry of a log says: who, when and why."""

    shown: ClassVar[tuple[str, ...]] = ("at", "by", "reason")

    by: str
    run: str
    at: datetime
    reason: str
    void: bool = pydantic.Field(default=False, exclude=True)
    """Whether a log's `history` found that its key's revocation voids it. It is never stored."""

    @property
    def only_forbids(self) -> bool:
        """Whether it can let no model through, and so stays in force when its key is revoked."""
        return False

    def explained(self, store: Store) -> Self:
        """Return the entry to show to people, with any erasable text as its reason."""
        return self

    def references(self) -> Iterator[Reference]:
        """Yield every stored object that this entry needs."""
        for erasable in erasables_in(self):
            yield from erasable.references()


class Prohibition(LogEntry, frozen=True):
    """An entry that can let no model through."""

    @property
    def only_forbids(self) -> bool:
        return True
