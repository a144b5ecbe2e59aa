"""What a user declares about a CSV file."""

from collections.abc import Sequence
from dataclasses import dataclass

from repro_pipelines.pipeline.checks import is_list_of, require


@dataclass(frozen=True, kw_only=True)
class Csv:
    """Csv says how to read a CSV file that can be read in more than one way.

    Reading such a file without it is an error, which names the field to declare.

    Args:
        skip_rows: The number of lines above the header.
        nulls: The words that mean a missing value, beside the empty field.
        decimal: The decimal mark, "." or ",".
        text: The columns to keep as text, whatever their values look like.

    Example:
        >>> csv = Csv(skip_rows=1, nulls=["NA"], decimal=",", text=["postcode"])
    """

    skip_rows: int = 0
    nulls: str | Sequence[str] | None = None
    decimal: str = "."
    text: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        require(
            type(self.skip_rows) is int and self.skip_rows >= 0,
            f"Csv's skip_rows counts from 0; found {self.skip_rows!r}.",
        )
        require(
            self.decimal in (".", ","), f'Csv\'s decimal is "." or ","; found {self.decimal!r}.'
        )
        if self.nulls is not None:
            object.__setattr__(self, "nulls", _as_words("nulls", self.nulls))
        object.__setattr__(self, "text", _as_words("text", self.text))


def _as_words(field_name: str, words: str | Sequence[str]) -> tuple[str, ...]:
    """Return one word, or a list of them, as a tuple."""
    if isinstance(words, str):
        return (words,)
    require(
        words in ([], ()) or is_list_of(str, words),
        f"Csv's {field_name} is a list of text; found {words!r}.",
    )
    return tuple(words)
