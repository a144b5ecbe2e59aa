"""The attributes of a defs.yaml are derived here from the fields and type hints of `Pipeline`.

Only what YAML cannot say directly is mapped by hand, in the tables below.
"""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass, replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import dagster as dg
from pydantic import TypeAdapter

from repro_pipelines.data.sources import KINDS
from repro_pipelines.errors import DeclarationError
from repro_pipelines.orchestration.yaml_forms import (
    AnyOf,
    Attribute,
    Form,
    JsonSchema,
    ListOf,
    MappingOf,
    Record,
    Scalar,
    TaggedRecords,
    choice,
)
from repro_pipelines.pipeline import Command, Pipeline, Source
from repro_pipelines.project import import_from

_TEXT = Scalar("text", {"type": "string"}, (str,))


def _from_template(python_type: Any, expected: str = "") -> Scalar:
    """Return the form of a Python object, which only a template can give."""
    return Scalar(expected, {"type": "string"}, (python_type,))


_PATH = AnyOf([_TEXT, _from_template(os.PathLike)])

_FORMS_BY_TYPE: dict[Any, Form] = {
    Any: Scalar("any value", {}, (object,)),
    NoneType: Scalar("", {"type": "null"}, (NoneType,)),
    str: _TEXT,
    # Numbers are stored and compared, so 1 must not become 1.0.
    float: Scalar("a number", {"type": "number"}, (int, float)),
    # An environment variable may give these two as text, such as "true".
    int: Scalar(
        "an integer", {"type": "integer"}, (int, float, str), TypeAdapter(int).validate_python
    ),
    bool: Scalar(
        "true or false", {"type": "boolean"}, (bool, int, str), TypeAdapter(bool).validate_python
    ),
    date: Scalar(
        "a date such as 2026-01-31",
        {"type": "string", "format": "date"},
        (str, date),
        TypeAdapter[date](date | datetime).validate_python,
    ),
    timedelta: Scalar(
        "a duration such as P30D",
        {"type": "string", "format": "duration"},
        (str, timedelta),
        TypeAdapter(timedelta).validate_python,
    ),
    os.PathLike: _PATH,
    # Where a field tells a Path from text, as warm_start does, the Path is written {path: ...}.
    Path: Record(
        "Path",
        {"path": Attribute(_PATH, True, "A relative path starts at the project root.")},
        build=lambda path: Path(path),
    ),
    Callable: _from_template(Callable),
    Command: ListOf(_TEXT, build=Command),
}

# Declarations know no Dagster, so the type hints of these fields are Any.
_FORMS_BY_FIELD_NAME: dict[str, Form] = {
    "automation_condition": _from_template(
        dg.AutomationCondition, 'a template such as "{{ dg.AutomationCondition.eager() }}"'
    ),
}

# This matches an entry under "Args:" in a docstring, with the lines that continue it.
_DOCUMENTED_ARGUMENT = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def pipeline_json_schema() -> JsonSchema:
    """Return the JSON schema of the attributes, which `dg` shows and checks files against."""
    return _pipeline_record(Path()).json_schema()


def read_pipeline(attributes: Mapping[str, Any], file: Path, root: Path) -> Pipeline:
    """Return the Pipeline that the rendered attributes of `file` declare, in the project `root`."""
    try:
        arguments = _pipeline_record(root).read(attributes, "attributes")
        if schema_name := arguments.pop("rows_schema", None):
            arguments["schema"] = _import_schema(schema_name, root)
        return Pipeline(**arguments, declared_in=file.resolve())
    except DeclarationError as error:
        raise DeclarationError(f"{file}: {error}") from None


def form_of(hint: Any, root: Path) -> Form:
    """Return the form in which the YAML of the project `root` gives a value of the type `hint`."""
    origin = get_origin(hint) or hint
    arguments = get_args(hint)
    if origin in _FORMS_BY_TYPE:
        return _FORMS_BY_TYPE[origin]
    if origin in (Union, UnionType):
        return AnyOf([form_of(alternative, root) for alternative in arguments])
    if origin is Literal:
        return choice(arguments)
    if origin in (Sequence, list) and arguments:
        return ListOf(form_of(arguments[0], root))
    if origin in (Mapping, dict) and arguments:
        return MappingOf(form_of(arguments[1], root))
    if origin is Source:
        records = {name: _record_of(source_type, root) for name, source_type in KINDS.items()}
        return TaggedRecords(records, "delta", partial(_record_of_own_source, root=root))
    if is_dataclass(origin):
        return _record_of(origin, root)
    raise DeclarationError(f"A field of the type {hint} has no form in YAML.")


def _record_of(declaration: Any, root: Path) -> Record:
    """Return a record with one attribute for each field of a dataclass."""
    hints = get_type_hints(declaration)
    descriptions = dict(_DOCUMENTED_ARGUMENT.findall(inspect.getdoc(declaration) or ""))
    attributes = {}
    for field in fields(declaration):
        if not field.init:
            continue
        attributes[field.name] = Attribute(
            form=_FORMS_BY_FIELD_NAME.get(field.name) or form_of(hints[field.name], root),
            required=field.default is MISSING and field.default_factory is MISSING,
            description=" ".join(descriptions.get(field.name, "").split()),
        )
    return Record(declaration.__name__, attributes, build=declaration)


def _pipeline_record(root: Path) -> Record:
    """Return the record of a Pipeline's attributes, which reads them into a dict."""
    record = _record_of(Pipeline, root)
    attributes = dict(record.attributes)
    del attributes["declared_in"]
    del attributes["schema"]
    attributes["rows_schema"] = Attribute(
        _TEXT, required=False, description="A pandera schema, as package.module.Name."
    )
    return replace(record, attributes=attributes, build=dict)


def _record_of_own_source(dotted_name: str, root: Path) -> Record:
    """Return the record of a kind of source that the user wrote."""
    kind = _import(dotted_name, root)
    if not (isinstance(kind, type) and issubclass(kind, Source)) or inspect.isabstract(kind):
        raise DeclarationError(f"{dotted_name} must be a Source with a location, version and rows.")
    return _record_of(kind, root)


def _import_schema(dotted_name: str, root: Path) -> Any:
    """Return the object that `rows_schema` names."""
    if "." not in dotted_name.lstrip("."):
        raise DeclarationError(
            f"attributes.rows_schema must be package.module.Name; found {dotted_name!r}."
        )
    try:
        return _import(dotted_name, root)
    except DeclarationError as error:
        raise DeclarationError(f"attributes.rows_schema: {error}") from None


def _import(dotted_name: str, root: Path) -> Any:
    """Return the object that has a name such as package.module.Name."""
    module_name, _, name = dotted_name.rpartition(".")
    try:
        return getattr(import_from(root, module_name), name)
    except AttributeError as error:
        raise DeclarationError(str(error)) from None
