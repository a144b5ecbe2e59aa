"""When an incident ends for a source, and when it opens again.

It ends in one of three ways, and no load of new rows is any of them:

1. A person names the last wrong version, and the commit after that rewrote or removed rows.
2. Its condition matches no row of a version that has rows.
3. A person says that the source is right.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from repro_pipelines.data import conditions
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.recall import corrections
from repro_pipelines.recall.inspection import Inspection
from repro_pipelines.recall.ranges import RangeEnd, end_of_range
from repro_pipelines.recall.scopes import in_scope
from repro_pipelines.registry.incidents import Case
from repro_pipelines.registry.screening import removed_by, why_undone
from repro_pipelines.reprs import short
from repro_pipelines.store import index
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.incidents import Correction, Reopening

_BY_PERSON = "a person says so"


@dataclass(frozen=True)
class Word:
    """What a person has just said of an incident. A sensor says none of it."""

    states_the_fault: bool = False
    """They have given its range, which vouches for the last wrong version in it."""
    corrected: bool = False
    """The faulty source is right as it stands, and so is what has been derived from it since."""
    corrected_by_name: Collection[str] = ()
    """These derived sources are right as they stand."""
    other_name: str | None = None
    """Their word is about this source, which is where the faulty one was before its correction."""
    reason: str | None = None
    """Why they say that it is corrected, if they have given a reason."""


class Review:
    """Looks at one source of an incident, and gathers the entries that have to be recorded.

    Attributes:
        case: How the incident stands for the source once they are.
        entries: Oldest first.
        drafts: The corrections among them.
        notes: What a person should know, as sentences.
    """

    def __init__(
        self,
        case: Case,
        inspection: Inspection,
        causes: Sequence["Review"],
        word: Word,
        actor: Actor,
    ) -> None:
        """`causes` is the finished reviews of the sources that this one is derived from."""
        self.case = case
        self.entries: list[Correction | Reopening] = []
        self.drafts: list[corrections.Draft] = []
        self.notes: list[str] = []
        self._seen = inspection
        self._causes = causes
        self._word = word
        self._actor = actor

    def run(self) -> None:
        """Try each way to end in turn. A range's end is in the past, so it may be undone since."""
        vouched_for: set[str] = set()
        is_first_ending = self.case.source.direct and not self.case.entries
        if is_first_ending and self._word.states_the_fault and self.case.incident.scope.has_end:
            if range_end := end_of_range(self._seen):
                self._end_by_rewrite(range_end)
            else:
                vouched_for = self._after_the_range()
        if not self.case.is_open and not self._word.other_name:
            self._reopen_if_wrong_again()
        if self.case.is_open:
            self._end_by_condition(vouched_for if self._word.corrected else ())
        if self._is_said_to_be_right():
            self._end_by_word(vouched_for)
        if self.case.is_open:
            self.notes.append(self._what_it_waits_for())

    # The three endings

    def _end_by_rewrite(self, end: RangeEnd) -> None:
        if end.following is None:
            return
        if end.is_rewritten:
            how = f"it rewrote rows of version {end.last.version}"
            self._correct(self._seen.held_at(end.following), how)
        else:
            self.notes.append(
                f"Version {end.following.version} of {self.case.name} left the rows of version "
                f"{end.last.version} as they were, so the range has no end."
            )

    def _end_by_condition(self, vouched_for: Iterable[str]) -> None:
        source = self._seen.source
        if source and self._seen.matches == 0 and conditions.count(source, None) > 0:
            self._correct(source, "no row meets the condition", vouched_for)

    def _end_by_word(self, vouched_for: Iterable[str]) -> None:
        seen = self._seen
        if seen.error and seen.is_declared:
            raise seen.error
        if self.case.is_open or (seen.version and not self.case.ends_at(seen.version)):
            self._correct(seen.source, _BY_PERSON, vouched_for)
            if seen.matches:
                self.notes.append(
                    f"{seen.matches:,} row(s) still meet the condition. If they are wrong, give "
                    "the recall again without --corrected."
                )

    def _is_said_to_be_right(self) -> bool:
        """Tell whether a person's word is about this source."""
        if self.case.source.direct:
            return self._word.corrected
        if any(cause.case.is_open for cause in self._causes):
            return False
        if self.case.name in self._word.corrected_by_name:
            return True
        return self._word.corrected and not (self.case.is_open and self._is_stale())

    def _is_stale(self) -> bool:
        """Tell whether a derived table evidently still has rows from before the correction."""
        version = self._seen.version
        if version is None:
            return False
        corrected = [cause.case.corrections[0].version for cause in self._causes]
        if any(cause and version.changed_at < cause.changed_at for cause in corrected):
            return True
        trained_on = [read for read in self._seen.reads.values() if self.case.covers(read)][:1]
        for read in self._seen.recalled_reads[-1:] or trained_on:
            if read.source_id == version.source_id:
                return self._seen.history.was_rewritten(read, version) is False
        return False

    def _after_the_range(self) -> set[str]:
        """Return the states that were read only after the incident's range."""
        reads = self._seen.reads
        scope = self.case.incident.scope
        within = {version.state for read, version in reads.items() if in_scope(scope, read)}
        return {version.state for version in reads.values()} - within

    def _correct(
        self, source: ResolvedSources | None, how: str, vouched_for: Iterable[str] = ()
    ) -> None:
        at_version = f" at version {short(source.versions[0].version)}" if source else ""
        by_person = how == _BY_PERSON
        finding = f"{self.case.name} is right{at_version}, as {how}."
        authorship = self._actor.says(
            self._word.reason if by_person and self._word.reason else finding
        )
        draft = corrections.draft(
            self._seen, self.case, source, authorship, vouched_for, by_person=by_person
        )
        self.drafts.append(draft)
        self._record(draft.entry, finding)

    # Opening again

    def _reopen_if_wrong_again(self) -> None:
        if any(isinstance(entry, Reopening) for cause in self._causes for entry in cause.entries):
            self._reopen("what it is made from is.")
        elif how := self._why_undone():
            self._reopen(how)
        elif self.case.is_undone(index.relapses(self._seen.store)):
            self._reopen("a run has read a version that undid its correction.")

    def _why_undone(self) -> str | None:
        seen = self._seen
        if seen.source is None or seen.version is None:
            return None
        correction = self.case.correction_for(seen.version)
        removed = self.drafts[-1].removed if self.drafts else removed_by(seen.store, correction)
        return why_undone(seen.store, self.case, correction, removed, seen.source)

    def _reopen(self, how: str) -> None:
        finding = f"The recall of {self.case.name} opens again: {how}"
        reopening = Reopening(
            incident=self.case.incident.id,
            source=self.case.name,
            version=self._seen.version,
            **self._actor.says(finding),
        )
        self._record(reopening, finding)

    def _record(self, entry: Correction | Reopening, note: str) -> None:
        self.entries.append(entry)
        self.notes.append(note)
        self.case = self.case.after([entry])

    def _what_it_waits_for(self) -> str:
        """Say what has become of a source that is still taken to be wrong, and how to end that."""
        seen = self._seen
        name = seen.version.name if seen.version else self.case.name
        command = (
            seen.incident.command(seen.store) if self.case.source.direct else f"repro recall {name}"
        )
        confirm = f"say so: `{command} --corrected`."
        if waiting := [cause.case.name for cause in self._causes if cause.case.is_open]:
            return f"{name} is made from {waiting[0]}, which has to be corrected first."
        if seen.error and seen.is_declared:
            return str(seen.error)
        if seen.version is None:
            return f"No pipeline reads {name} any more. If it is gone for good, {confirm}"
        if not self.case.source.direct:
            origin = self.case.incident.source
            return f"{name} is made from {origin}. Once it has been rebuilt in full, {confirm}"

        why = "nothing shows that it is right"
        if seen.matches:
            why = f"{seen.matches:,} row(s) meet the condition"
        last_seen = self.case.source.last_seen
        if last_seen and last_seen.state != seen.version.state:
            return (
                f"{name} has changed since the recall, to version {short(seen.version.version)}, "
                f"but {why}. If it is right now, {confirm}"
            )
        return f"In {name}, {why}. Once it is right, {confirm}"
