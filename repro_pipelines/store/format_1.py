"""Reading format 1, which release 0.1.0 wrote. It is signed, so it is never rewritten.

Each function takes a JSON object of format 1, and returns it in the shape of today's records.
Whatever has no function here has the same shape in both formats.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

Document = dict[str, Any]


def worker() -> bytes:
    """Return the worker that every trainer module of format 1 ran with. No spec names it."""
    return Path(__file__).with_name("format_1_worker.py.txt").read_bytes()


def table(document: Document) -> Document:
    """Leave out the digest of each file's rows, which a file now holds itself."""
    files = [_without(file, "content") for file in document["files"]]
    return document | {"files": files}


def validation(document: Document) -> Document:
    """Present the failing rows, which the record itself held, as an erasable text."""
    upgraded = _without(document, "failures")
    if document["failures"]:
        upgraded["failures"] = _as_erasable(json.dumps(document["failures"]))
    return upgraded


def log_link(document: Document) -> Document:
    """Say that a log entry is in format 1, and upgrade it if it is part of a recall."""
    entry = document["entry"]
    if entry["kind"] == "incident":
        entry = _incident(entry)
    if entry["kind"] == "correction":
        entry = entry | {"source": entry["version"]["name"]}
    return document | {"format": 1, "entry": entry}


def _incident(document: Document) -> Document:
    """Work out the id, which was not stored, and take the condition out of the scope."""
    scope = document["scope"]
    upgraded = _without(document, "taints") | {
        "id": _sha256(_canonical([document["source"], scope, document["reason"]])),
        "scope": _without(scope, "where"),
        "affected_sources": [_affected_source(source) for source in document["taints"]],
    }
    if scope["where"] is not None:
        upgraded["where"] = _as_erasable(scope["where"])
    return upgraded


def _affected_source(document: Document) -> Document:
    """Keep the list of the wrong versions that had been read, whose names end in a source's id."""
    wrong_versions = document["states"]
    return {
        "source": document["source"],
        "direct": document["direct"],
        "identity": {"ids": sorted({name.rpartition("@")[2] for name in wrong_versions})},
        "last_seen": document["still_wrong"],
        "format_1": {
            "wrong_versions": wrong_versions,
            "was_corrected": document["still_wrong"] is None,
            "wrong_rows": document.get("wrong_rows"),
        },
    }


def _as_erasable(text: str) -> Document:
    """Return an Erasable that carries its own content, since no object of the store has it."""
    content = _canonical({"salt": "", "text": text})
    return {"sha256": _sha256(content), "content": content}


def _without(document: Document, field: str) -> Document:
    return {name: value for name, value in document.items() if name != field}


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
