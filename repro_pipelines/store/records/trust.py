"""Signed statements about a model: that it is a candidate, how it replayed, and what became of it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

import pydantic

from repro_pipelines.pipeline import Gate
from repro_pipelines.store.records.base import Digest, Value, digest_of, now
from repro_pipelines.store.records.data import SourceVersion
from repro_pipelines.store.records.model import Run, Runtime


def sortable(moment: datetime) -> str:
    return f"{moment:%Y%m%dT%H%M%S%f}"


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
        return f"{sortable(self.run.began)}_{self.model}_{self.run.id}"

    @staticmethod
    def model_in(name: str) -> str:
        return name.partition("_")[2][:64]


class Compared(Value, frozen=True):
    """One row of a replay's comparison table."""

    what: str
    recorded: str
    replayed: str
    same: bool


@dataclass(frozen=True)
class Actor:
    """Who is acting, and in which Dagster run."""

    name: str
    run: str

    def says(self, reason: str) -> dict[str, Any]:
        return {"by": self.name, "run": self.run, "at": now(), "reason": reason}


class Signed(Value, frozen=True):
    """Every log entry says who, when and why."""

    by: str
    run: str
    at: datetime
    reason: str

    @property
    def only_forbids(self) -> bool:
        return (
            isinstance(self, Recall | Incident | Removal | Collection)
            or getattr(self, "verdict", None) == "FAIL"
        )


class Policy(Value, frozen=True, extra="forbid", allow_inf_nan=False):
    """What the verifier accepts. No pipeline can loosen it."""

    max_metric_tolerance: pydantic.NonNegativeFloat = 0
    max_prediction_tolerance: pydantic.NonNegativeFloat = 0
    max_differing_rows: pydantic.NonNegativeFloat = 0
    max_stochastic_margin: pydantic.NonNegativeFloat = 0
    require_identical: bool = False
    require_image: bool = False
    require_separate: bool = False
    require_same_hardware: bool = False
    allow_unconfined: bool = False


class PolicyChange(Signed, frozen=True):
    kind: Literal["policy"] = "policy"
    policy: Policy


class Collection(Signed, frozen=True):
    """`gc` freed files of these table versions, so an audit does not miss them."""

    kind: Literal["collection"] = "collection"
    tables: tuple[Digest, ...]


Match = Literal["identical", "equivalent", "within tolerance", "statistically equivalent"]


class Verdict(Signed, frozen=True):
    kind: Literal["verdict"] = "verdict"
    model: Digest
    manifest: Digest | None
    training_key: Digest | None
    verdict: Literal["PASS", "FAIL", "ERROR"]
    match: Match | None
    comparison: tuple[Compared, ...]
    runtime: Runtime | None
    policy: Policy
    self_verified: bool


class Comparison(Signed, frozen=True):
    """`model` and the production model, scored by `model`'s `evaluate` on rows that neither trained on."""

    kind: Literal["comparison"] = "comparison"
    model: Digest
    production: Digest
    rows: int
    fingerprint: Digest
    metrics: dict[str, float]
    production_metrics: dict[str, float]


class Promotion(Signed, frozen=True):
    kind: Literal["promotion", "rollback"]
    model: Digest
    manifest: Digest
    replaces: Digest | None
    candidate: str | None
    """The candidate that was promoted automatically. It is None when a person decided."""
    gate: Gate | None


class Recall(Signed, frozen=True):
    kind: Literal["recall"] = "recall"
    incident: Digest
    models: tuple[Digest, ...]


class Reinstatement(Signed, frozen=True):
    """The corrected source gave exactly a recalled model's rows again, so the fault never reached it."""

    kind: Literal["reinstatement"] = "reinstatement"
    model: Digest


class Removal(Signed, frozen=True):
    kind: Literal["removal"] = "removal"
    model: Digest


class Scope(Value, frozen=True):
    """Which part of a source was wrong. Bounds are inclusive, and all that are given must hold."""

    from_version: int | None = None
    to_version: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    where: str | None = None


class AffectedSource(Value, frozen=True):
    """What an incident means for one source."""

    source: str
    direct: bool
    """False for a source that is made from the faulty one, further down Dagster's graph."""
    states: tuple[str, ...]
    """The states that pipelines have read and that are wrong."""
    still_wrong: SourceVersion | None
    """The source's version when the incident was recorded, unless that was right again."""
    columns: tuple[str, ...] = ()
    wrong_rows: Digest | None = None
    """A blob of the digests of the rows that `where` found in that version, over `columns`."""


class Incident(Signed, frozen=True):
    kind: Literal["incident"] = "incident"
    source: str
    scope: Scope
    taints: tuple[AffectedSource, ...]

    @property
    def id(self) -> str:
        return digest_of(self.source, self.scope.as_json(), self.reason)


class Correction(Signed, frozen=True):
    kind: Literal["correction"] = "correction"
    incident: Digest
    version: SourceVersion


Entry = Annotated[
    Verdict
    | Comparison
    | Promotion
    | Recall
    | Reinstatement
    | Removal
    | Incident
    | Correction
    | PolicyChange
    | Collection,
    pydantic.Field(discriminator="kind"),
]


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
