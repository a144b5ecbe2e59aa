"""What all stored JSON shares: one canonical form, and rules by which that form can grow.

To add a field, give it a default. It is left out for as long as it has that default, so every id
stays what it was. Once it is set, an older release that meets it asks to be upgraded. A default
must therefore never change.
"""

import json
import re
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic_core import from_json

from repro_pipelines.errors import DataError, IntegrityError, NewerFormatError
from repro_pipelines.reprs import short_repr
from repro_pipelines.store.objects import sha256

FORMAT = 2
"""The newest format that this release reads."""

_UNKNOWN_TO_THIS_RELEASE = frozenset({"extra_forbidden", "literal_error", "union_tag_invalid"})
_LONE_SURROGATE = re.compile(rb'[^"]{0,40}\\udc[89a-f].[^"]{0,40}')


def _stays_inside(path: str) -> str:
    if {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} leaves its folder")
    return path


Digest = Annotated[str, pydantic.StringConstraints(pattern=r"^[0-9a-f]{64}$")]
RelativePath = Annotated[str, pydantic.AfterValidator(_stays_inside)]
Format = Annotated[int, pydantic.Field(le=FORMAT)]


def canonical(value: Any) -> bytes:
    """Return the one form in which JSON is stored.

    Nothing can be taken out of a log, so what would not read back is refused.
    """
    data = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
    try:
        from_json(data)
    except ValueError as error:
        cause = str(error)
        surroundings = _LONE_SURROGATE.search(data)
        if surroundings and "surrogate" in cause:
            cause = f"text that is not UTF-8 ({surroundings[0].decode()})"
        raise DataError(f"This cannot be recorded, as it would not read back: {cause}.") from None
    return data


def digest_of(*values: Any) -> str:
    """Return the digest of the canonical form of a list of JSON values."""
    return sha256(canonical(values))


def now() -> datetime:
    """Return the time in UTC."""
    return datetime.now(UTC)


class Value(pydantic.BaseModel, frozen=True, defer_build=True, extra="forbid"):
    """A frozen value that is stored as JSON."""

    always_stored: ClassVar[tuple[str, ...]] = ()
    """The fields with a default that are written even while they have it. This never grows."""
    shown: ClassVar[tuple[str, ...]] = ()
    """The attributes that a repr shows. By default it shows every field."""

    def as_json(self) -> dict[str, Any]:
        """Return the stored form, which is also what ids are the digests of."""
        return self.model_dump(mode="json")

    @pydantic.model_serializer(mode="wrap")
    def _without_later_fields(self, serialize: pydantic.SerializerFunctionWrapHandler) -> Any:
        document = serialize(self)
        for name, default in _later_fields(type(self)):
            if getattr(self, name) == default:
                document.pop(name, None)
        return document

    @classmethod
    def parse(cls, data: bytes, path: str) -> Self:
        """Read the stored form, and tell what a later release wrote from what is damaged."""
        try:
            return cls.model_validate_json(data)
        except pydantic.ValidationError as error:
            problems = error.errors()
        first = problems[0]
        field = ".".join(map(str, first["loc"])) or "content"
        if any(p["loc"][-1:] == ("format",) and p["type"] == "less_than_equal" for p in problems):
            raise NewerFormatError(
                f"{path} is in a newer format than {FORMAT}. Upgrade repro_pipelines to read it."
            )
        if all(problem["type"] in _UNKNOWN_TO_THIS_RELEASE for problem in problems):
            raise NewerFormatError(
                f"{path} has something that this release does not know ({field}: {first['msg']}). "
                "Upgrade repro_pipelines to read it."
            )
        raise IntegrityError(f"{path} is not a valid {cls.__name__} ({field}: {first['msg']}).")

    def __repr__(self) -> str:
        return short_repr(self, *(self.shown or type(self).model_fields))

    def __str__(self) -> str:
        return repr(self)


@cache
def _later_fields(kind: type[Value]) -> list[tuple[str, object]]:
    """Return each field that is left out while it has its default, with that default."""
    return [
        (name, field.get_default(call_default_factory=True))
        for name, field in kind.model_fields.items()
        if not field.is_required() and name not in ("format", "kind", *kind.always_stored)
    ]
