"""Reading which part of a source a person means."""

from datetime import UTC, date, datetime, time

from repro_pipelines.errors import DataError
from repro_pipelines.store.records.trust import Scope


def parse_scope(
    from_version: int | None,
    to_version: int | None,
    since: str | None,
    until: str | None,
    where: str | None,
) -> Scope:
    start, end = _moment(since, time.min), _moment(until, time.max)
    if (start and end and start > end) or (
        to_version is not None and (from_version or 0) > to_version
    ):
        raise DataError("The range ends before it starts.")
    return Scope(
        from_version=from_version, to_version=to_version, since=start, until=end, where=where
    )


def _moment(text: str | None, time_of_day: time) -> datetime | None:
    """A date alone stands for its whole day."""
    if text is None:
        return None
    try:
        moment = (
            datetime.fromisoformat(text)
            if ":" in text
            else datetime.combine(date.fromisoformat(text), time_of_day)
        )
    except ValueError:
        raise DataError(
            f"Expected a time such as 2026-03-01 or 2026-03-01T09:30+01:00; found {text!r}."
        ) from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
