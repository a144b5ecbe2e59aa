"""Checking each read of a source that has been recalled, while its rows can still be looked at.

A read that does not undo the source's correction names that correction among its `passes`. Any
other stays covered by the incident.
"""

import json
import logging
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime

from repro_pipelines.data import conditions
from repro_pipelines.data.sources import ResolvedSources, source_of
from repro_pipelines.data.sources.history import SourceHistory
from repro_pipelines.errors import ReproError
from repro_pipelines.registry.identity import contents_of, is_at_place_of, is_same_place
from repro_pipelines.registry.incidents import Case, IncidentState, read_incidents
from repro_pipelines.reprs import short
from repro_pipelines.store import index
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import INPUT, SourceVersion
from repro_pipelines.store.records.incidents import Correction, Incident
from repro_pipelines.store.records.references import blob
from repro_pipelines.trust.ledger import Ledger

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Screening:
    """A `Screen` for the sources of one run.

    Attributes:
        ledger: The store and its logs.
        as_of: The earlier time that the sources are read as of, if any.
    """

    ledger: Ledger
    as_of: datetime | None = None

    def __call__(
        self, sources: ResolvedSources, earlier: Sequence[SourceVersion] = ()
    ) -> ResolvedSources:
        """Return the sources with each version's `passes`. `earlier` saves checking twice."""
        incidents = read_incidents(self.ledger).values()
        versions = []
        for source in sources.each():
            (version,) = source.versions
            passes = [
                self._pass_of(state, case, source, earlier)
                for state in incidents
                for case in state.cases_of(version)
                if case.covers(version)
            ]
            versions.append(version.model_copy(update={"passes": tuple(filter(None, passes))}))
        return replace(sources, versions=tuple(versions))

    def _pass_of(
        self,
        state: IncidentState,
        case: Case,
        source: ResolvedSources,
        earlier: Sequence[SourceVersion],
    ) -> str | None:
        store = self.ledger.store
        (version,) = source.versions
        if self.as_of:
            return _pass_as_of(store, case, source, self.as_of)
        causes = [other for other in state.cases if other.source.direct and not case.source.direct]
        undone = index.relapses(store)
        if any(other.is_open or other.is_undone(undone) for other in (case, *causes)):
            return None

        correction = case.correction_for(version)
        passed = [read for read in earlier if correction.id in (read.passes or ())]
        since = next((read for read in passed if read.source_id == version.source_id), None)
        if since and since.state == version.state:
            return correction.id
        if self._finds_undone(case, source, since):
            return None

        # The condition may not run on a derived table, an input or a part. On the source, it does.
        if not (case.source.direct and _is_corrected_source(correction, version)):
            for origin in causes or [case]:
                present = self._present_source(origin)
                if present and self._finds_undone(origin, present, None):
                    return None
        return correction.id

    def _finds_undone(
        self, case: Case, source: ResolvedSources, since: SourceVersion | None
    ) -> bool:
        """Tell whether a version undoes its source's correction, and if so leave a note of that."""
        store = self.ledger.store
        (version,) = source.versions
        correction = case.correction_for(version)
        how = why_undone(store, case, correction, removed_by(store, correction), source, since)
        if how is None:
            return False
        log.warning(
            "Version %s of %s undoes the correction of a recall (%s): %s",
            short(version.version),
            version.name,
            case.incident.reason,
            how,
        )
        # A copy that is still wrong says nothing against the source that was corrected.
        if _is_corrected_source(correction, version):
            index.add_relapse(store, correction.id)
        return True

    def _present_source(self, case: Case) -> ResolvedSources | None:
        """Hold the source that was corrected at its present version, if it reads from here."""
        corrected = case.corrections[0].version
        if corrected is None:
            return None
        try:
            return ResolvedSources.now([source_of(corrected)], self.ledger.store.project)
        except ReproError as error:
            log.info("%s is not checked for the return of its fault. %s", case.name, error)
            return None


def _is_corrected_source(correction: Correction, version: SourceVersion) -> bool:
    """Tell whether a version is of the very source that was corrected, and of no part or copy."""
    corrected = correction.version
    if corrected is None or corrected.connector != version.connector:
        return False
    return corrected.source_id == version.source_id or corrected.name == version.name


def why_undone(
    store: Store,
    case: Case,
    correction: Correction,
    removed: Set[str],
    source: ResolvedSources,
    since: SourceVersion | None = None,
) -> str | None:
    """Say how a later version undoes a correction, if it does.

    `removed` is what the correction removed. `since` is a version between the two that is known
    not to undo it.
    """
    (version,) = source.versions
    if correction.is_at(version):
        return None

    # Where the condition describes the wrong values, it settles the matter.
    if correction.matches == 0:
        count = count_matches(store, case.incident, source)
        if count is not None:
            return f"{count:,} row(s) meet its condition again." if count else None
        if _is_corrected_source(correction, version):
            return "its condition no longer fits the columns, so it cannot be checked."

    restored = "it has brought back what the correction removed."
    if not removed.isdisjoint(contents_of(version)):
        return restored
    corrected = correction.version
    if corrected is None:
        return None
    identity = case.source.identity
    has_history = source.sources[0].has_history
    if version.source_id != corrected.source_id:
        is_old_table = has_history and version.source_id in identity.ids
        is_old_place = is_at_place_of(identity, version) and not is_same_place(corrected, version)
        return "it is what the correction replaced." if is_old_table or is_old_place else None
    if not has_history:
        return None
    history = SourceHistory(source.sources[0], source.root)
    is_of_format_1 = correction.removed is None  # It listed none, but the table's log may tell.
    if (
        is_of_format_1
        and corrected.is_numbered
        and history.version_numbered(int(corrected.version))
    ):
        removed = history.removed_files(case.incident.scope.from_version or 0, corrected)
    # The short way is enough to clear a version, but it may have gone back only as far as is right.
    starts = [since, corrected] if since else [corrected]
    is_restored = all(history.restores(start, version, removed) for start in starts)
    return restored if is_restored else None


def removed_by(store: Store, correction: Correction) -> set[str]:
    """Return what a source had while it was wrong, and did not have at its correction."""
    return set(json.loads(blob(correction.removed).read(store))) if correction.removed else set()


def count_matches(store: Store, incident: Incident, source: ResolvedSources) -> int | None:
    """Return how many rows meet an incident's condition, or None if there is none that fits."""
    where = incident.read_where(store)
    if where is None or source.versions[0].connector == INPUT:
        return None
    try:
        return conditions.count(source, where, incident.engine)
    except conditions.MisfitError:
        return None


def _pass_as_of(store: Store, case: Case, source: ResolvedSources, as_of: datetime) -> str | None:
    """Return a pass for a version of an earlier time that was before the fault, or after it."""
    (version,) = source.versions
    scope = case.incident.scope
    last_seen = case.source.last_seen
    is_same_table = version.is_numbered and last_seen and last_seen.source_id == version.source_id
    if scope.since and as_of < scope.since:
        return case.outside_pass
    if case.source.direct:
        if is_same_table and int(version.version) < (scope.from_version or 0):
            return case.outside_pass
        if count_matches(store, case.incident, source) == 0:
            return case.outside_pass
    for correction in case.corrections:
        # Of one table, its history shows which version is the later.
        is_comparable = correction.version and correction.version.source_id == version.source_id
        if correction.matches == 0 or not (is_comparable or as_of > correction.at):
            continue
        if why_undone(store, case, correction, removed_by(store, correction), source) is None:
            return correction.id
    return None
