"""Every read of every source that a store knows of: for a snapshot, a split or an input."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property

from repro_pipelines.errors import IntegrityError
from repro_pipelines.registry import bundles, lineage, models
from repro_pipelines.store import index, layout
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Snapshot, SourceVersion
from repro_pipelines.store.records.model import Provenance


class Reads:
    """The index of reads, with the record of each version loaded only once it is asked for."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._snapshot = cache(lambda id: Snapshot.load(store, id))
        self._other_versions: dict[SourceRead, SourceVersion] = {}

    @cached_property
    def all(self) -> list[SourceRead]:
        """Every read, oldest first."""
        store = self._store
        with_other_reads = set(models.ids(store)) - index.plain_models(store)
        store.each(self._note_other_reads, with_other_reads)
        reads = [*index.source_reads(store), *self._other_versions]
        return sorted(reads, key=lambda read: read.read_at)

    def version(self, read: SourceRead) -> SourceVersion:
        """Return the whole record of the version that was read."""
        if read.model:
            return self._other_versions[read]
        sources = self._snapshot(read.snapshot).sources
        return next(source for source in sources if source.name == read.source)

    def versions(self, reads: Iterable[SourceRead]) -> dict[SourceRead, SourceVersion]:
        """Return the records of many reads, which are fetched side by side."""
        wanted = list(reads)
        return dict(zip(wanted, self._store.each(self.version, wanted), strict=True))

    def samples(self, reads: Iterable[SourceRead], *, by_files: bool) -> list[SourceVersion]:
        """Return the newest version of each source among these reads, or each set of its files."""
        newest = {_kind_of(read, by_files): read for read in reads}
        return list(self.versions(newest.values()).values())

    def of(self, is_wanted: Callable[[SourceVersion], bool], *, by_files: bool) -> list[SourceRead]:
        """Return the reads of the sources that pass a test, which one version answers for all.

        With `by_files`, the answer may differ between the versions of a source that is files.
        """
        newest = {_kind_of(read, by_files): read for read in self.all}
        versions = self.versions(newest.values())
        wanted = {kind for kind, read in newest.items() if is_wanted(versions[read])}
        return [read for read in self.all if _kind_of(read, by_files) in wanted]

    def _note_other_reads(self, model: str) -> None:
        """Note a model's inputs and imported split. Like the index, this is not verified."""
        path = layout.bundle_file(model, bundles.PROVENANCE)
        with suppress(IntegrityError):  # Nothing can use a damaged model.
            provenance = Provenance.parse(self._store.get(path), path)
            for version in lineage.of_model(self._store, provenance).other_reads:
                read = SourceRead.of(version, provenance.spec.pipeline, provenance.started)
                self._other_versions[read._replace(model=model)] = version


def _kind_of(read: SourceRead, by_files: bool) -> tuple[str | None, ...]:
    """Return what two reads share if one's record tells what the other is a read of."""
    files = read.version if by_files and not read.is_numbered else None
    return read.source, read.source_id, files
