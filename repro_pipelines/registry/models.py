"""Finding models: by id, by prefix, or as NAME@production and NAME@latest."""

from collections.abc import Iterator
from functools import cache

from repro_pipelines.errors import NotFoundError, listed
from repro_pipelines.registry import bundles, candidates
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.base import short
from repro_pipelines.store.records.model import TrainingSpec
from repro_pipelines.store.records.trust import Candidate
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import SHARED


def pipelines(store: Store) -> list[str]:
    return [name for name in store.children("pipelines") if name != SHARED]


def ids(store: Store) -> list[str]:
    """Every model that has a manifest."""
    suffix = bundles.MANIFEST_SUFFIX
    return [
        entry.removesuffix(suffix) for entry in store.children("models") if entry.endswith(suffix)
    ]


def require_pipeline(store: Store, name: str) -> None:
    if name not in pipelines(store):
        raise NotFoundError(
            f"The store has no pipeline {name!r}. It has: {listed(pipelines(store))}."
        )


def resolve(ledger: Ledger, wanted: str) -> str:
    """The id that MODEL stands for."""
    name, at, alias = wanted.partition("@")
    if not at:
        # A model that has lost its manifest is found too, so that the loss can be reported.
        known = {
            entry.removesuffix(bundles.MANIFEST_SUFFIX) for entry in ledger.store.children("models")
        }
        found = sorted(id for id in known if wanted and id.startswith(wanted))
        if len(found) == 1:
            return found[0]
        raise NotFoundError(
            f"Expected one model whose id starts with {wanted!r}; found {listed(map(short, found))}. "
            "Give an id from `repro list`, NAME@production or NAME@latest."
        )
    require_pipeline(ledger.store, name)
    if alias not in ("production", "latest"):
        raise NotFoundError(f"Expected {name}@production or {name}@latest; found {wanted!r}.")
    entry = (
        ledger.log(name).production if alias == "production" else candidates.newest(ledger, name)
    )
    if entry is None:
        raise NotFoundError(f"{name} has no {alias} model yet. `repro list` shows what there is.")
    return entry.model


def candidate_for(ledger: Ledger, pipeline: str, model: str) -> Candidate:
    """The newest run that arrived at this model, preferring those that were not experiments."""
    regular = candidates.newest(ledger, pipeline, model=model)
    if candidate := regular or next(candidates.newest_first(ledger, pipeline, model=model), None):
        return candidate
    raise NotFoundError(f"Model {short(model)} is not one of {pipeline}'s.")


def pipeline_of(ledger: Ledger, model: str) -> str:
    """From the candidates, so that it is known even when the model's own files are damaged."""
    for name in pipelines(ledger.store):
        if any(candidates.newest_first(ledger, name, model=model)):
            return name
    raise NotFoundError(
        f"The run that trained model {short(model)} did not finish. Run its pipeline again."
    )


def ancestors(ledger: Ledger, spec: TrainingSpec) -> Iterator[Bundle]:
    while spec.parent and spec.parent.model:
        yield (parent := bundles.open_bundle(ledger, spec.parent.model))
        spec = parent.provenance.spec


def recall_in_line(ledger: Ledger, bundle: Bundle, *, itself: bool = True) -> str | None:
    """Why the model, or one that it descends from, is recalled."""
    recalled = cache(lambda pipeline: ledger.log(pipeline).recalled)
    for model in (*([bundle] if itself else []), *ancestors(ledger, bundle.provenance.spec)):
        if recall := recalled(model.provenance.spec.pipeline).get(model.id):
            return f"{'It' if model is bundle else f'Its ancestor {short(model.id)}'} is recalled ({recall.reason})."
    return None
