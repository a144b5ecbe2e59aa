"""Reprs of one line, so that a result or a list of results shows well in a notebook."""

import re
import textwrap
from datetime import datetime

_DIGEST = re.compile(r"[0-9a-f]{64}")
_LONGEST_TEXT = 80
_MOST_ITEMS = 4


def short(digest: str) -> str:
    """Return as much of a digest as people are shown."""
    return digest[:12]


def short_repr(result: object, *attributes: str) -> str:
    """Show an object's class and these attributes, with digests and long values cut short."""
    shown = ", ".join(f"{name}={_abridged(getattr(result, name))}" for name in attributes)
    return f"{type(result).__name__}({shown})"


def _abridged(value: object) -> str:
    """Return a repr of one value that fits a line beside a few others."""
    match value:
        case str() if _DIGEST.fullmatch(value):
            return repr(short(value))
        case str():
            return repr(textwrap.shorten(value, _LONGEST_TEXT, placeholder="..."))
        case float():
            return f"{value:.4g}"
        case datetime():
            return f"'{value:%Y-%m-%d %H:%M}'"
        case list() | tuple() | dict() if len(value) > _MOST_ITEMS:
            return f"<{len(value):,} items>"
        case list() | tuple():
            return f"[{', '.join(map(_abridged, value))}]"
        case dict():
            items = (f"{name!r}: {_abridged(item)}" for name, item in value.items())
            return f"{{{', '.join(items)}}}"
    return repr(value)
