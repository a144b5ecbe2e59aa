"""The gate, which decides what goes into production.

It trusts only signatures, and runs no user code.
"""

from collections.abc import Callable

from repro_pipelines.errors import CheckError
from repro_pipelines.pipeline import Gate
from repro_pipelines.promotion import bounds, eligibility, precedence, refusals
from repro_pipelines.promotion.decision import Decision, NotComparableError, unchanged
from repro_pipelines.promotion.reinstatement import next_reinstatement, require_reinstated
from repro_pipelines.registry import lineage, run_order
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.reprs import short
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot
from repro_pipelines.store.records.decisions import (
    Candidate,
    Comparison,
    GateRecord,
    Promotion,
)
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.metrics import held_out_metrics
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log

EXPERIMENT = (
    "It is an experiment, made with overridden parameters or a pinned snapshot, "
    "so only a person promotes it."
)


def decide(
    ledger: Ledger,
    candidate: Candidate,
    gate: Gate,
    actor: Actor,
    *,
    compare_with: Callable[[str], None],
    approved_for: str | None = None,
) -> Decision:
    """Promote a candidate if it meets the gate, and log and say what was decided.

    This is idempotent, and safe beside other gates: whoever loses the race for the log decides
    again.

    Args:
        ledger: The store and its logs.
        candidate: The model, and the run that arrived at it.
        gate: What the pipeline demands of it.
        actor: Who is deciding.
        compare_with: Signs a comparison with the given production model into the log.
        approved_for: A person's reason, if a person is promoting it.
    """
    bundle = None
    while True:
        try:
            bundle = bundle or eligibility.intact_bundle(ledger, candidate.model)
            decision = _try_to_decide(
                ledger, candidate, bundle, gate, actor, compare_with, approved_for
            )
        except CheckError as error:
            decision = Decision(candidate.model, "refused", str(error))
        if decision and refusals.record(ledger, candidate.pipeline, decision, actor):
            return decision


def _try_to_decide(
    ledger: Ledger,
    candidate: Candidate,
    bundle: Bundle,
    gate: Gate,
    actor: Actor,
    compare_with: Callable[[str], None],
    approved_for: str | None,
) -> Decision | None:
    """Decide on the logs as they are. None means that one has grown meanwhile: decide again."""
    model = candidate.model
    is_automatic = approved_for is None
    log = ledger.log(candidate.pipeline)
    production = log.production_model

    # 1. Unless a person decides, the model is the pipeline's own and its newest.
    if is_automatic and candidate.experiment:
        raise CheckError(EXPERIMENT)
    if is_automatic and model != production:
        superseded = precedence.why_superseded(ledger, log, candidate, bundle)
        if superseded:
            return Decision(model, "superseded", superseded)

    # 2. Its replay passed.
    verdict = eligibility.require_pass(ledger, log, bundle)

    # 3. Its rows are not known to be wrong, and it is not recalled.
    recalled = Recalled(ledger)
    made_from = _lineage_of(ledger.store, candidate, bundle)
    recalled.require_clear(made_from)
    if reinstatement := next_reinstatement(ledger, recalled, made_from, bundle, actor):
        ledger.append_if_unchanged(candidate.pipeline, reinstatement)
        return None
    require_reinstated(recalled, bundle)

    # 4. It is good enough by itself.
    _refuse_if_any(bounds.missed_bounds(gate, held_out_metrics(bundle.provenance.metrics)))

    # 5. It is good enough beside production. A recalled model is no yardstick, and where the two
    # cannot be compared, a person decides.
    if gate.compares_with_production:
        _require_no_void_miss(log, recalled, model, gate)
    is_rival = gate.compares_with_production and production != model
    if production and is_rival and not recalled.causes_by_id(production):
        comparison = _first_comparison(log, model, production)
        if comparison:
            _refuse_if_any(bounds.missed_margins(gate, comparison))
        else:
            try:
                compare_with(production)
            except NotComparableError:
                if is_automatic:
                    raise
            else:
                return None

    # 6. It replaces production, unless it has to wait for a person.
    if model == production:
        return unchanged(bundle)
    if gate.approval and is_automatic:
        reason = f"It meets the gate. Run `repro promote {short(model)}`."
        return Decision(model, "awaiting approval", reason)
    reason = approved_for or f"Its replay was {verdict.match}, and it meets the gate."
    promotion = Promotion(
        kind="promotion",
        model=model,
        manifest=bundle.manifest,
        replaces=production,
        candidate=candidate.name if is_automatic else None,
        gate=GateRecord.of(gate),
        last_run=None if is_automatic else run_order.last_number(ledger.store, candidate.pipeline),
        **actor.says(reason),
    )
    if not ledger.append_if_unchanged(candidate.pipeline, promotion):
        return None
    return Decision(model, "promoted", reason, bundle)


def _lineage_of(store: Store, candidate: Candidate, bundle: Bundle) -> lineage.Lineage:
    """Return what a candidate's own run read. A model that it reused tells of an earlier run."""
    folds = Folds.load(store, candidate.folds)
    snapshot = Snapshot.load(store, folds.snapshot)
    return lineage.of_training(store, bundle.provenance.spec, snapshot, folds, candidate.inputs)


def _require_no_void_miss(log: Log, recalled: Recalled, model: str, gate: Gate) -> None:
    """Refuse a model that missed its margins in a comparison whose key has been revoked since.

    That holds for as long as the model that it lost to is in production, or was the last to be.
    """
    in_force = log.about(model, Comparison)
    comparisons = log.about(model, Comparison, even_void=True)
    void_comparisons = [comparison for comparison in comparisons if comparison not in in_force]
    if not void_comparisons:
        return
    last_promotions = log.of(Promotion, even_void=True)[-1:]
    rivals = {log.production_model, *(promotion.model for promotion in last_promotions)}
    if model in rivals:
        return
    for comparison in void_comparisons:
        if comparison.production in rivals and not recalled.causes_by_id(comparison.production):
            _refuse_if_any(bounds.missed_margins(gate, comparison))


def _first_comparison(log: Log, model: str, production: str) -> Comparison | None:
    """Return the comparison of these two models that counts, which is the first to be signed."""
    for comparison in log.about(model, Comparison):
        if comparison.production == production:
            return comparison
    return None


def _refuse_if_any(missed: list[str]) -> None:
    if missed:
        raise CheckError(f"It misses the gate: {'; '.join(missed)}.")
