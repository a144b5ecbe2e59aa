"""Taking a URL's secrets out of what a driver says."""

import re
from urllib.parse import quote, quote_plus, unquote, unquote_plus

_PARAMETER = re.compile(r"[?&#;]([^?&#;=]*)=(?=(([^&#;]*)[^&]*))")
"""A parameter's name, and its value: up to the next &, and up to any other separator."""
_SECRET_NAME = re.compile(r"pass|pwd|secret|token|key|credential|auth|sig", re.IGNORECASE)
_USER = re.compile(r"//([^:@/]*)[:@]")
_SHORTEST_TOKEN = 16
"""A user's name or a parameter's value of this length may be a token, whatever it is called."""


def hidden(message: str, url: str) -> str:
    """Return a message with *** in place of the URL and of each secret in it, however spelled."""
    spellings = {spelling for secret in _secrets(url) for spelling in _spellings(secret)}
    longest_first = sorted(filter(str.strip, spellings), key=len, reverse=True)
    pattern = "|".join(map(re.escape, longest_first))
    return re.sub(pattern, "***", message, flags=re.IGNORECASE)


def _secrets(url: str) -> list[str]:
    # A password lies between a colon and an @, and may hold either, so every such stretch counts.
    starts = [colon.end() for colon in re.finditer(":", url)]
    ends = [at.start() for at in re.finditer("@", url)]
    secrets = [url, *(url[start:end] for start in starts for end in ends)]
    secrets += [user for user in _USER.findall(url) if len(user) >= _SHORTEST_TOKEN]
    for name, *values in _PARAMETER.findall(url):
        is_secret = _SECRET_NAME.search(unquote(name))
        secrets += [value for value in values if is_secret or len(value) >= _SHORTEST_TOKEN]
    return secrets


def _spellings(secret: str) -> list[str]:
    """Return a secret as it is typed, decoded, encoded anew, escaped, and in parts.

    A driver may quote one line of a key, or the token of a header "Bearer TOKEN".
    """
    plain = unquote(secret)
    parts = [part for part in re.split(r'[\s"]|\\n', plain) if len(part) >= _SHORTEST_TOKEN]
    encoded = [quote(plain, safe=""), quote_plus(plain), repr(plain)[1:-1]]
    return [secret, plain, unquote_plus(secret), *encoded, *parts]
