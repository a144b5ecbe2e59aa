"""What a query function is built from beside its own text: the project's helpers and constants."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import polars as pl

from repro_pipelines.project.loading import is_library
from repro_pipelines.store.records.base import digest_of

_CONSTANTS = (str, bytes, int, float, type(None), pl.Expr)


def digest_of_context(query: Callable[..., object]) -> str:
    """Return a digest that changes with the helpers and constants that a function refers to."""
    return digest_of(list(_describe(query, seen=set())))


def _describe(value: object, seen: set[int]) -> Iterator[str]:
    """Yield texts for a value and all that it refers to. A library's objects have none."""
    if isinstance(value, _CONSTANTS):
        yield str(value)
        return
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, set | frozenset):
        yield from sorted(map(str, value))
    if isinstance(value, FunctionType | ModuleType | type):
        with suppress(OSError, TypeError):  # It has no file.
            if is_library(Path(inspect.getfile(value))):
                return
            yield inspect.getsource(value)
    for part in _parts_of(value):
        yield from _describe(part, seen)


def _parts_of(value: object) -> list[object]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, FunctionType):
        names = dict.fromkeys(_names_in(value.__code__))
        referred = [value.__globals__[name] for name in names if name in value.__globals__]
        enclosed = inspect.getclosurevars(value).nonlocals
        return [*referred, *enclosed.values(), value.__defaults__, value.__kwdefaults__]
    return []


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global names and attributes that some code uses, in its inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
