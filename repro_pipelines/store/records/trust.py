"""Signed statements about a model: that it is a candidate, how it replayed, and that it was promoted."""

from datetime import datetime
from typing import Annotated, Literal

import pydantic

from repro_pipelines.pipeline import Gate
from repro_pipelines.store.records.base import Digest, Value
from repro_pipelines.store.records.model import Run, Runtime


class Candidate(Value, frozen=True):
    """The builder's word that a run arrived at this model, by training or by reuse."""

    pipeline: str
    model: Digest
    folds: Digest
    run: Run
    experiment: bool

    @property
    def name(self) -> str:
        """Names sort by when their runs began."""
        return f"{self.run.began:%Y%m%dT%H%M%S%f}_{self.model}_{self.run.id}"


class Compared(Value, frozen=True):
    """One row of a replay's comparison table."""

    what: str
    recorded: str
    replayed: str
    same: bool


class Verdict(Value, frozen=True):
    kind: Literal["verdict"] = "verdict"
    model: Digest
    manifest: Digest | None
    training_key: Digest | None
    verdict: Literal["PASS", "FAIL", "ERROR"]
    match: Literal["identical", "equivalent"] | None
    reason: str
    comparison: tuple[Compared, ...]
    runtime: Runtime | None
    allow_unconfined: bool
    self_verified: bool
    run: str
    at: datetime


class Promotion(Value, frozen=True):
    kind: Literal["promotion"] = "promotion"
    model: Digest
    manifest: Digest
    candidate: str
    gate: Gate
    by: str
    reason: str
    run: str
    at: datetime


Entry = Annotated[Verdict | Promotion, pydantic.Field(discriminator="kind")]


class Link(Value, frozen=True):
    """An entry's place in its pipeline's log."""

    pipeline: str
    number: int
    previous: Digest | None
    entry: Entry


class Head(Value, frozen=True):
    """How long a pipeline's log is known to be, so that a deleted last entry shows."""

    pipeline: str
    number: int
    digest: Digest | None
