"""Snapshots that are pinned by reference: they store no rows, and run their query again."""

import logging
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from repro_pipelines.data import ids, parallel, query, tables, types
from repro_pipelines.data.fingerprint import Fingerprinter
from repro_pipelines.errors import DataError
from repro_pipelines.pipeline import Pipeline

log = logging.getLogger(__name__)


class StableResult(NamedTuple):
    """The fingerprint that a query gave twice, and how many rows that was."""

    fingerprint: str
    rows: int


def require_stable(
    pipeline: Pipeline, result: query.Result, frames: Iterable[pl.DataFrame]
) -> StableResult:
    """Fingerprint `frames`, which are the result's rows, and check their ids.

    With no copy to fall back on, the query must be known, or be seen, to give the same rows
    in another order too, as a table has after it is compacted.
    """
    if not result.is_repeatable:
        raise _unstable("It reads the clock or draws at random.")
    hasher = Fingerprinter(result.schema)
    key_check = ids.KeyCheck(pipeline.key_columns)

    def add_batch(rows: pl.DataFrame) -> int:
        hasher.add(rows)
        key_check.add(rows)
        return rows.height

    row_count = sum(parallel.streamed(add_batch, tables.batched(frames)))
    key_check.require_valid(result.batches())
    fingerprint = hasher.result()
    if result.is_order_free:
        return StableResult(fingerprint, row_count)

    log.info("Running the query again, to see that it gives the same rows.")
    second_result = query.Result.of(
        pipeline.query, result.sources, memory_gb=pipeline.query_memory_gb, backwards=True
    )
    try:
        batches = query.verified_batches(second_result, fingerprint, types.describe(result.schema))
        deque(batches, maxlen=0)  # This reads every batch and keeps none.
    except query.RowsDifferError:
        raise _unstable(
            "It depends on the order of rows, as LIMIT and sums of floats do."
        ) from None
    return StableResult(fingerprint, row_count)


def _unstable(reason: str) -> DataError:
    return DataError(
        f"The query's result is not stable, so it cannot be pinned by reference. {reason} "
        'Change it, or use pin="copy".'
    )
