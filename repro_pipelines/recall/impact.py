"""Which models a source reached. In doubt, a model is listed."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

from repro_pipelines.recall.declared import Declared
from repro_pipelines.recall.findings import Affected, Finding
from repro_pipelines.recall.reads import Reads
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.recall.suspects import Search, Suspect
from repro_pipelines.reprs import short
from repro_pipelines.store import index
from repro_pipelines.store.index import Child, SourceRead
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import SCORED_BY, SourceVersion
from repro_pipelines.store.records.model import Scoring
from repro_pipelines.trust.ledger import Ledger


def impact(ledger: Ledger, fault: Fault, declared: Declared) -> list[Affected]:
    """Return the models that a fault has reached, those in production first."""
    store = ledger.store
    reads = Reads(store)

    def current(name: str, last_read: SourceVersion | None) -> SourceVersion | None:
        """Look at a source only if it has never been read under this name."""
        if last_read:
            return None
        from repro_pipelines.recall.present import Present  # It takes time to import.

        return Present(store.project, declared).version(name, None)

    suspects, _ = Search(store, reads, declared, current).suspects(fault)
    return Descent(ledger, reads).of_suspects(suspects)


def needs_project(store: Store, fault: Fault) -> bool:
    """Tell whether `impact` needs the project's graph or its sources, which take time to load."""
    # Only a source that names its upstream can be downstream of anything.
    if index.upstreams(store) or not index.has_source(store, fault.source):
        return True
    if fault.where is None:
        return False
    named = [read for read in index.source_reads(store) if read.source == fault.source]
    return any(version.is_custom for version in Reads(store).samples(named, by_files=False))


class Descent:
    """The way from reads to the models that were made from them, and on to their descendants."""

    def __init__(self, ledger: Ledger, reads: Reads) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._reads = reads
        self._models = cache(lambda pipeline: index.models(ledger.store, pipeline))

    def of_suspects(self, suspects: Iterable[Suspect]) -> list[Affected]:
        """Return the models that these sources' wrong reads reached, with the rows' folds."""
        findings = [item for suspect in suspects for item in suspect.wrong.items()]
        models = self.with_descendants(self.made_from(findings))
        with_ids = [affected for affected in models if affected.finding.ids is not None]
        if with_ids:
            from repro_pipelines.recall.wrong_rows import folds_of  # It takes time to import.

            for affected in with_ids:
                affected.folds = folds_of(self._ledger, affected)
        return models

    def made_from(self, findings: Iterable[tuple[SourceRead, Finding]]) -> list[Affected]:
        """Return the models that were made from these reads, each with its surest finding."""
        reached: dict[str, Affected] = {}
        for read, finding in findings:
            for model in self._models_of(read):
                affected = reached.setdefault(model, self.affected(read.pipeline, model, finding))
                if finding.certain and not affected.finding.certain:
                    affected.finding = finding
                if read.version not in affected.versions:
                    affected.versions.append(read.version)
        return list(reached.values())

    def with_descendants(self, models: Iterable[Affected]) -> list[Affected]:
        """Add all that builds on some models, and each one's scorings. Production's come first."""
        reached = {affected.model: affected for affected in models}
        pending = list(reached.values())
        while pending:
            origin = pending.pop()
            routes = (
                (self._warm_starts, f"It was warm-started from {short(origin.model)}."),
                (self._readers_of_scores, f"It read the scores of {short(origin.model)}."),
            )
            for children, why in routes:
                for pipeline, model in children.get(origin.model, ()):
                    if model not in reached:
                        finding = Finding(origin.finding.certain, why)
                        reached[model] = self.affected(pipeline, model, finding)
                        pending.append(reached[model])

        for scoring in self._scorings:
            if scoring.model in reached:
                reached[scoring.model].scorings.append(scoring)
        return sorted(reached.values(), key=lambda entry: (not entry.promoted, entry.pipeline))

    @property
    def children(self) -> dict[str, list[Child]]:
        """The models that build on each model, by a warm start or by reading its scores."""
        warm_starts = self._warm_starts
        readers = self._readers_of_scores
        models = warm_starts.keys() | readers.keys()
        return {model: [*warm_starts.get(model, ()), *readers.get(model, ())] for model in models}

    def affected(self, pipeline: str, model: str, finding: Finding) -> Affected:
        """Return the entry for a model."""
        is_promoted = model == self._ledger.log(pipeline).production_model
        return Affected(model, pipeline, is_promoted, finding)

    def _models_of(self, read: SourceRead) -> list[str]:
        return [read.model] if read.model else self._models(read.pipeline).get(read.rows, [])

    @cached_property
    def _warm_starts(self) -> dict[str, list[Child]]:
        return index.children(self._store)

    @cached_property
    def _scorings(self) -> list[Scoring]:
        store = self._store
        scorings = store.each(lambda id: Scoring.load(store, id), index.every_scoring(store))
        return sorted(scorings, key=lambda scoring: scoring.at)

    @cached_property
    def _readers_of_scores(self) -> dict[str, list[Child]]:
        if not self._scorings:
            return {}
        by_table = defaultdict(set)
        for scoring in self._scorings:
            by_table[posixpath.normpath(scoring.table)].add(scoring.model)

        def scorers(version: SourceVersion) -> Iterable[str]:
            if version.passes is None:  # Format 1 did not note which scores it read.
                return by_table.get(posixpath.normpath(version.location), ())
            return version.scored_by

        def has_scores(version: SourceVersion) -> bool:
            return SCORED_BY in version.details or bool(scorers(version))

        readers: defaultdict[str, list[Child]] = defaultdict(list)
        reads = self._reads.of(has_scores, by_files=False)
        for read, version in self._reads.versions(reads).items():
            for scorer in scorers(version):
                readers[scorer] += [Child(read.pipeline, model) for model in self._models_of(read)]
        return dict(readers)
