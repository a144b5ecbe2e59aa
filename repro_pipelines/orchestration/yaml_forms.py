"""A form is one way to write a value in YAML. It reads that value, and gives its JSON schema.

Dagster renders templates only after it has checked a file against the schema, and any value may be
a template. So a schema allows text everywhere, while `read` gets rendered values and is strict.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from repro_pipelines.errors import DeclarationError

JsonSchema = dict[str, Any]

_TEXT_SCHEMA = {"type": "string"}
_NULL_SCHEMA = {"type": "null"}


class Form(ABC):
    """A Form reads one kind of value."""

    expected: str
    """This is what an error says that the value must be. If it is empty, errors leave it out."""

    @abstractmethod
    def fits(self, value: Any) -> bool:
        """Return whether `value` is meant as this form, though its parts may still be wrong."""

    @abstractmethod
    def json_schema(self) -> JsonSchema:
        """Return the JSON schema of this form."""

    @abstractmethod
    def convert(self, value: Any, path: str) -> Any:
        """Return the Python value for a value that fits."""

    def read(self, value: Any, path: str) -> Any:
        """Return the Python value, or raise a DeclarationError that names the attribute's path."""
        if not self.fits(value):
            raise DeclarationError(f"{path} must be {self.expected}; found {value!r}.")
        return self.convert(value, path)


@dataclass(frozen=True)
class Scalar(Form):
    """A Scalar is a value of one of `types` that `parse` takes without a ValueError."""

    expected: str
    schema: JsonSchema
    types: tuple[type, ...]
    parse: Callable[[Any], Any] = lambda value: value

    def fits(self, value: Any) -> bool:
        # Python counts true and false as integers, which YAML does not.
        if isinstance(value, bool) and int in self.types and bool not in self.types:
            return False
        if not isinstance(value, self.types):
            return False
        try:
            self.parse(value)
        except ValueError:
            return False
        return True

    def json_schema(self) -> JsonSchema:
        return self.schema

    def convert(self, value: Any, path: str) -> Any:
        return self.parse(value)


@dataclass(frozen=True)
class ListOf(Form):
    """A ListOf is a list of items of one form, which `build` makes into the Python value."""

    item: Form
    build: Callable[[list[Any]], Any] = list
    expected = "a list"

    def fits(self, value: Any) -> bool:
        # A template may give another iterable, such as a range.
        return isinstance(value, Iterable) and not isinstance(value, str | Mapping)

    def json_schema(self) -> JsonSchema:
        return {"type": "array", "items": _any_of(self.item.json_schema(), _TEXT_SCHEMA)}

    def convert(self, value: Any, path: str) -> Any:
        items = [self.item.read(item, f"{path}[{index}]") for index, item in enumerate(value)]
        return _build(path, self.build, items)


@dataclass(frozen=True)
class MappingOf(Form):
    """A MappingOf maps names that the user chooses to values of one form."""

    item: Form
    expected = "a mapping of names to values"

    def fits(self, value: Any) -> bool:
        return isinstance(value, Mapping) and all(isinstance(name, str) for name in value)

    def json_schema(self) -> JsonSchema:
        item_schema = _any_of(self.item.json_schema(), _TEXT_SCHEMA)
        return {"type": "object", "additionalProperties": item_schema}

    def convert(self, value: Any, path: str) -> Any:
        return {name: self.item.read(item, f"{path}.{name}") for name, item in value.items()}


@dataclass(frozen=True)
class Attribute:
    """An Attribute is one named part of a Record."""

    form: Form
    required: bool
    description: str

    def json_schema(self) -> JsonSchema:
        """Return the schema of the form, widened to templates, and to null if it is optional."""
        schemas = [self.form.json_schema(), _TEXT_SCHEMA]
        if not self.required:
            schemas.append(_NULL_SCHEMA)
        return {**_any_of(*schemas), "description": self.description}


@dataclass(frozen=True)
class Record(Form):
    """A Record is a mapping of known attributes, which `build` takes as keyword arguments."""

    title: str
    attributes: Mapping[str, Attribute]
    build: Callable[..., Any]
    expected = "a mapping"

    @property
    def required(self) -> list[str]:
        """Return the names of the attributes that have no default."""
        return [name for name, attribute in self.attributes.items() if attribute.required]

    def fits(self, value: Any) -> bool:
        return isinstance(value, Mapping)

    def json_schema(self) -> JsonSchema:
        return {
            "title": self.title,
            "type": "object",
            "properties": {name: each.json_schema() for name, each in self.attributes.items()},
            "required": self.required,
            "additionalProperties": False,
        }

    def convert(self, value: Any, path: str) -> Any:
        for name in value:
            if name not in self.attributes:
                raise DeclarationError(
                    f"{path}.{name} is not an attribute of a {self.title}, "
                    f"which has {', '.join(self.attributes)}."
                )
        arguments = {}
        for name, attribute in self.attributes.items():
            item = value.get(name)
            # Null, which a variable that is not set also gives, stands for the default.
            if item is not None or (name in value and attribute.form.fits(None)):
                arguments[name] = attribute.form.read(item, f"{path}.{name}")
            elif attribute.required:
                raise DeclarationError(f"{path}.{name} is missing, and a {self.title} needs it.")
        return _build(path, self.build, **arguments)


@dataclass(frozen=True)
class TaggedRecords(Form):
    """TaggedRecords is a choice of records, among which the attribute `type` chooses.

    A `type` with a dot names a class of the user's, whose record `import_record` gives.
    """

    records: Mapping[str, Record]
    default_type: str
    import_record: Callable[[str], Record]
    expected = "a mapping"

    def fits(self, value: Any) -> bool:
        return isinstance(value, Mapping)

    def json_schema(self) -> JsonSchema:
        schemas = []
        for tag, record in self.records.items():
            schema = record.json_schema()
            tag_schema = _any_of({"type": "string", "const": tag}, _TEXT_SCHEMA)
            schema["properties"] = {"type": tag_schema, **schema["properties"]}
            schemas.append(schema)
        dotted_name = {"type": "string", "pattern": r"^\w+(\.\w+)+$"}
        imported = {"type": "object", "properties": {"type": dotted_name}, "required": ["type"]}
        return _any_of(*schemas, imported)

    def convert(self, value: Any, path: str) -> Any:
        attributes = dict(value)
        tag = attributes.pop("type", self.default_type)
        if isinstance(tag, str) and "." in tag:
            return _build(f"{path}.type", self.import_record, tag).read(attributes, path)
        choice(list(self.records)).read(tag, f"{path}.type")
        return self.records[tag].read(attributes, path)


class AnyOf(Form):
    """AnyOf reads a value as the first of several forms that it fits.

    Among records, one that is given a required attribute goes first.
    """

    def __init__(self, forms: Sequence[Form]) -> None:
        self.forms = forms
        self.expected = " or ".join(dict.fromkeys(form.expected for form in forms if form.expected))

    def fits(self, value: Any) -> bool:
        return any(form.fits(value) for form in self.forms)

    def json_schema(self) -> JsonSchema:
        return _any_of(*(form.json_schema() for form in self.forms))

    def convert(self, value: Any, path: str) -> Any:
        candidates = [form for form in self.forms if form.fits(value)]
        for form in candidates:
            if isinstance(form, Record) and any(name in value for name in form.required):
                return form.convert(value, path)
        return candidates[0].convert(value, path)


def choice(options: Sequence[Any]) -> Scalar:
    """Return the form of a value that is one of `options`."""
    return Scalar(
        expected=" or ".join(repr(option) for option in options),
        schema={"type": "string", "enum": list(options)},
        types=(str,),
        parse=lambda value: options[options.index(value)],
    )


def _build(path: str, build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `build`, and add the attribute's path to a refusal."""
    try:
        return build(*args, **kwargs)
    except DeclarationError as error:
        raise DeclarationError(f"{path}: {error}") from None


def _any_of(*schemas: JsonSchema) -> JsonSchema:
    """Return a schema that allows what any of `schemas` does, without nesting or repeats."""
    alternatives = []
    for schema in schemas:
        for alternative in schema.get("anyOf", [schema]):
            if alternative not in alternatives:
                alternatives.append(alternative)
    if len(alternatives) == 1:
        return dict(alternatives[0])
    return {"anyOf": alternatives}
