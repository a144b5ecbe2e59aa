"""Whether an automatic promotion would undo a person's decision, or a later run's."""

from collections.abc import Container, Sequence

from repro_pipelines.registry import candidates
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Candidate, Promotion, Verdict, sortable
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log


def why_superseded(ledger: Ledger, log: Log, candidate: Candidate, bundle: Bundle) -> str | None:
    """Say why a candidate must not replace production automatically, if it must not."""
    production = log.production
    if production is None:
        return None

    promotions = log.of(Promotion)
    twins = _twins(log, promotions, bundle)
    if removal := removal_by_person(promotions, twins):
        return (
            f"{removal.by} took it out of production ({removal.reason}), "
            "so only a person puts it back."
        )

    newest = candidates.newest(ledger, candidate.pipeline, model=production.model)
    if is_overtaken(candidate, production, newest):
        return f"Model {short(production.model)}, from a later run or decision, is in production."
    return None


def _twins(log: Log, promotions: Sequence[Promotion], bundle: Bundle) -> set[str]:
    """Return the model, and those of its declared key that a person took out of production.

    An upgrade of this package trains such a model again under a new id, and must not bring it back.
    """
    taken_out = {entry.replaces for entry in promotions if entry.replaces and _is_by_person(entry)}
    twins = {bundle.id}
    for model in taken_out:
        verdicts = log.about(model, Verdict)
        if any(verdict.attached_to == bundle.declared_key for verdict in verdicts):
            twins.add(model)
    return twins


def removal_by_person(promotions: Sequence[Promotion], twins: Container[str]) -> Promotion | None:
    """Return the last entry to involve one of these models, if in it a person took that out."""
    for promotion in reversed(promotions):
        if promotion.model in twins:
            return None
        if promotion.replaces in twins:
            return promotion if _is_by_person(promotion) else None
    return None


def is_overtaken(
    candidate: Candidate, production: Promotion, newest_for_production: Candidate | None
) -> bool:
    """Tell whether production comes from a run or a decision later than the candidate's run.

    A run that arrived at production's model again counts too, though it left nothing in the log.
    Candidates' names sort by when their runs began, and so can be compared with a sortable time.
    """
    promoted = production.candidate or sortable(production.at)
    if promoted > candidate.name:
        return True
    return newest_for_production is not None and newest_for_production.name > candidate.name


def _is_by_person(promotion: Promotion) -> bool:
    return promotion.candidate is None
