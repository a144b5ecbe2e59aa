"""Training one model's recipe on another's data, as an experiment."""

from collections.abc import Sequence

import polars as pl

from repro_pipelines.data import ids, tables, types
from repro_pipelines.errors import DataError
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.pipeline import FOLD_COLUMN, Source
from repro_pipelines.promotion.factors import differences
from repro_pipelines.promotion.features import run_on_sources_of
from repro_pipelines.registry import candidates, lineage, run_order
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.recalled import Recalled
from repro_pipelines.reprs import short
from repro_pipelines.store import index, layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.records.decisions import Candidate
from repro_pipelines.store.records.model import Provenance, Run
from repro_pipelines.training import builder
from repro_pipelines.trust.ledger import Ledger

_DATA_FACTORS = {"data", "split"}
"""Every other factor belongs to the recipe."""


def cross(
    ledger: Ledger,
    runner: Runner,
    recipe: Bundle,
    data: Bundle,
    run: Run,
    declared: Sequence[Source],
) -> Bundle:
    """Return the model that one model's recipe gives on another's data, training it if need be.

    The query belongs to the recipe. Source versions and folds belong to the data. `declared`
    are the project's sources, by which the kinds that it wrote itself are read.
    """
    factors = set(differences(ledger.store, recipe.provenance, data.provenance))
    if factors.isdisjoint(_DATA_FACTORS):
        return recipe
    if factors <= _DATA_FACTORS:
        return data
    _require_crossable(recipe.provenance, data.provenance)
    snapshot, folds = _crossed_rows(
        ledger, recipe.provenance, data.provenance, declared, same_query="query" not in factors
    )
    return _train_experiment(ledger, runner, recipe.provenance, snapshot, folds, run)


def _require_crossable(recipe: Provenance, data: Provenance) -> None:
    needed_folds = {fold for fit in recipe.spec.fits for fold in (*fit.train, *fit.scored.values())}
    if recipe.snapshot.key != data.snapshot.key or not needed_folds.issubset(data.folds.counts):
        raise DataError(
            "The two models have other keys or other kinds of folds, so they cannot be crossed."
        )


def _crossed_rows(
    ledger: Ledger,
    recipe: Provenance,
    data: Provenance,
    declared: Sequence[Source],
    *,
    same_query: bool,
) -> tuple[Snapshot, Folds]:
    """Record a snapshot of the recipe's query on the data's sources, and return it with folds."""
    store = ledger.store
    snapshot = data.snapshot if same_query else _query_again(store, recipe, data, declared)
    snapshot = snapshot.model_copy(update={"pipeline": recipe.spec.pipeline, "pinned_by": "run"})
    Recalled(ledger).require_clear(lineage.of_snapshot(snapshot))

    folds = data.folds if same_query else _merged_folds(store, snapshot, data.folds, recipe.folds)
    snapshot_id = snapshot.save(store)
    index.add_source_reads(store, snapshot, snapshot_id)
    return snapshot, folds.model_copy(update={"snapshot": snapshot_id})


def _train_experiment(
    ledger: Ledger, runner: Runner, recipe: Provenance, snapshot: Snapshot, folds: Folds, run: Run
) -> Bundle:
    """Train a recipe on these rows, and record the model as an experiment."""
    spec = recipe.spec.model_copy(
        update={
            "snapshot": snapshot.identity,
            "snapshot_fingerprint": snapshot.fingerprint,
            "folds_fingerprint": folds.fingerprint,
        }
    )
    folds_id = folds.save(ledger.store)
    origin = builder.Origin(
        recipe.commit, recipe.lock, recipe.declaration, recipe.compute, recipe.inputs
    )
    bundle, _ = builder.find_or_train(ledger, runner, spec, folds_id, origin, run)
    candidate = Candidate(
        pipeline=spec.pipeline,
        model=bundle.id,
        folds=folds_id,
        run=run,
        experiment=True,
        inputs=recipe.inputs,
        number=run_order.take_number(ledger.store, spec.pipeline),
    )
    candidates.save(ledger, candidate)
    return bundle


def _query_again(
    store: Store, recipe: Provenance, data: Provenance, declared: Sequence[Source]
) -> Snapshot:
    """Run the recipe's query on the source versions that the data was read at."""
    cannot_run = (
        f"The query of model {short(recipe.model)} cannot be run on "
        f"the sources of model {short(data.model)}"
    )
    try:
        result = run_on_sources_of(store, recipe.snapshot, data.snapshot, declared)
        path = layout.attribution_table(recipe.spec.pipeline)
        key = recipe.snapshot.key
        table_id = tables.write(store, path, result.batches(), result.schema, key, None)
        table = Table.load(store, table_id)
    except DataError as error:
        raise DataError(f"{cannot_run}. {error}") from error
    return recipe.snapshot.model_copy(
        update={
            "sources": result.sources.versions,
            "as_of": data.snapshot.as_of,
            "table": table_id,
            "validation": None,
            "columns": types.describe(result.schema),
            "fingerprint": table.fingerprint,
            "rows": table.rows,
        }
    )


def _merged_folds(store: Store, snapshot: Snapshot, preferred: Folds, fallback: Folds) -> Folds:
    """Give each id of a snapshot its fold in `preferred`, or else in `fallback`.

    An id that neither of them knows is trained on.
    """
    assert snapshot.table
    key = list(snapshot.key)
    snapshot_ids = ids.comparable(tables.read(store, Table.load(store, snapshot.table), key), key)

    def read_folds(folds: Folds) -> pl.DataFrame:
        known = tables.read(store, Table.load(store, folds.table), [*key, FOLD_COLUMN])
        return known.with_columns(ids.for_matching(known[key], snapshot_ids.schema))

    known_folds = pl.concat([read_folds(preferred), read_folds(fallback)])
    first_training_fold = next(iter(preferred.counts))
    assigned = snapshot_ids.join(known_folds.unique(key, keep="first"), on=key, how="left")
    assigned = assigned.with_columns(pl.col(FOLD_COLUMN).fill_null(first_training_fold))

    path = layout.attribution_folds_table(snapshot.pipeline)
    table_id = tables.write(store, path, [assigned], assigned.schema, snapshot.key, None)
    return preferred.model_copy(
        update={
            "table": table_id,
            "fingerprint": Table.load(store, table_id).fingerprint,
            "counts": dict(assigned[FOLD_COLUMN].value_counts().iter_rows()),
        }
    )
