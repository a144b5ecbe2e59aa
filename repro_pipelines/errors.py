"""Every error that users see. Each says what was expected, what was found and what to do."""

from collections.abc import Iterable


class ReproError(Exception):
    """The base of every error of this package. It means bad input or set-up, with exit code 2."""

    exit_code = 2


class DeclarationError(ReproError):
    """A pipeline is declared in a way that cannot work."""


class SetupError(ReproError):
    """The project, its git repository, its lock, its keys or this machine is not ready."""


class TransientError(SetupError):
    """The same step may well succeed a moment later, so Dagster retries it."""


class NewerFormatError(SetupError):
    """A later release wrote something that this one cannot read.

    Nothing is wrong with the store.
    """


class DataError(ReproError):
    """A source cannot be read, or the query's rows cannot be trained on."""


class TrainerError(ReproError):
    """The trainer failed, passed a limit, or did not write what it must."""


class NotFoundError(ReproError):
    """There is no such store, pipeline, model or snapshot."""


class CheckError(ReproError):
    """The input was well formed, and a check said no. The exit code is 1."""

    exit_code = 1


class IntegrityError(CheckError):
    """Something stored is missing, altered, or not signed by the expected key."""


class RevokedError(IntegrityError):
    """Something stored is signed with a key that has been revoked."""


def listed(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items for a message, and say how many more there are."""
    names = [str(item) for item in items]
    if not names:
        return "none"
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


def summary(error: BaseException) -> str:
    """Return the first paragraph of a library's error, without its query plan or backtrace."""
    first_paragraph = str(error).strip().split("\n\n")[0]
    return " ".join(first_paragraph.split()) or type(error).__name__
