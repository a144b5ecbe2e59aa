"""Objects that are named by their content: records, blobs, and the references between them."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import ClassVar, Self

import pydantic

from repro_pipelines.errors import IntegrityError
from repro_pipelines.reprs import short
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store, sha256, sha256_of_file
from repro_pipelines.store.records.base import Digest, Format, Value, canonical


@dataclass(frozen=True)
class Reference:
    """A stored object, and the digest that it must have."""

    path: str
    sha256: str
    kind: "type[Record] | None" = None
    """The class that reads the object, if it is a record."""

    def read(self, store: Store) -> bytes:
        """Return the object's content, verified."""
        data = store.get(self.path)
        self._require_digest(sha256(data))
        return data

    def check(self, store: Store, copy_to: Path | None = None) -> None:
        """Verify the object without holding it in memory, and copy it to a file if asked."""
        digest = hashlib.sha256()
        if copy_to:
            copy_to.parent.mkdir(parents=True, exist_ok=True)
        with (copy_to or Path(os.devnull)).open("wb") as copy:
            for chunk in store.stream(self.path):
                digest.update(chunk)
                copy.write(chunk)
        self._require_digest(digest.hexdigest())

    def _require_digest(self, actual: str) -> None:
        if actual != self.sha256:
            raise IntegrityError(
                f"{self.path} was altered: its SHA-256 starts {short(actual)}, not "
                f"{short(self.sha256)}. Restore it from a backup."
            )


def copy_all(store: Store, files: Mapping[str, Reference], folder: Path) -> None:
    """Verify each object, and copy it to its path under `folder`."""
    store.each(lambda path: files[path].check(store, copy_to=folder / path), files)


def blob(digest: str) -> Reference:
    """Return the reference to a blob."""
    return Reference(layout.blob(digest), digest)


def save_blob(store: Store, content: bytes | Path) -> str:
    """Store some bytes or a file, unless the store has them intact, and return their digest."""
    digest = sha256(content) if isinstance(content, bytes) else sha256_of_file(content)
    try:
        blob(digest).check(store)
    except IntegrityError:
        store.put(layout.blob(digest), content)
    return digest


class Erasable(Value, frozen=True):
    """A text that may hold a cell's value, such as failing rows or a trainer's error.

    Records and log entries can never change, so they hold only its digest, and the text is an
    object of its own. That object is salted, so that the digest confirms no guess at the text.
    """

    shown = ("sha256",)

    sha256: Digest
    content: str | None = pydantic.Field(default=None, exclude=True)
    """The object's content, where this value was not read from a record that refers to it."""

    @classmethod
    def of(cls, text: str) -> Self:
        """Wrap a text. It is stored along with the record or log entry that holds it."""
        content = canonical({"salt": secrets.token_hex(16), "text": text})
        return cls(sha256=sha256(content), content=content.decode())

    def read(self, store: Store) -> str:
        """Return the text."""
        content = self.content or self._reference.read(store)
        return str(json.loads(content)["text"])

    def save(self, store: Store) -> None:
        """Store the text, unless it came from the store."""
        if self.content:
            store.put(self._reference.path, self.content.encode())

    def references(self) -> list[Reference]:
        """Return the object that this value needs, if it does not carry its own content."""
        return [] if self.content else [self._reference]

    @property
    def _reference(self) -> Reference:
        return Reference(layout.erasable(self.sha256), self.sha256)


def erasables_in(value: Value) -> Iterator[Erasable]:
    """Yield the erasable texts in a value's fields, and in the values nested directly in them."""
    for field in vars(value).values():
        if isinstance(field, Erasable):
            yield field
        elif isinstance(field, Value):
            yield from erasables_in(field)


class Record(Value, frozen=True):
    """An immutable value that is stored under the digest of its canonical form."""

    folder: ClassVar[str]

    format: Format = 1
    """The format in which this kind of record last changed shape."""

    def references(self) -> Iterable[Reference]:
        """Return every stored object that this record needs."""
        return ()

    @classmethod
    def reference(cls, id: str) -> Reference:
        """Return the reference to the record with this id."""
        return Reference(layout.record(cls.folder, id), id, cls)

    @classmethod
    def load(cls, store: Store, id: str) -> Self:
        """Read the record with this id, verified."""
        reference = cls.reference(id)
        return cls.parse(reference.read(store), reference.path)

    def save(self, store: Store) -> str:
        """Store the record in today's format, and return its id."""
        for erasable in erasables_in(self):
            erasable.save(store)
        todays_format = type(self).model_fields["format"].default
        data = canonical(self.as_json() | {"format": todays_format})
        id = sha256(data)
        store.put(self.reference(id).path, data)
        return id


def walk(store: Store, references: Iterable[Reference]) -> Iterator[Reference]:
    """Yield these references and all that they lead to, each once.

    A damaged record is yielded, but cannot be followed.
    """

    def follow(reference: Reference) -> Iterable[Reference]:
        if reference.kind is None:
            return ()
        try:
            return reference.kind.load(store, reference.sha256).references()
        except IntegrityError:
            return ()

    visited: set[Reference] = set()
    while True:
        level = [reference for reference in dict.fromkeys(references) if reference not in visited]
        if not level:
            return
        visited.update(level)
        yield from level
        references = chain.from_iterable(store.each(follow, level))
