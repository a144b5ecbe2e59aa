"""Each pipeline's hash-chained log of what was decided about its models, signed by the verifier."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self, TypeVar

from repro_pipelines.errors import IntegrityError, RevokedError
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.base import digest_of
from repro_pipelines.store.records.trust import (
    Entry,
    Head,
    Link,
    Policy,
    PolicyChange,
    Promotion,
    Recall,
    Reinstatement,
    Verdict,
)
from repro_pipelines.store.sequences import numbered, numbers
from repro_pipelines.trust import signatures
from repro_pipelines.trust.keys import Keys

SHARED = "_shared"
"""The log of what concerns all pipelines: incidents, policies and collections. No pipeline can have this name."""

ENTRY = signatures.predicate_type("log-entry")
_HEAD = signatures.predicate_type("log-head")

_Kind = TypeVar("_Kind")


class Log:
    """A log as it stood when it was read. Entries are verified from the newest back, as far as they are needed."""

    def __init__(self, store: Store, keys: Keys, pipeline: str) -> None:
        self.store, self.keys, self.pipeline = store, keys, pipeline
        self.length = 0
        self._folder = f"pipelines/{pipeline}/log"
        self._head_path = f"{self._folder}/head.json"
        self._links: dict[int, tuple[Link, str]] = {}
        self.void: list[Entry] = []
        """Of the entries read so far, those that a revoked key signed and that therefore do not count."""
        self._revoked: set[int] = set()

    @classmethod
    def read(cls, store: Store, keys: Keys, pipeline: str) -> Self:
        log = cls(store, keys, pipeline)
        if not store.exists(log._head_path) and not numbers(store, log._folder):
            return log
        # The head is written after its entry, so it is read before the entries are listed.
        head = Head.parse(
            log._verified(_HEAD, store.get(log._head_path), log._head_path).predicate,
            log._head_path,
        )
        log.length = max([head.number, *numbers(store, log._folder)])
        digests = [
            log._link(number)[1] for number in range(log.length, max(head.number, 1) - 1, -1)
        ]
        if (head.pipeline, head.digest) != (pipeline, digests[-1] if head.number else None):
            raise IntegrityError(f"{log._head_path} is the head of another log.")
        return log

    def _verified(self, type: str, bundle: bytes, path: str) -> signatures.Statement:
        # A revoked key's entries still hold the chain together.
        return signatures.verify(self.keys, "verifier", type, bundle, path, even_revoked=True)

    def _link(self, number: int, fetched: bytes | None = None) -> tuple[Link, str]:
        if number not in self._links:
            path = numbered(self._folder, number)
            bundle = fetched or self.store.get(path)
            statement, digest = self._verified(ENTRY, bundle, path), sha256(bundle)
            link = Link.parse(statement.predicate, path)
            # What only forbids stays in force, so that revoking a key never lets a model through.
            if statement.revoked and not link.entry.only_forbids:
                self.void.append(link.entry)
                self._revoked.add(number)
            expected = self._link(number + 1)[0].previous if number < self.length else digest
            if (link.pipeline, link.number, digest) != (self.pipeline, number, expected):
                raise IntegrityError(
                    f"{path} does not belong in its place: it was signed as entry {link.number} of "
                    f"{link.pipeline}, in another history."
                )
            self._links[number] = link, digest
        return self._links[number]

    def newest_first(self) -> Iterator[Entry]:
        for number in range(self.length, 0, -1):
            entry = self._link(number)[0].entry
            if number not in self._revoked:
                yield entry

    @cached_property
    def entries(self) -> list[Entry]:
        unread = [number for number in range(self.length, 0, -1) if number not in self._links]
        bundles = self.store.each(
            self.store.get, (numbered(self._folder, number) for number in unread)
        )
        for number, bundle in zip(unread, bundles, strict=True):
            self._link(number, bundle)
        return list(self.newest_first())[::-1]

    def of(self, kind: type[_Kind]) -> list[_Kind]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def append(self, entry: Entry) -> bool:
        """False means that the log has grown since it was read: read it again and decide again."""
        if not self.length:
            self.store.create(self._head_path, self._head(0, None))
        previous = self._link(self.length)[1] if self.length else None
        link = Link(pipeline=self.pipeline, number=self.length + 1, previous=previous, entry=entry)
        model = getattr(entry, "model", None)
        subject: dict[str, str] = (
            {"model": model} if model else {entry.kind: digest_of(entry.as_json())}
        )
        bundle = signatures.sign(self.keys, "verifier", subject, ENTRY, link.as_json())
        if not self.store.create(numbered(self._folder, link.number), bundle):
            return False
        self.store.put(self._head_path, self._head(link.number, sha256(bundle)))
        return True

    def _head(self, number: int, digest: str | None) -> bytes:
        head = Head(pipeline=self.pipeline, number=number, digest=digest)
        return signatures.sign(
            self.keys, "verifier", {"log": digest or sha256(b"")}, _HEAD, head.as_json()
        )

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return self.of(Verdict)

    @cached_property
    def production(self) -> Promotion | None:
        return next((entry for entry in self.newest_first() if isinstance(entry, Promotion)), None)

    @cached_property
    def recalled(self) -> dict[str, Recall]:
        found: dict[str, Recall] = {}
        for entry in self.entries:
            if isinstance(entry, Recall):
                found |= dict.fromkeys(entry.models, entry)
            elif isinstance(entry, Reinstatement):
                found.pop(entry.model, None)
        return found

    @cached_property
    def policy(self) -> Policy:
        """Of the shared log."""
        settings = self.of(PolicyChange)
        if any(
            isinstance(entry, PolicyChange) and (not settings or entry.at > settings[-1].at)
            for entry in self.void
        ):
            raise RevokedError(
                "The verifier's policy is signed with a revoked key. Set it again with `repro policy`."
            )
        return settings[-1].policy if settings else Policy()

    def verdict_on(self, model: str, training_key: str | None) -> Verdict | None:
        """The verdict that counts: the first FAIL of this training key, or else this model's newest."""
        return self._first_fails.get(training_key) or self._newest_verdicts.get(model)

    @cached_property
    def _first_fails(self) -> dict[str | None, Verdict]:
        return {
            verdict.training_key: verdict
            for verdict in reversed(self.verdicts)
            if verdict.verdict == "FAIL"
        }

    @cached_property
    def _newest_verdicts(self) -> dict[str, Verdict]:
        return {verdict.model: verdict for verdict in self.verdicts}
