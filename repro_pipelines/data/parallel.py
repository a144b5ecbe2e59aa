"""Work on parts of a table at once. Polars, NumPy, hashlib and the store all release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import polars as pl

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def streamed(
    work: Callable[[_In], _Out], items: Iterable[_In], at_least: int = 1
) -> Iterator[_Out]:
    """Results in order. Only a few items are taken ahead, so a long stream stays out of memory.

    There is a thread for each core, or `at_least` so many, for work that mostly waits.
    """
    threads, running = max(pl.thread_pool_size(), at_least), deque[Future[_Out]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def each(work: Callable[[_In], _Out], items: Iterable[_In], at_least: int = 1) -> list[_Out]:
    return list(streamed(work, items, at_least))
