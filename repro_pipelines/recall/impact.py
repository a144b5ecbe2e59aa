"""Which models a source reached. In doubt, a model is listed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from repro_pipelines.errors import NotFoundError, listed
from repro_pipelines.pipeline import Source
from repro_pipelines.recall.findings import Affected, Finding
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.registry.incidents import in_scope
from repro_pipelines.reprs import short
from repro_pipelines.store import index
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.decisions import Scope
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class Impact:
    models: list[Affected]
    wrong: list[SourceRead]
    direct: set[str]
    """The names under which pipelines read the source itself."""
    latest: dict[str, SourceRead]
    """The last read of each source that the fault can reach."""


def impact(
    ledger: Ledger,
    fault: Fault,
    downstream: Collection[str] | None = None,
    declared: Sequence[Source] = (),
) -> Impact:
    """Find the models that a fault has reached.

    Args:
        downstream: The assets after the source in Dagster's graph, if it is in the graph.
        declared: The project's sources, by which the kinds that it wrote itself are read.
    """
    source, scope = fault.source, fault.scope
    everything, upstreams = index.source_reads(ledger.store), index.upstreams(ledger.store)
    names = {source, *(name for name, asset in upstreams if asset == source)}
    # Another pipeline may read the same table under another name.
    places = {seen.source_id for seen in everything if seen.source in names}
    direct = [seen for seen in everything if seen.source in names or seen.source_id in places]
    names = {seen.source for seen in direct}
    derived = {name for name, asset in upstreams if asset in (downstream or ())} - names
    indirect = [seen for seen in everything if seen.source in derived]
    if not direct and downstream is None:
        known = sorted({seen.source for seen in everything})
        raise NotFoundError(
            f"No pipeline has read a source or asset {source!r}. They have read: "
            f"{listed(known, 30)}."
        )

    in_range = [seen for seen in direct if in_scope(scope, seen)]
    if fault.where is None:
        findings = dict.fromkeys(in_range, Finding(True, "It was made from this version."))
    else:
        # Polars and deltalake take longer to import than a question about versions takes to answer.
        from repro_pipelines.recall import wrong_rows

        findings = wrong_rows.locate(ledger.store, in_range, fault.where, declared)
    # A derived table may carry the fault for as long as it likes, so only the start of the range
    # narrows it.
    start = Scope(since=scope.since)
    for seen in (seen for seen in indirect if in_scope(start, seen)):
        findings[seen] = Finding(False, f"It reads {seen.source}, which is made from {source}.")

    latest = {
        seen.source: seen for seen in sorted([*direct, *indirect], key=lambda seen: seen.read_at)
    }
    models = affected(ledger, findings.items())
    for entry in (entry for entry in models if entry.finding.ids is not None):
        entry.folds = wrong_rows.folds_of(ledger, entry)
    return Impact(models, list(findings), names, latest)


def needs_project(store: Store, fault: Fault) -> bool:
    """Tell whether `impact` needs the project's graph or its sources, which take time to load."""
    # Only a source that names its upstream can be downstream of anything.
    if index.upstreams(store) or not index.has_source(store, fault.source):
        return True
    if fault.where is None:
        return False
    reads = {
        read.source_id: read for read in index.source_reads(store) if read.source == fault.source
    }
    return any(index.version_read(store, read).is_custom for read in reads.values())


def affected(ledger: Ledger, findings: Iterable[tuple[SourceRead, Finding]]) -> list[Affected]:
    """Return the models made from these reads and their descendants, production's first."""
    found: dict[str, Affected] = {}
    made_from = cache(lambda pipeline: index.models(ledger.store, pipeline))
    production = cache(lambda pipeline: ledger.log(pipeline).production_model)
    by_rows = defaultdict(list)
    for seen, finding in findings:
        by_rows[seen.pipeline, seen.rows].append((seen.version, finding))
    for (pipeline, rows), reads in by_rows.items():
        versions = list(dict.fromkeys(version for version, _ in reads))
        surest = max((finding for _, finding in reads), key=lambda finding: finding.certain)
        for model in made_from(pipeline).get(rows, ()):
            found[model] = Affected(
                model, pipeline, model == production(pipeline), surest, versions
            )

    children, pending = index.children(ledger.store), list(found.values())
    while pending:
        parent = pending.pop()
        for pipeline, model in children.get(parent.model, ()):
            if model not in found:
                inherited = Finding(
                    parent.finding.certain, f"It was warm-started from {short(parent.model)}."
                )
                found[model] = Affected(model, pipeline, model == production(pipeline), inherited)
                pending.append(found[model])
    return sorted(found.values(), key=lambda entry: (not entry.promoted, entry.pipeline))
