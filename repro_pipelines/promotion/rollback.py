"""Returning to a model that has been in production."""

from collections.abc import Callable, Container, Iterable, Sequence

from repro_pipelines.errors import CheckError, NotFoundError
from repro_pipelines.promotion import eligibility, precedence
from repro_pipelines.promotion.decision import Decision, unchanged
from repro_pipelines.registry import bundles, run_order
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Promotion
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log


def roll_back(ledger: Ledger, pipeline: str, to: str | None, actor: Actor, reason: str) -> Decision:
    """Return to a model that has been in production.

    That is `to`, or else the last one that is neither recalled nor a twin of production.
    """
    while True:
        if decision := _try_to_roll_back(ledger, pipeline, to, actor, reason):
            return decision


def _try_to_roll_back(
    ledger: Ledger, pipeline: str, to: str | None, actor: Actor, reason: str
) -> Decision | None:
    """Decide on the logs as they are. None means that one has grown meanwhile: decide again."""
    log = ledger.log(pipeline)
    recalled = Recalled(ledger)
    promotions = log.of(Promotion)
    production = log.production_model
    models = succession(log.of(Promotion, even_void=True), log.void_of(Promotion))

    def is_usable(model: str) -> bool:
        return bundles.has_manifest(ledger.store, model) and not recalled.causes_by_id(model)

    # 1. There is a model to return to.
    model = to
    if not model and production:
        model = rollback_target(_without_twins(log, models), is_usable)
    if not model:
        raise NotFoundError(_no_target_message(pipeline, models, production))

    try:
        # 2. It has been through the gate.
        if not any(promotion.model == model for promotion in promotions):
            raise CheckError(
                "It has never been in production. `repro promote` takes it through the gate."
            )

        # 3. It is still intact, its PASS still counts, and no recall reaches it.
        bundle = eligibility.intact_bundle(ledger, model)
        eligibility.require_pass(ledger, log, bundle)
        recalled.require_not(bundle)
    except CheckError as error:
        return Decision(model, "refused", str(error))

    # 4. It replaces production.
    if model == production:
        return unchanged(bundle)
    rollback = Promotion(
        kind="rollback",
        model=model,
        manifest=bundle.manifest,
        replaces=production,
        candidate=None,
        gate=None,
        last_run=run_order.last_number(ledger.store, pipeline),
        **actor.says(reason),
    )
    if not ledger.append_if_unchanged(pipeline, rollback):
        return None
    return Decision(model, "rolled back", reason, bundle)


def _without_twins(log: Log, models: Sequence[str]) -> list[str]:
    """Return a succession without the earlier models of production's rows, code and parameters."""
    *earlier, production = models
    keys = precedence.declared_keys(log, production)
    others = [model for model in earlier if keys.isdisjoint(precedence.declared_keys(log, model))]
    return [*others, production]


def _no_target_message(pipeline: str, models: Sequence[str], production: str | None) -> str:
    message = f"{pipeline} has no earlier production model to roll back to."
    if production and len(models) > 1:
        message += (
            f" Model {short(models[-2])} has the same rows, code and parameters as production. "
            "To return to it anyway, name it with --to."
        )
    return message


def succession(promotions: Iterable[Promotion], void: Container[Promotion] = ()) -> list[str]:
    """Return the models that led to the one in production, which is the last.

    A rollback drops those that came after its model, so that a second one goes further back.
    A `void` entry, whose key is revoked, adds no model, but a rollback still drops the one it left.
    """
    models: list[str] = []
    for promotion in promotions:
        if promotion in void:
            if promotion.kind == "rollback":
                models = [model for model in models if model != promotion.replaces]
            continue
        if promotion.model in models:
            position = models.index(promotion.model)
            if promotion.kind == "rollback":
                del models[position:]
            else:
                del models[position]
        models.append(promotion.model)
    return models


def rollback_target(models: Sequence[str], is_usable: Callable[[str], bool]) -> str | None:
    """Return the last usable model of a succession before production, or None if it has no other.

    If none is usable, that is production's predecessor, whose refusal then says why.
    """
    earlier = models[:-1]
    if not earlier:
        return None
    for model in reversed(earlier):
        if is_usable(model):
            return model
    return earlier[-1]
