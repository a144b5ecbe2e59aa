"""A recall: record an incident, bar what it reached, and tell when each pipeline can retrain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse

from repro_pipelines.data import snapshots
from repro_pipelines.errors import DataError, IntegrityError, listed
from repro_pipelines.recall.declared import Declared
from repro_pipelines.recall.endings import Review, Word
from repro_pipelines.recall.findings import Affected, Finding
from repro_pipelines.recall.impact import Descent
from repro_pipelines.recall.inspection import Inspection
from repro_pipelines.recall.order import retraining_order
from repro_pipelines.recall.present import Present
from repro_pipelines.recall.reads import Reads
from repro_pipelines.recall.repeats import may_be_back_unseen, was_premature
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.recall.suspects import Search, Suspect
from repro_pipelines.registry import bundles, lineage, models
from repro_pipelines.registry.incidents import Case, IncidentState, read_incidents
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.layout import SHARED_LOG
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.decisions import Recall
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.incidents import (
    DEFAULT_REASON,
    AffectedSource,
    Correction,
    Incident,
    Reopening,
    Scope,
)
from repro_pipelines.store.records.references import Erasable, save_blob
from repro_pipelines.trust.ledger import Ledger


@dataclass(frozen=True)
class Plan:
    """What a recall would do now. Making one writes nothing."""

    state: IncidentState
    """The incident as it stands once the plan is carried out."""
    entries: list[Incident | Correction | Reopening]
    """What is not recorded yet."""
    blobs: list[bytes]
    models: list[Affected]
    retrain: list[str]
    """Each pipeline comes after those that it builds on."""
    notes: list[str]
    """What became of each source, and what a person can do about it."""

    @property
    def incident(self) -> Incident:
        """The incident that it records or continues."""
        return self.state.incident

    @property
    def is_new(self) -> bool:
        """Whether the incident is not recorded yet."""
        return any(isinstance(entry, Incident) for entry in self.entries)

    @property
    def waiting_for(self) -> list[str]:
        """The sources that are not corrected yet."""
        return [case.name for case in self.state.waiting]

    @property
    def summary(self) -> str:
        """The plan, in a few sentences."""
        incident = self.incident
        in_production = sum(affected.promoted for affected in self.models)
        sentences = []
        if not self.is_new:
            sentences.append(
                f"This continues the recall of {incident.at:%Y-%m-%d} ({incident.reason})."
            )
        sentences.append(
            f"Recall {len(self.models):,} model(s), of which {in_production:,} in production."
        )
        if self.retrain:
            sentences.append(f"Retrain {listed(self.retrain)}.")
        if self.waiting_for:
            sentences.append(
                f"Wait for {listed(self.waiting_for)}: not corrected yet, so nothing trains on it."
            )
        return " ".join([*sentences, *self.notes])


class Planner:
    """Works out one plan, from one look at the store and at each source."""

    def __init__(self, ledger: Ledger, declared: Declared, actor: Actor) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._declared = declared
        self._actor = actor
        self._incidents = read_incidents(ledger)
        self._reads = Reads(ledger.store)
        self._present = Present(ledger.store.project, declared)
        self._descent = Descent(ledger, self._reads)

    def recall(self, fault: Fault, reason: str, *, corrected: bool = False) -> Plan:
        """Plan a person's recall. `corrected` is their word that the source is right now."""
        if corrected and fault.is_bare and (plan := self._confirmation(fault, reason)):
            return plan
        earlier = self._same_recall(fault, reason)
        if earlier and not self._starts_anew(earlier, corrected):
            return self._plan(earlier, Word(states_the_fault=True, corrected=corrected))

        search = Search(self._store, self._reads, self._declared, self._present.version)
        # Whether a range has an end is for a correction to say.
        suspects, downstream = search.suspects(Fault(fault.source, fault.scope.start, fault.where))
        _require_first_version(fault, suspects)
        spared = self._still_right(earlier) if earlier else []
        where = None if fault.where is None else Erasable.of(fault.where)
        incident = Incident(
            id=digest_of(
                fault.source,
                fault.scope.as_json(),
                where and where.sha256,
                reason,
                earlier and earlier.incident.id,
            ),
            source=fault.source,
            scope=fault.scope,
            where=where,
            engine="duckdb",
            affected_sources=tuple(self._affected_source(suspect, spared) for suspect in suspects),
            downstream=tuple(sorted(downstream)),
            **self._actor.says(reason),
        )
        word = Word(states_the_fault=True, corrected=corrected)
        return self._plan(IncidentState.of(incident), word, self._descent.of_suspects(suspects))

    def follow_up(self, incident: str) -> Plan:
        """Plan the next step of a recorded incident, on the evidence of its sources alone."""
        if incident not in self._incidents:
            raise DataError(f"The store has no incident {incident}.")
        return self._plan(self._incidents[incident], Word())

    # Which incident a person means

    def _same_recall(self, fault: Fault, reason: str) -> IncidentState | None:
        """Return the incident that this recall continues. A new one would bar the replacements."""
        for state in reversed(self._incidents.values()):
            is_continued = state.waiting or state.incident.reason == reason
            if is_continued and self._is_about(state, fault):
                return state
        return None

    def _starts_anew(self, state: IncidentState, corrected: bool) -> bool:
        """Tell whether giving an incident's recall again reports a fault that it does not cover."""
        if self._is_unfinished(state) if corrected else state.waiting:
            return False
        for case in (case for case in state.cases if case.source.direct):
            seen = self._inspect(case)
            if may_be_back_unseen(case, seen) or (not corrected and was_premature(case, seen)):
                return True
        return False

    def _still_right(self, state: IncidentState) -> list[Case]:
        """Return the cases of a finished incident whose corrections a new one need not doubt."""
        return [case for case in state.cases if not was_premature(case, self._inspect(case))]

    def _confirmation(self, fault: Fault, reason: str) -> Plan | None:
        """Plan a bare `--corrected`, unless it is a new recall of all that was read until now."""
        state = self._to_confirm(fault, reason)
        if state is None:
            return None
        word = Word(reason=None if reason == DEFAULT_REASON else reason)
        named = [case for case in state.cases if fault.source in self._names_of(case)]
        if derived := [case.name for case in named if not case.source.direct]:
            return self._plan(state, replace(word, corrected_by_name=derived))
        if not named and fault.source != state.incident.source:
            return self._plan(state, replace(word, corrected=True, other_name=fault.source))
        return self._plan(state, replace(word, states_the_fault=True, corrected=True))

    def _is_about(self, state: IncidentState, fault: Fault) -> bool:
        incident = state.incident
        direct = [case for case in state.cases if case.source.direct]
        names = {incident.source}.union(*map(self._names_of, direct))
        if fault.source not in names or incident.scope != fault.scope:
            return False
        return incident.read_where(self._store) == fault.where

    def _to_confirm(self, fault: Fault, reason: str) -> IncidentState | None:
        """Return the incident that a bare `--corrected` is about, if there is one."""
        of_source = [
            state for state in self._incidents.values() if self._involves(state, fault.source)
        ]
        meant = [state for state in of_source if state.waiting]
        meant = meant or [state for state in of_source if self._is_unfinished(state)]
        meant = [state for state in meant if self._is_about(state, fault)][-1:] or meant
        if len(meant) > 1:
            commands = [f"{state.incident.command(self._store)} --corrected" for state in meant]
            raise DataError(
                f"{fault.source} has {len(meant)} recalls that are not finished. Say which is "
                "corrected:\n" + "\n".join(commands)
            )
        confirmed_before = [state for state in of_source if _was_confirmed_with(state, reason)]
        return next(iter(meant or confirmed_before[-1:]), None)

    def _involves(self, state: IncidentState, name: str) -> bool:
        """Tell whether a name is one of an incident's, or once it has ended, is of the same place."""
        if name in {state.incident.source}.union(*map(self._names_of, state.cases)):
            return True
        version = None if state.waiting else self._present.version(name, None)
        return version is not None and any(case.concerns(version) for case in state.cases)

    def _names_of(self, case: Case) -> set[str]:
        """Return a source's name in an incident, and the one that it has now."""
        source = self._present.declared_as(case.name, case.source.last_seen)
        return {case.name, source.name} if source else {case.name}

    def _is_unfinished(self, state: IncidentState) -> bool:
        """Tell whether an incident is open, or bars a pipeline's newest rows or production."""
        if state.waiting:
            return True
        recalled = Recalled(self._ledger)
        for name in self._declared.reads:
            production = self._ledger.log(name).production_model
            causes = dict(recalled.causes_by_id(production)) if production else {}
            if newest := snapshots.newest(self._store, name):
                causes |= recalled.causes_of_training(lineage.of_snapshot(newest))
            if state.incident.id in causes:
                return True
        return False

    # The plan

    def _affected_source(self, suspect: Suspect, spared: list[Case]) -> AffectedSource:
        """Return the record of a source. The versions at which `spared` ended stay right."""
        versions = self._reads.versions(suspect.reads)
        wrong = {versions[read].state for read in suspect.wrong}
        wrong -= {
            read.state for read in versions.values() if any(case.ends_at(read) for case in spared)
        }
        return AffectedSource(
            source=suspect.name,
            direct=suspect.direct,
            identity=suspect.identity,
            last_seen=suspect.last_seen,
            clear=tuple(sorted({version.state for version in versions.values()} - wrong)),
        )

    def _plan(
        self, state: IncidentState, word: Word, details: list[Affected] | None = None
    ) -> Plan:
        """Review an incident's sources. `details` is what `impact` has found, for a new one."""
        reviews = self._review(state, word)
        sequels = [entry for review in reviews for entry in review.entries]
        reviewed = state.after(sequels)
        reads = self._reads_of(reviewed)
        covered = [read for read in reads if reviewed.covers(self._reads.version(read))]

        incident = state.incident
        new_rows = {
            "rows": tuple(sorted({read.rows for read in covered if read.rows} - state.rows))
        }
        is_new = incident.id not in self._incidents
        if is_new:
            incident = incident.model_copy(update=new_rows)
            state = IncidentState.of(incident)
        elif sequels:
            sequels[-1] = sequels[-1].model_copy(update=new_rows)
        state = state.after(sequels)

        suspect_reads = [*covered, *(read for read in reads if read.rows in state.rows)]
        found = {affected.model: affected for affected in details or ()}
        barred = [found.get(entry.model, entry) for entry in self._barred(state, suspect_reads)]
        blocked = self._blocked(state)
        return Plan(
            state=state,
            entries=[incident, *sequels] if is_new else [*sequels],
            blobs=[draft.blob for review in reviews for draft in review.drafts],
            models=barred,
            retrain=retraining_order(barred, self._descent.children, blocked),
            notes=[note for review in reviews for note in review.notes],
        )

    def _review(self, state: IncidentState, word: Word) -> list[Review]:
        """Review each of an incident's sources, after those that it is made from."""
        cases = state.cases
        if word.other_name and (other := self._present.version(word.other_name, None)):
            cases = tuple(case for case in cases if case.concerns(other))
        downstream = {case.name: self._derived_from(case, cases) for case in cases}
        reviews: list[Review] = []
        for case in sorted(
            cases, key=lambda case: (not case.source.direct, -len(downstream[case.name]))
        ):
            causes = [review for review in reviews if case.name in downstream[review.case.name]]
            review = Review(case, self._inspect(case, word.other_name), causes, word, self._actor)
            review.run()
            reviews.append(review)
        return reviews

    def _derived_from(self, case: Case, cases: Sequence[Case]) -> set[str]:
        """Return the names of those of an incident's sources that are made from one of them."""
        derived = {other.name: self._asset_of(other) for other in cases if not other.source.direct}
        if case.source.direct:
            return set(derived)
        assets = self._declared.downstream_of(derived[case.name]) or ()
        return {name for name, asset in derived.items() if asset in assets}

    def _asset_of(self, case: Case) -> str:
        source = self._present.declared_as(case.name, case.source.last_seen)
        return source.upstream if source and source.upstream else case.name

    def _inspect(self, case: Case, name: str | None = None) -> Inspection:
        return Inspection(self._store, self._reads, self._present, case, name)

    def _reads_of(self, state: IncidentState) -> list[SourceRead]:
        """Return every read of an incident's sources, with their records fetched."""
        by_files = any(case.source.identity.contents for case in state.cases)
        reads = self._reads.of(lambda version: bool(state.cases_of(version)), by_files=by_files)
        return list(self._reads.versions(reads))

    def _barred(self, state: IncidentState, reads: list[SourceRead]) -> list[Affected]:
        """Return those models of these reads, and of what builds on them, that an incident bars."""
        id = state.incident.id
        recalled = Recalled(self._ledger, self._incidents | {id: state})

        def is_barred(affected: Affected) -> bool:
            if not bundles.has_manifest(self._store, affected.model):
                return True  # Only the index tells of it, and its scores may have outlived it.
            try:
                return id in recalled.causes_by_id(affected.model)
            except IntegrityError:
                return True

        made_from = Finding(True, "It was made from a recalled version.")
        named = Finding(False, "It has not been reinstated.")
        origins = [
            self._descent.affected(pipeline, model, named)
            for pipeline in models.pipelines(self._store)
            for recall in self._ledger.log(pipeline).of(Recall)
            if recall.incident == id
            for model in recall.models
        ]
        origins += filter(is_barred, self._descent.made_from((read, made_from) for read in reads))

        def is_reinstated(affected: Affected) -> bool:
            return id in self._ledger.log(affected.pipeline).reinstatements_of(affected.model)

        reached = self._descent.with_descendants(filterfalse(is_reinstated, origins))
        return list(filterfalse(is_reinstated, reached))

    def _blocked(self, state: IncidentState) -> set[str]:
        """Return the pipelines that are declared to read a source that is not corrected yet."""
        awaited = set[str]().union(*map(self._names_of, state.waiting))
        for name, read in self._newest_reads.items():
            if any(case.is_open for case in state.cases_of(self._reads.version(read))):
                awaited.add(name)
        reads = self._declared.reads
        return {name for name in reads if any(source.name in awaited for source in reads[name])}

    @cached_property
    def _newest_reads(self) -> dict[str, SourceRead]:
        return {read.source: read for read in self._reads.all}


def _was_confirmed_with(state: IncidentState, reason: str) -> bool:
    """Tell whether a bare `--corrected` with this reason repeats what has been said of an incident.

    If it came with the recall itself, then it is that recall that is being given again.
    """
    incident = state.incident
    corrections = [entry for case in state.cases for entry in case.corrections]
    if reason == incident.reason and incident.scope == Scope() and incident.where is None:
        return all(entry.run != incident.run for entry in corrections)
    return reason in {DEFAULT_REASON, *(entry.reason for entry in corrections)}


def _require_first_version(fault: Fault, suspects: list[Suspect]) -> None:
    """Refuse a range that starts at a version which has never been seen, as a typing error does."""
    first = fault.scope.from_version or 0
    for suspect in suspects:
        newest = suspect.last_seen
        if suspect.direct and newest and newest.is_numbered:
            numbers = [int(read.version) for read in suspect.reads if read.is_numbered]
            if first > max([int(newest.version), *numbers]):
                raise DataError(
                    f"{suspect.name} has no version {first}. It is at version {newest.version}."
                )


def carry_out(ledger: Ledger, plan: Plan, actor: Actor) -> bool:
    """Record a plan. False means that the shared log has grown since it was made: plan again.

    Each write stands alone, so an interrupted recall is finished by running it again.
    """
    for content in plan.blobs:
        save_blob(ledger.store, content)
    length = ledger.shared_log.chain.length
    for position, entry in enumerate(plan.entries):
        if ledger.shared_log.chain.length != length + position:
            return False
        if not ledger.append_if_unchanged(SHARED_LOG, entry):
            return False

    incident = plan.incident
    for pipeline in sorted({affected.pipeline for affected in plan.models}):
        log = ledger.log(pipeline)
        barred = [affected.model for affected in plan.models if affected.pipeline == pipeline]
        unnamed = [
            model
            for model in barred
            if all(recall.incident != incident.id for recall in log.recalls_of(model))
        ]
        if unnamed:
            authorship = actor.says(incident.reason)
            ledger.append(
                pipeline, Recall(incident=incident.id, models=tuple(unnamed), **authorship)
            )
    return True
