"""Refusing a change under which ids could not keep their folds. It takes a new lineage."""

from repro_pipelines.errors import DeclarationError, listed
from repro_pipelines.pipeline import Pipeline
from repro_pipelines.store.records.data import Folds


def require_same_split(folds: Folds, pipeline: Pipeline) -> None:
    """Raise unless the pipeline still declares the split that these folds were drawn with."""
    recorded = folds.split
    declared = pipeline.split.stored_fields
    if recorded == declared:
        return
    fields = sorted(recorded.keys() | declared.keys())
    changed = [field for field in fields if recorded.get(field) != declared.get(field)]
    raise new_lineage_needed(pipeline, f"its split has changed in {listed(changed)}")


def new_lineage_needed(pipeline: Pipeline, cause: object) -> DeclarationError:
    """Return the error for a change that the pipeline's present lineage cannot take."""
    return DeclarationError(
        f"The ids of {pipeline.name} cannot keep their folds: {cause}. Undo the change, or draw "
        f"all folds anew by giving the split lineage={pipeline.split.lineage + 1}."
    )
