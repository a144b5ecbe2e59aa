"""What a signed log says: each model's verdict, what is in production, and what is recalled.

Each pipeline has a log, and one more is shared by all. A question reads only the entries that
bear on it.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import TypeVar

from repro_pipelines.errors import RevokedError
from repro_pipelines.reprs import short
from repro_pipelines.store.records.chain import kinds_of
from repro_pipelines.store.records.decisions import (
    Acceptance,
    Entry,
    Policy,
    PolicyChange,
    Promotion,
    Recall,
    Refusal,
    Reinstatement,
    Verdict,
)
from repro_pipelines.store.records.entries import LogEntry
from repro_pipelines.trust.chain import Chain, SignedEntry

_Kind = TypeVar("_Kind", bound=LogEntry)


def _counts(signed: SignedEntry) -> bool:
    """Tell whether an entry is in force. Revoking a key must never let a model through."""
    return not signed.revoked or signed.entry.only_forbids


def is_by_person(promotion: Promotion) -> bool:
    """Tell whether a person decided on a promotion or rollback."""
    return promotion.kind == "rollback" or promotion.candidate is None


class Log:
    """The entries in force in one log, as it stood when it was opened."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain

    @property
    def entries(self) -> list[Entry]:
        """Every entry in force, oldest first. This reads the whole log."""
        return [signed.entry for signed in self.chain.read_all() if _counts(signed)]

    @property
    def void(self) -> list[Entry]:
        """The entries that do not count, as a revoked key signed them. This reads the whole log."""
        return [signed.entry for signed in self.chain.read_all() if not _counts(signed)]

    @property
    def history(self) -> list[Entry]:
        """Every entry, oldest first, marked if it is `void`. This reads the whole log."""
        return [
            signed.entry.model_copy(update={"void": not _counts(signed)})
            for signed in self.chain.read_all()
        ]

    def of(self, kind: type[_Kind], *, even_void: bool = False) -> list[_Kind]:
        """Return the entries of one kind, oldest first.

        With `even_void`, that includes those of a revoked key, which may only keep a model out.
        """
        return self._read(kind, self._numbers_of(kind), even_void=even_void)

    def of_any(self, *kinds: type[LogEntry]) -> list[LogEntry]:
        """Return the entries of several kinds, oldest first."""
        numbers = [number for kind in kinds for number in self._numbers_of(kind)]
        return self._read(LogEntry, sorted(numbers))

    def void_of(self, kind: type[_Kind]) -> list[_Kind]:
        """Return the entries of one kind that do not count, as a revoked key signed them."""
        signed_entries = self.chain.read(self._numbers_of(kind))
        entries = (signed.entry for signed in signed_entries if not _counts(signed))
        return [entry for entry in entries if isinstance(entry, kind)]

    def about(self, model: str, kind: type[_Kind], *, even_void: bool = False) -> list[_Kind]:
        """Return the entries of one kind that are about one model, oldest first."""
        numbers = self._numbers_by_model.get(short(model), ())
        entries = self._read(kind, numbers, even_void=even_void)
        return [entry for entry in entries if getattr(entry, "model", None) == model]

    def prefetch(self, models: Iterable[str]) -> None:
        """Read at once what the status of these models needs, to save a request for each."""
        wanted = {*self._numbers_of(Verdict), *self._numbers_of(Refusal)}
        about_them = [n for model in models for n in self._numbers_by_model.get(short(model), ())]
        self.chain.read([*wanted.intersection(about_them), *self._numbers_of(Recall)])

    def verdict_on(self, model: str, declared_key: str | None) -> Verdict | None:
        """Return the declared key's first FAIL, or else the model's newest verdict."""
        numbers = self._numbers_by_failed_key.get(short(declared_key or ""), ())
        for verdict in self._read(Verdict, numbers):
            if verdict.attached_to == declared_key:
                return verdict
        verdicts = self.about(model, Verdict)
        return verdicts[-1] if verdicts else None

    def standing_verdict(self, model: str, declared_key: str, manifest: str) -> Verdict | None:
        """Return the verdict that counts, which is `verdict_on`'s unless that is an ERROR.

        An ERROR says nothing about the model, so an earlier PASS of this manifest stands.
        """
        verdict = self.verdict_on(model, declared_key)
        if verdict is None or verdict.verdict != "ERROR":
            return verdict
        for earlier in reversed(self.about(model, Verdict)):
            if earlier.verdict == "PASS" and earlier.manifest == manifest:
                return earlier
        return verdict

    def last_judgement(self, model: str) -> Promotion | Refusal | Acceptance | None:
        """Return the last entry in which a model was let through or held back, even if void."""
        for entry in reversed(self.about(model, LogEntry, even_void=True)):
            if isinstance(entry, Promotion | Refusal | Acceptance):
                return entry
        return None

    def refusal_of(self, model: str) -> Refusal | None:
        """Return the model's refusal, unless it has been let through since."""
        # Most models have none, and then no entry has to be read.
        numbers = self._numbers_by_model.get(short(model), ())
        if all(self.chain.outlines[number - 1].kind not in kinds_of(Refusal) for number in numbers):
            return None
        judgement = self.last_judgement(model)
        return judgement if isinstance(judgement, Refusal) else None

    @cached_property
    def production(self) -> Promotion | None:
        """The newest promotion or rollback in force, unless a person has overruled it since.

        A person's decision whose key is revoked puts no model in production, and does not bring
        back the one before it either.
        """
        # It usually is the newest entry, and then no other has to be read.
        newest = self.chain.newest
        if newest and _counts(newest) and isinstance(newest.entry, Promotion):
            return newest.entry
        for number in reversed(self._numbers_of(Promotion)):
            (signed,) = self.chain.read([number])
            if not isinstance(signed.entry, Promotion):
                continue
            if _counts(signed):
                return signed.entry
            if is_by_person(signed.entry):
                return None
        return None

    @property
    def production_model(self) -> str | None:
        """The id of the model in production."""
        return self.production.model if self.production else None

    @property
    def recalled(self) -> dict[str, Recall]:
        """The last recall to name each model that has not been reinstated since.

        A model that none names may be recalled too: `registry.recalled` has the whole answer.
        """
        return {model: named[-1] for model in self._recalls if (named := self.recalls_of(model))}

    def recalls_of(self, model: str | None) -> list[Recall]:
        """Return the recalls that name a model, but for those that it has been cleared of."""
        cleared = self.reinstatements_of(model)
        recalls = self._recalls.get(model or "", ())
        return [recall for recall in recalls if recall.incident not in cleared]

    def reinstatements_of(self, model: str | None) -> set[str]:
        """Return the incidents that a model has been cleared of."""
        return self._reinstatements.get(model or "", set())

    @cached_property
    def reinstated_rows(self) -> set[tuple[str, str]]:
        """Each incident, with each snapshot's rows that have been cleared of it."""
        entries = self.of(Reinstatement)
        return {(id, entry.rows) for entry in entries if entry.rows for id in entry.incidents}

    @cached_property
    def _recalls(self) -> dict[str, list[Recall]]:
        by_model = defaultdict(list)
        for recall in self.of(Recall):
            for model in recall.models:
                by_model[model].append(recall)
        return dict(by_model)

    @cached_property
    def _reinstatements(self) -> dict[str, set[str]]:
        named_by: defaultdict[str, set[str]] = defaultdict(set)
        cleared: defaultdict[str, set[str]] = defaultdict(set)
        for entry in self.of_any(Recall, Reinstatement):
            if isinstance(entry, Recall):
                for model in entry.models:
                    named_by[model].add(entry.incident)
                    cleared[model].discard(entry.incident)
            elif isinstance(entry, Reinstatement):
                cleared[entry.model].update(entry.incidents or named_by[entry.model])
        return dict(cleared)

    @cached_property
    def policy(self) -> Policy:
        """The verifier's policy, which only the shared log has."""
        changes = self.chain.read(self._numbers_of(PolicyChange)[-1:])
        if not changes:
            return Policy()
        (newest,) = changes
        if newest.revoked:
            raise RevokedError(
                "The verifier's policy is signed with a revoked key. "
                "Set it again with `repro policy`."
            )
        assert isinstance(newest.entry, PolicyChange)
        return newest.entry.policy

    def _read(
        self, kind: type[_Kind], numbers: Iterable[int], *, even_void: bool = False
    ) -> list[_Kind]:
        signed_entries = self.chain.read(numbers)
        entries = (signed.entry for signed in signed_entries if even_void or _counts(signed))
        return [entry for entry in entries if isinstance(entry, kind)]

    def _numbers_of(self, kind: type[LogEntry]) -> list[int]:
        kinds = kinds_of(kind)
        outlines = enumerate(self.chain.outlines, start=1)
        return [number for number, outline in outlines if outline.kind in kinds]

    @cached_property
    def _numbers_by_model(self) -> dict[str, list[int]]:
        return _numbers_by(outline.model for outline in self.chain.outlines)

    @cached_property
    def _numbers_by_failed_key(self) -> dict[str, list[int]]:
        return _numbers_by(outline.failed_key for outline in self.chain.outlines)


def _numbers_by(labels: Iterable[str]) -> dict[str, list[int]]:
    """Return the numbers of the entries that have each label, given every entry's in order."""
    numbers = defaultdict(list)
    for number, label in enumerate(labels, start=1):
        if label:
            numbers[label].append(number)
    return numbers
