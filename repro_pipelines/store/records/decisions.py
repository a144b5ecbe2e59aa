"""Signed statements about models: candidates, and the entries of the logs."""

import re
from datetime import datetime
from typing import Annotated, Literal, Self

import pydantic

from repro_pipelines.errors import IntegrityError
from repro_pipelines.pipeline import Gate
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import Digest, Value
from repro_pipelines.store.records.data import SourceVersion
from repro_pipelines.store.records.entries import LogEntry, Prohibition
from repro_pipelines.store.records.incidents import Correction, Incident, Reopening
from repro_pipelines.store.records.model import Run, Runtime
from repro_pipelines.store.records.references import Erasable

_NUMBERED_NAME = re.compile(r"n([0-9]+)-")


def sortable(moment: datetime) -> str:
    """Write a time so that texts sort as their times do."""
    return f"{moment:%Y%m%dT%H%M%S%f}"


class Candidate(Value, frozen=True):
    """The builder's word that a run arrived at this model, by training or by reuse."""

    pipeline: str
    model: Digest
    folds: Digest
    run: Run
    experiment: bool
    number: int = 0
    """The place in the store's sequence of the run that read its rows. Format 1 has none."""
    attempt: int = 0
    """How many candidates had that number before, as when a run is executed again in part."""
    inputs: tuple[SourceVersion, ...] = ()
    """As in a provenance, which for a reused model tells of an earlier run."""

    @property
    def name(self) -> str:
        """The name that it is stored under. Names sort in the order of their runs.

        Those without a number start with a time, and so come before all that have one.
        """
        place = (
            f"n{self.number:08d}-{self.attempt:04d}" if self.number else sortable(self.run.began)
        )
        return f"{place}_{self.model}_{self.run.id}"

    @staticmethod
    def number_in(name: str) -> int:
        """Return the number that a candidate's name holds, or 0 if it has none."""
        numbered = _NUMBERED_NAME.match(name)
        return int(numbered[1]) if numbered else 0

    @staticmethod
    def model_in(name: str) -> str:
        """Return the model that a candidate's name holds."""
        return name.partition("_")[2][:64]


# The entries of a pipeline's log


class Policy(Value, frozen=True, allow_inf_nan=False):
    """What the verifier accepts. No pipeline can loosen it."""

    always_stored = (
        "max_metric_tolerance",
        "max_prediction_tolerance",
        "max_differing_rows",
        "max_stochastic_margin",
        "require_identical",
        "require_image",
        "require_separate",
        "require_same_hardware",
        "allow_unconfined",
    )

    max_metric_tolerance: pydantic.NonNegativeFloat = 0
    max_prediction_tolerance: pydantic.NonNegativeFloat = 0
    max_differing_rows: pydantic.NonNegativeFloat = 0
    max_stochastic_margin: pydantic.NonNegativeFloat = 0
    require_identical: bool = False
    require_image: bool = False
    require_separate: bool = False
    require_same_hardware: bool = False
    allow_unconfined: bool = False


class Compared(Value, frozen=True):
    """One row of a replay's comparison table."""

    what: str
    recorded: str
    replayed: str
    same: bool

    @property
    def result(self) -> str:
        """The outcome, as a table shows it."""
        return "same" if self.same else "DIFFERS"


Match = Literal["identical", "equivalent", "within tolerance", "statistically equivalent"]
Outcome = Literal["PASS", "FAIL", "ERROR"]


class Verdict(LogEntry, frozen=True):
    """What the verifier found when it trained a model again."""

    shown = ("model", "verdict", "match", "at", "reason")

    kind: Literal["verdict"] = "verdict"
    model: Digest
    manifest: Digest | None
    training_key: Digest | None
    verdict: Outcome
    match: Match | None
    comparison: tuple[Compared, ...]
    runtime: Runtime | None
    policy: Policy
    self_verified: bool
    declared_key: Digest | None = None
    """The spec's declared key. Format 1 has none, as it was the training key there."""
    error: Erasable | None = None
    """What stopped the replay. A trainer's own error may quote a row."""

    @property
    def attached_to(self) -> str | None:
        """The declared key of the spec that was replayed, if its bundle opened."""
        return self.declared_key or self.training_key

    @property
    def only_forbids(self) -> bool:
        return self.verdict == "FAIL"

    def explained(self, store: Store) -> Self:
        """Return a copy to show to people, whose reason is the error that stopped the replay."""
        if self.error is None:
            return self
        return self.model_copy(update={"reason": self.error.read(store)})


class Comparison(LogEntry, frozen=True):
    """A model and production, scored by the model's `evaluate` on rows that neither trained on."""

    shown = ("model", "production", "rows", "at")

    kind: Literal["comparison"] = "comparison"
    model: Digest
    production: Digest
    rows: int
    fingerprint: Digest
    metrics: dict[str, float]
    production_metrics: dict[str, float]


class GateRecord(Value, frozen=True):
    """A declared Gate, as a promotion stores it."""

    at_least: dict[str, float]
    at_most: dict[str, float]
    max_drop: dict[str, float]
    max_rise: dict[str, float]
    approval: bool

    @classmethod
    def of(cls, gate: Gate) -> Self:
        """Record a declaration."""
        return cls.model_validate(gate, from_attributes=True)


class Promotion(LogEntry, frozen=True):
    """A model went into production, through the gate or by a rollback."""

    shown = ("kind", "model", "at", "by", "reason")

    kind: Literal["promotion", "rollback"]
    model: Digest
    manifest: Digest
    replaces: Digest | None
    candidate: str | None
    """The candidate that was promoted automatically. It is None when a person decided."""
    gate: GateRecord | None
    last_run: int | None = None
    """When a person decided, the number of the last run that had begun. Format 1 has none."""


class Refusal(Prohibition, frozen=True):
    """The gate refused a model. This only informs: the gate may judge the model again."""

    shown = ("model", "at", "by", "reason")

    kind: Literal["refusal"] = "refusal"
    model: Digest
    cause: Erasable
    """What the gate said. That may quote a trainer's error, and so a row."""

    def explained(self, store: Store) -> Self:
        """Return a copy to show to people, whose reason is the cause if that still reads."""
        try:
            return self.model_copy(update={"reason": self.cause.read(store)})
        except IntegrityError:  # The audit says so.
            return self


class Acceptance(LogEntry, frozen=True):
    """A model met the gate with no promotion: it waits for a person, or is in production."""

    shown = ("model", "at", "by", "reason")

    kind: Literal["acceptance"] = "acceptance"
    model: Digest
    awaits_approval: bool


class Recall(Prohibition, frozen=True):
    """These models were made from a source that was wrong."""

    shown = ("models", "at", "by", "reason")

    kind: Literal["recall"] = "recall"
    incident: Digest
    models: tuple[Digest, ...]


class Reinstatement(LogEntry, frozen=True):
    """The corrected source gave a recalled model's very rows, so the fault never reached it."""

    shown = ("model", "at", "by")

    kind: Literal["reinstatement"] = "reinstatement"
    model: Digest
    incidents: tuple[Digest, ...] = ()
    """Those that no longer bar it. Format 1 names none, and means each that had named the model."""
    rows: str | None = None
    """The start of its snapshot's identity, if that is no longer among these incidents' `rows`."""


class Removal(Prohibition, frozen=True):
    """`gc` removed a model's files."""

    shown = ("model", "at", "by")

    kind: Literal["removal"] = "removal"
    model: Digest


# The entries of the shared log, beside those of incidents


class PolicyChange(LogEntry, frozen=True):
    """The verifier's policy from here on."""

    kind: Literal["policy"] = "policy"
    policy: Policy


class Collection(Prohibition, frozen=True):
    """`gc` freed files of these table versions, so an audit does not miss them."""

    kind: Literal["collection"] = "collection"
    tables: tuple[Digest, ...]


Entry = Annotated[
    Verdict
    | Comparison
    | Promotion
    | Refusal
    | Acceptance
    | Recall
    | Reinstatement
    | Removal
    | Incident
    | Correction
    | Reopening
    | PolicyChange
    | Collection,
    pydantic.Field(discriminator="kind"),
]
