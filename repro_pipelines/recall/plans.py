"""A recall: record an incident, bar what it reached, and tell when each pipeline can retrain."""

import shlex
from dataclasses import dataclass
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
from repro_pipelines.recall.scopes import DEFAULT_REASON, Fault, fault_of
from repro_pipelines.recall.suspects import Search, Suspect
from repro_pipelines.registry import bundles, lineage, models
from repro_pipelines.registry.incidents import Case, IncidentState, read_incidents
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.layout import SHARED_LOG
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.decisions import Recall
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.incidents import AffectedSource, Correction, Incident, Reopening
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
        is_confirmation = corrected and fault.is_bare and reason == DEFAULT_REASON
        if is_confirmation and (state := self._to_confirm(fault)):
            named = [case for case in state.cases if fault.source in self._names_of(case)]
            if derived := [case.name for case in named if not case.source.direct]:
                return self._plan(state, Word(corrected_by_name=derived))
            return self._plan(state, Word(states_the_fault=True, corrected=True))

        if state := self._same_recall(fault, reason):
            is_finished = not (self._is_unfinished(state) if corrected else state.waiting)
            word = Word(states_the_fault=True, fault_is_back=is_finished, corrected=corrected)
            return self._plan(state, word)

        search = Search(self._store, self._reads, self._declared, self._present.version)
        # Whether a range has an end is for a correction to say.
        suspects, downstream = search.suspects(Fault(fault.source, fault.scope.start, fault.where))
        _require_first_version(fault, suspects)
        where = None if fault.where is None else Erasable.of(fault.where)
        incident = Incident(
            id=digest_of(fault.source, fault.scope.as_json(), where and where.sha256, reason),
            source=fault.source,
            scope=fault.scope,
            where=where,
            engine="duckdb",
            affected_sources=tuple(map(self._affected_source, suspects)),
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

    def _is_about(self, state: IncidentState, fault: Fault) -> bool:
        incident = state.incident
        direct = [case for case in state.cases if case.source.direct]
        names = {incident.source}.union(*map(self._names_of, direct))
        if fault.source not in names or incident.scope != fault.scope:
            return False
        return incident.read_where(self._store) == fault.where

    def _to_confirm(self, fault: Fault) -> IncidentState | None:
        """Return the unfinished incident that a bare `--corrected` is about, if there is one."""
        unfinished = [
            state
            for state in self._incidents.values()
            if fault.source in {state.incident.source}.union(*map(self._names_of, state.cases))
            and self._is_unfinished(state)
        ]
        meant = [state for state in unfinished if state.waiting] or unfinished
        meant = [state for state in meant if self._is_about(state, fault)][-1:] or meant
        if len(meant) > 1:
            commands = [self._confirming_command(state) for state in meant]
            raise DataError(
                f"{fault.source} has {len(meant)} recalls that are not finished. Say which is "
                "corrected:\n" + "\n".join(commands)
            )
        return meant[0] if meant else None

    def _confirming_command(self, state: IncidentState) -> str:
        incident = state.incident
        reason = shlex.quote(incident.reason)
        return f"{fault_of(self._store, incident).command} --reason {reason} --corrected"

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

    def _affected_source(self, suspect: Suspect) -> AffectedSource:
        versions = self._reads.versions(suspect.reads)
        wrong = {versions[read].state for read in suspect.wrong}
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
        """Review each of an incident's sources, the faulty ones first."""
        reviews: list[Review] = []
        for case in state.cases:
            inspection = Inspection(self._store, self._reads, self._present, case)
            faulty = [review for review in reviews if review.case.source.direct]
            review = Review(
                case, inspection, () if case.source.direct else faulty, word, self._actor
            )
            review.run()
            reviews.append(review)
        return reviews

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
