"""The order in which a recall retrains pipelines that build on one another's models."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from repro_pipelines.recall.findings import Affected
from repro_pipelines.store.index import Child


def retraining_order(
    models: Sequence[Affected], children: Mapping[str, Sequence[Child]], blocked: Collection[str]
) -> list[str]:
    """Return the pipelines of these models that can retrain now, parents first.

    A pipeline cannot build on a recalled model, so it also waits for a parent that is blocked
    with one in production.
    """
    parents = _parent_pipelines(models, children)
    recalled_in_production = {entry.pipeline for entry in models if entry.promoted}
    remaining = {entry.pipeline for entry in models}
    waiting = set(blocked)
    order = []
    while remaining:
        ready = [name for name in remaining if parents[name].isdisjoint(remaining)]
        # None is ready if pipelines have started from each other in turn.
        pipeline = min(ready or remaining)
        remaining.remove(pipeline)
        if pipeline in waiting or parents[pipeline] & waiting & recalled_in_production:
            waiting.add(pipeline)
        else:
            order.append(pipeline)
    return order


def _parent_pipelines(
    models: Sequence[Affected], children: Mapping[str, Sequence[Child]]
) -> defaultdict[str, set[str]]:
    """Return, for each pipeline, the others on whose affected models it has been built."""
    parents = defaultdict(set)
    for parent in models:
        for child in children.get(parent.model, ()):
            if child.pipeline != parent.pipeline:
                parents[child.pipeline].add(parent.pipeline)
    return parents
