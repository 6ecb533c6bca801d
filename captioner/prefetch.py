"""Getting the next batch ready while the processor works on this one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

from captioner.errors import CaptionerError

T = TypeVar("T")
L = TypeVar("L")
R = TypeVar("R")

THREADS = min(4, os.cpu_count() or 1)  # each may hold a whole decoded photo


def ahead(load: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """`map`, in threads, holding at most `depth` results that have not been asked for."""
    pool = ThreadPoolExecutor(THREADS)
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(load, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def streamed(
    items: Iterable[T], load: Callable[[T], L], work: Callable[[list[L]], Iterable[R]], size: int
) -> Iterator[R | CaptionerError]:
    """Load the items ahead, and work on them in batches. A failure gives its error in place."""
    loaded = ahead(partial(attempt, load), items, size)
    while batch := list(islice(loaded, size)):
        good = [item for item in batch if not isinstance(item, CaptionerError)]
        results = iter(work(good) if good else [])
        yield from (item if isinstance(item, CaptionerError) else next(results) for item in batch)


def attempt(load: Callable[[T], R], item: T) -> R | CaptionerError:
    try:
        return load(item)
    except CaptionerError as error:
        return error
