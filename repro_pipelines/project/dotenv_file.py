"""Reading a .env file strictly.

python-dotenv skips what it cannot read, which would send a run to the default store. No message
shows a line's content, since that may be a secret.
"""

import os
import re
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream

from repro_pipelines.errors import SetupError

_VARIABLE_NAME = re.compile(r"[\w.-]+")


def read_dotenv(file: Path) -> dict[str, str | None]:
    """Return the variables of a .env file, or none if there is no such file."""
    text = _read_text(file)
    for binding in parse_stream(StringIO(text)):
        if _is_malformed(binding):
            raise SetupError(
                f"{file}, line {_line_of(binding)}, must be NAME=value. "
                "Check that it has an equals sign, and that its quotes are closed."
            )
    return dotenv_values(stream=StringIO(text))


def _read_text(file: Path) -> str:
    """Return the file's text, which is empty if there is no such file."""
    try:
        # A folder of this name is usually a virtual environment.
        if not os.path.lexists(file) or file.is_dir():
            return ""
        text = file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise SetupError(
            f"{file} is a link to a file that is not there. Restore that file, or remove the link."
        ) from None
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise _not_utf8(file, error.object.count(b"\n", 0, error.start) + 1) from None
    # UTF-16 without a byte order mark decodes as UTF-8, with a NUL beside each letter.
    if "\0" in text:
        raise _not_utf8(file, text.count("\n", 0, text.index("\0")) + 1)
    return text


def _not_utf8(file: Path, line: int) -> SetupError:
    return SetupError(f"{file} does not read as UTF-8 text at line {line}. Save it as UTF-8.")


def _is_malformed(binding: Binding) -> bool:
    """Return whether a statement does not parse, or parses as a name such as `NAME:value`."""
    if binding.key is None:
        return binding.error
    return not _VARIABLE_NAME.fullmatch(binding.key)


def _line_of(binding: Binding) -> int:
    """Return the line of a statement, which the parser counts from the blank lines above it."""
    statement = binding.original.string
    leading_space = statement.removesuffix(statement.lstrip())
    return binding.original.line + leading_space.count("\n")
