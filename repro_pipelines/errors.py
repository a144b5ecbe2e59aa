"""Every error that users see. Each says what was expected, what was found and what to do."""

from collections.abc import Iterable


class ReproError(Exception):
    """Bad input or set-up, unless a subclass says otherwise."""

    exit_code = 2


class DeclarationError(ReproError):
    """A pipeline is declared in a way that cannot work."""


class SetupError(ReproError):
    """The project, its git repository, its lock, its keys or this machine is not ready."""


class TransientError(SetupError):
    """The same step may well succeed a moment later, so Dagster retries it."""


class DataError(ReproError):
    """A source cannot be read, or the query's rows cannot be trained on."""


class TrainerError(ReproError):
    """The trainer failed, passed a limit, or did not write what it must."""


class NotFoundError(ReproError):
    """The store has no such model or snapshot."""


class CheckError(ReproError):
    """The input was well formed, and a check said no."""

    exit_code = 1


class IntegrityError(CheckError):
    """Something stored is missing, altered, or not signed by the expected key."""


class RevokedError(IntegrityError):
    """It is signed with a key that has been revoked."""


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + rest


def summary(error: BaseException) -> str:
    """A library's error without the query plans and backtraces that follow its first paragraph."""
    return " ".join(str(error).strip().split("\n\n")[0].split()) or type(error).__name__
