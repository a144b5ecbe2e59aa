"""The fits that make up a training."""

from repro_pipelines.pipeline import Pipeline
from repro_pipelines.store.records.model import Fit


def plan(pipeline: Pipeline) -> tuple[Fit, ...]:
    """From the least data to the most. The last is shipped."""
    folds = pipeline.split.folds
    test = {"test": "test"} if "test" in folds else {}
    rest = tuple(fold for fold in folds if fold != "test")
    if "train" in folds:
        val = "val" if "val" in folds else None
        fits = [
            Fit(name="fit", train=("train",), val=val, scored={fold: fold for fold in folds[1:]})
        ]
    else:
        fits = [
            Fit(
                name=fold, train=tuple(f for f in rest if f != fold), val=None, scored={"val": fold}
            )
            for fold in rest
        ]
    if test and (pipeline.refit_trainval or "train" not in folds):
        fits.append(Fit(name="refit_trainval", train=rest, val=None, scored=test))
    if pipeline.refit_full or not (test or "train" in folds):
        fits.append(Fit(name="refit_full", train=tuple(folds), val=None, scored={}))
    return tuple(fits)
