"""The gate: what may go into production, and back. It trusts only signatures, and runs no user code."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from repro_pipelines.errors import CheckError, NotFoundError, listed
from repro_pipelines.pipeline import Gate
from repro_pipelines.registry import bundles, candidates, verify
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.registry.status import why_ancestor_recalled
from repro_pipelines.reprs import short
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.decisions import (
    Actor,
    Candidate,
    Comparison,
    GateRecord,
    Promotion,
    Reinstatement,
    Verdict,
    sortable,
)
from repro_pipelines.store.records.metrics import (
    held_out_metrics,
)
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log
from repro_pipelines.trust.policy import objections

EXPERIMENT = "It is an experiment, made with overridden parameters or a pinned snapshot, so only a person promotes it."


@dataclass(frozen=True)
class Decision:
    model: str
    outcome: Literal[
        "promoted", "rolled back", "unchanged", "superseded", "awaiting approval", "refused"
    ]
    reason: str
    bundle: Bundle | None = None
    """Set if the model is now in production."""


def decide(
    ledger: Ledger,
    candidate: Candidate,
    gate: Gate,
    actor: Actor,
    *,
    compare_with: Callable[[str], None],
    approved_for: str | None = None,
) -> Decision:
    """Idempotent, and safe beside other gates: whoever loses the race for the log decides again.

    `compare_with` has a comparison with the given model signed into the log. `approved_for` is a person's reason.
    """
    model, by_hand = candidate.model, approved_for is not None
    try:
        bundle = _intact(ledger, model)
        while True:
            log = ledger.log(candidate.pipeline)
            current = log.production.model if log.production else None

            # 1. Unless a person decides, the model is the pipeline's own and its newest.
            if not by_hand and candidate.experiment:
                raise CheckError(EXPERIMENT)
            if (
                not by_hand
                and current != model
                and (overtaken := _overtaken(ledger, log, candidate, bundle))
            ):
                return Decision(model, "superseded", overtaken)

            # 2. It replayed, and its rows are not known to be wrong.
            verdict = _passed(ledger, log, bundle)
            snapshot = Snapshot.load(
                ledger.store, Folds.load(ledger.store, candidate.folds).snapshot
            )
            Incidents.read(ledger).require_clear(snapshot)
            if inherited := why_ancestor_recalled(ledger, bundle):
                raise CheckError(inherited)
            if (recall := log.recalled.get(model)) and candidate.run.began > recall.at:
                ledger.append_if_unchanged(
                    candidate.pipeline,
                    Reinstatement(
                        model=model, **actor.says("A version that is right gives the same rows.")
                    ),
                )
                continue
            _require_not_recalled(log, model)

            # 3. It is good enough, by itself and beside production. A recalled model is no yardstick.
            missed = list(_missed_bounds(gate, held_out_metrics(bundle.provenance.metrics)))
            if (
                not missed
                and gate.compares_with_production
                and current
                and current != model
                and current not in log.recalled
            ):
                made = [c for c in log.about(model, Comparison) if c.production == current]
                if not made:
                    compare_with(current)
                    continue
                missed += _missed_margins(gate, made[0])
            if missed:
                raise CheckError(f"It misses the gate: {'; '.join(missed)}.")

            if current == model:
                return Decision(model, "unchanged", "It is in production already.", bundle)
            if gate.approval and not by_hand:
                return Decision(
                    model,
                    "awaiting approval",
                    f"It meets the gate. Run `repro promote {short(model)}`.",
                )
            promotion = Promotion(
                kind="promotion",
                model=model,
                manifest=bundle.manifest,
                replaces=current,
                candidate=None if by_hand else candidate.name,
                gate=GateRecord.of(gate),
                **actor.says(
                    approved_for or f"Its replay was {verdict.match}, and it meets the gate."
                ),
            )
            if ledger.append_if_unchanged(candidate.pipeline, promotion):
                return Decision(model, "promoted", promotion.reason, bundle)
    except CheckError as error:
        return Decision(model, "refused", str(error))


def roll_back(ledger: Ledger, pipeline: str, to: str | None, actor: Actor, reason: str) -> Decision:
    """Return to a model that has been in production: `to`, or else the last one that is not recalled."""
    while True:
        log = ledger.log(pipeline)
        *earlier, current = _succession(log) or [""]
        usable = (
            m
            for m in reversed(earlier)
            if m not in log.recalled and bundles.has_manifest(ledger.store, m)
        )
        model = to or next(usable, None)
        if model is None and not earlier:
            raise NotFoundError(f"{pipeline} has no earlier production model to roll back to.")
        model = model or earlier[-1]
        try:
            if model not in (entry.model for entry in log.of(Promotion)):
                raise CheckError(
                    "It has never been in production. `repro promote` takes it through the gate."
                )
            bundle = _intact(ledger, model)
            _passed(ledger, log, bundle)
            _require_not_recalled(log, model)
        except CheckError as error:
            return Decision(model, "refused", str(error))
        if model == current:
            return Decision(model, "unchanged", "It is in production already.", bundle)
        details = {
            "manifest": bundle.manifest,
            "replaces": current,
            "candidate": None,
            "gate": None,
        }
        if ledger.append_if_unchanged(
            pipeline, Promotion(kind="rollback", model=model, **details, **actor.says(reason))
        ):
            return Decision(model, "rolled back", reason, bundle)


def _succession(log: Log) -> list[str]:
    """The models that led to the one in production, so that a second rollback goes further back."""
    models: list[str] = []
    for entry in log.of(Promotion):
        if entry.kind == "rollback" and entry.model in models:
            del models[models.index(entry.model) :]
        models = [*(model for model in models if model != entry.model), entry.model]
    return models


def _overtaken(ledger: Ledger, log: Log, candidate: Candidate, bundle: Bundle) -> str | None:
    """Why an automatic promotion would undo something newer."""
    if (current := log.production) is None:
        return None
    twins = _twins(log, bundle)
    last = next((e for e in reversed(log.of(Promotion)) if twins & {e.model, e.replaces}), None)
    if last and last.model not in twins and last.candidate is None:
        return (
            f"{last.by} took it out of production ({last.reason}), so only a person puts it back."
        )
    newest = candidates.newest(ledger, candidate.pipeline, model=current.model)
    if (
        max(current.candidate or sortable(current.at), newest.name if newest else "")
        > candidate.name
    ):
        return f"Model {short(current.model)}, from a later run or decision, is in production."
    return None


def _twins(log: Log, bundle: Bundle) -> set[str]:
    """Return the model, and those of its declared key that a person took out of production.

    An upgrade of this package trains such a model again under a new id, and must not bring it back.
    """
    taken_out = {entry.replaces for entry in log.of(Promotion) if entry.candidate is None}
    verdicts = [verdict for model in taken_out if model for verdict in log.about(model, Verdict)]
    return {bundle.id} | {v.model for v in verdicts if v.attached_to == bundle.declared_key}


def _intact(ledger: Ledger, model: str) -> Bundle:
    bundle = bundles.open_bundle(ledger, model)
    if problems := verify.damage(ledger.store, bundle):
        raise CheckError(listed(problems, 3))
    return bundle


def _passed(ledger: Ledger, log: Log, bundle: Bundle) -> Verdict:
    # 1. The verifier has judged exactly this model and manifest.
    verdict = log.verdict_on(bundle.id, bundle.declared_key)
    if verdict is None:
        verdicts = log.of(Verdict)
        other = (
            f" The newest is about another model, {short(verdicts[-1].model)}." if verdicts else ""
        )
        raise CheckError(f"There is no verdict on model {short(bundle.id)}.{other} Replay it.")
    if verdict.verdict != "PASS":
        raise CheckError(
            f"Its verdict is {verdict.verdict}: {verdict.explained(ledger.store).reason}"
        )
    if verdict.manifest != bundle.manifest:
        raise CheckError(
            "Its verdict is about another manifest than the one in the store. Replay it."
        )

    # 2. The verdict is a second opinion.
    if ledger.keys.roles_share_a_signer():
        raise CheckError(
            "Its verdict is signed with the builder's key. Give the verifier a key of its own."
        )

    # 3. The replay meets the verifier's policy as it is now.
    policy = ledger.shared_log.policy
    for objection in objections(
        policy,
        bundle.provenance,
        verdict.match,
        verdict.runtime,
        self_verified=verdict.self_verified,
    ):
        raise CheckError(objection)
    return verdict


def _require_not_recalled(log: Log, model: str) -> None:
    if recall := log.recalled.get(model):
        raise CheckError(f"It is recalled ({recall.reason}).")


def _missed_bounds(gate: Gate, metrics: Mapping[str, float]) -> Iterator[str]:
    for words, bounds, sign in (("at least", gate.at_least, 1), ("at most", gate.at_most, -1)):
        for name, bound in bounds.items():
            if name not in metrics:
                yield f"metric {name} is missing (the model has {listed(metrics)})"
            elif sign * metrics[name] < sign * bound:
                yield f"{name} is {metrics[name]:.10g}, and must be {words} {bound:.10g}"


def _missed_margins(gate: Gate, comparison: Comparison) -> Iterator[str]:
    theirs = comparison.production_metrics
    bounds = Gate(
        at_least={name: theirs.get(name, 0) - margin for name, margin in gate.max_drop.items()},
        at_most={name: theirs.get(name, 0) + margin for name, margin in gate.max_rise.items()},
    )
    both = {name: value for name, value in comparison.metrics.items() if name in theirs}
    for missed in _missed_bounds(bounds, both):
        yield f"beside production on {comparison.rows:,} unseen rows, {missed}"
