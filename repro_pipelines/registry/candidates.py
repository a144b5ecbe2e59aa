"""Which runs arrived at which models, in the order in which the runs began."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from repro_pipelines.errors import IntegrityError, RevokedError
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.decisions import Candidate
from repro_pipelines.trust import signatures
from repro_pipelines.trust.ledger import Ledger

_CANDIDATE = signatures.predicate_type("candidate")


def add(ledger: Ledger, candidate: Candidate) -> Candidate:
    """Save a candidate after any others of its number, and return it as it was saved."""
    if candidate.number:
        numbers = [Candidate.number_in(name) for name in names(ledger.store, candidate.pipeline)]
        candidate = candidate.model_copy(update={"attempt": numbers.count(candidate.number)})
    save(ledger, candidate)
    return candidate


def save(ledger: Ledger, candidate: Candidate) -> None:
    """Sign a candidate as the builder, and store it."""
    subject = {"model": candidate.model}
    signed = signatures.sign(ledger.keys, "builder", subject, _CANDIDATE, candidate.as_json())
    ledger.store.create(layout.candidate(candidate.pipeline, candidate.name), signed)


def load(ledger: Ledger, pipeline: str, name: str) -> Candidate:
    """Return the candidate of this name, verified."""
    path = layout.candidate(pipeline, name)
    statement = signatures.verify(ledger.keys, "builder", _CANDIDATE, ledger.store.get(path), path)
    candidate = Candidate.parse(statement.predicate, path)
    if (candidate.pipeline, candidate.name) != (pipeline, name):
        raise IntegrityError(
            f"{path} was altered: it was signed as {candidate.name} of {candidate.pipeline}."
        )
    return candidate


def load_unrevoked(ledger: Ledger, pipeline: str, names: Iterable[str]) -> Iterator[Candidate]:
    """Yield the candidates of these names, but for those that a revoked key signed."""
    for name in names:
        with suppress(RevokedError):
            yield load(ledger, pipeline, name)


def names(store: Store, pipeline: str) -> list[str]:
    """Return the names of a pipeline's candidates, newest first."""
    files = reversed(store.children(layout.candidates(pipeline)))
    return [file.removesuffix(".json") for file in files if file.endswith(".json")]


def names_by_model(store: Store, pipeline: str) -> dict[str, list[str]]:
    """Return the names of each model's candidates, newest first."""
    by_model = defaultdict(list)
    for name in names(store, pipeline):
        by_model[Candidate.model_in(name)].append(name)
    return dict(by_model)


def newest_first(ledger: Ledger, pipeline: str, *, model: str = "") -> Iterator[Candidate]:
    """Yield a pipeline's candidates, or those for one model."""
    matching = (name for name in names(ledger.store, pipeline) if model in name)
    return load_unrevoked(ledger, pipeline, matching)


def newest(ledger: Ledger, pipeline: str, *, model: str = "") -> Candidate | None:
    """Return the newest candidate that is not an experiment."""
    for candidate in newest_first(ledger, pipeline, model=model):
        if not candidate.experiment:
            return candidate
    return None
