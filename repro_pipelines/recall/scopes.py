"""Reading which part of a source a person says was wrong."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time

from repro_pipelines.errors import DataError
from repro_pipelines.store.index import SourceRead, milliseconds
from repro_pipelines.store.records.incidents import Scope

Moment = str | date | datetime
"""A date or a time, or its ISO 8601 text. It is in UTC unless it has a zone."""


@dataclass(frozen=True)
class Fault:
    """Which source was wrong, when, and in which rows."""

    source: str
    scope: Scope
    where: str | None

    @property
    def is_bare(self) -> bool:
        """Whether it names only the source."""
        return self.scope == Scope() and self.where is None


def in_scope(scope: Scope, read: SourceRead) -> bool:
    """Tell whether the rows that were read stood in the source at some point of the range.

    Version numbers say nothing of a read that has none.
    """
    if read.is_numbered:
        is_too_late = scope.to_version is not None and int(read.changed_in) > scope.to_version
        if is_too_late or int(read.version) < (scope.from_version or 0):
            return False
    # Either clock may be wrong, so both must put a read outside the range.
    times = read.changed_at, read.read_at
    if scope.since and max(times) < milliseconds(scope.since):
        return False
    return scope.until is None or min(times) <= milliseconds(scope.until)


def parse_scope(
    from_version: int | None, to_version: int | None, since: Moment | None, until: Moment | None
) -> Scope:
    """Return the range of versions and times that a person means."""
    start = parse_moment(since, time.min)
    end = parse_moment(until, time.max)
    for version in (from_version, to_version):
        if version is not None and (type(version) is not int or version < 0):
            raise DataError(f"A version is a whole number from 0; found {version!r}.")
    times_are_reversed = start is not None and end is not None and start > end
    versions_are_reversed = to_version is not None and (from_version or 0) > to_version
    if times_are_reversed or versions_are_reversed:
        raise DataError("The range ends before it starts.")
    return Scope(from_version=from_version, to_version=to_version, since=start, until=end)


def parse_moment(given: Moment | None, time_of_day: time) -> datetime | None:
    """Return a time in UTC. A date alone gets this time of day."""
    if given is None:
        return None
    text = str(given)
    try:
        if ":" in text:
            moment = datetime.fromisoformat(text)
        else:
            moment = datetime.combine(date.fromisoformat(text), time_of_day)
    except ValueError:
        raise DataError(
            f"Expected a time such as 2026-03-01 or 2026-03-01T09:30+01:00; found {text!r}."
        ) from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
