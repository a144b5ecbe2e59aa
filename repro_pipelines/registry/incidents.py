"""Which reads of which sources are covered by an incident. Nothing here looks at a source.

An incident covers every read of its sources, but for those that a signed record clears:

- the incident itself lists the states that were read before the fault;
- a correction names the version that was found right;
- a later read names the corrections that it was checked against.

So no name, number or clock decides, and a read that nobody foresaw is covered.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from repro_pipelines.registry.identity import is_read_of, is_same_place
from repro_pipelines.reprs import short
from repro_pipelines.store.records.data import SourceVersion, data_version
from repro_pipelines.store.records.incidents import AffectedSource, Correction, Incident, Reopening
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class Case:
    """How an incident stands for one of its sources."""

    incident: Incident
    source: AffectedSource
    entries: tuple[Correction | Reopening, ...] = ()
    """Oldest first."""

    @property
    def name(self) -> str:
        """The source's name when the incident was recorded."""
        return self.source.source

    @property
    def is_open(self) -> bool:
        """Whether the source is still taken to be wrong."""
        return not self.corrections

    @cached_property
    def corrections(self) -> list[Correction]:
        """The corrections since it last opened, oldest first. The first is what ended it."""
        corrections: list[Correction] = []
        for entry in self.entries:
            corrections = [*corrections, entry] if isinstance(entry, Correction) else []
        return corrections

    @property
    def outside_pass(self) -> str:
        """What a read of an earlier time names, to say that it lies outside the fault."""
        return short(self.incident.id)

    def after(self, entries: Iterable[Correction | Reopening]) -> Self:
        """Return the case once those of these entries that are about its source are recorded."""
        own = (entry for entry in entries if entry.source == self.name)
        return replace(self, entries=(*self.entries, *own))

    def is_undone(self, relapses: Container[str]) -> bool:
        """Tell whether a run has seen the source undo the correction that it stands on."""
        return any(correction.id in relapses for correction in self.corrections)

    def correction_for(self, read: SourceVersion) -> Correction:
        """Return the newest correction of the place that was read, or else the newest of all."""
        at_place = [entry for entry in self.corrections if is_same_place(entry.version, read)]
        return (at_place or self.corrections)[-1]

    def concerns(self, read: SourceVersion) -> bool:
        """Tell whether a read is of this source."""
        return read.name == self.name or is_read_of(self.source.identity, read)

    def ends_at(self, read: SourceVersion) -> bool:
        """Tell whether a read is of the very version that a correction found right."""
        return any(isinstance(entry, Correction) and entry.is_at(read) for entry in self.entries)

    def covers(self, read: SourceVersion) -> bool:
        """Tell whether a read of this source is taken to be wrong."""
        if self.ends_at(read):
            return False
        if format_1 := self.source.format_1:
            if data_version(read.changed_in, read.source_id, None) in format_1.wrong_versions:
                return True
            if read.passes is None:  # It was made before the incident, or passed that release.
                return False
        return self._clearances.isdisjoint([read.state, *(read.passes or ())])

    @cached_property
    def _clearances(self) -> set[str]:
        """Every state that is known to be right, and every pass that counts."""
        clearances = {*self.source.clear, self.outside_pass}
        for entry in self.entries:
            if isinstance(entry, Correction):
                clearances |= {entry.id, *entry.later}
        return clearances


@dataclass(frozen=True)
class IncidentState:
    """An incident, and all that has been recorded of it since."""

    incident: Incident
    cases: tuple[Case, ...]
    """The faulty source's come before those that are derived from it."""

    @classmethod
    def of(cls, incident: Incident, entries: Iterable[Correction | Reopening] = ()) -> Self:
        """Return the state of an incident that has these later entries."""
        sources = sorted(incident.affected_sources, key=lambda source: not source.direct)
        opened = cls(incident, tuple(Case(incident, source) for source in sources))
        return opened.after([*_unwritten_corrections(incident), *entries])

    def after(self, entries: Sequence[Correction | Reopening]) -> Self:
        """Return the state once these entries are recorded too."""
        return replace(self, cases=tuple(case.after(entries) for case in self.cases))

    @property
    def waiting(self) -> list[Case]:
        """The sources that are not corrected yet."""
        return [case for case in self.cases if case.is_open]

    @cached_property
    def rows(self) -> set[str]:
        """The start of the identity of each snapshot that a wrong version has given."""
        later = (entry.rows for case in self.cases for entry in case.entries)
        return set(self.incident.rows).union(*later)

    def is_undone(self, relapses: Container[str]) -> bool:
        """Tell whether a run has seen one of its sources undo the correction that it stands on."""
        return any(case.is_undone(relapses) for case in self.cases)

    def cases_of(self, read: SourceVersion) -> list[Case]:
        """Return the cases that a read belongs to.

        A derived table that no pipeline had declared at the time shares the fate of them all.
        """
        cases = [case for case in self.cases if case.concerns(read)]
        if not cases and read.upstream and read.upstream.asset in self.incident.downstream:
            return list(self.cases)
        return cases

    def covers(self, read: SourceVersion) -> bool:
        """Tell whether a read is taken to be wrong."""
        return any(case.covers(read) for case in self.cases_of(read))

    def ends_at(self, reads: Sequence[SourceVersion]) -> bool:
        """Tell whether any of these reads is of the very version that a correction found right."""
        return any(case.ends_at(read) for case in self.cases for read in reads)


def read_incidents(ledger: Ledger) -> dict[str, IncidentState]:
    """Return every incident by its id, oldest first."""
    entries = ledger.shared_log.of_any(Incident, Correction, Reopening)
    incidents: dict[str, Incident] = {}
    sequels: dict[str, list[Correction | Reopening]] = {}
    for entry in entries:
        if isinstance(entry, Incident):
            incidents.setdefault(entry.id, entry)
        elif isinstance(entry, Correction | Reopening):
            sequels.setdefault(entry.incident, []).append(entry)
    return {id: IncidentState.of(incidents[id], sequels.get(id, ())) for id in incidents}


def _unwritten_corrections(incident: Incident) -> list[Correction]:
    """Return a correction for each source that format 1 found right again as it recalled it."""
    authorship = incident.model_dump(include={"by", "run", "at", "reason"})
    return [
        Correction(incident=incident.id, source=source.source, version=None, **authorship)
        for source in incident.affected_sources
        if source.format_1 and source.format_1.was_corrected
    ]
