"""A YAML file may not repeat a key, since the parser would keep only the last value."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import yaml

from repro_pipelines.errors import DeclarationError

_MERGE_TAG = "tag:yaml.org,2002:merge"


def require_unique_keys(file: Path) -> None:
    """Refuse a file in which any mapping has a key twice. Overriding a merged key is allowed."""
    if duplicate := _first_duplicate(file.read_text(encoding="utf-8")):
        raise DeclarationError(f"{file}: {duplicate}. Keep one, or combine them.")


# Each component of a file checks the whole file.
@lru_cache(maxsize=1)
def _first_duplicate(text: str) -> str | None:
    """Describe the first repeated key in any of the text's documents, or return None."""
    for document in yaml.compose_all(text, yaml.SafeLoader):
        for duplicate in _duplicates(document, ""):
            return duplicate
    return None


def _duplicates(node: yaml.Node, path: str) -> Iterator[str]:
    """Describe each repeated key at or below the node that `path` leads to."""
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _duplicates(item, f"{path}[{index}]")
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            key_path = f"{path}.{key.value}".removeprefix(".")
            line = key.start_mark.line + 1
            if key_path in lines and key.tag != _MERGE_TAG:
                yield f"{key_path} is set on line {lines[key_path]} and again on line {line}"
            lines[key_path] = line
            yield from _duplicates(value, key_path)
