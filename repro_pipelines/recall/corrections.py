"""Writing down a correction, with all that later reads of its source are checked against."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.errors import DataError
from repro_pipelines.recall.inspection import Inspection
from repro_pipelines.registry.identity import contents_of
from repro_pipelines.registry.incidents import Case
from repro_pipelines.registry.screening import why_undone
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records.base import canonical
from repro_pipelines.store.records.data import SourceVersion
from repro_pipelines.store.records.entries import Authorship
from repro_pipelines.store.records.incidents import Correction, Reopening


@dataclass(frozen=True)
class Draft:
    """A correction that is not recorded yet, and what it has removed from its source."""

    entry: Correction
    removed: set[str]

    @property
    def blob(self) -> bytes:
        """The stored form of `removed`."""
        return _blob_of(self.removed)


def draft(
    inspection: Inspection,
    case: Case,
    source: ResolvedSources | None,
    authorship: Authorship,
    vouched_for: Iterable[str],
    *,
    by_person: bool,
) -> Draft:
    """Return the correction of a source at the version that it is held at.

    `vouched_for` is the states after the fault that a person's word clears too.
    """
    version = source.versions[0] if source else None
    removed = _removed_by(inspection, case, version)
    correction = Correction(
        incident=case.incident.id,
        source=case.name,
        version=version,
        by_person=by_person,
        matches=inspection.count_matches(source) if source else None,
        later=tuple(sorted(vouched_for)),
        removed=sha256(_blob_of(removed)),
        **authorship,
    )
    bare = Draft(correction, removed)
    if version and inspection.version and version.state != inspection.version.state:
        update = {"later": _read_since(inspection, case, bare, version)}
    else:
        update = {"aliases": _aliases(inspection, case, bare)}
    return replace(bare, entry=correction.model_copy(update=update))


def _blob_of(removed: set[str]) -> bytes:
    return canonical(sorted(removed))


def _removed_by(inspection: Inspection, case: Case, version: SourceVersion | None) -> set[str]:
    """Return what a source has had while it was wrong, and does not have at this version."""
    known = [read for read in inspection.reads.values() if read.name == case.name]
    known += [
        entry.version for entry in case.entries if isinstance(entry, Reopening) and entry.version
    ]
    if case.source.last_seen:
        known.append(case.source.last_seen)
    removed: set[str] = set()
    for read in known:
        if case.covers(read) and not read.is_numbered:
            removed |= contents_of(read)
    if version is None:
        return removed
    first = case.incident.scope.from_version if case.source.direct else None
    removed |= inspection.history.removed_files(first or 0, version)
    return removed - contents_of(version)


def _aliases(inspection: Inspection, case: Case, correction: Draft) -> tuple[str, ...]:
    """Return the states of the project's other ways to the same files, where they are right."""
    states = set()
    for other in inspection.present.files():
        (version,) = other.versions
        if not case.concerns(version) or correction.entry.is_at(version):
            continue
        with suppress(DataError):
            if not why_undone(inspection.store, case, correction.entry, correction.removed, other):
                states.add(version.state)
    return tuple(sorted(states))


def _read_since(
    inspection: Inspection, case: Case, correction: Draft, corrected: SourceVersion
) -> tuple[str, ...]:
    """Return the states that have been read since an earlier version, and do not undo it."""
    later = {
        read.state: read
        for read in inspection.reads.values()
        if read.source_id == corrected.source_id and read.is_numbered
        if int(read.changed_in) > int(corrected.changed_in)
    }
    by_log_alone = correction.entry.model_copy(update={"matches": None})
    right: list[SourceVersion] = []
    for read in sorted(later.values(), key=lambda read: int(read.changed_in)):
        source = inspection.held_at(read)
        since = right[-1] if right else None
        # A VACUUM may have taken the rows, and then the log has to do.
        for entry in (correction.entry, by_log_alone):
            with suppress(DataError):
                if not why_undone(inspection.store, case, entry, correction.removed, source, since):
                    right.append(read)
                break
    return tuple(read.state for read in right)
