"""Each pipeline's hash-chained log of verdicts and promotions, signed by the verifier."""

from dataclasses import dataclass
from typing import Self

from repro_pipelines.errors import IntegrityError
from repro_pipelines.store import signing
from repro_pipelines.store.keys import Keys
from repro_pipelines.store.objects import Store, numbered, numbers, sha256
from repro_pipelines.store.records.trust import Entry, Head, Link, Promotion, Verdict

ENTRY = signing.predicate_type("log-entry")
_HEAD = signing.predicate_type("log-head")


def _folder(pipeline: str) -> str:
    return f"pipelines/{pipeline}/log"


def _head_path(pipeline: str) -> str:
    return f"{_folder(pipeline)}/head.json"


@dataclass(frozen=True)
class Log:
    """A log as it stood when it was read, verified from its first entry to its last."""

    store: Store
    keys: Keys
    pipeline: str
    entries: tuple[Entry, ...]
    last_digest: str | None

    @classmethod
    def read(cls, store: Store, keys: Keys, pipeline: str) -> Self:
        def verified(path: str, type: str) -> tuple[bytes, str]:
            bundle = store.get(path)
            return signing.verify(keys, "verifier", type, bundle, path)[1], sha256(bundle)

        folder, head_path = _folder(pipeline), _head_path(pipeline)
        if not store.children(folder):
            return cls(store, keys, pipeline, (), None)

        # The head is written after its entry, so it is read before the entries are listed.
        head = Head.parse(verified(head_path, _HEAD)[0], head_path)
        entries: list[Entry] = []
        digests: list[str | None] = [None]
        for number in range(1, max([head.number, *numbers(store, folder)]) + 1):
            path = numbered(folder, number)
            predicate, digest = verified(path, ENTRY)
            link = Link.parse(predicate, path)
            if (link.pipeline, link.number, link.previous) != (pipeline, number, digests[-1]):
                raise IntegrityError(
                    f"{path} does not belong in its place: it was signed as entry {link.number} of "
                    f"{link.pipeline}, about another history."
                )
            entries.append(link.entry)
            digests.append(digest)
        if (head.pipeline, head.digest) != (pipeline, digests[head.number]):
            raise IntegrityError(f"{head_path} is the head of another log.")
        return cls(store, keys, pipeline, tuple(entries), digests[-1])

    def append(self, entry: Entry) -> bool:
        """False means that the log has grown since it was read: read it again and decide again."""
        if not self.entries:
            self.store.create(_head_path(self.pipeline), self._head(0, None))
        link = Link(pipeline=self.pipeline, number=len(self.entries) + 1, previous=self.last_digest, entry=entry)
        bundle = signing.sign(self.keys, "verifier", {"model": entry.model}, ENTRY, link.as_json())
        if not self.store.create(numbered(_folder(self.pipeline), link.number), bundle):
            return False
        self.store.put(_head_path(self.pipeline), self._head(link.number, sha256(bundle)))
        return True

    def _head(self, number: int, digest: str | None) -> bytes:
        head = Head(pipeline=self.pipeline, number=number, digest=digest)
        return signing.sign(self.keys, "verifier", {"log": digest or sha256(b"")}, _HEAD, head.as_json())

    @property
    def verdicts(self) -> list[Verdict]:
        return [entry for entry in self.entries if isinstance(entry, Verdict)]

    @property
    def production(self) -> Promotion | None:
        return next((entry for entry in reversed(self.entries) if isinstance(entry, Promotion)), None)

    def verdict_on(self, model: str, training_key: str | None) -> Verdict | None:
        """The verdict that counts: the first FAIL of this training key, or else this model's newest."""
        for verdict in self.verdicts:
            if verdict.verdict == "FAIL" and verdict.training_key == training_key:
                return verdict
        return next((verdict for verdict in reversed(self.verdicts) if verdict.model == model), None)
