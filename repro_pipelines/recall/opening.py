"""Writing down a new incident: its sources, and which of their reads are not wrong."""

from collections.abc import Sequence

from repro_pipelines.errors import DataError
from repro_pipelines.recall.findings import Affected
from repro_pipelines.recall.intent import was_premature
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.recall.survey import Survey
from repro_pipelines.recall.suspects import Search, Suspect
from repro_pipelines.registry.incidents import Case, IncidentState
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.entries import Authorship
from repro_pipelines.store.records.incidents import AffectedSource, Incident
from repro_pipelines.store.records.references import Erasable


def new_incident(
    survey: Survey, fault: Fault, authorship: Authorship, earlier: IncidentState | None
) -> tuple[Incident, list[Affected]]:
    """Return a fault's incident, as yet without its `rows`, and what `impact` finds for it.

    `earlier` is a finished incident of the same fault, whose corrected versions are spared.
    """
    search = Search(survey.store, survey.reads, survey.declared, survey.present.version)
    # Whether a range has an end is for a correction to say.
    suspects, downstream = search.suspects(Fault(fault.source, fault.scope.start, fault.where))
    _require_first_version(fault, suspects)

    earlier_cases = earlier.cases if earlier else ()
    spared = [case for case in earlier_cases if not was_premature(case, survey.inspect(case))]
    where = None if fault.where is None else Erasable.of(fault.where)
    incident = Incident(
        id=digest_of(
            fault.source,
            fault.scope.as_json(),
            where and where.sha256,
            authorship["reason"],
            len(survey.incidents),
        ),
        source=fault.source,
        scope=fault.scope,
        where=where,
        engine="duckdb",
        affected_sources=tuple(_affected_source(survey, suspect, spared) for suspect in suspects),
        downstream=tuple(sorted(downstream)),
        **authorship,
    )
    return incident, survey.descent.of_suspects(suspects)


def _affected_source(survey: Survey, suspect: Suspect, spared: Sequence[Case]) -> AffectedSource:
    versions = survey.reads.versions(suspect.reads)
    wrong = [versions[read] for read in suspect.wrong]
    wrong_states = {read.state for read in wrong if not any(case.ends_at(read) for case in spared)}
    return AffectedSource(
        source=suspect.name,
        direct=suspect.direct,
        identity=suspect.identity,
        last_seen=suspect.last_seen,
        clear=tuple(sorted({version.state for version in versions.values()} - wrong_states)),
    )


def _require_first_version(fault: Fault, suspects: Sequence[Suspect]) -> None:
    """Refuse a range that starts at a version which has never been seen, as a typing error does."""
    first = fault.scope.from_version or 0
    for suspect in suspects:
        newest = suspect.last_seen
        if not (suspect.direct and newest and newest.is_numbered):
            continue
        numbers = [int(read.version) for read in suspect.reads if read.is_numbered]
        if first > max([int(newest.version), *numbers]):
            raise DataError(
                f"{suspect.name} has no version {first}. It is at version {newest.version}."
            )
