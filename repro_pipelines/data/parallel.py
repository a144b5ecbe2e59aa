"""Working on parts of a table at once. Polars, NumPy, hashlib and the store all release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import polars as pl

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def streamed(
    function: Callable[[_Item], _Result], items: Iterable[_Item], min_threads: int = 1
) -> Iterator[_Result]:
    """Call a function on each item in a pool of threads, and yield the results in order.

    Only a few items are taken ahead, so a long stream stays out of memory. There is a thread for
    each core. Work that mostly waits can ask for more with `min_threads`.
    """
    threads = max(pl.thread_pool_size(), min_threads)
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def each(
    function: Callable[[_Item], _Result], items: Iterable[_Item], min_threads: int = 1
) -> list[_Result]:
    """Call a function on each item as `streamed` does, and return all the results."""
    return list(streamed(function, items, min_threads))
