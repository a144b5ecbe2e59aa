"""Finding models: by id, by its start, as NAME@production or NAME@latest, and by descent."""

from collections.abc import Iterator

from repro_pipelines.errors import NotFoundError, listed
from repro_pipelines.registry import bundles, candidates
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.reprs import short
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.decisions import Candidate
from repro_pipelines.store.records.model import TrainingSpec
from repro_pipelines.trust.ledger import Ledger


def pipelines(store: Store) -> list[str]:
    """Return the name of every pipeline that has stored anything."""
    return [name for name in store.children(layout.PIPELINES) if name != layout.SHARED_LOG]


def ids(store: Store) -> list[str]:
    """Return the id of every model that has a manifest."""
    suffix = layout.MANIFEST_SUFFIX
    names = store.children(layout.MODELS)
    return [name.removesuffix(suffix) for name in names if name.endswith(suffix)]


def require_pipeline(store: Store, name: str) -> None:
    """Refuse the name of a pipeline that has stored nothing."""
    known = pipelines(store)
    if name not in known:
        raise NotFoundError(f"The store has no pipeline {name!r}. It has: {listed(known)}.")


def resolve(ledger: Ledger, model: str) -> str:
    """Return the id that an id, the start of one, NAME@production or NAME@latest stands for."""
    if not isinstance(model, str):
        raise NotFoundError(
            f"Expected a model's id or name, such as a result's `model`; found {model!r}."
        )
    name, at, alias = model.partition("@")
    if not at:
        return _with_prefix(ledger.store, model)
    require_pipeline(ledger.store, name)
    if alias not in ("production", "latest"):
        raise NotFoundError(f"Expected {name}@production or {name}@latest; found {model!r}.")
    holder = (
        ledger.log(name).production if alias == "production" else candidates.newest(ledger, name)
    )
    if holder is None:
        raise NotFoundError(f"{name} has no {alias} model yet. `repro list` shows what there is.")
    return holder.model


def _with_prefix(store: Store, prefix: str) -> str:
    """Return the one id that starts so. A model that has lost its manifest is found too."""
    known = {name.removesuffix(layout.MANIFEST_SUFFIX) for name in store.children(layout.MODELS)}
    matching = sorted(id for id in known if prefix and id.startswith(prefix))
    if len(matching) != 1:
        raise NotFoundError(
            f"Expected one model whose id starts with {prefix!r}; found "
            f"{listed(map(short, matching))}. "
            "Give an id from `repro list`, NAME@production or NAME@latest."
        )
    return matching[0]


def open_model(ledger: Ledger, model: str) -> Bundle:
    """Resolve a model's name, and open its bundle."""
    return bundles.open_bundle(ledger, resolve(ledger, model))


def candidate_for(ledger: Ledger, pipeline: str, model: str) -> Candidate:
    """Return the newest run that arrived at a model, preferring those that were no experiment."""
    candidate = candidates.newest(ledger, pipeline, model=model)
    if candidate is None:
        candidate = next(candidates.newest_first(ledger, pipeline, model=model), None)
    if candidate is None:
        raise NotFoundError(f"Model {short(model)} is not one of {pipeline}'s.")
    return candidate


def pipeline_of(ledger: Ledger, model: str) -> str:
    """Return a model's pipeline. The candidates tell it even when the model's files are damaged."""
    for name in pipelines(ledger.store):
        if any(candidates.newest_first(ledger, name, model=model)):
            return name
    raise NotFoundError(
        f"The run that trained model {short(model)} did not finish. Run its pipeline again."
    )


def ancestors(ledger: Ledger, spec: TrainingSpec) -> Iterator[Bundle]:
    """Yield the model that a training was warm-started from, then its parent, and so on."""
    while spec.parent and spec.parent.model:
        parent = bundles.open_bundle(ledger, spec.parent.model)
        yield parent
        spec = parent.provenance.spec
