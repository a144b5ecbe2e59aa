"""Which versions of which sources are known to be wrong."""

from dataclasses import dataclass
from typing import Self

from repro_pipelines.errors import CheckError, DataError
from repro_pipelines.reprs import short
from repro_pipelines.store import index
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.records.data import Snapshot, SourceVersion
from repro_pipelines.store.records.decisions import AffectedSource, Correction, Incident, Scope
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class Incidents:
    all: dict[str, Incident]
    corrections: dict[tuple[str, str], SourceVersion]
    """By incident and source."""

    @classmethod
    def read(cls, ledger: Ledger) -> Self:
        log = ledger.shared_log
        # Of two runs that record the same thing at once, the first counts.
        return cls(
            {incident.id: incident for incident in reversed(log.of(Incident))},
            {
                (entry.incident, entry.version.name): entry.version
                for entry in reversed(log.of(Correction))
            },
        )

    def waiting(self, incident: Incident) -> list[AffectedSource]:
        """The incident's sources that are not corrected yet."""
        return [
            t
            for t in incident.affected_sources
            if t.still_wrong and (incident.id, t.source) not in self.corrections
        ]

    def covers(self, incident: Incident, seen: SourceRead) -> bool:
        """Tell whether a read is of wrong rows.

        Those are a known version's, or any made between the incident and its correction.
        """
        affected = next(
            (affected for affected in incident.affected_sources if affected.source == seen.source),
            None,
        )
        corrected = affected and self.corrections.get((incident.id, affected.source))
        if affected is None or (corrected and seen.is_among([corrected.data_version])):
            return False
        if seen.is_among(affected.data_versions):
            return True
        if affected.still_wrong is None:
            return False
        return _time(affected.still_wrong) <= seen.changed_at and (
            not corrected or seen.changed_at < _time(corrected)
        )

    def may_cover(self, incident: Incident, seen: SourceRead) -> bool:
        """Tell whether an earlier version lies in an incident's range, and before its correction.

        An incident lists only the versions that had been read by then.
        """
        for affected in incident.affected_sources:
            if affected.source != seen.source:
                continue
            corrected = self.corrections.get((incident.id, affected.source))
            end = _time(corrected) if corrected else index.milliseconds(incident.at)
            scope = incident.scope if affected.direct else Scope(since=incident.scope.since)
            return seen.changed_at < end and in_scope(scope, seen)
        return False

    def require_clear(self, snapshot: Snapshot) -> None:
        """Raise if a snapshot was taken from a recalled version."""
        for incident in self.all.values():
            for seen in index.source_reads_of(snapshot, ""):
                if self.covers(incident, seen) or (
                    snapshot.as_of and self.may_cover(incident, seen)
                ):
                    remedy = (
                        "Correct it, and run the recall again."
                        if self.waiting(incident)
                        else "Take a new one."
                    )
                    raise CheckError(
                        f"Snapshot {short(snapshot.fingerprint)} is recalled, as it was "
                        "taken from version "
                        f"{short(seen.version)} of {seen.source} ({incident.reason}). {remedy}"
                    )


def in_scope(scope: Scope, seen: SourceRead) -> bool:
    """Tell whether the rows that were read stood in the source at some point of the range."""
    if scope.from_version is not None or scope.to_version is not None:
        if not seen.is_numbered:
            raise DataError(
                f"Source {seen.source} was read at a version that has no number. "
                "Narrow it with --since and --until."
            )
        last = int(seen.changed_in) if scope.to_version is None else scope.to_version
        if int(seen.version) < (scope.from_version or 0) or int(seen.changed_in) > last:
            return False
    return (scope.since is None or seen.read_at >= index.milliseconds(scope.since)) and (
        scope.until is None or min(seen.changed_at, seen.read_at) <= index.milliseconds(scope.until)
    )


def _time(version: SourceVersion) -> int:
    return index.milliseconds(version.changed_at)
