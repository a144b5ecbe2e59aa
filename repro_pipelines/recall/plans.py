"""A recall: record an incident, bar what it reached, and tell when each pipeline can retrain."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse

from repro_pipelines.errors import DataError, IntegrityError, listed
from repro_pipelines.recall import intent
from repro_pipelines.recall.declared import Declared
from repro_pipelines.recall.endings import Review, Word
from repro_pipelines.recall.findings import Affected, Finding
from repro_pipelines.recall.opening import new_incident
from repro_pipelines.recall.order import retraining_order
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.recall.survey import Survey
from repro_pipelines.registry import bundles, models
from repro_pipelines.registry.incidents import Case, IncidentState
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.layout import SHARED_LOG
from repro_pipelines.store.records.data import SourceVersion
from repro_pipelines.store.records.decisions import Recall
from repro_pipelines.store.records.entries import Actor
from repro_pipelines.store.records.incidents import (
    Correction,
    Incident,
    Reopening,
)
from repro_pipelines.store.records.references import save_blob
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
        """The plan in a few sentences, and then a line for each note."""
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
        return "\n".join([" ".join(sentences), *self.notes])


class Planner:
    """Works out one plan."""

    def __init__(self, ledger: Ledger, declared: Declared, actor: Actor) -> None:
        self._survey = Survey(ledger, declared)
        self._actor = actor

    def recall(self, fault: Fault, reason: str, *, corrected: bool = False) -> Plan:
        """Plan a person's recall. `corrected` is their word that the source is right now."""
        survey = self._survey
        if corrected and fault.is_bare and (meant := intent.confirmation(survey, fault, reason)):
            return self._plan(*meant)
        word = Word(states_the_fault=True, corrected=corrected)
        earlier = intent.same_recall(survey, fault, reason)
        if earlier and not intent.starts_anew(survey, earlier, corrected=corrected):
            return self._plan(earlier, word)
        incident, details = new_incident(survey, fault, self._actor.says(reason), earlier)
        return self._plan(IncidentState.of(incident), word, details)

    def follow_up(self, incident: str) -> Plan:
        """Plan the next step of a recorded incident, on the evidence of its sources alone."""
        if incident not in self._survey.incidents:
            raise DataError(f"The store has no incident {incident}.")
        return self._plan(self._survey.incidents[incident], Word())

    def _plan(self, state: IncidentState, word: Word, details: Sequence[Affected] = ()) -> Plan:
        """Review an incident's sources. `details` is what `impact` has found, for a new one."""
        survey = self._survey

        # 1. Each source may end or open again.
        reviews = _review(survey, state, word, self._actor)
        sequels = [entry for review in reviews for entry in review.entries]

        # 2. One of the new entries signs the rows that wrong versions have given.
        reviewed = state.after(sequels)
        versions = _reads_of(survey, reviewed)
        covered = [read for read, version in versions.items() if reviewed.covers(version)]
        new_rows = tuple(sorted({read.rows for read in covered if read.rows} - state.rows))
        is_new = state.incident.id not in survey.incidents
        if is_new:
            state = IncidentState.of(state.incident.model_copy(update={"rows": new_rows}))
        elif sequels:
            sequels[-1] = sequels[-1].model_copy(update={"rows": new_rows})
        state = state.after(sequels)

        # 3. The models of those reads and rows are barred, and their pipelines are retrained.
        with_wrong_rows = [read for read in versions if read.rows in state.rows]
        detailed = {affected.model: affected for affected in details}
        barred = _barred(survey, state, [*covered, *with_wrong_rows])
        return Plan(
            state=state,
            entries=[state.incident, *sequels] if is_new else [*sequels],
            blobs=[draft.blob for review in reviews for draft in review.drafts],
            models=[detailed.get(affected.model, affected) for affected in barred],
            retrain=retraining_order(barred, survey.descent.children, _blocked(survey, state)),
            notes=[note for review in reviews for note in review.notes],
        )


def _review(survey: Survey, state: IncidentState, word: Word, actor: Actor) -> list[Review]:
    """Review each of an incident's sources, after those that it is made from."""
    cases = state.cases
    if word.other_name and (other := survey.present.version(word.other_name, None)):
        cases = tuple(case for case in cases if case.concerns(other))
    derived = {case.name: _derived_from(survey, case, cases) for case in cases}

    def position(case: Case) -> tuple[bool, int]:
        return not case.source.direct, -len(derived[case.name])

    reviews: list[Review] = []
    for case in sorted(cases, key=position):
        causes = [review for review in reviews if case.name in derived[review.case.name]]
        review = Review(case, survey.inspect(case, word.other_name), causes, word, actor)
        review.run()
        reviews.append(review)
    return reviews


def _derived_from(survey: Survey, case: Case, cases: Sequence[Case]) -> set[str]:
    """Return the names of those of an incident's sources that are made from one of them."""
    derived = [other for other in cases if not other.source.direct]
    if not case.source.direct:
        assets = survey.declared.downstream_of(survey.asset_of(case)) or ()
        derived = [other for other in derived if survey.asset_of(other) in assets]
    return {other.name for other in derived}


def _reads_of(survey: Survey, state: IncidentState) -> dict[SourceRead, SourceVersion]:
    """Return every read of an incident's sources."""
    by_files = any(case.source.identity.contents for case in state.cases)
    reads = survey.reads.of(lambda version: bool(state.cases_of(version)), by_files=by_files)
    return survey.reads.versions(reads)


def _barred(survey: Survey, state: IncidentState, reads: list[SourceRead]) -> list[Affected]:
    """Return the models that an incident bars: of these reads, named before, or built on those."""
    id = state.incident.id
    ledger = survey.ledger
    descent = survey.descent
    recalled = Recalled(ledger, survey.incidents | {id: state})

    def is_barred(affected: Affected) -> bool:
        if not bundles.has_manifest(survey.store, affected.model):
            return True  # Only the index tells of it, and its scores may have outlived it.
        try:
            return id in recalled.causes_by_id(affected.model)
        except IntegrityError:
            return True

    def is_reinstated(affected: Affected) -> bool:
        return id in ledger.log(affected.pipeline).reinstatements_of(affected.model)

    named_before = [
        descent.affected(pipeline, model, Finding(False, "It has not been reinstated."))
        for pipeline in models.pipelines(survey.store)
        for recall in ledger.log(pipeline).of(Recall)
        if recall.incident == id
        for model in recall.models
    ]
    finding = Finding(True, "It was made from a recalled version.")
    of_reads = filter(is_barred, descent.made_from((read, finding) for read in reads))
    reached = descent.with_descendants(filterfalse(is_reinstated, [*named_before, *of_reads]))
    return list(filterfalse(is_reinstated, reached))


def _blocked(survey: Survey, state: IncidentState) -> set[str]:
    """Return the pipelines that are declared to read a source that is not corrected yet."""
    awaited = set[str]().union(*map(survey.names_of, state.waiting))
    newest_reads = {read.source: read for read in survey.reads.all}
    for name, read in newest_reads.items():
        if any(case.is_open for case in state.cases_of(survey.reads.version(read))):
            awaited.add(name)
    reads = survey.declared.reads
    return {name for name in reads if any(source.name in awaited for source in reads[name])}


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
