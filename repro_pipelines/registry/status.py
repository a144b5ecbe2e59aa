"""What has been decided about a model: its verdict, and whether it is in production or recalled."""

from collections.abc import Iterable
from dataclasses import dataclass

from repro_pipelines.errors import IntegrityError
from repro_pipelines.registry import bundles, candidates, models, run_order
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.reprs import short
from repro_pipelines.store.records.decisions import Refusal, Verdict
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class ModelStatus:
    """A model, and what has been decided about it.

    Attributes:
        bundle: The model's files and provenance.
        verdict: The verdict that counts, or None if it has not been replayed.
        promoted: Whether it is its pipeline's production model now.
        experiment: Whether only experiments have arrived at it.
        recalled: Whether a recall bars it.
        refusal: The gate's refusal with its `reason`, unless the model has been let through since.
    """

    bundle: Bundle
    verdict: Verdict | None
    promoted: bool
    experiment: bool
    recalled: bool
    refusal: Refusal | None = None

    @property
    def refused(self) -> bool:
        """Whether the gate refused it when it last judged it."""
        return self.refusal is not None

    @property
    def model(self) -> str:
        """The model's id."""
        return self.bundle.id

    @property
    def state(self) -> str:
        """Whether it is in production, an experiment, refused or recalled, in words."""
        words = []
        if self.promoted:
            words.append("production")
        elif self.experiment:
            words.append("experiment")
        if self.refused:
            words.append("refused")
        if self.recalled:
            words.append("RECALLED")
        return ", ".join(words)

    def __repr__(self) -> str:
        verdict = self.verdict.verdict if self.verdict else None
        return (
            f"ModelStatus(model={short(self.model)!r}, pipeline={self.bundle.pipeline!r}, "
            f"verdict={verdict!r}, state={self.state!r})"
        )


@dataclass(frozen=True)
class Listing:
    """The models of one pipeline or all."""

    models: list[ModelStatus]
    """Newest first."""
    problems: list[str]
    """What is wrong with those that do not open."""
    left_out: int
    """How many older ones were not opened."""


def status_of(ledger: Ledger, bundle: Bundle) -> ModelStatus:
    """Return one model's status."""
    by_model = candidates.names_by_model(ledger.store, bundle.pipeline)
    return _status(ledger, Recalled(ledger), bundle, by_model.get(bundle.id, ()))


def _status(
    ledger: Ledger, recalled: Recalled, bundle: Bundle, candidate_names: Iterable[str]
) -> ModelStatus:
    log = ledger.log(bundle.pipeline)
    verdict = log.standing_verdict(bundle.id, bundle.declared_key, bundle.manifest)
    refusal = log.refusal_of(bundle.id)
    runs = candidates.load_unrevoked(ledger, bundle.pipeline, candidate_names)
    return ModelStatus(
        bundle=bundle,
        verdict=verdict.explained(ledger.store) if verdict else None,
        promoted=log.production_model == bundle.id,
        recalled=bool(recalled.causes(bundle)),
        experiment=all(candidate.experiment for candidate in runs),
        refusal=refusal.explained(ledger.store) if refusal else None,
    )


def listing(ledger: Ledger, pipeline: str | None, newest: int | None = None) -> Listing:
    """List the models of one pipeline or all.

    With `newest`, only so many are opened, and those that are in production.
    """
    store = ledger.store
    candidate_names = {
        name: candidates.names_by_model(store, name) for name in models.pipelines(store)
    }
    ids = _newest_first(models.ids(store), candidate_names, pipeline)
    problems: set[str] = set()
    recalled = Recalled(ledger)

    in_production = set()
    for name in [pipeline] if pipeline else candidate_names:
        try:
            log = ledger.log(name)
            in_production.add(log.production_model)
            log.prefetch(ids[:newest])
        except IntegrityError as error:
            problems.add(str(error))

    def open_status(id: str) -> ModelStatus | None:
        try:
            bundle = bundles.open_bundle(ledger, id)
            if pipeline in (None, bundle.pipeline):
                names = candidate_names.get(bundle.pipeline, {}).get(id, ())
                return _status(ledger, recalled, bundle, names)
        except IntegrityError as error:
            problems.add(str(error))
        return None

    def place(status: ModelStatus) -> tuple[bool, str]:
        names = candidate_names.get(status.bundle.pipeline, {}).get(status.model, ())
        text = run_order.place_of(status.bundle, names)
        return text is None, text or status.model

    shown = set(ids[:newest]) | in_production.intersection(ids)
    statuses = [status for status in store.each(open_status, filter(None, shown)) if status]
    statuses.sort(key=place, reverse=True)
    return Listing(statuses, sorted(problems), left_out=len(ids) - len(shown))


def _newest_first(
    ids: list[str], candidate_names: dict[str, dict[str, list[str]]], pipeline: str | None
) -> list[str]:
    """Order the models that may be a pipeline's by their first candidates, without opening any.

    A model whose run was cut off has no candidate to tell its pipeline or its age, so it is first.
    """
    first_candidate: dict[str, str] = {}
    for by_model in candidate_names.values():
        first_candidate |= {model: names[-1] for model, names in by_model.items()}
    cut_off = [id for id in ids if id not in first_candidate]
    wanted = candidate_names.get(pipeline, {}) if pipeline else first_candidate
    finished = [id for id in ids if id in wanted]
    return cut_off + sorted(finished, key=first_candidate.__getitem__, reverse=True)
