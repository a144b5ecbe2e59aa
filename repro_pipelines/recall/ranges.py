"""Whether a source's history bears out the last wrong version that a person has named."""

from dataclasses import dataclass

from repro_pipelines.data import conditions
from repro_pipelines.errors import DataError
from repro_pipelines.recall.inspection import Inspection
from repro_pipelines.store.records.data import SourceVersion


@dataclass(frozen=True)
class RangeEnd:
    """The last version of a range, and what came after it."""

    last: SourceVersion
    following: SourceVersion | None
    """The next version that is more than upkeep, if there is one yet."""
    is_rewritten: bool
    """Whether that version changed or removed rows."""


def end_of_range(inspection: Inspection) -> RangeEnd | None:
    """Return how an incident's range ends, or None if it names no end or history cannot show it."""
    last = _last_version(inspection) if inspection.source else None
    if last is None:
        return None
    following = _next_change(inspection, last)
    if following is None:
        return RangeEnd(last, None, is_rewritten=False)
    is_rewritten = inspection.history.was_rewritten(last, following)
    if is_rewritten is None:
        return None
    return RangeEnd(last, following, is_rewritten and not _are_alike(inspection, last, following))


def _last_version(inspection: Inspection) -> SourceVersion | None:
    scope = inspection.incident.scope
    ends = []
    if scope.to_version is not None:
        ends.append(inspection.history.version_numbered(scope.to_version))
    if scope.until is not None:
        ends.append(inspection.history.version_at(scope.until))
    known = [version for version in ends if version and version.is_numbered]
    return min(known, key=lambda version: int(version.version), default=None)


def _next_change(inspection: Inspection, last: SourceVersion) -> SourceVersion | None:
    assert inspection.version
    for number in range(int(last.version) + 1, int(inspection.version.version) + 1):
        version = inspection.history.version_numbered(number)
        if version and not version.has_rows_of(last):
            return version
    return None


def _are_alike(inspection: Inspection, one: SourceVersion, other: SourceVersion) -> bool:
    """Tell whether two versions are seen to have the same rows, or the same wrong ones."""
    incident = inspection.incident
    where = incident.read_where(inspection.store)
    try:
        fingerprints = {
            conditions.fingerprint(inspection.held_at(version), where, incident.engine)
            for version in (one, other)
        }
    except DataError:
        return False
    return len(fingerprints) == 1
