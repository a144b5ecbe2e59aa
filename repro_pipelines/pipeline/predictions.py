"""A pipeline can declare rows for its production model to score."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from repro_pipelines.pipeline.checks import require
from repro_pipelines.pipeline.source import PathLike, Source


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """Predictions adds the asset `NAME/predictions`, which scores rows with the production model.

    Args:
        query: The rows to score, with the pipeline's key: SQL over the sources' names, or a
            function that takes the sources as LazyFrames by keyword.
        to: The Delta table that the scores go to. Each scoring is a new version of it.
        sources: The sources that the query reads. By default, they are the pipeline's.
        automation_condition: A Dagster AutomationCondition that says when to score.

    Example:
        >>> predictions = Predictions(
        ...     query="SELECT * FROM customers WHERE churned IS NULL",
        ...     to="warehouse/churn_scores",
        ... )
    """

    query: str | Callable[..., Any]
    to: PathLike
    sources: Sequence[Source] = ()
    automation_condition: Any = None

    def __post_init__(self) -> None:
        require(
            isinstance(self.query, str) or callable(self.query),
            f"Predictions: its query must be SQL or a function; found {self.query!r}.",
        )
        require(
            isinstance(self.to, str | os.PathLike),
            f"Predictions: `to` must be a path or a URL; found {self.to!r}.",
        )
        is_list = isinstance(self.sources, list | tuple)
        require(
            is_list and all(isinstance(source, Source) for source in self.sources),
            f"Predictions: its sources must be a list of sources; found {self.sources!r}.",
        )
