"""Finding out, by trying it on a sample, whether a model can score rows that lack some columns."""

import logging
from collections.abc import Callable, Sequence

import polars as pl
from polars.testing import assert_series_equal

from repro_pipelines.data import arrow
from repro_pipelines.errors import DataError, TrainerError, listed

log = logging.getLogger(__name__)

Predict = Callable[[Sequence[pl.DataFrame]], list[pl.Series]]
"""Scores each of some tables as it is, in one new process."""

_ROUNDING = 1e-9
# A matrix product in 32 bits rounds a row differently at another position.
_ROUNDING_IN_ANOTHER_ORDER = 1e-5


def require_unneeded(
    predict: Predict, sample: pl.DataFrame, missing: Sequence[str], key: Sequence[str]
) -> None:
    """Refuse unless a sample, sorted by key, gets the same scores without the missing columns.

    Rows without their key cannot be sorted, so their order must then make no difference either.
    """
    log.info("These rows lack %s. Scoring a sample to see if that matters.", listed(missing))
    reduced = pl.DataFrame([column for column in sample if column.name not in missing])
    positions = pl.int_range(sample.height, eager=True).shuffle(seed=0)
    lacks_key = not set(key).isdisjoint(missing)

    # In one process, a trainer could carry over what it has seen of the columns.
    try:
        (expected,) = predict([sample])
        actual, *shuffled = predict([reduced, reduced[positions]] if lacks_key else [reduced])
    except TrainerError as error:
        raise refusal(missing, "Tried on a sample, its predict fails") from error
    if not _agree(expected, actual, relative=_ROUNDING, absolute=0):
        raise refusal(missing, "On a sample, that changes its scores")
    if not lacks_key:
        return
    tolerance = _ROUNDING_IN_ANOTHER_ORDER * _largest_float(expected)
    if not _agree(expected.gather(positions), shuffled[0], relative=0, absolute=tolerance):
        raise refusal(missing, "Its scores depend on the order of rows, which the key gives")


def refusal(missing: Sequence[str], reason: str) -> DataError:
    """Return the error for rows that are not scored without some columns."""
    return DataError(
        f"These rows lack {listed(missing, 30)}, which the model had in training. {reason}. "
        "Add what is missing."
    )


def _largest_float(scores: pl.Series) -> float:
    """Return the largest finite magnitude among the floats at any depth, or 0 if there are none."""
    leaves = (pl.Series(leaf) for leaf in arrow.leaves(scores.to_arrow()))
    finite = (leaf.filter(leaf.is_finite()) for leaf in leaves if leaf.dtype.is_float())
    return max((float(leaf.abs().to_numpy().max(initial=0)) for leaf in finite), default=0)


def _agree(expected: pl.Series, actual: pl.Series, relative: float, absolute: float) -> bool:
    try:
        assert_series_equal(expected, actual, rel_tol=relative, abs_tol=absolute)
    except AssertionError:
        return False
    return True
