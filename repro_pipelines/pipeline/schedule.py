"""A schedule says when a pipeline retrains."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

from repro_pipelines.errors import DeclarationError


@dataclass(frozen=True)
class Schedule:
    """A Schedule starts a run at fixed times. A run on unchanged data trains nothing.

    Args:
        cron: The times, as a cron line.
        timezone: The IANA time zone that the cron line is in.

    Example:
        >>> schedule = Schedule("0 3 * * *", "Europe/Paris")
    """

    cron: str
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, OSError, TypeError, ValueError):
            raise DeclarationError(
                f'{self.timezone!r} is not a time zone, such as "Europe/Paris".'
            ) from None
