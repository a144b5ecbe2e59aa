"""Declarations check their fields with these functions."""

import json
import math
import re
import sys
from types import UnionType
from typing import Any

from repro_pipelines.errors import DeclarationError

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_SEED_LIMIT = 2**32
# Booleans, integers and floats. A date or a duration could turn into a bare count of nanoseconds.
_NUMPY_NUMBER_KINDS = "biuf"


def require(condition: object, message: str) -> None:
    """Raise a DeclarationError with `message` unless `condition` holds."""
    if not condition:
        raise DeclarationError(message)


def require_name(kind: str, name: object) -> None:
    """Refuse a name that is not safe as an asset key, a SQL table and a folder in the store."""
    require(
        isinstance(name, str) and _NAME.fullmatch(name),
        f"A {kind} name is up to 64 ASCII letters, digits and underscores, "
        f"and starts with a letter; found {name!r}.",
    )


def is_number(value: object) -> bool:
    """Return whether `value` is a finite int or float. A bool is neither."""
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def is_count(value: object) -> bool:
    """Return whether `value` is an integer from 1 up."""
    return type(value) is int and value >= 1


def is_seed(value: object) -> bool:
    """Return whether `value` is an integer from 0 to 2**32 - 1."""
    return type(value) is int and 0 <= value < _SEED_LIMIT


def is_list_of(item_type: type | UnionType, value: object) -> bool:
    """Return whether `value` is a list or tuple of one or more items, all of `item_type`."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(item, item_type) for item in value)


def is_json(value: object) -> bool:
    """Return whether JSON holds `value` as it is.

    It does not hold a dict with integer keys, which it would quietly turn into text.
    """
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_json(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(is_json(item) for item in value)
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def with_plain_numbers(value: Any) -> Any:
    """Return `value` with each NumPy number or boolean in it as the Python one that equals it."""
    if isinstance(value, dict):
        return {key: with_plain_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_plain_numbers(item) for item in value]
    if isinstance(value, tuple):
        return tuple(with_plain_numbers(item) for item in value)
    # NumPy is slow to import, and whoever holds one of its numbers has imported it.
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in _NUMPY_NUMBER_KINDS:
        return value.item()
    return value
