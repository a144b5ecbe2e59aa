"""The files that a trainer reads itself, seen as sources so that a recall can follow them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from repro_pipelines.data.sources import listing
from repro_pipelines.data.sources.built_in import PathSource
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import Pipeline, Version
from repro_pipelines.store.records.data import INPUT, OUTSIDE_WEIGHTS, input_digest


@dataclass(frozen=True)
class InputFiles(PathSource):
    """A file or folder in `inputs`, or the weights from outside that a warm start begins with."""

    connector = INPUT

    def __post_init__(self) -> None:
        """Accept any name, since no query refers to it."""

    def version(self, root: Path) -> Version:
        selection = listing.select(self.location, root, is_hidden=lambda name: False)
        if not selection.files:
            raise DataError(f"Input {self.name} is missing: there is no file at {self.location}.")
        return self.version_of(listing.digests_of(selection, root))

    @staticmethod
    def version_of(files: Mapping[str, str]) -> Version:
        """Return the version that has these files, given the digest of each by its path."""
        return Version(digest=input_digest(files), details={"files": dict(files)})

    def rows(self, root: Path, version: Version) -> pl.LazyFrame:
        raise DataError(f"Input {self.name} is no table: only its trainer knows how to read it.")


def inputs_of(pipeline: Pipeline) -> list[InputFiles]:
    """Return the files and folders that a pipeline's trainer is given."""
    inputs = [InputFiles(name, path) for name, path in pipeline.inputs.items()]
    if isinstance(pipeline.warm_start, Path):
        inputs.append(InputFiles(OUTSIDE_WEIGHTS, pipeline.warm_start))
    return inputs
