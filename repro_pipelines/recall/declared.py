"""What a recall needs to know of the project: what its pipelines read, and Dagster's graph."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from repro_pipelines.pipeline import Pipeline, Source


@dataclass(frozen=True)
class Declared:
    """A project as it is declared now. Without one, the store's records have to do."""

    pipelines: Sequence[Pipeline] = ()
    downstream_of: Callable[[str], Collection[str] | None] = lambda asset: None
    """Gives every asset after one, or None if the graph has no such asset."""

    @cached_property
    def reads(self) -> dict[str, list[Source]]:
        """All that each pipeline's training reads, by the pipeline's name."""
        if not self.pipelines:
            return {}
        from repro_pipelines.data.sources import read_by  # It takes time to import.

        return {pipeline.name: read_by(pipeline) for pipeline in self.pipelines}

    @cached_property
    def sources(self) -> list[Source]:
        """All that any training reads, each once, with the sources of queries first."""
        of_queries = [source for pipeline in self.pipelines for source in pipeline.sources]
        others = [source for sources in self.reads.values() for source in sources]
        distinct: dict[tuple[type, str, str], Source] = {}
        for source in (*of_queries, *others):
            distinct.setdefault((type(source), source.name, source.location), source)
        return list(distinct.values())
