"""Reading and extending a hash chain of signed entries, whatever the entries mean."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from repro_pipelines.errors import IntegrityError, NewerFormatError, listed
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.base import FORMAT, digest_of
from repro_pipelines.store.records.chain import Checkpoint, Head, Link, Outline, known_kinds
from repro_pipelines.store.records.decisions import Entry
from repro_pipelines.store.records.references import erasables_in
from repro_pipelines.store.sequences import numbers
from repro_pipelines.trust import signatures
from repro_pipelines.trust.keys import Keys

ENTRY = signatures.predicate_type("log-entry")
_HEAD = signatures.predicate_type("log-head")
_CHECKPOINT = signatures.predicate_type("log-checkpoint")

CHECKPOINT_EVERY = 100

_HOW_TO_RECOVER = (
    "Restore the log's folder from a backup or from the store's object versions. If that cannot be "
    "done, move checkpoint.json out of the store and keep it: it shows which FAILs, recalls and "
    "rollbacks the log had, and they no longer count until they are made again."
)


@dataclass(frozen=True)
class SignedEntry:
    """An entry whose signature and place in its log have been verified."""

    entry: Entry
    digest: str
    previous: str | None
    revoked: bool
    """Whether the key that signed it has been revoked. It still holds the chain together."""


class Chain:
    """One log as it stood when it was opened. Entries are read and verified as they are needed.

    The head vouches for the newest entry, and each entry for the one before it. A checkpoint
    vouches for all that it outlines, so a reader can go straight to any of those.
    """

    def __init__(self, store: Store, keys: Keys, name: str) -> None:
        self._store = store
        self._keys = keys
        self._name = name
        self._verified: dict[int, SignedEntry] = {}

        # The head and the checkpoint are written after the entries that they vouch for, so they
        # are read before the entries are listed.
        signed_head, signed_checkpoint = store.each(
            store.get_if_present, [layout.log_head(name), layout.log_checkpoint(name)]
        )
        self.length = max(numbers(store, layout.log(name)), default=0)
        if signed_head or self.length:
            self._verify_head(signed_head or store.get(layout.log_head(name)))
        self._checkpoint = self._verify_checkpoint(signed_checkpoint) if signed_checkpoint else None

    def _verify_head(self, signed_head: bytes) -> None:
        """Verify the head, and the entries from the one that it names to the newest."""
        path = layout.log_head(self._name)
        head = Head.parse(self._statement(_HEAD, signed_head, path).predicate, path)
        self.length = max(self.length, head.number)
        self._read_back_to(max(head.number, 1))
        digest = self._verified[head.number].digest if head.number else None
        if (head.pipeline, head.digest) != (self._name, digest):
            raise IntegrityError(f"{path} is the head of another log.")

    def _verify_checkpoint(self, signed: bytes) -> Checkpoint | None:
        """Verify that the log is as long as its checkpoint, and return that if it is believed."""
        path = layout.log_checkpoint(self._name)
        statement = self._statement(_CHECKPOINT, signed, path)
        checkpoint = Checkpoint.parse(statement.predicate, path)
        if checkpoint.pipeline != self._name:
            raise self._foreign_checkpoint()
        if len(checkpoint.entries) > self.length:
            raise self._lost_entries(len(checkpoint.entries))
        # Whoever had a revoked key could have left out a FAIL or a recall.
        return None if statement.revoked else checkpoint

    @property
    def newest(self) -> SignedEntry | None:
        """The last entry, which opening the log has read already."""
        return self._verified.get(self.length)

    def read_all(self) -> list[SignedEntry]:
        """Return every entry in order, verified without the help of the checkpoint."""
        return self._read_back_to(1)

    def read(self, numbers: Iterable[int]) -> list[SignedEntry]:
        """Return the entries with these numbers, verified against their outlines."""
        wanted = list(numbers)
        outlines = self.outlines
        for number, signed in self._fetch(wanted).items():
            self._accept(number, signed, outlines[number - 1].digest)
        return [self._verified[number] for number in wanted]

    @cached_property
    def outlines(self) -> list[Outline]:
        """The outline of every entry: from the checkpoint as far as it goes, else by reading."""
        outlined = self._checkpoint_outlines()
        # Reading one entry that the checkpoint outlines shows that both are of the same history.
        recent = _outlines_of(self._read_back_to(max(len(outlined), 1)))
        if not outlined:
            return recent
        if recent[0] != outlined[-1]:
            raise self._foreign_checkpoint()
        return outlined + recent[1:]

    def verify_whole(self) -> None:
        """Verify every entry, and that the checkpoint outlines each one as it is."""
        if _outlines_of(self.read_all()) != self.outlines:
            raise self._foreign_checkpoint()

    def has_grown(self) -> bool:
        """Tell whether an entry has been appended since the log was opened."""
        return self._store.exists(self._path(self.length + 1))

    def append(self, entry: Entry) -> bool:
        """Sign an entry into the next place. False means that another writer was first."""
        if not self.length:
            self._store.create(layout.log_head(self._name), self._signed_head(0, None))
        elif self._needs_checkpoint():
            self._write_checkpoint()
        for erasable in erasables_in(entry):
            erasable.save(self._store)

        number = self.length + 1
        previous = self.newest.digest if self.newest else None
        link = Link(
            format=FORMAT, pipeline=self._name, number=number, previous=previous, entry=entry
        )
        signed = signatures.sign(self._keys, "verifier", _subject(entry), ENTRY, link.as_json())
        if not self._store.create(self._path(number), signed):
            return False
        self._store.put(layout.log_head(self._name), self._signed_head(number, sha256(signed)))
        return True

    def _read_back_to(self, first: int) -> list[SignedEntry]:
        """Follow the chain from the newest entry back to `first`, and return those in order."""
        newest_first = range(self.length, first - 1, -1)
        fetched = self._fetch(newest_first)
        expected = None
        for number in newest_first:
            if number in fetched:
                self._accept(number, fetched[number], expected)
            elif expected and self._verified[number].digest != expected:
                raise self._foreign_checkpoint()
            expected = self._verified[number].previous
        return [self._verified[number] for number in reversed(newest_first)]

    def _fetch(self, numbers: Iterable[int]) -> dict[int, bytes]:
        """Return the stored bytes of those of these entries that are not verified yet."""
        unread = [number for number in numbers if number not in self._verified]
        contents = self._store.each(self._store.get, map(self._path, unread))
        return dict(zip(unread, contents, strict=True))

    def _accept(self, number: int, signed: bytes, expected_digest: str | None) -> None:
        """Verify an entry's signature and place. Only the newest has no digest to be held to."""
        path = self._path(number)
        statement = self._statement(ENTRY, signed, path)
        link = Link.parse(statement.predicate, path)
        digest = sha256(signed)
        is_in_place = (link.pipeline, link.number) == (self._name, number)
        if not is_in_place or (number < self.length and digest != expected_digest):
            raise IntegrityError(
                f"{path} does not belong in its place: it was signed as entry {link.number} of "
                f"{link.pipeline}, in another history."
            )
        self._verified[number] = SignedEntry(link.entry, digest, link.previous, statement.revoked)

    def _checkpoint_outlines(self) -> list[Outline]:
        """Return the checkpoint's outlines, or none if there is no checkpoint to believe."""
        checkpoint = self._checkpoint
        if checkpoint is None:
            return []
        if unknown := {outline.kind for outline in checkpoint.entries} - known_kinds():
            raise NewerFormatError(
                f"The log of {self._name} has entries of a kind that this release does not know "
                f"({listed(sorted(unknown))}). Upgrade repro_pipelines to read it."
            )
        return list(checkpoint.entries)

    def _needs_checkpoint(self) -> bool:
        if self.length % CHECKPOINT_EVERY == 0:
            return True
        is_long = self.length > CHECKPOINT_EVERY
        return is_long and not self._store.exists(layout.log_checkpoint(self._name))

    def _write_checkpoint(self) -> None:
        """Outline the whole log anew, so that no checkpoint rests on the word of an older one."""
        self.verify_whole()  # The checkpoint of another history is evidence, and must stay.
        outlines = _outlines_of(self.read_all())
        checkpoint = Checkpoint(pipeline=self._name, entries=tuple(outlines))
        subject = {"log": outlines[-1].digest}
        signed = signatures.sign(self._keys, "verifier", subject, _CHECKPOINT, checkpoint.as_json())
        self._store.put(layout.log_checkpoint(self._name), signed)

    def _foreign_checkpoint(self) -> IntegrityError:
        return IntegrityError(
            f"{layout.log_checkpoint(self._name)} is the checkpoint of another history: "
            f"either it or the log's entries were replaced. {_HOW_TO_RECOVER}"
        )

    def _lost_entries(self, covered: int) -> IntegrityError:
        first = self.length + 1
        lost = f"entry {first}" if first == covered else f"entries {first} to {covered}"
        return IntegrityError(
            f"{layout.log(self._name)} has lost {lost}, and any that came later: it has "
            f"{self.length}, and its signed checkpoint covers {covered}. {_HOW_TO_RECOVER}"
        )

    def _signed_head(self, number: int, digest: str | None) -> bytes:
        head = Head(pipeline=self._name, number=number, digest=digest)
        subject = {"log": digest or sha256(b"")}
        return signatures.sign(self._keys, "verifier", subject, _HEAD, head.as_json())

    def _statement(self, predicate_type: str, signed: bytes, path: str) -> signatures.Statement:
        return signatures.verify(
            self._keys, "verifier", predicate_type, signed, path, even_revoked=True
        )

    def _path(self, number: int) -> str:
        return layout.numbered(layout.log(self._name), number)


def _outlines_of(entries: Iterable[SignedEntry]) -> list[Outline]:
    return [Outline.of(signed.entry, signed.digest) for signed in entries]


def _subject(entry: Entry) -> dict[str, str]:
    """Return what an entry's in-toto statement is about: its model, or else the entry itself."""
    if model := getattr(entry, "model", None):
        return {"model": model}
    return {entry.kind: digest_of(entry.as_json())}
