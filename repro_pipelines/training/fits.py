"""Deciding which fits make up a training, and which of them a trial runs."""

from collections.abc import Iterable, Sequence

from repro_pipelines.store.records.model import Fit


def plan(folds: Sequence[str], *, refit_trainval: bool, refit_full: bool) -> tuple[Fit, ...]:
    """Return the fits for a split's folds, from the least data to the most. The last is shipped.

    No one of k folds' models is shipped, so they are always followed by a fit on all k.
    """
    cross_validates = "train" not in folds
    has_test = "test" in folds
    all_but_test = tuple(fold for fold in folds if fold != "test")

    fits = _cross_validation(all_but_test) if cross_validates else [_held_out_fit(folds)]
    if has_test and (refit_trainval or cross_validates):
        fits.append(
            Fit(name="refit_trainval", train=all_but_test, val=None, scored={"test": "test"})
        )
    if refit_full or (cross_validates and not has_test):
        fits.append(Fit(name="refit_full", train=tuple(folds), val=None, scored={}))
    return tuple(fits)


def validation_only(fits: Iterable[Fit], *, is_command: bool) -> tuple[Fit, ...]:
    """Return the fits that hold out validation rows, changed to be scored on those alone."""
    validating = []
    for fit in fits:
        if "val" not in fit.scored:
            continue
        # A Command expects a test file, so it gets the validation rows under that name too.
        labels = list(fit.scored) if is_command else ["val"]
        scored = dict.fromkeys(labels, fit.scored["val"])
        validating.append(fit.model_copy(update={"scored": scored}))
    return tuple(validating)


def _held_out_fit(folds: Sequence[str]) -> Fit:
    """Return the fit on the train fold, which is scored on each of the others."""
    return Fit(
        name="fit",
        train=("train",),
        val="val" if "val" in folds else None,
        scored={fold: fold for fold in folds if fold != "train"},
    )


def _cross_validation(folds: Sequence[str]) -> list[Fit]:
    """Return a fit for each fold, which trains on the others and is scored on that one."""
    fits = []
    for held_out in folds:
        others = tuple(fold for fold in folds if fold != held_out)
        fits.append(Fit(name=held_out, train=others, val=None, scored={"val": held_out}))
    return fits
