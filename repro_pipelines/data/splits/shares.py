"""Dividing shuffled units among the folds, so that the shares hold in each stratum and overall.

A unit is an id or a group, and its weight is its count of rows. An array with two axes has a row
for each stratum and a column for each fold.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]
Integers = npt.NDArray[np.int64]

_ROUNDING_ERROR = 1e-6
_STRATUM_PRIORITY = 3
"""By how many units the folds may drift apart overall, to let each stratum round to the nearest."""


@dataclass(frozen=True)
class Draw:
    """The new units of some strata, and the folds that they join.

    The units lie end to end, stratum after stratum. Each stratum is cut into one stretch per fold,
    in proportion to how far that fold falls short of its share.

    Attributes:
        shares: The share of each fold.
        weights: The weight of each unit.
        new_rows: The sum of the weights in each stratum.
        sizes: How many rows have each fold already, in each stratum.
    """

    shares: Floats
    weights: Integers
    new_rows: Integers
    sizes: Integers

    def by_middles(self) -> Integers:
        """Return, for each unit, the number of the fold whose stretch has the unit's middle."""
        return self._middle_stretches % len(self.shares)

    def balanced(self, overall_sizes: Integers) -> Integers:
        """Return the number of each unit's fold, given each fold's rows in all strata so far.

        By their middles, strata of one size would all round the same way, and small ones would
        never reach a small fold. So the units that span a cut are placed one at a time.
        """
        stretches = self._middle_stretches
        strata, folds = np.divmod(stretches, len(self.shares))
        stretch_starts = np.concatenate([[0], self._cuts[:-1]])
        starts_inside = self._ends - self.weights > stretch_starts[stretches] - _ROUNDING_ERROR
        ends_inside = self._ends < self._cuts[stretches] + _ROUNDING_ERROR
        is_inside = starts_inside & ends_inside

        placed = np.bincount(stretches, self.weights * is_inside, self.sizes.size)
        placed = placed.reshape(self.sizes.shape)
        lengths = (self._cuts - stretch_starts).reshape(self.sizes.shape)
        overall_targets = self.shares * (overall_sizes.sum() + self.new_rows.sum())
        folds[~is_inside] = _place_in_turn(
            strata[~is_inside],
            self.weights[~is_inside],
            shortfalls=self._shortfalls - placed,
            remainders=lengths - placed,
            overall_shortfalls=overall_targets - overall_sizes - lengths.sum(axis=0),
        )
        return folds

    @cached_property
    def _shortfalls(self) -> Floats:
        """How many more rows each fold needs for its share of each stratum."""
        totals = self.new_rows + self.sizes.sum(axis=1)
        shortfalls: Floats = np.outer(totals, self.shares) - self.sizes
        return shortfalls.clip(0)

    @cached_property
    def _cuts(self) -> Floats:
        """Where each stretch ends, in ascending order."""
        new_rows = self.new_rows[:, np.newaxis]
        ends = self._shortfalls.cumsum(axis=1)
        # A cut often falls on a unit's middle, so another order of operations changes the draw.
        cuts = ends * new_rows * (1 / ends[:, -1:])
        stratum_starts = new_rows.cumsum(axis=0) - new_rows
        return np.ravel(stratum_starts + cuts)

    @cached_property
    def _ends(self) -> Integers:
        """Where each unit ends."""
        return self.weights.cumsum()

    @cached_property
    def _middle_stretches(self) -> Integers:
        """The number of the stretch that has each unit's middle."""
        return np.searchsorted(self._cuts, self._ends - self.weights / 2, side="right")


def _place_in_turn(
    strata: Integers,
    weights: Integers,
    shortfalls: Floats,
    remainders: Floats,
    overall_shortfalls: Floats,
) -> list[int]:
    """Return a fold for each unit, carrying the rounding error from each stratum to the next.

    Among the folds that have room in its stratum, a unit goes to the one that falls shortest
    overall. A fold that has room for all of the unit gets a head start.

    `remainders` is how much of each stretch is not filled yet. `overall_shortfalls` is what each
    fold would lack if all stretches were filled exactly.
    """
    fold_numbers = range(len(overall_shortfalls))
    owed = overall_shortfalls.tolist()
    folds = []
    current_stratum = None
    for stratum, weight in zip(strata.tolist(), weights.tolist(), strict=True):
        if stratum != current_stratum:
            current_stratum = stratum
            room = shortfalls[stratum].tolist()
            owed = (remainders[stratum] + owed).tolist()
        claims = {
            fold: owed[fold] + _STRATUM_PRIORITY * weight * (room[fold] > weight - _ROUNDING_ERROR)
            for fold in fold_numbers
            if room[fold] > _ROUNDING_ERROR
        }
        chosen = max(claims, key=claims.__getitem__)
        room[chosen] -= weight
        owed[chosen] -= weight
        folds.append(chosen)
    return folds
