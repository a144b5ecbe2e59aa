"""What `Project` returns for the use cases that are Dagster runs. None of it needs Dagster."""

from dataclasses import dataclass, field
from typing import Literal

from repro_pipelines.errors import CheckError, ReproError
from repro_pipelines.recall.findings import Affected
from repro_pipelines.reprs import short, short_repr
from repro_pipelines.store.records.decisions import Match, Outcome, Verdict


@dataclass(frozen=True)
class RowChanges:
    """How many rows were added, removed and changed since a pipeline's snapshot before."""

    added: int
    removed: int
    changed: int


@dataclass(frozen=True)
class SnapshotResult:
    """A snapshot that was taken, or found to stand.

    Attributes:
        id: The id of its record.
        fingerprint: The fingerprint of its rows.
        rows: How many rows it has.
        table: The Delta table that holds them, or None if they are pinned by reference.
        version: Their version of that table.
        changes: What changed since the snapshot before, where that can be told.
    """

    id: str
    fingerprint: str
    rows: int
    table: str | None
    version: int | None
    changes: RowChanges | None

    def __repr__(self) -> str:
        return short_repr(self, "fingerprint", "rows", "changes")


@dataclass(frozen=True)
class PromotionResult:
    """What the gate decided about a model.

    Attributes:
        pipeline: The pipeline's name.
        model: The model's id.
        outcome: What became of it.
        reason: Why, in a sentence.
    """

    pipeline: str
    model: str
    outcome: Literal[
        "promoted", "rolled back", "unchanged", "superseded", "awaiting approval", "refused"
    ]
    reason: str

    @property
    def promoted(self) -> bool:
        """Whether the model is in production now."""
        return self.outcome in ("promoted", "rolled back", "unchanged")

    @property
    def error(self) -> CheckError | None:
        """The refusal, if the gate refused the model."""
        if self.outcome != "refused":
            return None
        return CheckError(f"The gate refused model {short(self.model)}. {self.reason}")

    def __repr__(self) -> str:
        return short_repr(self, "model", "outcome", "reason")


@dataclass(frozen=True)
class RunResult:
    """How far a run of a pipeline got. What it did not get to is None or empty.

    Attributes:
        pipeline: The pipeline's name.
        run_id: The id of the Dagster run.
        snapshot: The rows that it worked on.
        folds: How many of them each fold has.
        model: The model's id.
        metrics: The model's metrics.
        trained: False if the model was there already, as nothing had changed.
        experiment: Whether parameters or the snapshot were overridden.
        replay: The verifier's signed verdict.
        promoted: Whether the model is in production now.
        reason: Why it is or is not.
        error: The FAIL, refusal or other error that ended the run.
    """

    pipeline: str
    run_id: str
    snapshot: SnapshotResult | None = None
    folds: dict[str, int] = field(default_factory=dict)
    model: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    trained: bool = False
    experiment: bool = False
    replay: Verdict | None = None
    promoted: bool = False
    reason: str = ""
    error: ReproError | None = None

    @property
    def fingerprint(self) -> str | None:
        """The fingerprint of the snapshot's rows."""
        return self.snapshot.fingerprint if self.snapshot else None

    @property
    def rows(self) -> int | None:
        """How many rows the snapshot has."""
        return self.snapshot.rows if self.snapshot else None

    @property
    def verdict(self) -> Outcome | None:
        """The replay's verdict: "PASS", "FAIL" or "ERROR"."""
        return self.replay.verdict if self.replay else None

    @property
    def match(self) -> Match | None:
        """How closely the replay matched, such as "identical"."""
        return self.replay.match if self.replay else None

    @property
    def was_judged(self) -> bool:
        """Whether the run ended with an answer about a model, be that a FAIL or a refusal."""
        return self.error is None or (
            self.replay is not None and isinstance(self.error, CheckError)
        )

    def __repr__(self) -> str:
        shown = ["pipeline", "model", "verdict", "promoted", "rows"]
        if not self.promoted:
            shown.append("reason")
        return short_repr(self, *shown)


@dataclass(frozen=True)
class Backfill:
    """The backfill that replaces one pipeline's recalled models.

    Attributes:
        id: Its id in Dagster.
        run: Its result if this process executed it, or None if that is or was left to a daemon.
    """

    id: str
    run: RunResult | None


@dataclass(frozen=True)
class RecallResult:
    """What a recall did, or would do.

    Attributes:
        incident: The incident's id, or None if it is not recorded yet.
        applied: False for a dry run.
        models: The models that it bars.
        waiting_for: The sources that are not corrected yet.
        retrain: The pipelines that can be retrained now.
        backfills: The backfill of each of those, by the pipeline's name.
        summary: The plan, in a few sentences.
    """

    incident: str | None
    applied: bool
    models: list[Affected]
    waiting_for: list[str]
    retrain: list[str]
    backfills: dict[str, Backfill]
    summary: str

    def __repr__(self) -> str:
        return (
            f"RecallResult(applied={self.applied}, models=<{len(self.models):,} recalled>, "
            f"waiting_for={self.waiting_for}, retrain={self.retrain})"
        )


def verdict_error(model: str, verdict: Verdict) -> CheckError | None:
    """Return the error that stands for a verdict, unless it is a PASS."""
    if verdict.verdict == "PASS":
        return None
    return CheckError(f"The verdict on {short(model)} is {verdict.verdict}. {verdict.reason}")
