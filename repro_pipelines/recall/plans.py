"""A recall: record an incident, bar what it reached, and tell when each pipeline can retrain."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from repro_pipelines.data import sources
from repro_pipelines.data.fingerprint import row_digests
from repro_pipelines.errors import DataError, SetupError, listed
from repro_pipelines.pipeline import Source
from repro_pipelines.recall import impact, wrong_rows
from repro_pipelines.recall.findings import Affected, Finding
from repro_pipelines.recall.order import retraining_order
from repro_pipelines.recall.scopes import Fault
from repro_pipelines.registry.incidents import Incidents, in_scope
from repro_pipelines.reprs import short
from repro_pipelines.store import index
from repro_pipelines.store.index import SourceRead
from repro_pipelines.store.layout import SHARED_LOG
from repro_pipelines.store.objects import sha256
from repro_pipelines.store.records.base import digest_of, now
from repro_pipelines.store.records.data import SourceVersion
from repro_pipelines.store.records.decisions import (
    Actor,
    AffectedSource,
    Correction,
    Incident,
    Recall,
)
from repro_pipelines.store.records.references import Erasable, blob, save_blob
from repro_pipelines.trust.ledger import Ledger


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
    """Each pipeline comes after those that it warm-starts from."""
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
                (
                    f"This continues the recall of {self.incident.at:%Y-%m-%d} "
                    f"({self.incident.reason})."
                ),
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
    declared: Sequence[Source] = ()
    """The project's sources, by which the kinds that it wrote itself are read."""

    def plan(
        self,
        fault: Fault,
        reason: str,
        actor: Actor,
        *,
        downstream: Collection[str] | None,
        corrected: bool = False,
    ) -> Plan:
        """Work out what a recall would do now.

        `corrected` is a person's word that the sources are right as they stand.
        """
        incidents = Incidents.read(self.ledger)
        blobs: list[bytes] = []
        details: dict[str, Affected] = {}
        incident = known = self._continued(incidents, fault, reason)
        if incident is None:
            found = impact.impact(self.ledger, fault, downstream, self.declared)
            details = {entry.model: entry for entry in found.models}
            where = None if fault.where is None else Erasable.of(fault.where)
            incident = Incident(
                id=digest_of(fault.source, fault.scope.as_json(), where and where.sha256, reason),
                source=fault.source,
                scope=fault.scope,
                where=where,
                engine="duckdb",
                affected_sources=tuple(
                    self._affected_source(found, last, fault, blobs)
                    for last in found.latest.values()
                ),
                **actor.says(reason),
            )

        corrections = self._corrections(incidents, incident, corrected)
        after = Incidents(
            incidents.all, incidents.corrections | {(incident.id, v.name): v for v in corrections}
        )
        source_reads = index.source_reads(self.ledger.store)
        models = [
            details.get(entry.model, entry)
            for entry in self._reached(after, incident, source_reads)
        ]
        if known:
            reached = {entry.model for entry in models}
            barred = self._still_in_production(incident, source_reads)
            models = [entry for entry in barred if entry.model not in reached] + models
        waiting = [affected.source for affected in after.waiting(incident)]
        blocked = {seen.pipeline for seen in source_reads if seen.source in waiting}
        retrain = retraining_order(models, index.children(self.ledger.store), blocked)
        return Plan(incident, known is None, corrections, models, waiting, retrain, blobs)

    def _continued(self, incidents: Incidents, fault: Fault, reason: str) -> Incident | None:
        """Return the incident that this recall continues. A new one would bar the replacements."""
        for incident in incidents.all.values():
            if (incident.source, incident.scope) != (fault.source, fault.scope):
                continue
            is_same_recall = incident.reason == reason or incidents.waiting(incident)
            if is_same_recall and incident.read_where(self.ledger.store) == fault.where:
                return incident
        return None

    def apply(self, plan: Plan, actor: Actor) -> bool:
        """Carry a plan out. False means that a log has grown since it was made: plan again.

        Each write stands alone, so an interrupted recall is finished by planning and applying it
        again.
        """
        incident = plan.incident
        for content in plan.blobs:
            save_blob(self.ledger.store, content)
        if plan.is_new and not self.ledger.append_if_unchanged(SHARED_LOG, incident):
            return False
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
            self.ledger.append(
                SHARED_LOG, Correction(incident=incident.id, version=version, **said)
            )
        return True

    def _reached(
        self, incidents: Incidents, incident: Incident, source_reads: list[SourceRead]
    ) -> list[Affected]:
        wrong = {seen.snapshot for seen in source_reads if incidents.covers(incident, seen)}
        # Rows that a right version has given since are not wrong, whichever version gave them
        # first.
        recorded = index.milliseconds(incident.at)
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

    def _still_in_production(
        self, incident: Incident, source_reads: list[SourceRead]
    ) -> list[Affected]:
        """Return the production models that the incident still bars.

        A model whose rows have turned out right stays recalled until its pipeline runs again.
        """
        names = {affected.source for affected in incident.affected_sources}
        finding = Finding(False, "It is not replaced or reinstated yet.")
        findings = ((read, finding) for read in source_reads if read.source in names)
        barred = []
        for entry in impact.affected(self.ledger, findings):
            recall = self.ledger.log(entry.pipeline).recalled.get(entry.model)
            if entry.promoted and recall and recall.incident == incident.id:
                barred.append(entry)
        return barred

    def _affected_source(
        self, found: impact.Impact, last: SourceRead, fault: Fault, blobs: list[bytes]
    ) -> AffectedSource:
        data_versions = tuple(
            sorted({seen.data_version for seen in found.wrong if seen.source == last.source})
        )
        seen = index.version_read(self.ledger.store, last)
        current = self._current(seen)
        affected = AffectedSource(
            source=last.source,
            direct=last.source in found.direct,
            data_versions=data_versions,
            still_wrong=current or seen,
        )
        if current is None or not affected.direct:
            return affected
        sighted = last._replace(
            changed_in=current.changed_in[:16],
            version=current.version[:16],
            changed_at=index.milliseconds(current.changed_at),
            read_at=index.milliseconds(now()),
        )
        if not in_scope(fault.scope, sighted):
            return affected.model_copy(update={"still_wrong": None})
        if fault.where is None:
            return affected
        rows = wrong_rows.matching_rows(
            current, self.ledger.store.project, self.declared, fault.where
        )
        if rows.is_empty():
            return affected.model_copy(update={"still_wrong": None})
        blobs.append(row_digests(rows).tobytes())
        return affected.model_copy(
            update={"columns": tuple(rows.columns), "wrong_rows": sha256(blobs[-1])}
        )

    def _current(self, seen: SourceVersion) -> SourceVersion | None:
        try:
            source = sources.source_of(seen, self.declared)
            return sources.ResolvedSources.now([source], self.ledger.store.project).versions[0]
        except (DataError, SetupError):
            return None

    def _corrections(
        self, incidents: Incidents, incident: Incident, declared: bool
    ) -> list[SourceVersion]:
        found = []
        # A derived table counts only if it was rewritten after the fault was known, and after its
        # cause was put right.
        causes = [v.changed_at for (id, _), v in incidents.corrections.items() if id == incident.id]
        cause_remains = False
        for affected in sorted(
            incidents.waiting(incident), key=lambda affected: not affected.direct
        ):
            assert affected.still_wrong
            current = self._current(affected.still_wrong)
            in_time = current and (
                affected.direct
                or (not cause_remains and current.changed_at > max([incident.at, *causes]))
            )
            if current and (
                declared or (in_time and self._is_corrected(incident, affected, current))
            ):
                found.append(current)
                causes += [current.changed_at] if affected.direct else []
            else:
                cause_remains |= affected.direct
        return found

    def _is_corrected(
        self, incident: Incident, affected: AffectedSource, current: SourceVersion
    ) -> bool:
        """Adding rows corrects nothing.

        Where the wrong rows are known, every one must have changed or gone.
        """
        assert affected.still_wrong
        where = incident.read_where(self.ledger.store)
        root = self.ledger.store.project
        source = sources.source_of(current, self.declared)
        rewritten = sources.was_rewritten(source, affected.still_wrong, current, root)
        if affected.wrong_rows is None or where is None or rewritten is False:
            return bool(rewritten)
        try:
            rows = wrong_rows.matching_rows(current, root, self.declared, where, incident.engine)
        except DataError:
            return False
        if not set(affected.columns) <= set(rows.columns):
            return rows.is_empty()
        wrong = blob(affected.wrong_rows).read(self.ledger.store)
        known = {wrong[start : start + 32] for start in range(0, len(wrong), 32)}
        return known.isdisjoint(row_digests(rows[list(affected.columns)]).tolist())
