"""The checks that declarations are made of."""

import json
import math
import re
from typing import Any

from repro_pipelines.errors import DeclarationError


def require(condition: object, message: str) -> None:
    if not condition:
        raise DeclarationError(message)


def require_name(what: str, name: object) -> None:
    """Names become asset keys, SQL tables and folders in the store, so they must be safe as all three."""
    require(
        isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name),
        f"A {what} name is up to 64 ASCII letters, digits and underscores, and starts with a letter; found {name!r}.",
    )


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def is_count(value: object) -> bool:
    return type(value) is int and value >= 1


def is_list_of(kind: Any, value: object) -> bool:
    return (
        isinstance(value, list | tuple)
        and bool(value)
        and all(isinstance(item, kind) for item in value)
    )


def is_json(value: object) -> bool:
    """Whether JSON holds the value as it is. It would quietly turn a dict's integer keys into text."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_json(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_json, value))
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
