"""Work on parts of a table at once. Polars, NumPy, hashlib and the store all release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import polars as pl

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def streamed(work: Callable[[_In], _Out], items: Iterable[_In]) -> Iterator[_Out]:
    """Results in order. Only a few items are taken ahead, so a long stream stays out of memory."""
    threads, running = pl.thread_pool_size(), deque[Future[_Out]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def each(work: Callable[[_In], _Out], items: Iterable[_In]) -> list[_Out]:
    return list(streamed(work, items))
