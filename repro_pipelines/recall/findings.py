"""What a wrong source means for the models that were made from it."""

from dataclasses import dataclass, field
from typing import Any

from repro_pipelines.reprs import short_repr
from repro_pipelines.store.records.model import Scoring


@dataclass(frozen=True)
class Finding:
    """What one read of a source means for the models made from it."""

    certain: bool
    why: str
    ids: Any = field(default=None, repr=False)
    """A Polars frame of the keys of the wrong rows in the snapshot, if they can be told."""

    @property
    def answer(self) -> str:
        """Whether the model is affected: "yes" or "possibly"."""
        return "yes" if self.certain else "possibly"


@dataclass
class Affected:
    """A model that a source has reached.

    Attributes:
        model: The model's id.
        pipeline: Its pipeline.
        promoted: Whether it is in production.
        finding: How certain that is, and why.
        versions: The versions of the source that it was made from.
        folds: How many of the wrong rows are in each fold, where that can be told.
        scorings: The record of each table of scores that it made, oldest first.
    """

    model: str
    pipeline: str
    promoted: bool
    finding: Finding
    versions: list[str] = field(default_factory=list)
    folds: dict[str, int] | None = None
    scorings: list[Scoring] = field(default_factory=list)

    @property
    def affected(self) -> str:
        """Whether the model is affected: "yes" or "possibly"."""
        return self.finding.answer

    def __repr__(self) -> str:
        return short_repr(self, "model", "pipeline", "promoted", "affected")
