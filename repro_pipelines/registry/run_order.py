"""The order of a store's runs, and of the models that they trained. No clock decides it.

A run takes the next number before it reads any rows, so a slow run stays behind a later one.
"""

from collections.abc import Sequence

from repro_pipelines.registry import candidates
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.store import layout, sequences
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.decisions import Candidate, sortable
from repro_pipelines.store.records.references import Reference


def take_number(store: Store, pipeline: str) -> int:
    """Return the number of a run that begins now."""
    return sequences.take(store, layout.RUNS, after=max(_numbers(store, pipeline), default=0))


def last_number(store: Store, pipeline: str) -> int:
    """Return a number that every run so far has reached at most, and every later run exceeds."""
    return max([*sequences.numbers(store, layout.RUNS), *_numbers(store, pipeline)], default=0)


def references(store: Store, pipeline: str) -> list[Reference]:
    """Return the empty objects by which a pipeline's candidates hold their numbers."""
    paths = (layout.numbered(layout.RUNS, number) for number in _numbers(store, pipeline))
    return [Reference(path, sha256(b"")) for path in paths]


def place_of(bundle: Bundle, candidate_names: Sequence[str]) -> str | None:
    """Return a text that sorts a model by the run that trained it, given its candidates.

    If that run was cut off, the first to arrive at the model stands in. Without one, it is None.
    """
    if not candidate_names:
        return None
    provenance = bundle.provenance
    of_training = [name for name in candidate_names if name.endswith(provenance.run.id)]
    name = min(of_training or candidate_names)
    return name if Candidate.number_in(name) else sortable(provenance.started)


def _numbers(store: Store, pipeline: str) -> set[int]:
    """Return the numbers in a pipeline's candidates, which outlast a loss of the sequence."""
    return set(map(Candidate.number_in, candidates.names(store, pipeline))) - {0}
