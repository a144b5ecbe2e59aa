"""Training one model's recipe on another's data, as an experiment."""

import polars as pl

from repro_pipelines.data import ids, query, tables, types
from repro_pipelines.data.sources import ResolvedSources
from repro_pipelines.errors import DataError
from repro_pipelines.execution.runners.runner import Runner
from repro_pipelines.pipeline import FOLD_COLUMN
from repro_pipelines.promotion.factors import differences
from repro_pipelines.registry import candidates
from repro_pipelines.registry.bundles import Bundle
from repro_pipelines.registry.incidents import Incidents
from repro_pipelines.reprs import short
from repro_pipelines.store import index, layout
from repro_pipelines.store.objects import Store
from repro_pipelines.store.records.data import Folds, Snapshot, Table
from repro_pipelines.store.records.decisions import Candidate
from repro_pipelines.store.records.model import Provenance, Run
from repro_pipelines.training import builder
from repro_pipelines.trust.ledger import Ledger


def cross(ledger: Ledger, runner: Runner, recipe: Bundle, data: Bundle, run: Run) -> Bundle:
    """The query belongs to the recipe; source versions and folds to the data."""
    how, what = recipe.provenance, data.provenance
    factors = differences(ledger.store, how, what).keys()
    if factors.isdisjoint({"data", "split"}):
        return recipe
    if factors <= {"data", "split"}:
        return data
    needed = {fold for fit in how.spec.fits for fold in (*fit.train, *fit.scored.values())}
    if how.snapshot.key != what.snapshot.key or not needed <= what.folds.counts.keys():
        raise DataError(
            "The two models have other keys or other kinds of folds, so they cannot be crossed."
        )

    snapshot = (
        what.snapshot if "query" not in factors else _requeried(ledger.store, how, what)
    ).model_copy(update={"pipeline": how.spec.pipeline, "pinned_by": "run"})
    Incidents.read(ledger).require_clear(snapshot)
    folds = what.folds if "query" not in factors else _folds_for(ledger.store, snapshot, what, how)
    folds = folds.model_copy(update={"snapshot": snapshot.save(ledger.store)})
    index.add_source_reads(ledger.store, snapshot, folds.snapshot)
    rows = {
        "snapshot": snapshot.identity,
        "snapshot_fingerprint": snapshot.fingerprint,
        "folds_fingerprint": folds.fingerprint,
    }
    origin = builder.Origin(how.commit, how.lock, how.declaration, how.compute)
    bundle, _ = builder.model_for(
        ledger, runner, how.spec.model_copy(update=rows), folds.save(ledger.store), origin, run
    )
    offered = Candidate(
        pipeline=how.spec.pipeline,
        model=bundle.id,
        folds=folds.save(ledger.store),
        run=run,
        experiment=True,
    )
    candidates.save(ledger, offered)
    return bundle


def _requeried(store: Store, how: Provenance, what: Provenance) -> Snapshot:
    subject = f"The query of model {short(how.model)} cannot be run on the sources of model {short(what.model)}"
    if how.snapshot.query.language != "sql":
        raise DataError(f"{subject}: it is a function, and the store keeps only SQL.")
    theirs = {seen.name: seen for seen in what.snapshot.sources}
    versions = tuple(theirs.get(seen.name, seen) for seen in how.snapshot.sources)
    try:
        result = query.Result.of(
            how.snapshot.query.text, ResolvedSources.at_versions(versions, store.project)
        )
        path = layout.attribution_table(how.spec.pipeline)
        table = Table.load(
            store,
            id := tables.write(
                store, path, result.batches(), result.schema, how.snapshot.key, None
            ),
        )
    except DataError as error:
        raise DataError(
            f"{subject}, as those versions are gone or do not fit it. {error}"
        ) from error
    made = {
        "columns": types.describe(result.schema),
        "fingerprint": table.fingerprint,
        "rows": sum(f.rows for f in table.files),
    }
    return how.snapshot.model_copy(
        update={"sources": versions, "table": id, "validation": None, **made}
    )


def _folds_for(store: Store, snapshot: Snapshot, *sides: Provenance) -> Folds:
    """An id has its fold from the first side that knows it. One that neither knows is trained on."""
    assert snapshot.table
    key, like = list(snapshot.key), sides[0].folds
    present = ids.comparable(tables.read(store, Table.load(store, snapshot.table), key), key)
    known = pl.concat(
        tables.read(store, Table.load(store, side.folds.table), [*key, FOLD_COLUMN])
        for side in sides
    )
    present = present.join(known.unique(key, keep="first"), on=key, how="left")
    present = present.with_columns(pl.col(FOLD_COLUMN).fill_null(next(iter(like.counts))))
    path = layout.attribution_folds_table(snapshot.pipeline)
    table = tables.write(store, path, [present], present.schema, snapshot.key, None)
    drawn = {"table": table, "fingerprint": Table.load(store, table).fingerprint}
    return like.model_copy(
        update=drawn | {"counts": dict(present[FOLD_COLUMN].value_counts().iter_rows())}
    )
