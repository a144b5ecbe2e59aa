"""One file of a source: its name, and its text."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TextIO

import pyarrow as pa

from repro_pipelines.errors import DataError, summary

BLOCK_SIZE = 2**22
"""About how many characters of a text file are parsed at once."""

_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}


@dataclass(frozen=True)
class File:
    """A file of a source.

    Attributes:
        name: Its path below the source's folder, which states its format and its partition.
        path: Where its bytes are on this machine.
    """

    name: str
    path: Path

    def __str__(self) -> str:
        return self.name

    @cached_property
    def codec(self) -> str | None:
        """Return the compression that the name states, if any."""
        return _CODECS.get(PurePosixPath(self.name.lower()).suffix)

    @cached_property
    def suffix(self) -> str:
        """Return the suffix that names the format, such as ".csv" for "A.CSV.gz"."""
        name = PurePosixPath(self.name.lower())
        return PurePosixPath(name.stem).suffix if self.codec else name.suffix

    @property
    def is_from_spark(self) -> bool:
        """Return whether the name is like those that Spark gives its files."""
        return bool(re.match(r"part-\d{5}\b", PurePosixPath(self.name).name))

    def starts_with(self, prefix: bytes) -> bool:
        """Return whether the file's first bytes are these."""
        with self.path.open("rb") as stream:
            return stream.read(len(prefix)) == prefix

    @contextmanager
    def text(self, encoding: str = "utf-8", advice: str = "") -> Iterator[TextIO]:
        """Open the file as text, with its line ends as they are.

        `advice` ends the message about a file that is in another encoding.
        """
        # Windows puts a byte order mark before UTF-8.
        decoder = "utf-8-sig" if encoding == "utf-8" else encoding
        try:
            with pa.input_stream(self.path, compression=self.codec) as stream:
                yield io.TextIOWrapper(stream, encoding=decoder, newline="")
        except UnicodeError:
            raise DataError(
                f"{self} is not {encoding.upper()} text. Save it as {encoding.upper()}{advice}."
            ) from None
        except OSError as error:
            raise DataError(f"{self} does not read: {summary(error)}") from error


def read_lines(stream: TextIO, size: int) -> str:
    """Read about `size` characters, up to the end of a line."""
    return stream.read(size) + stream.readline()


def count_lines(text: str) -> int:
    """Return how many line ends a text has."""
    lone_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + lone_returns
