"""Models, each with what has been decided about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from repro_pipelines.errors import IntegrityError
from repro_pipelines.registry import bundles, candidates, models
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store.records.trust import Verdict
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import Log


@dataclass(frozen=True)
class ModelStatus:
    bundle: Bundle
    verdict: Verdict | None
    promoted: bool
    experiment: bool
    recalled: bool


@dataclass(frozen=True)
class Listing:
    models: list[ModelStatus]
    """Newest first."""
    problems: list[str]
    """What is wrong with those that do not open."""
    left_out: int


def status_of(ledger: Ledger, bundle: Bundle) -> ModelStatus:
    name = bundle.provenance.spec.pipeline
    return _status(
        ledger,
        bundle,
        ledger.log(name),
        candidates.names_by_model(ledger.store, name).get(bundle.id, ()),
    )


def _status(ledger: Ledger, bundle: Bundle, log: Log, offers: Iterable[str]) -> ModelStatus:
    return ModelStatus(
        bundle=bundle,
        verdict=log.verdict_on(bundle.id, bundle.provenance.training_key),
        promoted=log.production is not None and log.production.model == bundle.id,
        recalled=bundle.id in log.recalled,
        experiment=all(
            found.experiment for found in candidates.loaded(ledger, log.pipeline, offers)
        ),
    )


def listing(ledger: Ledger, pipeline: str | None, newest: int | None = None) -> Listing:
    """The models of one pipeline or all. With `newest`, only so many are opened, and those in production."""
    offers = {
        name: candidates.names_by_model(ledger.store, name)
        for name in models.pipelines(ledger.store)
    }
    first_offer = {
        model: names[-1] for by_model in offers.values() for model, names in by_model.items()
    }
    # A model whose run was cut off has no candidate to tell its pipeline or its age, so it is always opened.
    ids = [
        id
        for id in models.ids(ledger.store)
        if not pipeline or id in offers.get(pipeline, ()) or id not in first_offer
    ]
    ids.sort(key=lambda id: first_offer.get(id, "~"), reverse=True)
    problems = set[str]()

    @cache
    def log_of(name: str) -> Log | None:
        try:
            (log := ledger.log(name)).of(Verdict)
        except IntegrityError as error:
            problems.add(str(error))
            return None
        return log

    def opened(id: str) -> ModelStatus | None:
        try:
            bundle = bundles.open_bundle(ledger, id)
            if pipeline in (None, name := bundle.provenance.spec.pipeline) and (
                log := log_of(name)
            ):
                return _status(ledger, bundle, log, offers.get(name, {}).get(id, ()))
        except IntegrityError as error:
            problems.add(str(error))
        return None

    logs = [log_of(name) for name in offers if pipeline in (None, name)]
    shown = {
        *ids[:newest],
        *(log.production.model for log in logs if log and log.production),
    } & set(ids)
    found = [model for model in ledger.store.each(opened, shown) if model]
    found.sort(key=lambda model: model.bundle.provenance.started, reverse=True)
    return Listing(found, sorted(problems), len(ids) - len(shown))
