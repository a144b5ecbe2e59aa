"""Finding where a user's SQL ends, and whether it orders its rows, outside quotes and comments."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from repro_pipelines.errors import DataError

_COMMENT_MARK = re.compile(r"/\*|\*/")


@dataclass(frozen=True)
class Syntax:
    """How a database's SQL quotes text and names, and whether its /* comments */ nest."""

    quoted: str
    comments_nest: bool = False


_STANDARD = r""" '[^']*' | "[^"]*" """
POSTGRESQL = Syntax(
    rf""" [Ee]'(?:[^'\\]|\\.|'')*' | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag) | {_STANDARD} """,
    comments_nest=True,
)
SQLITE = Syntax(rf"`[^`]*` | \[[^\]]*\] | {_STANDARD}")
COMMON = Syntax(r""" '(?:[^'\\]|\\.)*' | "[^"]*" | `[^`]*` """)
"""What Snowflake, BigQuery and MySQL have in common."""


def only_statement(sql: str, syntax: Syntax) -> str:
    """Return a query without its final semicolons and comments, so that it can be a subquery."""
    all_tokens = list(tokens(sql, syntax))
    while all_tokens and all_tokens[-1].group() == ";":
        all_tokens.pop()
    if not all_tokens or any(token.group() == ";" for token in all_tokens):
        raise DataError("Its SQL must be one statement, such as a SELECT.")
    return sql[: all_tokens[-1].end()]


def has_order_by(sql: str, syntax: Syntax) -> bool:
    """Tell whether a query has an ORDER BY of its own, and not only of a subquery or a window."""
    words = [word for word, _ in outer_words(sql, syntax)]
    if words in ([")"], [")", ";"]):  # All of it is in parentheses.
        first, *_, last = (token for token in tokens(sql, syntax) if token.group() != ";")
        return has_order_by(sql[first.end() : last.start()], syntax)
    return ("ORDER", "BY") in pairwise(words)


def outer_words(sql: str, syntax: Syntax) -> Iterator[tuple[str, int]]:
    """Yield each word that is outside all parentheses, in capitals, with its position."""
    depth = 0
    for token in tokens(sql, syntax):
        depth += {"(": 1, ")": -1}.get(token.group(), 0)
        if depth == 0:
            yield token.group().upper(), token.start()


def tokens(sql: str, syntax: Syntax) -> Iterator[re.Match[str]]:
    """Yield the words, quoted texts and signs of SQL, and none of its comments."""
    pattern = re.compile(rf"--[^\r\n]* | /\* | {syntax.quoted} | \w[\w$]* | \S", re.X | re.DOTALL)
    position = 0
    while token := pattern.search(sql, position):
        position = token.end()
        if token.group() == "/*":
            position = _end_of_comment(sql, position, syntax)
        elif not token.group().startswith("--"):
            yield token


def _end_of_comment(sql: str, start: int, syntax: Syntax) -> int:
    """Return the position after the comment whose text begins at `start`."""
    if not syntax.comments_nest:
        end = sql.find("*/", start)
        if end >= 0:
            return end + len("*/")
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark.group() == "/*" else -1
        if depth == 0:
            return mark.end()
    raise DataError("Its SQL has a comment that starts with /* and does not end.")
