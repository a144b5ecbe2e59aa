"""Which sources a fault is in or has reached, and which of their reads are wrong."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from repro_pipelines.errors import DataError, NotFoundError, listed
from repro_pipelines.recall.declared import Declared
from repro_pipelines.recall.findings import Finding
from repro_pipelines.recall.reads import Reads
from repro_pipelines.recall.scopes import Fault, in_scope
from repro_pipelines.registry.identity import identity_of, is_read_of
from repro_pipelines.store import index
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import INPUT, SourceVersion
from repro_pipelines.store.records.incidents import Identity, Scope

_MOST_NAMES_SHOWN = 30

Current = Callable[[str, SourceVersion | None], SourceVersion | None]
"""Gives the version that a source is at now, from its name and the version that was read last."""


@dataclass(frozen=True)
class Suspect:
    """A source that was wrong, or that is made from one that was."""

    name: str
    direct: bool
    identity: Identity
    last_seen: SourceVersion | None
    reads: list[SourceRead]
    """Every read of it, under any name, oldest first."""
    wrong: Mapping[SourceRead, Finding]


@dataclass(frozen=True)
class Search:
    """Follows a fault through a store's reads and a project's graph."""

    store: Store
    reads: Reads
    declared: Declared
    current: Current

    def suspects(self, fault: Fault) -> tuple[list[Suspect], set[str]]:
        """Return a fault's sources, the faulty ones first, and the assets derived from it."""
        upstreams = set(index.upstreams(self.store))
        upstreams |= {
            (source.name, source.upstream) for source in self.declared.sources if source.upstream
        }
        known = {read.source for read in self.reads.all}
        known |= {source.name for source in self.declared.sources}

        names = known & {fault.source}
        names |= {name for name, asset in upstreams if asset == fault.source}
        if not names and self.declared.downstream_of(fault.source) is None:
            raise NotFoundError(
                f"No pipeline has read a source or asset {fault.source!r}. They have read: "
                f"{listed(sorted(known), _MOST_NAMES_SHOWN)}."
            )
        direct = [self._faulty(name, fault) for name in sorted(names)]

        names |= {read.source for suspect in direct for read in suspect.reads}
        assets = {fault.source, *names, *(asset for name, asset in upstreams if name in names)}
        downstream = {
            after for asset in assets for after in self.declared.downstream_of(asset) or ()
        }
        derived_names = {name for name, asset in upstreams if asset in downstream} - names
        derived = [self._derived(name, fault) for name in sorted(derived_names)]
        return [*direct, *derived], downstream

    def _faulty(self, name: str, fault: Fault) -> Suspect:
        scope = fault.scope
        identity, last_seen, reads = self._identify(name, scope)
        has_numbers = scope.from_version is not None or scope.to_version is not None
        if has_numbers and last_seen and not last_seen.is_numbered:
            raise DataError(
                f"Source {name} was read at a version that has no number. "
                "Narrow it with --since and --until."
            )
        in_range = _in_range(reads, scope, identity.ids)
        if fault.where is None:
            wrong = {
                read: self._finding(read, has_numbers and not read.is_numbered) for read in in_range
            }
        else:
            # Polars takes longer to import than a question about versions takes to answer.
            from repro_pipelines.recall import wrong_rows

            versions = self.reads.versions(in_range)
            wrong = wrong_rows.locate(self.store, versions, fault.where, self.declared.sources)
        return Suspect(name, True, identity, last_seen, reads, wrong)

    def _finding(self, read: SourceRead, is_in_doubt: bool) -> Finding:
        """Say how a read in the range reached its models."""
        if not read.model:
            why = "It was made from this version."
        elif self.reads.version(read).connector == INPUT:
            why = f"It has this version as its input {read.source}."
        else:
            why = "Its split was imported from this version."
        return Finding(not is_in_doubt, why)

    def _derived(self, name: str, fault: Fault) -> Suspect:
        # A derived table has its own numbers, and may carry the fault for as long as it likes.
        scope = Scope(since=fault.scope.since)
        identity, last_seen, reads = self._identify(name, scope)
        finding = Finding(False, f"It reads {name}, which is made from {fault.source}.")
        wrong = dict.fromkeys(_in_range(reads, scope, identity.ids), finding)
        return Suspect(name, False, identity, last_seen, reads, wrong)

    def _identify(
        self, name: str, scope: Scope
    ) -> tuple[Identity, SourceVersion | None, list[SourceRead]]:
        """Return what a name has stood for in a range, its newest version, and every read of it."""
        named = [read for read in self.reads.all if read.source == name]
        in_range = [read for read in named if in_scope(scope, read)]
        versions = self.reads.samples([*in_range, *named[-1:]], by_files=True)
        last_read = self.reads.version(named[-1]) if named else None
        last_seen = self.current(name, last_read) or last_read
        identity = identity_of([*versions, last_seen] if last_seen else versions)

        def is_of_source(version: SourceVersion) -> bool:
            return version.name == name or is_read_of(identity, version)

        return identity, last_seen, self.reads.of(is_of_source, by_files=bool(identity.contents))


def _in_range(reads: list[SourceRead], scope: Scope, tables: Collection[str]) -> list[SourceRead]:
    """Return the reads that a range takes in. Its numbers are those of these tables.

    Numbers start again when a table is recreated or restored from a backup. So a range with an open
    end also takes in each version that was first read after one of its own.
    """
    times_only = Scope(since=scope.since, until=scope.until)
    met = set()
    has_begun = False
    in_range = []
    for read in reads:
        is_new = read.content not in met
        met.add(read.content)
        is_own = read.source_id in tables
        if in_scope(scope if is_own else times_only, read):
            has_begun |= is_own
            in_range.append(read)
        elif is_new and has_begun and not scope.has_end:
            in_range.append(read)
    return in_range
