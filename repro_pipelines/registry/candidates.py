"""Which runs arrived at which models, in the order in which the runs began."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from repro_pipelines.errors import IntegrityError, RevokedError
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.trust import Candidate
from repro_pipelines.trust import signatures
from repro_pipelines.trust.ledger import Ledger

_CANDIDATE = signatures.predicate_type("candidate")


def _folder(pipeline: str) -> str:
    return f"pipelines/{pipeline}/candidates"


def save(ledger: Ledger, candidate: Candidate) -> None:
    signed = signatures.sign(
        ledger.keys, "builder", {"model": candidate.model}, _CANDIDATE, candidate.as_json()
    )
    ledger.store.create(f"{_folder(candidate.pipeline)}/{candidate.name}.json", signed)


def load(ledger: Ledger, pipeline: str, name: str) -> Candidate:
    path = f"{_folder(pipeline)}/{name}.json"
    candidate = Candidate.parse(
        signatures.verify(
            ledger.keys, "builder", _CANDIDATE, ledger.store.get(path), path
        ).predicate,
        path,
    )
    if (candidate.pipeline, candidate.name) != (pipeline, name):
        raise IntegrityError(
            f"{path} was altered: it was signed as {candidate.name} of {candidate.pipeline}."
        )
    return candidate


def names(store: Store, pipeline: str) -> list[str]:
    """Newest first."""
    files = reversed(store.children(_folder(pipeline)))
    return [file.removesuffix(".json") for file in files if file.endswith(".json")]


def names_by_model(store: Store, pipeline: str) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in names(store, pipeline):
        found[Candidate.model_in(name)].append(name)
    return dict(found)


def loaded(ledger: Ledger, pipeline: str, named: Iterable[str]) -> Iterator[Candidate]:
    """Those that no revoked key has signed."""
    for name in named:
        with suppress(RevokedError):
            yield load(ledger, pipeline, name)


def newest_first(ledger: Ledger, pipeline: str, *, model: str = "") -> Iterator[Candidate]:
    """The pipeline's candidates, or those for one model."""
    return loaded(
        ledger, pipeline, (name for name in names(ledger.store, pipeline) if model in name)
    )


def newest(ledger: Ledger, pipeline: str, *, model: str = "") -> Candidate | None:
    """The newest candidate that is not an experiment."""
    return next(
        (found for found in newest_first(ledger, pipeline, model=model) if not found.experiment),
        None,
    )
