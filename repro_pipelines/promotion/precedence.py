"""Whether an automatic promotion would undo a person's decision, or a later run's."""

from collections.abc import Container, Sequence

from repro_pipelines.registry import candidates
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Candidate, Promotion, Verdict
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log, is_by_person


def why_superseded(ledger: Ledger, log: Log, candidate: Candidate, bundle: Bundle) -> str | None:
    """Say why a candidate must not go into production automatically, if it must not.

    What a revoked key signed still keeps a model out.
    """
    promotions = log.of(Promotion, even_void=True)
    if not promotions:
        return None

    twins = _twins(log, promotions, bundle)
    if removal := removal_by_person(promotions, twins, log.void_of(Promotion)):
        return (
            f"{removal.by} took it out of production ({removal.reason}), "
            "so only a person puts it back."
        )

    def overtakes(promotion: Promotion) -> bool:
        newest = candidates.newest(ledger, candidate.pipeline, model=promotion.model)
        return is_overtaken(candidate, promotion, newest)

    production = log.production
    if production and overtakes(production):
        return f"Model {short(production.model)}, from a later run or decision, is in production."
    last = promotions[-1]
    if last != production and last.model != candidate.model and overtakes(last):
        return (
            f"Model {short(last.model)}, from a later run or decision, was in production until a "
            "key was revoked. Run the pipeline again, or use `repro promote`."
        )
    return None


def declared_keys(log: Log, model: str) -> set[str]:
    """Return the declared key that a model's verdicts name, even if its files are gone.

    Models that share it are twins: an upgrade of this package trained one again under a new id.
    """
    verdicts = log.about(model, Verdict, even_void=True)
    return {verdict.attached_to for verdict in verdicts if verdict.attached_to}


def _twins(log: Log, promotions: Sequence[Promotion], bundle: Bundle) -> set[str]:
    """Return the model, and those of its twins that a person took out of production."""
    taken_out = {entry.replaces for entry in promotions if entry.replaces and is_by_person(entry)}
    twins = {model for model in taken_out if bundle.declared_key in declared_keys(log, model)}
    return twins | {bundle.id}


def removal_by_person(
    promotions: Sequence[Promotion], twins: Container[str], void: Container[Promotion] = ()
) -> Promotion | None:
    """Return the last entry to involve one of these models, if in it a person took that out.

    A `void` entry, whose key is revoked, counts only for taking a model out.
    """
    for promotion in reversed(promotions):
        is_removal = promotion.replaces in twins and is_by_person(promotion)
        if promotion in void:
            if is_removal:
                return promotion
        elif promotion.model in twins:
            return None
        elif promotion.replaces in twins:
            return promotion if is_removal else None
    return None


def is_overtaken(
    candidate: Candidate, production: Promotion, newest_for_production: Candidate | None
) -> bool:
    """Tell whether production comes from a run or a decision later than the candidate's run.

    A run that arrived at production's model again counts too, though it left nothing in the log.
    """
    if _is_later(production, candidate):
        return True
    return newest_for_production is not None and newest_for_production.name > candidate.name


def _is_later(promotion: Promotion, candidate: Candidate) -> bool:
    """Tell whether a promotion is of a later run, or a person's since the candidate's run began."""
    if promotion.candidate:
        return promotion.candidate > candidate.name
    if promotion.last_run is not None:
        return promotion.last_run >= candidate.number
    # Format 1 has only times, and comes before every run that has a number.
    return not candidate.number and promotion.at > candidate.run.began
