"""A few of a model's training rows, on which scoring finds out whether `predict` needs a column.

They are stored among the tables, so whoever is kept from the training rows is kept from these too.
"""

import io
import logging
from collections.abc import Iterator

import polars as pl

from repro_pipelines.data import rows, tables, types
from repro_pipelines.errors import IntegrityError, SetupError
from repro_pipelines.execution.workspace import TrainingWorkspace
from repro_pipelines.store import layout
from repro_pipelines.store.objects import Store, sha256
from repro_pipelines.store.records.data import Snapshot, Table
from repro_pipelines.store.records.model import Provenance

log = logging.getLogger(__name__)

_MOST_ROWS = 256
_FEWEST_ROWS = 8
_MOST_BYTES = 2**22
_FILES_DRAWN_FROM = 8


def save(workspace: TrainingWorkspace, snapshot: Snapshot) -> str | None:
    """Store a sample of a model's training rows, without the target, and return its digest.

    A Command scores no rows, and a reference pin keeps none in the store, so neither gets one.
    """
    spec = workspace.spec
    if not spec.module or not snapshot.table:
        return None
    file = workspace.fold_files()[spec.fits[-1].train[0]]
    fold = pl.read_parquet(file, glob=False)
    features = pl.DataFrame([column for column in fold if column.name != spec.target])
    content = io.BytesIO()
    choose(features).write_parquet(content)
    digest = sha256(content.getvalue())
    workspace.store.put(layout.sample(spec.pipeline, digest), content.getvalue())
    return digest


def load(store: Store, provenance: Provenance) -> pl.DataFrame | None:
    """Return a model's sample, or else draw one from its rows. If they do not read, return None."""
    try:
        if provenance.sample:
            return pl.read_parquet(provenance.sample.read(store))
        return choose(pl.concat(map(choose, _batches(store, provenance.snapshot))))
    except (IntegrityError, SetupError) as error:
        log.info("The model's training rows cannot be read here. %s", error)
        return None


def _batches(store: Store, snapshot: Snapshot) -> Iterator[pl.DataFrame]:
    """Yield a few of a snapshot's files, or all of a reference pin, which verifies only whole."""
    if not snapshot.table:
        return rows.batches(store, snapshot)
    table = Table.load(store, snapshot.table)
    step = len(table.files) // _FILES_DRAWN_FROM + 1
    return tables.batches(store, table, files=table.files[::step])


def choose(features: pl.DataFrame) -> pl.DataFrame:
    """Return evenly spaced rows, and those with each column's extremes, in their order.

    The extremes show what a column does even if it is null or zero in nearly every row.
    """
    affordable = int(features.height * _MOST_BYTES / max(features.estimated_size(), 1))
    count = min(_MOST_ROWS, max(_FEWEST_ROWS, affordable))
    if features.height <= count:
        return features
    extremes = dict.fromkeys(position for column in features for position in _extremes(column))
    positions = set(list(extremes)[: count // 2])
    spaced = count - len(positions)
    positions.update(features.height * number // spaced for number in range(spaced))
    return features[sorted(positions)]


def _extremes(column: pl.Series) -> list[int]:
    """Return where a column is lowest and highest. If it has no order, where it is not null."""
    column = types.storage(column.alias(""))
    if column.dtype in (pl.Enum, pl.Categorical):
        column = column.cast(pl.String)
    if column.dtype == pl.List:
        column = column.list.len()
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Null):
        column = column.is_not_null()
    return [position for position in (column.arg_min(), column.arg_max()) if position is not None]
