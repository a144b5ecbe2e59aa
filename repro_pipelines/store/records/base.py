"""What all records share: one canonical form, an id that is its digest, and references."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic_core import from_json

from repro_pipelines.errors import DataError, IntegrityError, SetupError
from repro_pipelines.store.objects import Store, sha256, sha256_of_file

FORMAT = 1

Digest = Annotated[str, pydantic.StringConstraints(pattern=r"^[0-9a-f]{64}$")]


def _stays_inside(path: str) -> str:
    if {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} leaves its folder")
    return path


RelativePath = Annotated[str, pydantic.AfterValidator(_stays_inside)]


def canonical(value: Any) -> bytes:
    """The one form in which JSON is stored. Nothing can be taken out of a log, so it must also read back."""
    data = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
    try:
        from_json(data)
    except ValueError as error:
        lone = re.search(rb'[^"]{0,40}\\udc[89a-f].[^"]{0,40}', data)
        cause = (
            f"text that is not UTF-8 ({lone[0].decode()})"
            if lone and "surrogate" in str(error)
            else error
        )
        raise DataError(f"This cannot be recorded, as it would not read back: {cause}.") from None
    return data


def digest_of(*values: Any) -> str:
    return sha256(canonical(values))


def short(digest: str) -> str:
    """As much of a digest as people are shown."""
    return digest[:12]


def now() -> datetime:
    return datetime.now(UTC)


class Value(pydantic.BaseModel, frozen=True, defer_build=True):
    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @classmethod
    def parse(cls, data: bytes, path: str) -> Self:
        try:
            return cls.model_validate_json(data)
        except pydantic.ValidationError as error:
            problems = error.errors()
        if any(problem["loc"][-1:] == ("format",) for problem in problems):
            raise SetupError(
                f"{path} is in a newer format than {FORMAT}. Upgrade repro_pipelines to read it."
            )
        where = ".".join(map(str, problems[0]["loc"])) or "content"
        raise IntegrityError(
            f"{path} is not a valid {cls.__name__} ({where}: {problems[0]['msg']})."
        )


@dataclass(frozen=True)
class Reference:
    """A stored object and the digest that it must have. It has a `kind` if it is a record."""

    path: str
    sha256: str
    kind: "type[Record] | None" = None

    def read(self, store: Store) -> bytes:
        data = store.get(self.path)
        self._expect(sha256(data))
        return data

    def check(self, store: Store, copy_to: Path | None = None) -> None:
        """Verify the object without holding it in memory."""
        digest = hashlib.sha256()
        if copy_to:
            copy_to.parent.mkdir(parents=True, exist_ok=True)
        with (copy_to or Path(os.devnull)).open("wb") as copy:
            for chunk in store.stream(self.path):
                digest.update(chunk)
                copy.write(chunk)
        self._expect(digest.hexdigest())

    def _expect(self, found: str) -> None:
        if found != self.sha256:
            raise IntegrityError(
                f"{self.path} was altered: its SHA-256 starts {short(found)}, not {short(self.sha256)}. "
                "Restore it from a backup."
            )


def copy_all(store: Store, files: Mapping[str, Reference], folder: Path) -> None:
    """Each verified, at its path under `folder`."""
    store.each(lambda path: files[path].check(store, copy_to=folder / path), files)


def blob(digest: str) -> Reference:
    return Reference(f"blobs/{digest}", digest)


def save_blob(store: Store, content: bytes | Path) -> str:
    digest = sha256(content) if isinstance(content, bytes) else sha256_of_file(content)
    try:
        blob(digest).check(store)
    except IntegrityError:
        store.put(blob(digest).path, content)
    return digest


class Record(Value, frozen=True):
    """An immutable value, stored under the digest of its canonical form."""

    folder: ClassVar[str]

    format: int = pydantic.Field(default=FORMAT, le=FORMAT)

    def references(self) -> Iterable[Reference]:
        """Every stored object that this record needs."""
        return ()

    @classmethod
    def reference(cls, id: str) -> Reference:
        return Reference(f"records/{cls.folder}/{id}.json", id, cls)

    @classmethod
    def load(cls, store: Store, id: str) -> Self:
        reference = cls.reference(id)
        return cls.parse(reference.read(store), reference.path)

    def save(self, store: Store) -> str:
        """Store the record, and return its id."""
        data = canonical(self.as_json())
        store.put(self.reference(sha256(data)).path, data)
        return sha256(data)


def walk(store: Store, references: Iterable[Reference]) -> Iterator[Reference]:
    """These references and all they lead to, each once. A damaged record is yielded but not followed."""

    def followed(reference: Reference) -> Iterable[Reference]:
        with suppress(IntegrityError):
            return (
                reference.kind.load(store, reference.sha256).references() if reference.kind else ()
            )
        return ()

    seen: set[Reference] = set()
    while level := [reference for reference in dict.fromkeys(references) if reference not in seen]:
        seen.update(level)
        yield from level
        references = chain.from_iterable(store.each(followed, level))
