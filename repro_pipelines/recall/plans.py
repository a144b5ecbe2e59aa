"""A recall: record an incident, bar what it reached, and tell when each pipeline can be retrained."""

from collections.abc import Collection
from dataclasses import dataclass

from repro_pipelines.data import sources
from repro_pipelines.data.fingerprint import row_digests
from repro_pipelines.errors import DataError, SetupError, listed
from repro_pipelines.recall import impact, wrong_rows
from repro_pipelines.recall.impact import Affected, Finding
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.store import index
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records.base import blob, now, save_blob, short
from repro_pipelines.store.records.data import SourceVersion
from repro_pipelines.store.records.trust import (
    Actor,
    AffectedSource,
    Correction,
    Incident,
    Recall,
    Scope,
)
from repro_pipelines.trust.ledger import Ledger
from repro_pipelines.trust.log import SHARED


@dataclass(frozen=True)
class Plan:
    """What a recall would do now. Making one writes nothing."""

    incident: Incident
    is_new: bool
    corrections: list[SourceVersion]
    """Corrections that are not recorded yet."""
    models: list[Affected]
    waiting_for: list[str]
    retrain: list[str]
    blobs: list[bytes]

    @property
    def summary(self) -> str:
        in_production = sum(entry.promoted for entry in self.models)
        sentences = [
            f"Recall {len(self.models):,} model(s), of which {in_production:,} in production."
        ]
        if not self.is_new:
            sentences.insert(
                0,
                f"This continues the recall of {self.incident.at:%Y-%m-%d} ({self.incident.reason}).",
            )
        if self.retrain:
            sentences.append(f"Retrain {listed(self.retrain)}.")
        if self.waiting_for:
            sentences.append(
                f"Wait for {listed(self.waiting_for)}: not corrected yet, so nothing trains on it."
            )
        return " ".join(sentences)


@dataclass(frozen=True)
class Recalls:
    ledger: Ledger

    def plan(
        self,
        source: str,
        scope: Scope,
        reason: str,
        actor: Actor,
        *,
        downstream: Collection[str] | None,
        corrected: bool = False,
    ) -> Plan:
        """`corrected` is a person's word that the sources are right as they stand."""
        incidents, blobs = Incidents.read(self.ledger), list[bytes]()
        # Asking again continues the same recall. A new incident would also bar the replacements.
        same = (
            known
            for known in incidents.all.values()
            if (known.source, known.scope) == (source, scope)
        )
        known = next(
            (known for known in same if known.reason == reason or incidents.waiting(known)), None
        )
        details: dict[str, Affected] = {}
        if (incident := known) is None:
            found = impact.impact(self.ledger, source, scope, downstream)
            details = {entry.model: entry for entry in found.models}
            taints = tuple(self._taint(found, last, scope, blobs) for last in found.latest.values())
            incident = Incident(source=source, scope=scope, taints=taints, **actor.says(reason))

        corrections = self._corrections(incidents, incident, corrected)
        after = Incidents(
            incidents.all, incidents.corrections | {(incident.id, v.name): v for v in corrections}
        )
        source_reads = index.source_reads(self.ledger.store)
        models = [
            details.get(entry.model, entry)
            for entry in self._reached(after, incident, source_reads)
        ]
        waiting = [taint.source for taint in after.waiting(incident)]
        blocked = {seen.pipeline for seen in source_reads if seen.source in waiting}
        retrain = sorted({entry.pipeline for entry in models} - blocked)
        return Plan(incident, known is None, corrections, models, waiting, retrain, blobs)

    def apply(self, plan: Plan, actor: Actor) -> None:
        """Each write stands alone, so an interrupted recall is finished by planning and applying it again."""
        incident = plan.incident
        for content in plan.blobs:
            save_blob(self.ledger.store, content)
        if plan.is_new:
            self.ledger.append(SHARED, incident)
        for pipeline in sorted({entry.pipeline for entry in plan.models}):
            earlier = self.ledger.log(pipeline).of(Recall)
            barred = {
                model
                for entry in earlier
                if entry.incident == incident.id
                for model in entry.models
            }
            if new := [
                e.model for e in plan.models if e.pipeline == pipeline and e.model not in barred
            ]:
                recall = Recall(
                    incident=incident.id, models=tuple(new), **actor.says(incident.reason)
                )
                self.ledger.append(pipeline, recall)
        for version in plan.corrections:
            said = actor.says(f"{version.name} is right again at version {short(version.version)}.")
            self.ledger.append(SHARED, Correction(incident=incident.id, version=version, **said))

    def _reached(
        self, incidents: Incidents, incident: Incident, source_reads: list[SourceRead]
    ) -> list[Affected]:
        wrong = {seen.snapshot for seen in source_reads if incidents.covers(incident, seen)}
        # Rows that a right version has given since are not wrong, whichever version gave them first.
        recorded = index.milliseconds(incident.at.timestamp())
        right = {
            (s.pipeline, s.rows)
            for s in source_reads
            if s.read_at > recorded and s.snapshot not in wrong
        }
        reached = [
            s
            for s in source_reads
            if incidents.covers(incident, s) and (s.pipeline, s.rows) not in right
        ]
        finding = Finding(True, "It was made from a recalled version.")
        return impact.affected(self.ledger, ((seen, finding) for seen in reached))

    def _taint(
        self, found: impact.Impact, last: SourceRead, scope: Scope, blobs: list[bytes]
    ) -> AffectedSource:
        states = tuple(
            sorted({seen.data_version for seen in found.wrong if seen.source == last.source})
        )
        seen = wrong_rows.version_of(self.ledger.store, last)
        current = self._current(seen)
        taint = AffectedSource(
            source=last.source,
            direct=last.source in found.direct,
            states=states,
            still_wrong=current or seen,
        )
        if current is None or not taint.direct:
            return taint
        sighted = last._replace(
            changed_in=current.changed_in[:16],
            version=current.version[:16],
            changed_at=index.milliseconds(current.changed_at.timestamp()),
            read_at=index.milliseconds(now().timestamp()),
        )
        if not impact.in_scope(scope, sighted):
            return taint.model_copy(update={"still_wrong": None})
        if scope.where is None:
            return taint
        rows = wrong_rows.at(current, self.ledger.store.project, scope.where)
        if rows.is_empty():
            return taint.model_copy(update={"still_wrong": None})
        blobs.append(row_digests(rows).tobytes())
        return taint.model_copy(
            update={"columns": tuple(rows.columns), "wrong_rows": sha256(blobs[-1])}
        )

    def _current(self, seen: SourceVersion) -> SourceVersion | None:
        try:
            return sources.ResolvedSources.now(
                [sources.declared(seen)], self.ledger.store.project
            ).versions[0]
        except (DataError, SetupError):
            return None

    def _corrections(
        self, incidents: Incidents, incident: Incident, declared: bool
    ) -> list[SourceVersion]:
        found = []
        # A derived table counts only if it was rewritten after the fault was known, and after its cause was put right.
        causes = [v.changed_at for (id, _), v in incidents.corrections.items() if id == incident.id]
        cause_remains = False
        for taint in sorted(incidents.waiting(incident), key=lambda taint: not taint.direct):
            assert taint.still_wrong
            current = self._current(taint.still_wrong)
            in_time = current and (
                taint.direct
                or (not cause_remains and current.changed_at > max([incident.at, *causes]))
            )
            if current and (declared or (in_time and self._is_corrected(incident, taint, current))):
                found.append(current)
                causes += [current.changed_at] if taint.direct else []
            else:
                cause_remains |= taint.direct
        return found

    def _is_corrected(
        self, incident: Incident, taint: AffectedSource, current: SourceVersion
    ) -> bool:
        """Adding rows corrects nothing. Where the wrong rows are known, every one must have changed or gone."""
        assert taint.still_wrong
        rewritten = sources.was_rewritten(taint.still_wrong, current, self.ledger.store.project)
        if taint.wrong_rows is None or incident.scope.where is None or rewritten is False:
            return bool(rewritten)
        try:
            rows = wrong_rows.at(current, self.ledger.store.project, incident.scope.where)
        except DataError:
            return False
        if not set(taint.columns) <= set(rows.columns):
            return rows.is_empty()
        wrong = blob(taint.wrong_rows).read(self.ledger.store)
        known = {wrong[start : start + 32] for start in range(0, len(wrong), 32)}
        return known.isdisjoint(row_digests(rows[list(taint.columns)]).tolist())
